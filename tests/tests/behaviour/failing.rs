//! Bodies that return errors.

use cache_runtime::cached;
use cache_tests::shops::{LONG, first_is_short, held, outlive_short, shop, stored};
use cache_tests::{
    Db, Failure, Found, Hold, Site, eventually, on_every_store, soon, start, stays_pending,
};
use futures_util::future::join_all;

on_every_store!(
    an_error_is_not_cached,
    one_waiter_takes_over_from_a_failed_load,
    lasting_failure_doubles_the_waiters_that_load,
    every_caller_gets_its_own_error,
    stale_if_serves_the_expired_value_while_loads_fail,
    stale_if_passes_on_other_errors,
    stale_if_does_not_serve_a_value_evicted_during_the_load,
);

async fn an_error_is_not_cached(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    db.loads.set_failing(true);
    assert_eq!(here.scope(shop(db, 1)).await, Err(Failure));
    assert_eq!(stored(&there, 1).await, None);
    db.loads.set_failing(false);
    assert_eq!(soon(there.scope(shop(db, 1))).await, Ok(db.row(1)));
}

async fn one_waiter_takes_over_from_a_failed_load(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (load, holder) = held(&db.loads, &here, shop(db, 1)).await;
    let caches = [&here, &there].into_iter().cycle().take(20);
    let mut waiters = join_all(caches.map(|cache| start(cache, shop(db, 1))));
    assert!(stays_pending(&mut waiters).await);
    load.fail();
    assert_eq!(holder.await, Err(Failure));
    for found in soon(waiters).await {
        assert_eq!(found, Ok(db.row(1)));
    }
    assert_eq!(db.loads.count(), 2);
}

async fn lasting_failure_doubles_the_waiters_that_load(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    let waves = [1, 1, 2, 4, 8].map(|size| db.loads.hold_many(size));
    let mut callers = join_all((0..30).map(|_| start(&cache, shop(db, 1))));

    let mut failures = 0;
    for wave in waves {
        join_all(wave.iter().map(Hold::reached)).await;
        assert!(stays_pending(&mut callers).await);
        failures += wave.len();
        assert_eq!(db.loads.count(), failures);
        wave.into_iter().for_each(Hold::fail);
    }
    let results = soon(callers).await;
    let failed = results.iter().filter(|found| found.is_err());
    assert_eq!(failed.count(), failures);
}

async fn every_caller_gets_its_own_error(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    db.loads.set_failing(true);
    let caches = [&here, &there].into_iter().cycle().take(100);
    for found in soon(join_all(caches.map(|cache| start(cache, shop(db, 1))))).await {
        assert_eq!(found, Err(Failure));
    }
    assert_eq!(db.loads.count(), 100);
}

#[cached(
    key = "shop:<id>",
    shared,
    ttl = |shop| first_is_short(shop.as_ref()),
    stale = LONG,
    stale_if = |_| true
)]
async fn resilient_shop(db: &Db, id: u64) -> Found {
    db.load(id).await
}

async fn stale_if_serves_the_expired_value_while_loads_fail(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let old = here.scope(resilient_shop(db, 1)).await;
    db.commit(1);
    outlive_short().await;

    db.loads.set_failing(true);
    assert_eq!(here.scope(resilient_shop(db, 1)).await, old);
    assert_eq!(there.scope(resilient_shop(db, 1)).await, old);
    db.loads.set_failing(false);
    eventually(async || here.scope(resilient_shop(db, 1)).await == Ok(db.row(1))).await;
}

async fn stale_if_passes_on_other_errors(site: &Site) {
    #[cached(
        key = "shop:<id>",
        shared,
        ttl = |shop| first_is_short(shop.as_ref()),
        stale = LONG,
        stale_if = |_| false
    )]
    async fn strict_shop(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    cache.scope(strict_shop(db, 1)).await.unwrap();
    outlive_short().await;
    db.loads.set_failing(true);
    assert_eq!(cache.scope(strict_shop(db, 1)).await, Err(Failure));
}

async fn stale_if_does_not_serve_a_value_evicted_during_the_load(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    here.scope(resilient_shop(db, 1)).await.unwrap();
    outlive_short().await;
    let (load, holder) = held(&db.loads, &here, resilient_shop(db, 1)).await;
    there.evict("shop:1").await.unwrap();
    db.loads.set_failing(true);
    let late = start(&here, resilient_shop(db, 1));

    load.fail();
    assert_eq!(holder.await, Err(Failure));
    assert_eq!(late.await, Err(Failure));
}
