//! The counters of `Cache::stats`.

use cache_runtime::{Cache, Mode, cached};
use cache_tests::shops::{LONG, SHOP, SHORT, held, listed_shop, outlive_short, shop, shops};
use cache_tests::{
    ABSENT, Db, Found, Linked, Site, eventually, on_every_store, start, stays_pending,
};
use futures_util::future::join_all;

on_every_store!(
    loads_and_hits_are_counted_per_template,
    a_batch_counts_each_id,
    waits_and_loads_in_progress_are_counted,
    stale_hits_are_counted,
);

async fn loads_and_hits_are_counted_per_template(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    for id in [1, 1, 1, 1, ABSENT, ABSENT] {
        cache.scope(shop(db, id)).await.unwrap();
    }
    cache.scope(listed_shop(db, 1)).await.unwrap();

    let stats = cache.stats();
    let counts = stats.template(SHOP);
    assert_eq!((counts.loads, counts.local_hits + counts.redis_hits), (2, 4));
    assert_eq!((counts.empties, counts.waits, counts.errors), (1, 0, 0));
    assert_eq!(stats.template("listed:<id>").loads, 1);
    assert_eq!(stats.template("unused:<id>").loads, 0);
    assert!(stats.to_string().contains(SHOP));
}

async fn a_batch_counts_each_id(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    cache.scope(shops(db, &[1, 2, 3])).await.unwrap();
    cache.scope(shops(db, &[2, 3, 4])).await.unwrap();
    let counts = cache.stats().template(SHOP);
    assert_eq!((counts.loads, counts.local_hits + counts.redis_hits), (4, 2));
}

async fn waits_and_loads_in_progress_are_counted(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    let (load, holder) = held(&db.loads, &cache, shop(db, 1)).await;
    let mut waiters = join_all((0..5).map(|_| start(&cache, shop(db, 1))));
    assert!(stays_pending(&mut waiters).await);
    assert_eq!(cache.stats().loads_in_progress, 1);

    load.release();
    holder.await.unwrap();
    waiters.await;
    let stats = cache.stats();
    assert_eq!((stats.template(SHOP).waits, stats.loads_in_progress), (5, 0));
}

async fn stale_hits_are_counted(site: &Site) {
    #[cached(key = "shop:<id>", shared, strategy = "logical", ttl = SHORT, stale = LONG)]
    async fn shop(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    cache.scope(shop(db, 1)).await.unwrap();
    outlive_short().await;
    let _refresh = db.loads.hold_next();
    for _ in 0..3 {
        cache.scope(shop(db, 1)).await.unwrap();
    }
    assert_eq!(cache.stats().template(SHOP).stale_hits, 3);
}

#[tokio::test]
async fn an_outage_shows_in_the_mode_the_errors_and_the_queue() {
    let link = Linked::start().await;
    let (db, cache) = (link.db, &link.proxied);
    assert_eq!(cache.stats().mode, Mode::Tracking);
    link.direct.scope(shop(db, 1)).await.unwrap();

    link.proxy.refuse();
    eventually(async || cache.stats().mode == Mode::Unavailable).await;
    assert_eq!(cache.scope(shop(db, 2)).await, Ok(db.row(2)));
    db.commit(1);
    assert!(cache.evict("shop:1").await.is_err());
    let stats = cache.stats();
    assert_eq!(stats.template(SHOP).errors, 1);
    assert_eq!((stats.queued_evictions, stats.unconfirmed_evictions), (1, 1));

    link.proxy.restore();
    eventually(async || cache.stats().queued_evictions == 0).await;
    assert_eq!(link.direct.scope(shop(db, 1)).await, Ok(db.row(1)));
}

#[test]
fn the_mode_names_a_cache_without_redis() {
    assert_eq!(Cache::memory().stats().mode, Mode::Memory);
    assert_eq!(Cache::disabled().stats().mode, Mode::Disabled);
}
