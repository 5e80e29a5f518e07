//! Holders that hang.

use std::time::{Duration, Instant};

use cache_runtime::{Cache, cached};
use cache_tests::shops::{LONG, held};
use cache_tests::{Db, Found, Logs, Site, on_every_store, soon, start};
use futures_util::future::join_all;

on_every_store!(
    a_waiter_in_the_same_process_loads_after_wait,
    a_waiter_in_another_process_loads_after_wait,
    each_wait_lets_only_one_more_caller_load,
    a_load_after_wait_is_fenced_by_an_eviction,
);

const WAIT: Duration = Duration::from_millis(100);

#[cached(key = "impatient:<id>", ttl = LONG, wait = WAIT)]
async fn impatient(db: &Db, id: u64) -> Found {
    db.load(id).await
}

async fn a_waiter_in_the_same_process_loads_after_wait(site: &Site) {
    let cache = site.cache().await;
    overtakes(site, &cache, &cache).await;
}

async fn a_waiter_in_another_process_loads_after_wait(site: &Site) {
    let (here, there) = site.pair().await;
    overtakes(site, &here, &there).await;
}

async fn overtakes(site: &Site, holding: &Cache, waiting: &Cache) {
    let (db, logs) = (Db::leaked(), Logs::capture());
    let began = Instant::now();
    let (_load, _hung) = held(&db.loads, holding, impatient(db, 1)).await;
    assert_eq!(soon(waiting.scope(impatient(db, 1))).await, Ok(db.row(1)));
    assert!(began.elapsed() >= WAIT);
    assert!(!logs.warnings("impatient:").is_empty());

    let newcomer = site.cache().await;
    assert_eq!(newcomer.scope(impatient(db, 1)).await, Ok(db.row(1)));
    assert_eq!(db.loads.count(), 2, "the hung holder kept the key cold");
}

async fn each_wait_lets_only_one_more_caller_load(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    let loads = db.loads.hold_many(4);
    let began = Instant::now();
    let callers = join_all((0..50).map(|_| start(&cache, impatient(db, 1))));
    for (waits, load) in (0..).zip(&loads) {
        load.reached().await;
        assert!(began.elapsed() >= waits * WAIT);
    }
    drop(loads);
    for found in soon(callers).await {
        assert_eq!(found, Ok(db.row(1)));
    }
}

async fn a_load_after_wait_is_fenced_by_an_eviction(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (_load, _hung) = held(&db.loads, &here, impatient(db, 1)).await;
    let (second_load, second) = held(&db.loads, &there, impatient(db, 1)).await;
    db.commit(1);
    here.evict("impatient:1").await.unwrap();
    second_load.release();
    second.await.unwrap();
    assert_eq!(there.scope(impatient(db, 1)).await, Ok(db.row(1)));
}
