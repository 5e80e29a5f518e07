//! One cache, and tokio runtimes that come, go, block and sit idle.

use std::ops::Range;
use std::process::{self, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, thread};

use cache_runtime::{Builder, Cache, cached};
use cache_tests::shops::{
    LONG, SHOP, held, put_shop, remote_shop, save_shop, shop, stored, until_local,
};
use cache_tests::{Db, Server, connected, eventually, patient, soon, start};
use futures_util::FutureExt;
use futures_util::future::{join, join_all, select};
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use crate::scene::{assert_current, connections, runtime};

/// Built outside any runtime, as in a `main` that starts its workers later.
fn set_up(builder: Builder) -> (Server, Cache, &'static Db) {
    let server = Server::start();
    let cache = builder.redis(server.url()).unwrap();
    (server, cache, Db::leaked())
}

/// A runtime that has made the cache's copy of shop 1.
fn runtime_with_a_copy(cache: &Cache, db: &Db) -> Runtime {
    let runtime = runtime();
    runtime.block_on(async { until_local(cache, || shop(db, 1)).await });
    runtime
}

/// Changes shop 1 from another process, and checks that a new runtime sees it and caches it.
fn assert_follows_a_write(server: &Server, cache: &Cache, db: &Db) {
    runtime().block_on(async {
        let there = connected(patient().redis(server.url()).unwrap()).await;
        there.scope(save_shop(db, 1)).await.unwrap();
        let loads = db.loads.count();
        soon(assert_current(cache, db, 1)).await;
        until_local(cache, || shop(db, 1)).await;
        assert_eq!(db.loads.count(), loads + 1);
    });
    assert_eq!(cache.stats().template(SHOP).errors, 0);
}

#[test]
fn the_cache_outlives_the_runtime_that_built_it() {
    let (server, db) = (Server::start(), Db::leaked());
    let cache = runtime().block_on(async {
        let cache = patient().redis(server.url()).unwrap();
        until_local(&cache, || shop(db, 1)).await;
        cache
    });
    assert_follows_a_write(&server, &cache, db);
}

#[test]
fn a_copy_follows_writes_after_its_runtime_has_died() {
    let (server, cache, db) = set_up(patient());
    drop(runtime_with_a_copy(&cache, db));
    assert_follows_a_write(&server, &cache, db);
}

#[test]
fn a_copy_follows_writes_while_its_runtime_is_idle() {
    let (server, cache, db) = set_up(patient().timeout(Duration::from_mins(10)));
    let idle = runtime_with_a_copy(&cache, db);
    assert_follows_a_write(&server, &cache, db);
    idle.block_on(assert_current(&cache, db, 1));
}

#[test]
fn a_runtime_that_dies_during_a_load_frees_the_lock() {
    let (_server, cache, db) = set_up(patient());
    let dying = runtime_with_a_copy(&cache, db);
    let _load = dying.block_on(held(&db.loads, &cache, shop(db, 2)));
    drop(dying);
    runtime().block_on(async { soon(assert_current(&cache, db, 2)).await });
}

#[test]
fn a_runtime_that_goes_idle_after_a_failed_load_frees_the_lock() {
    let (_server, cache, db) = set_up(patient());
    let idle = runtime_with_a_copy(&cache, db);
    db.loads.set_failing(true);
    idle.block_on(cache.scope(shop(db, 2))).unwrap_err();
    db.loads.set_failing(false);
    runtime().block_on(async { soon(assert_current(&cache, db, 2)).await });
}

#[test]
fn the_lock_of_a_blocked_runtime_is_renewed() {
    let (server, cache, db) = set_up(patient().lock_ttl(Duration::from_secs(4)));
    let blocked = runtime_with_a_copy(&cache, db);
    let (hold, loading) = blocked.block_on(held(&db.loads, &cache, shop(db, 2)));
    let mut earlier = i64::MAX;
    let has_risen = async || {
        let life = server.query(&["PTTL", "shop:2"]);
        life > std::mem::replace(&mut earlier, life)
    };
    runtime().block_on(async { eventually(has_risen).await });
    hold.release();
    blocked.block_on(loading).unwrap();
    assert_eq!(blocked.block_on(stored(&cache, 2)), db.row(2));
}

#[test]
fn runtimes_that_run_at_once_share_loads_and_see_each_others_writes() {
    let (_server, cache, db) = set_up(patient());
    let on_four_runtimes = |work: &(dyn Fn(&Runtime) + Sync)| {
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| work(&runtime()));
            }
        });
    };
    on_four_runtimes(&|runtime| {
        for id in 0..100 {
            runtime.block_on(assert_current(&cache, db, id));
        }
    });
    assert_eq!(db.loads.count(), 100);

    on_four_runtimes(&|runtime| {
        runtime.block_on(async {
            for _ in 0..30 {
                let saved = cache.scope(save_shop(db, 1)).await.unwrap();
                let found = start(&cache, shop(db, 1)).await.unwrap().unwrap();
                assert!(found.version >= saved.version);
            }
        });
    });
    assert_eq!(cache.stats().template(SHOP).errors, 0);
}

#[test]
fn any_number_of_runtimes_share_the_connections_and_one_copy() {
    let (server, cache, db) = set_up(patient());
    let _runtimes: Vec<_> = (0..100).map(|_| runtime_with_a_copy(&cache, db)).collect();
    assert_eq!((connections(&server), db.loads.count()), (2, 1));
    assert_eq!(cache.stats().template(SHOP).errors, 0);
}

/// Runs `calls` on a runtime that then stands still, and checks that shops `ids` reach Redis.
fn assert_stored_after<F: Future>(ids: Range<u64>, calls: impl FnOnce(&'static Db) -> F) {
    let (server, cache, db) = set_up(patient().lock_ttl(Duration::from_hours(1)));
    let stopped = runtime();
    stopped.block_on(async {
        cache.scope(remote_shop(db, 0)).await.unwrap();
        cache.scope(calls(db)).await;
    });
    let loads = db.loads.count();
    runtime().block_on(async {
        let there = connected(patient().redis(server.url()).unwrap()).await;
        for id in ids {
            eventually(async || stored(&there, id).await == db.row(id)).await;
            soon(assert_current(&cache, db, id)).await;
        }
    });
    assert_eq!(db.loads.count(), loads);
}

#[test]
fn a_miss_is_stored_although_its_runtime_never_runs_again() {
    assert_stored_after(1..2, |db| shop(db, 1));
}

#[test]
fn concurrent_misses_are_too_although_the_last_caller_stores_nothing() {
    assert_stored_after(1..10, |db| {
        join(join_all((1..10).map(|id| shop(db, id))), remote_shop(db, 0))
    });
}

#[test]
fn a_miss_is_stored_although_its_process_exits_at_once() {
    const URL_VARIABLE: &str = "EXITING_PROCESS_URL";
    if let Ok(url) = env::var(URL_VARIABLE) {
        let cache = patient().redis(url).unwrap();
        runtime().block_on(async {
            cache.scope(shop(Db::leaked(), 1)).await.unwrap();
            process::exit(0)
        });
    }
    let (server, cache, db) = set_up(patient());
    for _ in 0..50 {
        server.run(&["FLUSHALL"]);
        let mut exiting = Command::new(env::current_exe().unwrap());
        exiting.args([thread::current().name().unwrap(), "--exact"]);
        assert!(exiting.env(URL_VARIABLE, server.url()).output().unwrap().status.success());
        runtime()
            .block_on(async { eventually(async || stored(&cache, 1).await == db.row(1)).await });
    }
}

#[tokio::test]
async fn a_call_that_waited_for_the_caches_own_thread_is_no_timeout() {
    static IS_SLOW: AtomicBool = AtomicBool::new(false);
    static IS_HELD_UP: AtomicBool = AtomicBool::new(false);

    /// That thread drops a local copy when Redis says that it has changed.
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct SlowToDrop(u8);

    impl Drop for SlowToDrop {
        fn drop(&mut self) {
            if IS_SLOW.load(Ordering::SeqCst) && thread::current().name() == Some("cache-runtime") {
                IS_HELD_UP.store(true, Ordering::SeqCst);
                thread::sleep(Duration::from_millis(600));
            }
        }
    }

    #[cached(key = "slow", ttl = LONG)]
    async fn slow() -> SlowToDrop {
        SlowToDrop(1)
    }

    let (server, cache, db) = set_up(Cache::builder());
    let cache = connected(cache).await;
    until_local(&cache, slow).await;
    // The reply to a heartbeat that was still on its way would count as progress.
    cache.ready().await.unwrap();
    IS_SLOW.store(true, Ordering::SeqCst);
    server.run(&["DEL", "slow"]);
    eventually(async || IS_HELD_UP.load(Ordering::SeqCst)).await;
    assert_current(&cache, db, 1).await;
    assert_eq!(cache.stats().template(SHOP).errors, 0);
}

#[test]
fn a_reply_that_came_while_its_runtime_stood_still_is_no_timeout() {
    const TIMEOUT: Duration = Duration::from_secs(2);
    let (_server, cache, db) = set_up(patient().timeout(TIMEOUT));
    let runtime = runtime();
    let mut call = Box::pin(cache.scope(shop(db, 1)));
    let early = runtime.block_on(async { (&mut call).now_or_never() });
    thread::sleep(TIMEOUT + TIMEOUT / 10);
    assert_eq!(early.unwrap_or_else(|| runtime.block_on(call)), Ok(db.row(1)));
    assert_eq!(runtime.block_on(stored(&cache, 1)), db.row(1));
    assert_eq!(cache.stats().template(SHOP).errors, 0);
}

/// A timeout on a slow link does the same: the put is still on its way when its eviction is queued.
#[test]
fn a_put_that_arrives_after_it_was_given_up_stores_nothing() {
    let (server, cache, db) = set_up(patient());
    let (writer, other) = (runtime_with_a_copy(&cache, db), runtime());
    let committed = db.after_commit.hold_next();
    let mut put = Box::pin(cache.scope(put_shop(db, 1)));
    writer.block_on(async { _ = select(&mut put, Box::pin(committed.reached())).await });
    // Its mark is lost, and a later write goes by.
    db.commit(1);
    server.run(&["DEL", "shop:1"]);

    // Redis refuses the put for now, and it is sent again only when its runtime next runs.
    server.run(&["SCRIPT", "FLUSH"]);
    committed.release();
    assert!(writer.block_on(async { (&mut put).now_or_never() }).is_none());
    let errors = || server.query::<String>(&["INFO", "errorstats"]);
    other.block_on(async { eventually(async || errors().contains("NOSCRIPT")).await });
    drop(put);
    other.block_on(async { eventually(async || server.query(&["EXISTS", "shop:1"])).await });

    writer.block_on(cache.ready()).unwrap();
    other.block_on(async {
        let there = connected(patient().redis(server.url()).unwrap()).await;
        assert_current(&there, db, 1).await;
    });
}
