//! Runs the program against servers that each test starts.

use std::collections::BTreeMap;
use std::fs;

use cache_runtime::{Cache, cached};
use cache_tests::deployment::{
    Authority, Cluster, PRIVILEGES, SERVICE, Sentinel, add_user, as_user, over_tls,
};
use cache_tests::shops::{
    LONG, SHORT, held, ids, listed_shop, outlive_short, save_shop, shop, shops, until_local,
};
use cache_tests::{Db, Server, connected, patient};
use serde_json::{Value, json};
use tokio::process::Command;

const PREFIX: &str = "app[1]:";

type Variable<'a> = (&'a str, &'a str);

/// The options that lead to one deployment.
struct Cachectl(Vec<String>);

struct Ran {
    code: i32,
    out: String,
    errors: String,
}

impl Cachectl {
    fn at(url: &str, more: &[&str]) -> Self {
        let options = [&["--url", url, "--prefix", PREFIX], more].concat();
        Self(options.into_iter().map(String::from).collect())
    }

    async fn run(&self, arguments: &[&str]) -> Ran {
        self.run_with(&[], arguments).await
    }

    /// The developer's own `REDIS_URL` must never reach it.
    async fn run_with(&self, variables: &[Variable<'_>], arguments: &[&str]) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cachectl"));
        command.env_clear().envs(variables.iter().copied()).args(&self.0).args(arguments);
        let output = command.output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            code: output.status.code().unwrap(),
            out: text(output.stdout),
            errors: text(output.stderr),
        }
    }

    async fn text(&self, arguments: &[&str]) -> String {
        let Ran { code, out, errors } = self.run(arguments).await;
        assert_eq!((code, errors.as_str()), (0, ""), "{arguments:?}: {out}");
        out
    }

    async fn lines(&self, arguments: &[&str]) -> Vec<Value> {
        let out = self.text(&[arguments, &["--json"]].concat()).await;
        out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    async fn json(&self, arguments: &[&str]) -> Value {
        self.lines(arguments).await.pop().unwrap()
    }

    async fn assert_miss(&self, key: &str, kind: &str, reason: &str) {
        let shown = self.json(&["show", key]).await;
        assert_eq!((&shown["kind"], &shown["hit"]), (&json!(kind), &json!(false)), "{shown}");
        assert!(shown["reason"].as_str().unwrap().contains(reason), "{shown}");
    }

    /// The status of each check.
    async fn doctor(&self) -> BTreeMap<String, String> {
        let report: Value =
            serde_json::from_str(&self.run(&["doctor", "--json"]).await.out).unwrap();
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let checks = report["checks"].as_array().unwrap();
        checks.iter().map(|check| (text(&check["name"]), text(&check["status"]))).collect()
    }
}

async fn scene() -> (Server, Cache, Cachectl, &'static Db) {
    let server = Server::start();
    let cache = connected(patient().prefix(PREFIX).redis(server.url()).unwrap()).await;
    let cachectl = Cachectl::at(&server.url(), &[]);
    (server, cache, cachectl, Db::leaked())
}

/// Every command, against a service that holds local copies.
async fn tour(cache: Cache, cachectl: &Cachectl) {
    let (cache, db) = (connected(cache).await, Db::leaked());
    cache.scope(shops(db, ids(0..50))).await.unwrap();
    cache.peek::<()>("shop:0").await.unwrap();
    assert_eq!(cachectl.json(&["show", "shop:1"]).await["value"], json!({ "id": 1, "version": 1 }));
    assert_eq!(cachectl.json(&["list", "shop:<id>"]).await["total"]["keys"], 50);

    let evictions: [&[&str]; 4] = [
        &["evict", "listed:1", "shop:2"],
        &["evict", "--tag", "city:0"],
        &["clear", "listed:<id>"],
        &["clear"],
    ];
    for eviction in evictions {
        until_local(&cache, || listed_shop(db, 1)).await;
        db.commit(1);
        cachectl.text(eviction).await;
        assert_eq!(cache.scope(listed_shop(db, 1)).await, Ok(db.row(1)), "{eviction:?}");
    }
    for template in [&[][..], &["shop:<id>"]] {
        until_local(&cache, || shop(db, 1)).await;
        cachectl.text(&[&["off"], template].concat()).await;
        for _ in 0..3 {
            db.commit(1);
            assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
        }
        assert_eq!(cachectl.doctor().await["switches"], "warning");
        cachectl.text(&[&["on"], template].concat()).await;
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
    }
    let checks = cachectl.doctor().await;
    for name in ["commands", "tracking", "notices", "switches"] {
        assert_eq!(checks[name], "ok", "{checks:?}");
    }
    assert!(checks.contains_key("version"));
}

#[tokio::test]
async fn every_command_works_on_one_server() {
    let (_server, cache, cachectl, _) = scene().await;
    tour(cache, &cachectl).await;
}

#[tokio::test]
async fn every_command_works_on_a_cluster_that_it_was_not_told_of() {
    let cluster = Cluster::start();
    let cache = patient().prefix(PREFIX).cluster(cluster.urls()).unwrap();
    tour(cache, &Cachectl::at(&cluster.nodes[0].url(), &[])).await;
}

#[tokio::test]
async fn every_command_works_behind_sentinel() {
    let primary = Server::start();
    let sentinel = Sentinel::watching(&primary);
    let cache = patient().prefix(PREFIX).sentinel([sentinel.url()], SERVICE).unwrap();
    tour(cache, &Cachectl::at(&sentinel.url(), &["--sentinel", SERVICE])).await;
}

#[tokio::test]
async fn every_command_works_over_tls_with_the_privileges_in_the_manual() {
    let (authority, directory) = (Authority::generate(), tempfile::tempdir().unwrap());
    let server = authority.server(&[]);
    add_user(&server, &format!("~app* &app* {PRIVILEGES} +scan +pttl +strlen +dbsize +info"));
    let url = as_user(&over_tls(&server.url()));
    let mut cachectl = Cachectl::at(&url, &[]);
    let (certificate, key) = authority.issue();
    for (option, pem) in [("--cacert", authority.root()), ("--cert", certificate), ("--key", key)] {
        let file = directory.path().join(option);
        fs::write(&file, pem).unwrap();
        cachectl.0.extend([option.to_owned(), file.display().to_string()]);
    }
    tour(authority.admit(patient()).prefix(PREFIX).redis(&url).unwrap(), &cachectl).await;
}

#[tokio::test]
async fn show_says_why_a_key_is_a_miss() {
    #[cached(key = "brief:<id>", strategy = "logical", ttl = SHORT, stale = LONG)]
    async fn brief(id: u64) -> u64 {
        id
    }

    let (server, cache, cachectl, db) = scene().await;
    cachectl.assert_miss("shop:1", "nothing", "nothing is stored").await;
    cachectl.assert_miss(&format!("{PREFIX}shop:1"), "nothing", "without the prefix").await;

    let (load, loader) = held(&db.loads, &cache, shop(db, 1)).await;
    cachectl.assert_miss("shop:1", "lock", "loading").await;
    load.release();
    loader.await.unwrap();
    let (commit, writer) = held(&db.before_commit, &cache, save_shop(db, 1)).await;
    cachectl.assert_miss("shop:1", "mark", "1 write;").await;
    commit.release();
    writer.await.unwrap();

    cache.scope(brief(1)).await;
    outlive_short().await;
    cachectl.assert_miss("brief:1", "value", "past its `ttl`").await;

    until_local(&cache, || listed_shop(db, 1)).await;
    let shown = cachectl.text(&["show", "listed:1"]).await;
    for part in ["hit ", "age ", "fresh for ", "city:0 (current)", "\"version\": 2"] {
        assert!(shown.contains(part), "{shown}");
    }
    cache.evict_tag("city:0").await.unwrap();
    cachectl.assert_miss("listed:1", "value", "a tag or a dependency").await;
    assert!(cachectl.text(&["show", "listed:1"]).await.contains("city:0 (evicted)"));

    until_local(&cache, || shop(db, 1)).await;
    cache.off_template("shop:<id>").await.unwrap();
    cachectl.assert_miss("shop:1", "value", "switched off").await;
    cache.on().await.unwrap();
    cachectl.assert_miss("shop:1", "value", "cleared").await;

    server.run(&["SET", &format!("{PREFIX}text"), "hello"]);
    server.run(&["HSET", &format!("{PREFIX}hash"), "a", "b"]);
    for key in ["text", "hash"] {
        cachectl.assert_miss(key, "foreign", "another program's").await;
    }
}

#[tokio::test]
async fn show_names_dependencies_and_values_that_stay_in_the_process() {
    #[cached(key = "page:<id>", ttl = LONG)]
    async fn page(db: &Db, id: u64) -> cache_tests::Found {
        listed_shop(db, id).await
    }

    #[cached(key = "private", ttl = LONG, remote = false)]
    async fn private() -> u8 {
        7
    }

    let (_server, cache, cachectl, db) = scene().await;
    until_local(&cache, || page(db, 1)).await;
    let shown = cachectl.json(&["show", "page:1"]).await;
    assert_eq!((&shown["hit"], &shown["tags"][0]["name"]), (&json!(true), &json!("city:0")));
    cachectl.text(&["evict", "listed:1"]).await;
    let shown = cachectl.json(&["show", "page:1"]).await;
    assert_eq!(shown["dependencies"], json!([{ "name": "listed:1", "state": "evicted" }]));
    assert_eq!(shown["hit"], false);

    until_local(&cache, private).await;
    assert!(cachectl.text(&["show", "private"]).await.contains("kept in each process"));
}

#[tokio::test]
async fn show_prints_values_that_json_cannot_hold_as_they_are() {
    type Odd = (BTreeMap<(u8, i8), Option<Option<u8>>>, Vec<u8>, f32, f64, String);

    #[cached(key = "odd", ttl = LONG)]
    async fn odd() -> Odd {
        let text = "\u{1b}[2J\u{9b}".to_owned();
        ([((1, -2), Some(None))].into(), vec![7; 20], 0.1, f64::INFINITY, text)
    }

    #[cached(key = "many", ttl = LONG)]
    async fn many() -> Vec<cache_tests::Shop> {
        (0..5000).map(|id| cache_tests::Shop { id, version: 1 }).collect()
    }

    let (_server, cache, cachectl, _) = scene().await;
    until_local(&cache, odd).await;
    until_local(&cache, many).await;
    let expected = json!([{ "[1,-2]": null }, vec![7; 20], 0.1, "inf", "\u{1b}[2J\u{9b}"]);
    assert_eq!(cachectl.json(&["show", "odd"]).await["value"], expected);
    assert!(!cachectl.text(&["show", "odd"]).await.contains(['\u{1b}', '\u{9b}']));
    assert_eq!(cachectl.json(&["show", "many"]).await["value"], json!(many().await));
}

#[tokio::test]
async fn list_finds_its_keys_among_many_others() {
    let (server, cache, cachectl, db) = scene().await;
    let fill = "for i = 1, 60000 do redis.call('SET', 'app1:shop:' .. i, 'x') end";
    server.run(&["EVAL", fill, "0"]);
    cache.scope(shops(db, ids(0..3000))).await.unwrap();
    until_local(&cache, || listed_shop(db, 1)).await;
    server.run(&["RPUSH", &format!("{PREFIX}shop:1:queue"), "a"]);

    let mut rows = cachectl.lines(&["list", "shop:*"]).await;
    let totals = rows.pop().unwrap();
    assert_eq!((rows.len(), &totals["kinds"]["foreign"]["keys"]), (3001, &json!(1)));
    let row = rows.iter().find(|row| row["key"] == "shop:7").unwrap();
    assert_eq!(row["bytes"], server.query::<u64>(&["STRLEN", &format!("{PREFIX}shop:7")]));
    assert!((1..=600_000).contains(&row["life_ms"].as_u64().unwrap()));
    assert_eq!(cachectl.json(&["list", "shop:<id>"]).await["total"]["keys"], 3000);
    let all = cachectl.text(&["list"]).await;
    assert!(all.contains("%tag:city:0") && all.contains("3001 keys"), "{all}");
}

#[tokio::test]
async fn doctor_says_what_to_change() {
    let (server, cache, cachectl, db) = scene().await;
    let checks = cachectl.doctor().await;
    assert_eq!([&checks["memory"], &checks["policy"]], ["warning"; 2]);
    server.run(&["CONFIG", "SET", "maxmemory", "1gb"]);
    server.run(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    let checks = cachectl.doctor().await;
    assert_eq!([&checks["memory"], &checks["policy"]], ["ok"; 2]);
    cache_tests::eventually(async || {
        until_local(&cache, || shop(db, 1)).await;
        cachectl.text(&["doctor"]).await.contains("1 holder (prefix")
    })
    .await;

    let limited = Cachectl::at(&as_user(&server.url()), &[]);
    for (rule, name) in [
        ("-info", "server"),
        ("-client", "tracking"),
        ("-subscribe", "notices"),
        ("-publish", "notices"),
    ] {
        add_user(&server, &format!("~* &* +@all {rule}"));
        assert_eq!(limited.doctor().await[name], "warning", "{rule}");
    }
    add_user(&server, "-pexpire");
    let Ran { code, out, .. } = limited.run(&["doctor"]).await;
    assert!(code == 1 && out.contains("PEXPIRE") && out.contains("ACL SETUSER"), "{out}");
}

#[tokio::test]
async fn the_services_variables_are_read_and_options_replace_them() {
    let ((server, cache, _, db), other) = (scene().await, Server::start());
    until_local(&cache, || shop(db, 1)).await;
    let (url, other, bare) = (server.url(), other.url(), Cachectl(Vec::new()));
    let cases: [(&[Variable], &[&str]); 4] = [
        (&[("REDIS_URL", &url), ("CACHE_URL", ""), ("CACHE_PREFIX", PREFIX)], &[]),
        (&[("REDIS_URL", &other), ("CACHE_URL", &url), ("CACHE_PREFIX", PREFIX)], &[]),
        (&[("CACHE_URL", &other), ("CACHE_PREFIX", PREFIX)], &["--url", &url]),
        (&[("CACHE_URL", &url), ("CACHE_PREFIX", "other:")], &["--prefix", PREFIX]),
    ];
    for (variables, options) in cases {
        let ran = bare.run_with(variables, &[&["show", "shop:1"], options].concat()).await;
        assert!(ran.out.contains("\"id\": 1"), "{variables:?}: {}", ran.errors);
    }
    let ran = bare.run_with(&[("CACHE_URL", &url), ("CACHE_LOCK_TTL", "3")], &["doctor"]).await;
    assert!(ran.errors.contains("`CACHE_LOCK_TTL` must be a duration"), "{}", ran.errors);
    assert!(bare.run(&["doctor"]).await.errors.contains("REDIS_URL"));
}

#[tokio::test]
async fn mistakes_fail_and_name_their_cause() {
    let (mut server, _, cachectl, _) = scene().await;
    let mistakes: [(&[&str], &str); 5] = [
        (&["clear", "shop:*"], "shop:<id>"),
        (&["off", "shop:<id"], "never closed"),
        (&["clear", ""], "empty"),
        (&["list", "shop:<id"], "never closed"),
        (&["evict"], "required"),
    ];
    for (arguments, cause) in mistakes {
        let Ran { code, errors, .. } = cachectl.run(arguments).await;
        assert!(code != 0 && errors.contains(cause), "{arguments:?}: {errors}");
    }
    assert!(cachectl.text(&["evict", "shop:*"]).await.contains("takes one key"));

    let stranger = Cachectl::at(&server.url().replace("://", "://nobody:hunter@"), &["--json"]);
    let Ran { code, errors, .. } = stranger.run(&["off"]).await;
    assert!(
        code == 1 && errors.starts_with("{\"error\"") && !errors.contains("hunter"),
        "{errors}"
    );

    server.kill();
    for command in
        [&["show", "a"][..], &["list"], &["evict", "a"], &["clear"], &["off"], &["doctor"]]
    {
        assert_eq!(cachectl.run(command).await.code, 1, "{command:?}");
    }
}
