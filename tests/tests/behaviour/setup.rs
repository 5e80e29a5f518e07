//! Building and installing a cache, and what happens without one.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cache_runtime::{Cache, Error, key};
use cache_tests::shops::{panic_message, put_shop, save_shop, shop, shops, stored};
use cache_tests::{
    ABSENT, Db, Logs, Server, Shop, connected, eventually, in_own_process, patient, soon,
};
use tokio::runtime::Runtime;

const PASSWORD: &str = "hunter2";

#[test]
fn a_bad_url_names_the_cause_and_never_the_password() {
    let urls = [
        ("", "empty"),
        ("http://user:hunter2@127.0.0.1", "scheme"),
        ("redis://user:hunter2@127.0.0.1:port", "port"),
        ("redis://user:hunter2@127.0.0.1:99999", "port"),
        ("redis://user:hunter2@", "host"),
        ("redis://user:hunter2@127.0.0.1/first", "database"),
        ("redis://user:hunter2/x@127.0.0.1", "percent-encode"),
        ("redis://user:1#hunter2@127.0.0.1", "percent-encode"),
        ("redis://user:hunter2@127.0.0.1/?protocol=9", "protocol"),
    ];
    for (url, cause) in urls {
        let error = Cache::redis(url).expect_err(url);
        let text = format!("{error} {error:?}");
        assert!(text.to_lowercase().contains(cause), "{url}: {text}");
        assert!(!text.contains(PASSWORD), "{url}: {text}");
    }
}

#[tokio::test]
async fn a_refused_password_is_not_shown_and_fails_no_call() {
    let (db, logs) = (Db::leaked(), Logs::capture());
    let server = Server::with_arguments(&["--requirepass", "another"]);
    let url = format!("redis://:{PASSWORD}@127.0.0.1:{}", server.port());
    let cache = patient().redis(url).unwrap();
    assert_eq!(soon(cache.scope(shop(db, 1))).await, Ok(db.row(1)));

    let error = cache.ready().await.unwrap_err();
    let text = format!("{error} {error:?} {cache:?} {}", cache.stats());
    assert!(!text.contains(PASSWORD), "{text}");
    assert_eq!(logs.containing(PASSWORD), [""; 0]);
}

#[tokio::test]
async fn the_first_call_waits_for_the_connection() {
    let (db, server) = (Db::leaked(), Server::start());
    for _ in 0..2 {
        let cache = patient().redis(server.url()).unwrap();
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
    }
    assert_eq!(db.loads.count(), 1);
}

#[tokio::test]
async fn calls_run_their_bodies_until_redis_is_up() {
    let (db, mut server) = (Db::leaked(), Server::start());
    server.kill();
    let cache = patient().redis(server.url()).unwrap();
    assert_eq!(soon(cache.scope(shop(db, 1))).await, Ok(db.row(1)));
    let saved = soon(cache.scope(save_shop(db, 1))).await.unwrap();
    assert!(cache.peek::<Shop>("shop:1").await.is_err());

    server.restart();
    eventually(async || {
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(Some(saved)));
        matches!(cache.peek::<Shop>("shop:1").await, Ok(Some(_)))
    })
    .await;
}

#[tokio::test]
async fn a_prefix_comes_before_the_key_and_keeps_caches_apart() {
    let (db, server) = (Db::leaked(), Server::start());
    let build = |prefix| connected(patient().prefix(prefix).redis(server.url()).unwrap());
    let (blue, green) = (build("blue:").await, build("green:").await);
    blue.scope(shop(db, 7)).await.unwrap();
    assert_eq!(server.query::<Vec<String>>(&["KEYS", "*shop*"]), ["blue:shop:7"]);
    green.evict("shop:7").await.unwrap();
    assert_eq!(stored(&green, 7).await, None);
    assert_eq!(stored(&blue, 7).await, db.row(7));
}

#[tokio::test]
async fn peek_tells_an_empty_entry_from_none_and_never_loads() {
    let (db, cache) = (Db::leaked(), Cache::memory());
    let key = key!("shop:<ABSENT>");
    assert_eq!(cache.peek::<Option<Shop>>(&key).await.unwrap(), None);
    cache.scope(shops(db, &[1, ABSENT])).await.unwrap();
    assert_eq!(cache.peek::<Option<Shop>>(&key).await.unwrap(), Some(None));
    assert_eq!(cache.peek::<Shop>("shop:1").await.unwrap(), db.row(1));
    assert_eq!(cache.peek::<String>("shop:1").await.unwrap(), None);
    assert_eq!(db.loads.count(), 1);
}

#[tokio::test]
async fn a_disabled_cache_runs_every_body() {
    let (db, cache) = (Db::leaked(), Cache::disabled());
    cache.scope(put_shop(db, 1)).await.unwrap();
    for _ in 0..2 {
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
        assert_eq!(cache.scope(shops(db, &[1])).await, Ok(db.rows(&[1])));
    }
    assert_eq!(db.loads.count(), 4);
    cache.evict("shop:1").await.unwrap();
    assert_eq!(stored(&cache, 1).await, None);
}

#[test]
fn the_installed_cache_serves_calls_outside_any_scope() {
    in_own_process(|| {
        let (db, runtime) = (Db::leaked(), Runtime::new().unwrap());
        assert!(Cache::current().is_none());
        Cache::memory().install().unwrap();
        let second = Cache::disabled().install();
        assert!(matches!(second, Err(Error::AlreadyInstalled)));
        runtime.block_on(async {
            tokio::spawn(shop(db, 1)).await.unwrap().unwrap();
            Cache::memory().scope(shop(db, 2)).await.unwrap();
            let installed = Cache::current().unwrap();
            assert_eq!(stored(&installed, 1).await, db.row(1));
            assert_eq!(stored(&installed, 2).await, None);
        });
    });
}

#[test]
fn without_a_cache_reads_run_their_bodies_and_warn_once() {
    in_own_process(|| {
        let (db, logs) = (Db::leaked(), Logs::capture());
        Runtime::new().unwrap().block_on(async {
            assert_eq!(shop(db, 1).await, Ok(db.row(1)));
            assert_eq!(shop(db, 1).await, Ok(db.row(1)));
            assert_eq!(shops(db, &[1]).await, Ok(db.rows(&[1])));
        });
        assert_eq!(db.loads.count(), 3);
        assert_eq!(logs.warnings("install").len(), 1);
    });
}

#[test]
fn without_a_cache_a_write_panics_before_its_body_and_names_the_fix() {
    let (db, runtime) = (Db::leaked(), Runtime::new().unwrap());
    let evict = catch_unwind(AssertUnwindSafe(|| runtime.block_on(save_shop(db, 1))));
    let put = catch_unwind(AssertUnwindSafe(|| runtime.block_on(put_shop(db, 1))));
    for panic in [evict.unwrap_err(), put.unwrap_err()] {
        assert!(panic_message(&*panic).contains(".install()"));
    }
    assert_eq!(db.before_commit.count(), 0);
}
