//! `refresh`, `bypass` and `scope`: futures that change what the calls inside them do.

use cache_runtime::{Cache, bypass, refresh};
use cache_tests::shops::{held, save_shop, shop, shops, stored};
use cache_tests::{Db, Failure, Site, on_every_store, soon};

on_every_store!(
    refresh_warms_a_cold_key,
    refresh_replaces_a_fresh_value,
    refresh_reloads_a_whole_batch,
    the_old_value_is_served_during_a_refresh_and_after_it_fails,
    an_eviction_during_refresh_wins,
    refresh_does_not_store_over_a_mark,
    bypass_neither_reads_nor_stores,
    a_write_inside_bypass_still_evicts,
);

async fn refresh_warms_a_cold_key(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    assert_eq!(here.scope(refresh(shop(db, 1))).await, Ok(db.row(1)));
    assert_eq!(there.scope(shop(db, 1)).await, Ok(db.row(1)));
    assert_eq!(db.loads.count(), 1);
}

async fn refresh_replaces_a_fresh_value(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    for _ in 0..3 {
        here.scope(shop(db, 1)).await.unwrap();
    }
    db.commit(1);
    assert_eq!(here.scope(refresh(shop(db, 1))).await, Ok(db.row(1)));
    assert_eq!(here.scope(shop(db, 1)).await, Ok(db.row(1)));
    assert_eq!(there.scope(shop(db, 1)).await, Ok(db.row(1)));
    assert_eq!(db.loads.count(), 2);
}

async fn refresh_reloads_a_whole_batch(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    cache.scope(shop(db, 1)).await.unwrap();
    db.commit(1);
    let refreshed = cache.scope(refresh(shops(db, &[1, 2]))).await;
    assert_eq!(refreshed, Ok(db.rows(&[1, 2])));
    assert_eq!(cache.scope(shops(db, &[1, 2])).await, refreshed);
    assert_eq!(db.queries()[1..], [[1, 2]]);
}

async fn the_old_value_is_served_during_a_refresh_and_after_it_fails(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let old = here.scope(shop(db, 1)).await;
    db.commit(1);
    let (load, refresher) = held(&db.loads, &here, refresh(shop(db, 1))).await;
    for cache in [&here, &there] {
        assert_eq!(soon(cache.scope(shop(db, 1))).await, old);
    }
    load.fail();
    assert_eq!(refresher.await, Err(Failure));
    assert_eq!(there.scope(shop(db, 1)).await, old);
}

async fn an_eviction_during_refresh_wins(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    here.scope(shop(db, 1)).await.unwrap();
    let (load, refresher) = held(&db.loads, &here, refresh(shop(db, 1))).await;
    there.scope(save_shop(db, 1)).await.unwrap();
    load.release();
    refresher.await.unwrap();
    assert_eq!(here.scope(shop(db, 1)).await, Ok(db.row(1)));
}

async fn refresh_does_not_store_over_a_mark(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (_statement, _writer) = held(&db.before_commit, &there, save_shop(db, 1)).await;
    assert_eq!(soon(here.scope(refresh(shop(db, 1)))).await, Ok(db.row(1)));
    assert_eq!(stored(&here, 1).await, None);
}

async fn bypass_neither_reads_nor_stores(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    let old = cache.scope(shop(db, 1)).await;
    db.commit(1);
    assert_eq!(cache.scope(bypass(shop(db, 1))).await, Ok(db.row(1)));
    let both = cache.scope(bypass(shops(db, &[1, 2]))).await;
    assert_eq!(both, Ok(db.rows(&[1, 2])));
    assert_eq!(cache.scope(shop(db, 1)).await, old);
    assert_eq!(stored(&cache, 2).await, None);
}

async fn a_write_inside_bypass_still_evicts(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    cache.scope(shop(db, 1)).await.unwrap();
    cache.scope(bypass(save_shop(db, 1))).await.unwrap();
    assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
}

#[tokio::test]
async fn the_innermost_scope_decides() {
    let (db, outer, inner) = (Db::leaked(), Cache::memory(), Cache::memory());
    let calls = async {
        inner.scope(shop(db, 1)).await.unwrap();
        shop(db, 2).await.unwrap();
    };
    outer.scope(calls).await;
    assert_eq!(stored(&inner, 1).await, db.row(1));
    assert_eq!(stored(&inner, 2).await, None);
    assert_eq!(stored(&outer, 1).await, None);
    assert_eq!(stored(&outer, 2).await, db.row(2));
}
