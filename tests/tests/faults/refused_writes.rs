//! A Redis that answers reads, but holds or refuses writes.

use std::fs;
use std::time::Duration;

use cache_runtime::{Error, StoreErrorKind};
use cache_tests::shops::{save_shop, shop, until_local};
use cache_tests::{Server, connected, eventually, patient, soon};

use crate::scene::{Scene, assert_current};

/// No call fails or gets an old row, during the fault or after it, and caching resumes by itself.
///
/// `begin` returns how evictions then fail, if they do.
async fn survives(begin: impl AsyncFn(&Server) -> Option<StoreErrorKind>, end: impl Fn(&Server)) {
    let timeout = Duration::from_millis(100);
    let Scene { db, here, server, .. } = &Scene::with(patient().timeout(timeout)).await;
    let there = &connected(patient().timeout(timeout).redis(server.url()).unwrap()).await;
    for cache in [here, there] {
        until_local(cache, || shop(db, 1)).await;
    }

    let failure = begin(server).await;
    soon(here.scope(save_shop(db, 1))).await.unwrap();
    for cache in [here, there] {
        soon(assert_current(cache, db, 1)).await;
        soon(assert_current(cache, db, 2)).await;
    }
    assert_eq!(here.stats().queued_evictions > 0, failure.is_some());
    if let Some(kind) = failure {
        let health = here.ready().await;
        assert!(matches!(health, Err(Error::Unavailable(cause)) if cause.kind() == kind));
    }

    end(server);
    eventually(async || here.stats().queued_evictions == 0).await;
    for cache in [here, there] {
        assert_current(cache, db, 1).await;
        until_local(cache, || shop(db, 3)).await;
        assert_current(cache, db, 1).await;
    }
}

#[tokio::test]
async fn writes_are_paused() {
    let pause = async |server: &Server| {
        server.run(&["CLIENT", "PAUSE", "600000", "WRITE"]);
        Some(StoreErrorKind::TimedOut)
    };
    survives(pause, |server| server.run(&["CLIENT", "UNPAUSE"])).await;
}

#[tokio::test]
async fn a_snapshot_cannot_be_saved() {
    let fail_to_save = async |server: &Server| {
        // Redis cannot rename its new snapshot onto a directory.
        fs::create_dir(server.socket().with_file_name("dump.rdb")).unwrap();
        server.run(&["CONFIG", "SET", "save", "3600 1"]);
        server.run(&["BGSAVE"]);
        let report = || server.query::<String>(&["INFO", "persistence"]);
        eventually(async || report().contains("rdb_last_bgsave_status:err")).await;
        Some(StoreErrorKind::ReadOnly)
    };
    let stop_saving = |server: &Server| server.run(&["CONFIG", "SET", "save", ""]);
    survives(fail_to_save, stop_saving).await;
}

#[tokio::test]
async fn too_few_replicas_are_attached() {
    let require = |server: &Server, replicas| {
        server.run(&["CONFIG", "SET", "min-replicas-to-write", replicas]);
    };
    let begin = async |server: &Server| {
        require(server, "1");
        // Redis 6.2 lets scripts write all the same.
        let write =
            redis::cmd("EVAL").arg(("return redis.call('DEL', KEYS[1])", 1, "unused")).take();
        write.exec(&mut server.connect().unwrap()).err().map(|_| StoreErrorKind::ReadOnly)
    };
    survives(begin, |server| require(server, "0")).await;
}
