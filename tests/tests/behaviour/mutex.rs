//! One load per key, however many callers miss it.

use std::time::Duration;

use cache_runtime::{Cache, cached, evict};
use cache_tests::shops::{LONG, held, shop, stored};
use cache_tests::{
    ABSENT, Db, Failure, Found, Site, on_every_store, patient, soon, start, stays_pending,
};
use futures_util::future::join_all;
use tokio::time::sleep;

on_every_store!(
    a_loaded_value_serves_every_process,
    each_key_has_its_own_value,
    callers_that_miss_together_share_one_load,
    callers_share_a_load_that_finds_nothing,
    a_load_does_not_hold_up_other_keys,
    a_body_that_outlasts_lock_ttl_keeps_its_lock,
    a_cancelled_holder_hands_over_in_its_process,
    a_cancelled_holder_hands_over_to_another_process,
    a_panicking_holder_hands_over_in_its_process,
    a_panicking_holder_hands_over_to_another_process,
    a_cancelled_waiter_leaves_the_others_waiting,
    a_holder_that_lost_its_lock_does_not_store,
    a_holder_that_lost_its_lock_does_not_free_the_next,
    a_body_that_asks_for_its_own_key_does_not_deadlock,
    a_body_may_evict_its_own_key,
);

async fn a_loaded_value_serves_every_process(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    for cache in [&here, &here, &there, &there] {
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
    }
    assert_eq!(db.loads.count(), 1);
}

async fn each_key_has_its_own_value(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    for id in [1, 2, 1, 2] {
        assert_eq!(cache.scope(shop(db, id)).await, Ok(db.row(id)));
    }
    assert_eq!(db.queries(), [[1], [2]]);
}

async fn callers_that_miss_together_share_one_load(site: &Site) {
    stampede(site, 1).await;
}

async fn callers_share_a_load_that_finds_nothing(site: &Site) {
    stampede(site, ABSENT).await;
}

async fn stampede(site: &Site, id: u64) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let load = db.loads.hold_next();
    let caches = [&here, &there].into_iter().cycle().take(200);
    let mut callers = join_all(caches.map(|cache| start(cache, shop(db, id))));
    load.reached().await;
    assert!(stays_pending(&mut callers).await);
    load.release();
    for found in soon(callers).await {
        assert_eq!(found, Ok(db.row(id)));
    }
    assert_eq!(db.loads.count(), 1);
}

async fn a_load_does_not_hold_up_other_keys(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    let (_load, _holder) = held(&db.loads, &cache, shop(db, 1)).await;
    assert_eq!(soon(cache.scope(shop(db, 2))).await, Ok(db.row(2)));
}

async fn a_body_that_outlasts_lock_ttl_keeps_its_lock(site: &Site) {
    let lock_ttl = Duration::from_secs(2);
    let here = site.cache_from(patient().lock_ttl(lock_ttl)).await;
    let (db, there) = (Db::leaked(), site.cache().await);
    let (load, holder) = held(&db.loads, &here, shop(db, 1)).await;
    sleep(lock_ttl + lock_ttl / 10).await;

    let mut waiter = start(&there, shop(db, 1));
    assert!(stays_pending(&mut waiter).await);
    load.release();
    assert_eq!(holder.await, waiter.await);
    assert_eq!(stored(&there, 1).await, db.row(1));
    assert_eq!(db.loads.count(), 1);
}

#[derive(Clone, Copy)]
enum End {
    Cancelled,
    Panicking,
}

async fn a_cancelled_holder_hands_over_in_its_process(site: &Site) {
    let cache = site.cache().await;
    hands_over(&cache, &cache, End::Cancelled).await;
}

async fn a_cancelled_holder_hands_over_to_another_process(site: &Site) {
    let (here, there) = site.pair().await;
    hands_over(&here, &there, End::Cancelled).await;
}

async fn a_panicking_holder_hands_over_in_its_process(site: &Site) {
    let cache = site.cache().await;
    hands_over(&cache, &cache, End::Panicking).await;
}

async fn a_panicking_holder_hands_over_to_another_process(site: &Site) {
    let (here, there) = site.pair().await;
    hands_over(&here, &there, End::Panicking).await;
}

async fn hands_over(holding: &Cache, waiting: &Cache, end: End) {
    let db = Db::leaked();
    let (load, holder) = held(&db.loads, holding, shop(db, 1)).await;
    let mut waiters = join_all((0..10).map(|_| start(waiting, shop(db, 1))));
    assert!(stays_pending(&mut waiters).await);
    match end {
        End::Cancelled => holder.cancel().await,
        End::Panicking => {
            load.panic();
            assert!(holder.panicked().await);
        }
    }
    for found in soon(waiters).await {
        assert_eq!(found, Ok(db.row(1)));
    }
    assert_eq!(db.loads.count(), 2);
}

async fn a_cancelled_waiter_leaves_the_others_waiting(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (load, _holder) = held(&db.loads, &here, shop(db, 1)).await;
    let first = start(&there, shop(db, 1));
    let mut second = start(&there, shop(db, 1));
    assert!(stays_pending(&mut second).await);
    first.cancel().await;
    assert!(stays_pending(&mut second).await);
    load.release();
    assert_eq!(soon(second).await, Ok(db.row(1)));
    assert_eq!(db.loads.count(), 1);
}

async fn a_holder_that_lost_its_lock_does_not_store(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let old = db.row(1);
    let (load, holder) = held(&db.loads, &here, shop(db, 1)).await;
    db.commit(1);
    there.evict("shop:1").await.unwrap();
    let (next_load, successor) = held(&db.loads, &there, shop(db, 1)).await;

    load.release();
    assert_eq!(holder.await, Ok(old));
    assert_eq!(stored(&there, 1).await, None);
    next_load.release();
    assert_eq!(successor.await, Ok(db.row(1)));
    assert_eq!(stored(&here, 1).await, db.row(1));
}

async fn a_holder_that_lost_its_lock_does_not_free_the_next(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (load, holder) = held(&db.loads, &here, shop(db, 1)).await;
    there.evict("shop:1").await.unwrap();
    let (next_load, successor) = held(&db.loads, &there, shop(db, 1)).await;

    load.fail();
    assert_eq!(holder.await, Err(Failure));
    let mut waiter = start(&here, shop(db, 1));
    assert!(stays_pending(&mut waiter).await);
    next_load.release();
    assert_eq!(successor.await, waiter.await);
    assert_eq!(db.loads.count(), 2);
}

async fn a_body_that_asks_for_its_own_key_does_not_deadlock(site: &Site) {
    #[cached(key = "shop:<id>", shared, ttl = LONG, wait = LONG)]
    async fn wrapper(db: &Db, id: u64) -> Found {
        shop(db, id).await
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    assert_eq!(soon(cache.scope(wrapper(db, 1))).await, Ok(db.row(1)));
    assert_eq!(stored(&cache, 1).await, db.row(1));
    assert_eq!(db.loads.count(), 1);
}

async fn a_body_may_evict_its_own_key(site: &Site) {
    #[evict(key = "shop:<id>")]
    async fn count_visit(db: &Db, id: u64) {
        db.commit(id);
    }

    #[cached(key = "shop:<id>", shared, ttl = LONG, wait = LONG)]
    async fn visit(db: &Db, id: u64) -> Found {
        let found = db.load(id).await;
        count_visit(db, id).await;
        found
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    let old = db.row(1);
    assert_eq!(soon(cache.scope(visit(db, 1))).await, Ok(old));
    assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
}
