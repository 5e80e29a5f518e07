//! Starting a feed: what it takes, and what it refuses.

use std::time::Duration;

use cache_postgres::{Error, Feed, Table, check_keys};
use cache_runtime::Cache;
use cache_tests::eventually;
use cache_tests::postgres::PgBouncer;
use sqlx::postgres::PgPoolOptions;

use crate::scene::{EVERYTHING, Process, SHOPS, Scene, run, shops, unpolled};

const UPDATE: &str = "UPDATE shops SET stock = stock + 1 WHERE id = 1";

#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: Result<T, Error>, expected: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(expected), "{error:?} lacks {expected:?}");
}

#[test]
fn a_bad_declaration_is_refused_with_its_table() {
    let table = || Table::new("shops");
    assert_says(Feed::migration([table()]), "table `shops`: it evicts nothing");
    assert_says(Feed::migration([table().key("shop:<id")]), "`shop:<id`: a `<` is never closed");
    assert_says(Feed::migration([table().tag("<a><b>")]), "put a `:` between");
    assert_says(Feed::migration([table().tag("a").bloom(&SHOPS)]), "add `.key(..)`");
    assert_says(Feed::migration([table().key("a\0")]), "NUL");
    for name in ["", "a b", "a\"; --", &"a".repeat(33)] {
        assert_says(Feed::named(name).migration([shops()]), "1 to 32 ASCII letters");
    }
}

#[test]
fn check_keys_finds_a_tables_misspelled_templates() {
    let tables = [
        shops(),
        Table::new("shops").key("shops:<id>").tag("town:<city>"),
        Table::new("b").key("<"),
    ];
    let problems = check_keys(tables).unwrap_err().to_string();
    let expected = [
        "table shops: the key `shops:<id>` matches no #[cached] key",
        "table shops: the tag `town:<city>` is attached to nothing",
        "table b: `<`: a `<` is never closed; write a placeholder as `<id>`",
    ];
    // The other problems are between these tests' functions and those of their support crate.
    let problems: Vec<_> = problems.lines().filter(|it| it.starts_with("table ")).collect();
    assert_eq!(problems, expected);
}

#[tokio::test]
async fn a_start_says_what_is_missing() {
    let (scene, cache) = (Scene::new().await, Cache::memory());
    let start = async |table: Table| Feed::start(&cache, &scene.url, [table]).await;
    assert_says(start(shops()).await, "run `Feed::migrate`");

    scene
        .run(
            "CREATE VIEW outlets AS TABLE shops; CREATE DOMAIN price AS numeric(8, 2);
             ALTER TABLE shops ADD price price, ADD ids int[], ADD rating float8, ADD open interval",
        )
        .await;
    Feed::migrate(&scene.url, [shops()]).await.unwrap();
    assert_says(start(shops().key("a:<stock>")).await, "not watched for the key `a:<stock>`; run");
    let refusals = [
        (Table::new("shop").key("a"), "there is no table `shop`"),
        (Table::new("a.b.c.d").key("a"), "there is no table `a.b.c.d`"),
        (Table::new("outlets").key("a"), "outlets is not an ordinary table"),
        (shops().key("a:<shop.id>"), "shops has no column `shop.id`"),
        (shops().key("a:<>"), "shops has no column ``"),
        (shops().key("a:<ctid>"), "shops has no column `ctid`"),
        (shops().key("a:<extra>"), "`extra` of shops has the type json,"),
        (shops().key("a:<price>"), "`price` of shops has the type price,"),
        (shops().key("a:<ids>"), "has the type integer[],"),
        (shops().key("a:<rating>"), "has the type double precision,"),
        (shops().tag("a:<open>"), "has the type interval,"),
    ];
    for (table, expected) in refusals {
        assert_says(Feed::migrate(&scene.url, [table.clone()]).await, expected);
        assert_says(start(table).await, expected);
    }
}

#[tokio::test]
async fn bad_settings_are_refused_without_their_password() {
    let cache = Cache::memory();
    for url in ["", "redis://:secret@127.0.0.1", "postgres://me:secret@127.0.0.1:port/shop"] {
        let error = Feed::start(&cache, url, [shops()]).await.unwrap_err();
        assert!(matches!(error, Error::Setting(_)) && !format!("{error:?}").contains("secret"));
    }
    let slow = Feed::builder().poll_interval(Duration::from_secs(3));
    assert_says(slow.start(&cache, "", [shops()]).await, "at most half of `max_lag`");
}

#[tokio::test]
async fn a_service_with_its_own_role_is_told_what_to_grant() {
    let scene = Scene::new().await;
    let role = scene.other_role().await;
    let url = scene.postgres.url(&role, &scene.name);
    assert_says(Feed::migrate(&url, [shops()]).await, "migrate as a role that owns the tables");
    Feed::migrate(&scene.url, [shops()]).await.unwrap();

    let error = Feed::start(&Cache::memory(), &url, [shops()]).await.unwrap_err().to_string();
    for grant in error.split('`').filter(|text| text.starts_with("GRANT")) {
        scene.run(&grant.replace("..", &role)).await;
    }
    let process = Process::start(scene.cache().await, &unpolled(), &url, &[shops()]).await;
    assert_eq!(process.evicted_by(scene.run(UPDATE)).await, "1 Oslo");
}

#[tokio::test]
async fn a_feed_on_a_pool_works_while_requests_hold_all_of_it() {
    let scene = Scene::new().await;
    let pool = PgPoolOptions::new().max_connections(1).connect(&scene.url).await.unwrap();
    Feed::migrate(&pool, [shops()]).await.unwrap();
    let cache = scene.cache().await;
    let process = Process { feed: Feed::start(&cache, &pool, [shops()]).await.unwrap(), cache };
    let _held = pool.acquire().await.unwrap();
    assert_eq!(process.evicted_by(scene.run(UPDATE)).await, "1 Oslo");
}

#[tokio::test]
async fn feeds_work_through_pgbouncer_in_transaction_mode() {
    let scene = Scene::new().await;
    let bouncer = PgBouncer::to(&scene.postgres);
    let url = format!(" {}\n", bouncer.url(&scene.name));
    Feed::migrate(&url, [shops()]).await.unwrap();
    let mut processes = Vec::new();
    for _ in 0..4 {
        processes
            .push(Process::start(scene.cache().await, &Feed::builder(), &url, &[shops()]).await);
    }
    for process in processes.iter().cycle().take(12) {
        assert_eq!(process.evicted_by(scene.run(UPDATE)).await, "1 Oslo");
        let before = process.loads().await;
        scene.run(UPDATE).await;
        process.until_evicted(&before, "1 Oslo").await;
        process.feed.sync().await.unwrap();
    }
    assert!(processes.iter().all(|process| process.feed.stats().errors == 0));
}

#[tokio::test]
async fn a_disabled_cache_leaves_the_changes_to_others() {
    let scene = Scene::new().await;
    let process = scene.watch(&[shops()]).await;
    let write = async {
        scene.run(UPDATE).await;
        let idle = Feed::start(&Cache::disabled(), &scene.url, [shops()]).await.unwrap();
        idle.sync().await.unwrap();
        idle.health().unwrap();
    };
    assert_eq!(process.evicted_by(write).await, "1 Oslo");
}

#[tokio::test]
async fn a_feed_outlives_its_handle_and_ends_with_its_cache() {
    let scene = Scene::new().await;
    let reader = scene.watch(&[shops()]).await;
    let (cache, tables) = (scene.cache().await, [shops()]);
    let url = format!("{}&application_name={}", scene.url, scene.name);
    let start = tokio::spawn({
        let cache = cache.clone();
        async move { Feed::start(&cache, url, tables).await }
    });
    drop(start.await.unwrap().unwrap());
    let before = reader.loads().await;
    scene.run(UPDATE).await;
    reader.until_evicted(&before, "1 Oslo").await;

    drop(cache);
    let sessions = format!("pg_stat_activity WHERE application_name = '{}'", scene.name);
    eventually(async || scene.count(&sessions).await == 0).await;

    reader.cache.shutdown().await.unwrap();
    eventually(async || matches!(reader.feed.health(), Err(Error::Stopped))).await;
    assert!(matches!(reader.feed.sync().await, Err(Error::Stopped)));
    assert_eq!(reader.uncached().await, EVERYTHING);
}

#[tokio::test]
async fn a_start_that_takes_longer_than_max_lag_ends_trusted() {
    let scene = Scene::new().await;
    scene.watch(&[shops()]).await;
    scene.run(UPDATE).await;
    let mut blocker = scene.connect(&scene.name).await;
    run(&mut blocker, "BEGIN; LOCK cache_feed.outbox IN SHARE MODE").await;
    let max_lag = Duration::from_secs(1);
    let release = async {
        let waiting = "pg_locks WHERE NOT granted AND relation = 'cache_feed.outbox'::regclass";
        eventually(async || scene.count(waiting).await > 0).await;
        tokio::time::sleep(max_lag).await;
        run(&mut blocker, "ROLLBACK").await;
    };
    let (cache, settings) = (scene.cache().await, Feed::builder().max_lag(max_lag));
    let (feed, ()) = tokio::join!(settings.start(&cache, &scene.url, [shops()]), release);
    assert!(feed.unwrap().stats().is_trusted);
}
