//! A dropped cache leaves no thread, task or connection behind.

use std::fs;

use cache_runtime::{Cache, Mode, cached};
use cache_tests::deployment::Deployment;
use cache_tests::shops::{SHORT, held, outlive_short, save_shop, shop};
use cache_tests::{Db, Found, Server, connected, eventually, patient};
use tokio::runtime::Handle;

use crate::scene::alone;

#[cached(key = "refreshed:<id>", strategy = "logical", ttl = SHORT, stale = "1h")]
async fn refreshed(db: &Db, id: u64) -> Found {
    db.load(id).await
}

#[derive(Debug, PartialEq)]
struct Resources {
    threads: usize,
    tasks: usize,
    files_and_sockets: usize,
}

impl Resources {
    fn in_use() -> Self {
        let entries = |path| fs::read_dir(path).unwrap().count();
        Self {
            threads: entries("/proc/self/task"),
            tasks: Handle::current().metrics().num_alive_tasks(),
            files_and_sockets: entries("/proc/self/fd"),
        }
    }

    async fn are_all_that_is_left_after(self, cache: Cache) {
        assert_ne!(Self::in_use(), self);
        drop(cache);
        eventually(async || Self::in_use() == self).await;
    }
}

/// Starts every kind of background work.
async fn exercise(cache: &Cache) {
    let db = Db::leaked();
    cache.scope(refreshed(db, 1)).await.unwrap();
    outlive_short().await;
    cache.scope(refreshed(db, 1)).await.unwrap();
    cache.scope(save_shop(db, 1)).await.unwrap();
    let (_load, loading) = held(&db.loads, cache, shop(db, 2)).await;
    loading.cancel().await;
    let (_write, writing) = held(&db.before_commit, cache, save_shop(db, 3)).await;
    writing.cancel().await;
}

#[test]
fn after_use() {
    alone(async {
        for name in ["plain", "no-resp3", "sentinel", "cluster"] {
            let deployment = Deployment::start(name);
            let before = Resources::in_use();
            let cache = connected(deployment.cache(patient())).await;
            exercise(&cache).await;
            before.are_all_that_is_left_after(cache).await;
        }
    });
}

#[test]
fn during_an_outage_with_evictions_queued() {
    alone(async {
        let mut server = Server::start();
        let before = Resources::in_use();
        let cache = connected(patient().redis(server.url()).unwrap()).await;
        server.kill();
        eventually(async || cache.stats().mode == Mode::Unavailable).await;
        exercise(&cache).await;
        assert_ne!(cache.stats().queued_evictions, 0);
        before.are_all_that_is_left_after(cache).await;
    });
}

#[test]
fn while_connecting_to_a_frozen_server() {
    alone(async {
        let server = Server::start();
        server.freeze();
        let before = Resources::in_use();
        let cache = patient().redis(server.url()).unwrap();
        before.are_all_that_is_left_after(cache).await;
    });
}
