//! A short tour of everything that the cache asks of Redis.

use cache_runtime::{Cache, cached};
use cache_tests::filtered::{self, KNOWN, NEW};
use cache_tests::shops::{
    SHORT, first_is_short, ids, listed_shop, put_shop, save_shop, shop, shops, stored,
};
use cache_tests::{Db, Found, connected, eventually};
use tokio::time::sleep;

#[cached(
    key = "refreshed:<id>",
    strategy = "logical",
    refresh = "inline",
    ttl = |shop| first_is_short(shop.as_ref()),
    stale = "1h"
)]
async fn refreshed_shop(db: &Db, id: u64) -> Found {
    db.load(id).await
}

/// Takes two caches with the same settings, which stand for two processes.
pub async fn tour(build: impl Fn() -> Cache) {
    let (here, there) = (connected(build()).await, connected(build()).await);
    let (db, rows) = (Db::leaked(), ids(0..50));
    for cache in [&here, &there] {
        assert_eq!(cache.scope(shops(db, rows)).await, Ok(db.rows(rows)));
        assert_eq!(cache.scope(listed_shop(db, 1)).await, Ok(db.row(1)));
    }
    assert_eq!(db.loads.count(), 2);

    there.scope(save_shop(db, 1)).await.unwrap();
    there.evict_tag("city:0").await.unwrap();
    assert_eq!(here.scope(shop(db, 1)).await, Ok(db.row(1)));
    assert_eq!(here.scope(listed_shop(db, 1)).await, Ok(db.row(1)));
    there.scope(put_shop(db, 2)).await.unwrap();
    assert_eq!(stored(&here, 2).await, db.row(2));

    here.scope(refreshed_shop(db, 3)).await.unwrap();
    db.commit(3);
    sleep(2 * SHORT).await;
    assert_eq!(there.scope(refreshed_shop(db, 3)).await, Ok(db.row(3)));

    filtered::rebuild(&here, KNOWN).await;
    assert!(filtered::rejects(&there).await);
    here.scope(filtered::insert_shops(db, ids(NEW))).await.unwrap();
    filtered::assert_visible(&there, db, NEW).await;

    for stats in [here.stats(), there.stats()] {
        assert_eq!(stats.unconfirmed_evictions, 0);
        assert!(stats.templates.values().all(|counts| counts.errors == 0), "{stats}");
    }
}

/// Queues more evictions than the cache can remember. Redis must be refusing them.
pub async fn overflow(cache: &Cache) {
    let keys = (0..=100_000).map(|id| format!("other:{id}"));
    cache.evict_all(keys).await.unwrap_err();
}

pub async fn until_delivered(cache: &Cache) {
    eventually(async || cache.stats().queued_evictions == 0).await;
}

/// Why a cache that cannot connect says so. Its calls must still work.
pub async fn refusal(cache: Cache) -> String {
    let db = Db::leaked();
    assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
    cache.ready().await.unwrap_err().to_string()
}
