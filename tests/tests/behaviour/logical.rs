//! `strategy = "logical"`: the expired value at once, and one refresh.

use std::time::Duration;

use cache_runtime::{Cache, cached};
use cache_tests::shops::{LONG, SHORT, first_is_short, held, outlive_short, stored};
use cache_tests::{
    ABSENT, Db, Found, Shop, Site, eventually, on_every_store, on_redis, soon, start, stays_pending,
};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

on_every_store!(
    a_cold_key_loads_once,
    the_expired_value_is_served_during_one_refresh,
    an_inline_refresh_holds_up_only_its_own_caller,
    a_cancelled_inline_refresh_is_taken_over,
    a_failed_refresh_keeps_the_value_and_backs_off_in_every_process,
    a_panicking_refresh_keeps_the_value_and_is_tried_again,
    an_eviction_during_a_refresh_wins,
    an_evicted_value_is_not_served_as_stale,
    a_value_is_not_served_past_stale,
    an_empty_value_is_not_served_past_empty_ttl,
    background_refreshes_are_bounded,
);
on_redis!(stale_forever_sets_no_expiry);

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const REFRESH_POOL: usize = 64;

#[cached(
    key = "shop:<id>",
    shared,
    strategy = "logical",
    ttl = |shop| first_is_short(shop.as_ref()),
    stale = LONG,
    wait = LONG
)]
async fn shop(db: &Db, id: u64) -> Found {
    db.load(id).await
}

#[cached(
    key = "shop:<id>",
    shared,
    strategy = "logical",
    refresh = "inline",
    ttl = |shop| first_is_short(shop.as_ref()),
    stale = LONG,
    wait = LONG
)]
async fn inline_shop(db: &Db, id: u64) -> Found {
    db.load(id).await
}

/// Leaves an expired entry for shop 1, which it returns, and a newer row in the database.
async fn expired(db: &Db, cache: &Cache) -> Option<Shop> {
    let old = cache.scope(shop(db, 1)).await.unwrap();
    db.commit(1);
    outlive_short().await;
    old
}

async fn until_refreshed(db: &Db, cache: &Cache) {
    eventually(async || cache.scope(shop(db, 1)).await == Ok(db.row(1))).await;
}

async fn a_cold_key_loads_once(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    db.commit(1);
    let (load, _holder) = held(&db.loads, &here, shop(db, 1)).await;
    let mut waiters = join_all([&here, &there].map(|cache| start(cache, shop(db, 1))));
    assert!(stays_pending(&mut waiters).await);
    load.release();
    assert_eq!(soon(waiters).await, [Ok(db.row(1)), Ok(db.row(1))]);
    assert_eq!(db.loads.count(), 1);
}

async fn the_expired_value_is_served_during_one_refresh(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let old = expired(db, &here).await;
    let refresh = db.loads.hold_next();
    for _ in 0..2 {
        let caches = [&here, &there].into_iter().cycle().take(100);
        for found in soon(join_all(caches.map(|cache| start(cache, shop(db, 1))))).await {
            assert_eq!(found, Ok(old));
        }
        refresh.reached().await;
    }
    refresh.release();
    until_refreshed(db, &here).await;
    until_refreshed(db, &there).await;
    assert_eq!(db.loads.count(), 2);
}

async fn an_inline_refresh_holds_up_only_its_own_caller(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let old = expired(db, &here).await;
    let (refresh, refresher) = held(&db.loads, &here, inline_shop(db, 1)).await;
    for cache in [&here, &there] {
        assert_eq!(soon(cache.scope(inline_shop(db, 1))).await, Ok(old));
    }
    refresh.release();
    assert_eq!(refresher.await, Ok(db.row(1)));
    assert_eq!(stored(&there, 1).await, db.row(1));
    assert_eq!(db.loads.count(), 2);
}

async fn a_cancelled_inline_refresh_is_taken_over(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    expired(db, &here).await;
    let (_refresh, refresher) = held(&db.loads, &here, inline_shop(db, 1)).await;
    refresher.cancel().await;
    until_refreshed(db, &there).await;
    assert_eq!(db.loads.count(), 3);
}

async fn a_failed_refresh_keeps_the_value_and_backs_off_in_every_process(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let old = expired(db, &here).await;
    let began = Instant::now();
    let (refresh, _caller) = held(&db.loads, &here, shop(db, 1)).await;
    let retry = db.loads.hold_next();
    refresh.fail();
    // This process has seen no failure itself, and must hold back too.
    eventually(async || {
        assert_eq!(there.scope(shop(db, 1)).await, Ok(old));
        db.loads.count() == 3
    })
    .await;
    assert!(began.elapsed() + Duration::from_millis(10) >= FIRST_BACKOFF);
    retry.release();
    until_refreshed(db, &here).await;
}

#[tokio::test(start_paused = true)]
async fn the_backoff_doubles_with_each_failed_refresh() {
    let (db, cache) = (Db::leaked(), Cache::memory());
    let old = expired(db, &cache).await;
    db.loads.set_failing(true);
    let mut attempts = Vec::new();
    while attempts.len() < 5 {
        let loads = db.loads.count();
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(old));
        sleep(Duration::from_millis(10)).await;
        if db.loads.count() > loads {
            attempts.push(Instant::now());
        }
    }
    let pause = |pair: &[Instant]| (pair[1] - pair[0]).as_millis() / FIRST_BACKOFF.as_millis();
    let pauses: Vec<_> = attempts.windows(2).map(pause).collect();
    assert_eq!(pauses, [1, 2, 4, 8]);
}

async fn a_panicking_refresh_keeps_the_value_and_is_tried_again(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    let old = expired(db, &cache).await;
    let (refresh, caller) = held(&db.loads, &cache, shop(db, 1)).await;
    let retry = db.loads.hold_next();
    refresh.panic();
    assert_eq!(caller.await, Ok(old));
    eventually(async || {
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(old));
        db.loads.count() == 3
    })
    .await;
    retry.release();
    until_refreshed(db, &cache).await;
}

async fn an_eviction_during_a_refresh_wins(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    expired(db, &here).await;
    let (refresh, _caller) = held(&db.loads, &here, shop(db, 1)).await;
    db.commit(1);
    there.evict("shop:1").await.unwrap();
    refresh.release();
    eventually(async || here.stats().loads_in_progress == 0).await;
    for cache in [&here, &there] {
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
    }
}

async fn an_evicted_value_is_not_served_as_stale(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let old = expired(db, &here).await;
    let (refresh, caller) = held(&db.loads, &here, shop(db, 1)).await;
    assert_eq!(caller.await, Ok(old));
    there.evict("shop:1").await.unwrap();
    let late = start(&here, shop(db, 1));
    sleep(SHORT).await;
    refresh.release();
    assert_eq!(late.await, Ok(db.row(1)));
}

async fn a_value_is_not_served_past_stale(site: &Site) {
    #[cached(key = "shop:<id>", shared, strategy = "logical", ttl = SHORT, stale = SHORT)]
    async fn brief_shop(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    cache.scope(brief_shop(db, 1)).await.unwrap();
    db.commit(1);
    sleep(3 * SHORT).await;
    assert_eq!(cache.scope(brief_shop(db, 1)).await, Ok(db.row(1)));
}

async fn an_empty_value_is_not_served_past_empty_ttl(site: &Site) {
    #[cached(key = "shop:<id>", shared, strategy = "logical", ttl = LONG, empty_ttl = SHORT)]
    async fn new_shop(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    assert_eq!(cache.scope(new_shop(db, ABSENT)).await, Ok(None));
    let inserted = db.commit(ABSENT);
    outlive_short().await;
    assert_eq!(cache.scope(new_shop(db, ABSENT)).await, Ok(Some(inserted)));
}

async fn background_refreshes_are_bounded(site: &Site) {
    const KEYS: u64 = 200;

    let (db, cache) = (Db::leaked(), site.cache().await);
    let read_all = || soon(join_all((0..KEYS).map(|id| start(&cache, shop(db, id)))));
    let old = read_all().await;
    let cold_loads = db.loads.count();
    for id in 0..KEYS {
        db.commit(id);
    }
    outlive_short().await;

    let refreshes = db.loads.hold_many(cold_loads);
    assert_eq!(read_all().await, old);
    refreshes[REFRESH_POOL - 1].reached().await;
    assert!(stays_pending(refreshes[REFRESH_POOL].reached()).await);

    // Keys that found the pool full are refreshed by later calls.
    drop(refreshes);
    let new: Vec<_> = (0..KEYS).map(|id| Ok(db.row(id))).collect();
    eventually(async || read_all().await == new).await;
    assert_eq!(db.loads.count(), 2 * cold_loads);
}

async fn stale_forever_sets_no_expiry(site: &Site) {
    #[cached(key = "shop:<id>", shared, strategy = "logical", ttl = SHORT, stale = "forever")]
    async fn lasting_shop(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    let old = cache.scope(lasting_shop(db, 1)).await;
    assert_eq!(site.query::<i64>("PTTL", "shop:1", &[]), -1);

    outlive_short().await;
    let (refresh, caller) = held(&db.loads, &cache, lasting_shop(db, 1)).await;
    assert_eq!(caller.await, old);
    assert_eq!(site.query::<i64>("PTTL", "shop:1", &[]), -1);
    refresh.fail();
    eventually(async || cache.stats().loads_in_progress == 0).await;
    assert_eq!(site.query::<i64>("PTTL", "shop:1", &[]), -1);
}
