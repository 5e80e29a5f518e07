//! A server is used only if it can do every step, and then whatever else it refuses.

use cache_runtime::{Cache, Mode};
use cache_tests::deployment::{Deployment, PRIVILEGES, add_user, as_user};
use cache_tests::filtered::{self, KNOWN};
use cache_tests::shops::{ids, remote_shop, save_shop, shop, shops, stored, until_local};
use cache_tests::{Db, Logs, Server, connected, eventually, in_own_process, patient};

use crate::tour::{refusal, tour};

const REQUIRED: [&str; 11] = [
    "eval", "evalsha", "time", "mget", "getex", "getrange", "exists", "set", "setrange", "del",
    "pexpire",
];

/// A cache with default settings, whose user has the manual's privileges and then these rules.
fn cache_with(server: &Server, rules: &str) -> Cache {
    add_user(server, &format!("allkeys allchannels {PRIVILEGES} {rules}"));
    Cache::redis(as_user(&server.url())).unwrap()
}

#[tokio::test]
async fn a_user_who_lacks_a_command_runs_uncached_and_is_told_which() {
    let server = Server::start();
    for command in REQUIRED {
        let cache = cache_with(&server, &format!("-{command}"));
        let cause = refusal(cache.clone()).await.to_lowercase();
        assert!(cause.split(|letter: char| !letter.is_alphabetic()).any(|word| word == command));
        assert_eq!(cache.stats().mode, Mode::Unavailable, "{command}");
        assert_eq!(server.query::<Vec<String>>(&["KEYS", "shop:*"]), [""; 0], "{command}");
    }
}

#[test]
fn an_old_server_is_not_used_and_the_log_names_the_version() {
    let test = async {
        let logs = Logs::capture();
        let server = Server::with_arguments(&["--rename-command", "GETEX", ""]);
        let cause = refusal(Cache::redis(server.url()).unwrap()).await;
        assert!(cause.contains("GETEX") && cause.contains("6.2"), "{cause}");
        let events = logs.warnings("");
        assert!(matches!(&events[..], [event] if event.contains("GETEX")), "{events:#?}");
    };
    in_own_process(|| tokio::runtime::Runtime::new().unwrap().block_on(test));
}

#[tokio::test]
async fn a_command_that_is_taken_away_later_ends_caching_until_it_is_back() {
    let (server, db) = (Server::start(), Db::leaked());
    let cache = connected(cache_with(&server, "")).await;
    until_local(&cache, || shop(db, 1)).await;
    add_user(&server, "-time");
    cache.scope(save_shop(db, 1)).await.unwrap();
    eventually(async || cache.stats().mode == Mode::Unavailable).await;
    add_user(&server, "+time");
    until_local(&cache, || shop(db, 1)).await;
    assert_eq!(stored(&cache, 1).await, db.row(1));
}

#[tokio::test]
async fn bloom_commands_are_optional_but_testing_a_filter_needs_inserting() {
    let server = Server::start();
    let cache = cache_with(&server, "-getbit -setbit -bitop -strlen -append -persist");
    until_local(&connected(cache).await, || shop(Db::leaked(), 1)).await;

    filtered::rebuild(&connected(patient().redis(server.url()).unwrap()).await, KNOWN).await;
    for command in ["SETBIT", "PERSIST"] {
        let cache = cache_with(&server, &format!("-{command}"));
        let cause = refusal(cache.clone()).await;
        assert!(cause.contains(command), "{cause}");
        assert!(!filtered::rejects(&cache).await);
    }
}

#[tokio::test]
async fn a_server_that_is_already_full_gives_hits() {
    for name in ["plain", "no-tracking"] {
        let (deployment, db) = (Deployment::start(name), Db::leaked());
        let writer = connected(deployment.cache(patient())).await;
        writer.scope(shops(db, &[1, 2, 3])).await.unwrap();
        writer.shutdown().await.unwrap();
        deployment.servers()[0].run(&["CONFIG", "SET", "maxmemory", "1"]);

        let cache = deployment.cache(Cache::builder());
        eventually(async || cache.stats().mode == deployment.mode()).await;
        assert_eq!(cache.scope(remote_shop(db, 1)).await, Ok(db.row(1)));
        assert_eq!(cache.scope(shops(db, &[2, 3])).await, Ok(db.rows(&[2, 3])));
        assert_eq!(db.loads.count(), 1);
    }
}

#[tokio::test]
async fn a_hit_without_a_copy_is_one_command() {
    for name in ["plain", "no-resp3", "cluster"] {
        let (deployment, db) = (Deployment::start(name), Db::leaked());
        let cache = connected(deployment.cache(patient().prefix("one:"))).await;
        let call = || cache.scope(remote_shop(db, 1));
        call().await.unwrap();
        assert_eq!(stored(&cache, 1).await, db.row(1));
        let monitors: Vec<_> = deployment.servers().iter().map(Server::monitor).collect();
        call().await.unwrap();
        let commands = monitors.into_iter().flat_map(|monitor| monitor.sent_with("one:shop:1"));
        assert_eq!((commands.count(), db.loads.count()), (1, 1), "{name}");
    }
}

#[tokio::test]
async fn a_server_that_tracks_but_keeps_each_command_to_one_slot_works() {
    let (deployment, db) = (Deployment::start("sharded"), Db::leaked());
    tour(|| deployment.cache(patient().prefix("tour:"))).await;

    let build = || connected(deployment.cache(Cache::builder()));
    let (here, there, rows) = (build().await, build().await, ids(0..300));
    until_local(&here, || shops(db, rows)).await;
    deployment.servers()[0].reset_commands();
    there.evict_all(rows.iter().map(|id| format!("shop:{}", db.commit(*id).id))).await.unwrap();
    assert_eq!(here.scope(shops(db, rows)).await, Ok(db.rows(rows)));
    let errors: String = deployment.servers()[0].query(&["INFO", "errorstats"]);
    assert!(!errors.contains("CROSSSLOT"), "{errors}");
}

#[tokio::test]
async fn a_key_that_is_refused_fails_no_step_that_shared_its_command() {
    let (server, db) = (Server::start(), Db::leaked());
    let cache = connected(cache_with(&server, "resetkeys ~%* ~shop:?")).await;
    let rows = [1, 2, 77, 3];
    for _ in 0..2 {
        assert_eq!(cache.scope(shops(db, &rows)).await, Ok(db.rows(&rows)));
    }
    assert_eq!(db.queries()[1], [77]);

    let keys = rows.map(|id| format!("shop:{}", db.commit(id).id));
    cache.evict_all(keys).await.unwrap_err();
    let there = connected(patient().redis(server.url()).unwrap()).await;
    assert_eq!(there.scope(shops(db, &rows)).await, Ok(db.rows(&rows)));
    eventually(async || cache.stats().queued_evictions == 1).await;
    assert_eq!(cache.stats().mode, Mode::Tracking);
}
