//! Clearing, switching off and `replica_lag`, at default settings.

use std::time::Duration;

use cache_runtime::{Cache, Error, transaction};
use cache_tests::filtered::{self, KNOWN};
use cache_tests::shops::{
    SHOP, held, ids, listed_shop, put_shop, remote_shop, save_shop, shop, shops, stored,
    until_local, warm,
};
use cache_tests::{Db, Linked, Site, eventually, on_every_store, on_redis, start};
use tokio::time::Instant;

on_every_store!(
    clear_evicts_every_entry_and_keeps_the_filters,
    a_template_is_cleared_whatever_its_placeholders_are_called,
    clearing_a_tags_template_evicts_what_carries_such_a_tag,
    a_clear_during_a_load_or_a_put_wins,
    a_clear_in_a_transaction_happens_at_its_end,
    a_thousand_templates_can_be_cleared,
    a_text_that_is_no_template_is_refused,
    off_stops_reads_and_on_starts_empty,
    one_template_can_be_off,
    nothing_is_stored_within_the_replica_lag,
);
on_redis!(a_process_without_copies_sees_clears_and_switches);

/// Gives both caches a copy of shop 1 and of listed shop 1, and then changes the row unannounced.
async fn warm_pair(site: &Site, db: &'static Db) -> (Cache, Cache) {
    let (here, there) = site.default_pair().await;
    for cache in [&here, &there] {
        warm(site, cache, || shop(db, 1)).await;
        warm(site, cache, || listed_shop(db, 1)).await;
    }
    db.commit(1);
    (here, there)
}

/// Whether the cache gives shop 1, and listed shop 1, as the row is now.
async fn is_current(cache: &Cache, db: &Db) -> [bool; 2] {
    let found = [cache.scope(shop(db, 1)).await, cache.scope(listed_shop(db, 1)).await];
    found.map(|found| found == Ok(db.row(1)))
}

async fn clear_evicts_every_entry_and_keeps_the_filters(site: &Site) {
    let db = Db::leaked();
    let (here, there) = warm_pair(site, db).await;
    filtered::rebuild(&here, KNOWN).await;
    here.scope(shops(db, ids(100..200))).await.unwrap();
    here.clear().await.unwrap();
    assert_eq!(stored(&there, 100).await, None);
    assert_eq!([is_current(&there, db).await, is_current(&here, db).await], [[true; 2]; 2]);
    assert_eq!(db.loads.count(), 5);
    assert!(filtered::rejects(&there).await);
}

async fn a_template_is_cleared_whatever_its_placeholders_are_called(site: &Site) {
    let db = Db::leaked();
    let (here, there) = warm_pair(site, db).await;
    for template in [SHOP, "shop:<shop.number>", " shop:<id:hash> "] {
        db.commit(1);
        here.clear_template(template).await.unwrap();
        assert_eq!([is_current(&there, db).await, is_current(&here, db).await], [[true, false]; 2]);
    }
    assert_eq!(db.loads.count(), 5);
}

async fn clearing_a_tags_template_evicts_what_carries_such_a_tag(site: &Site) {
    let db = Db::leaked();
    let (here, there) = warm_pair(site, db).await;
    here.clear_template("city:<name>").await.unwrap();
    assert_eq!(is_current(&there, db).await, [false, true]);
}

async fn a_clear_during_a_load_or_a_put_wins(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    let (query, early) = held(&db.loads, &there, shop(db, 1)).await;
    let (response, put) = held(&db.after_commit, &there, put_shop(db, 2)).await;
    db.commit(1);
    db.commit(2);
    here.clear().await.unwrap();
    let late = start(&there, shop(db, 1));
    eventually(async || there.stats().template(SHOP).waits == 1).await;
    query.release();
    response.release();
    assert_ne!(early.await, Ok(db.row(1)));
    put.await.unwrap();
    assert_eq!(late.await, Ok(db.row(1)));
    for cache in [&there, &here] {
        assert_eq!(cache.scope(shops(db, &[1, 2])).await, Ok(db.rows(&[1, 2])));
    }
}

async fn a_clear_in_a_transaction_happens_at_its_end(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    let clear_then_commit = transaction(async {
        here.clear_template(SHOP).await.unwrap();
        start(&there, shop(db, 1)).await.unwrap();
        db.commit(1);
    });
    here.scope(clear_then_commit).await;
    assert_eq!(there.scope(shop(db, 1)).await, Ok(db.row(1)));
}

async fn a_thousand_templates_can_be_cleared(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    cache.off_template("listed:<id>").await.unwrap();
    for index in 0..1000 {
        cache.clear_template(&format!("kind{index}:<id>")).await.unwrap();
    }
    warm(site, &cache, || shop(db, 1)).await;
    cache.scope(listed_shop(db, 1)).await.unwrap();
    db.commit(1);
    assert_eq!(is_current(&cache, db).await, [false, true]);
}

async fn a_text_that_is_no_template_is_refused(site: &Site) {
    let cache = site.cache().await;
    for (text, advice) in [("", "empty"), ("shop:<id", "never closed"), ("shop:%d", "`%`")] {
        let refused = cache.clear_template(text).await;
        assert!(
            matches!(&refused, Err(Error::Template(why)) if why.contains(advice)),
            "{refused:?}"
        );
    }
}

async fn off_stops_reads_and_on_starts_empty(site: &Site) {
    let db = Db::leaked();
    let (here, there) = warm_pair(site, db).await;
    filtered::rebuild(&here, KNOWN).await;
    here.off().await.unwrap();
    here.clear().await.unwrap();
    for cache in [&there, &here] {
        cache.scope(put_shop(db, 1)).await.unwrap();
        db.commit(1);
        assert_eq!(is_current(cache, db).await, [true; 2]);
        assert!(!filtered::rejects(cache).await);
    }
    db.commit(1);
    there.on().await.unwrap();
    assert_eq!(is_current(&here, db).await, [true; 2]);
    db.commit(1);
    assert_eq!(is_current(&there, db).await, [false; 2]);
}

async fn one_template_can_be_off(site: &Site) {
    let db = Db::leaked();
    let (here, there) = warm_pair(site, db).await;
    here.off_template(SHOP).await.unwrap();
    for _ in 0..3 {
        db.commit(1);
        assert_eq!(is_current(&there, db).await, [true, false]);
    }
    here.on_template("shop:<other>").await.unwrap();
    warm(site, &there, || shop(db, 1)).await;
    assert_eq!(is_current(&there, db).await, [true, false]);
}

async fn nothing_is_stored_within_the_replica_lag(site: &Site) {
    const LAG: Duration = Duration::from_millis(300);
    let (db, cache) = (Db::leaked(), site.cache_from(Cache::builder().replica_lag(LAG)).await);
    for round in 0..3 {
        let began = Instant::now();
        match round {
            0 => _ = cache.scope(save_shop(db, 1)).await.unwrap(),
            1 => _ = cache.scope(put_shop(db, 1)).await.unwrap(),
            _ => cache.clear_template(SHOP).await.unwrap(),
        }
        eventually(async || {
            cache.scope(shop(db, 1)).await.unwrap();
            stored(&cache, 1).await.is_some()
        })
        .await;
        // Redis's clock is known to a few milliseconds.
        assert!(began.elapsed() > LAG * 9 / 10);
    }
}

async fn a_process_without_copies_sees_clears_and_switches(site: &Site) {
    let (db, here) = (Db::leaked(), site.cache().await);
    let there = site.cache_from(Cache::builder().local_bytes(0)).await;
    let is_current = async || {
        db.commit(1);
        there.scope(remote_shop(db, 1)).await == Ok(db.row(1))
    };
    assert_eq!([is_current().await, is_current().await], [true, false]);
    here.clear_template(SHOP).await.unwrap();
    assert_eq!([is_current().await, is_current().await], [true, false]);
    here.off().await.unwrap();
    assert_eq!([is_current().await, is_current().await], [true, true]);
    here.on().await.unwrap();
    assert_eq!([is_current().await, is_current().await], [true, false]);
}

#[tokio::test]
async fn a_clear_that_redis_does_not_confirm_is_queued_for_its_template_alone() {
    let Linked { db, direct, proxied, proxy, .. } = &Linked::with(Cache::builder()).await;
    until_local(direct, || shop(db, 1)).await;
    until_local(direct, || listed_shop(db, 1)).await;
    db.commit(1);
    proxy.refuse();
    assert!(matches!(proxied.clear_template(SHOP).await, Err(Error::Unconfirmed(_))));
    assert!(matches!(proxied.off().await, Err(Error::Unavailable(_))));
    proxy.restore();
    eventually(async || proxied.stats().queued_evictions == 0).await;
    assert_eq!(is_current(direct, db).await, [true, false]);
}
