//! What the cache runs in the background ends with it.

use cache_runtime::{Cache, cached};
use cache_tests::shops::{LONG, first_is_short, outlive_short};
use cache_tests::{Db, Found, Hold, Server, Site, connected, eventually, on_every_store};

on_every_store!(shutdown_ends_a_refresh_and_frees_its_lock);

#[cached(key = "shop:<id>", shared, strategy = "logical", stale = LONG, wait = LONG, ttl = |shop| first_is_short(shop.as_ref()))]
async fn shop(db: &Db, id: u64) -> Found {
    db.load(id).await
}

/// Returns once a refresh of shop 1 is held in its body.
async fn held_refresh(cache: &Cache, db: &Db) -> Hold {
    cache.scope(shop(db, 1)).await.unwrap();
    outlive_short().await;
    let query = db.loads.hold_next();
    cache.scope(shop(db, 1)).await.unwrap();
    query.reached().await;
    query
}

async fn shutdown_ends_a_refresh_and_frees_its_lock(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let query = held_refresh(&here, db).await;
    here.shutdown().await.unwrap();
    assert!(query.is_abandoned());

    db.commit(1);
    eventually(async || there.scope(shop(db, 1)).await == Ok(db.row(1))).await;
}

#[tokio::test]
async fn dropping_the_last_clone_ends_a_refresh() {
    let (db, server) = (Db::leaked(), Server::start());
    for cache in [Cache::memory(), Cache::redis(server.url()).unwrap()] {
        let cache = connected(cache).await;
        let query = held_refresh(&cache, db).await;
        drop(cache.clone());
        tokio::task::yield_now().await;
        assert!(!query.is_abandoned());
        drop(cache);
        eventually(async || query.is_abandoned()).await;
    }
}
