//! What a Bloom filter keeps from the database.

use std::panic::catch_unwind;
use std::time::Instant;

use cache_runtime::{Bloom, cached};
use cache_tests::filtered::{
    KNOWN, NEW, SHOPS, assert_visible, insert_shop, rebuild, rejects, scan, shop, shops,
};
use cache_tests::shops::{LONG, SHOP, ids, panic_message};
use cache_tests::{ABSENT, Db, Failure, Shop, Site, eventually, on_every_store, on_redis};
use futures_util::TryStreamExt;

on_every_store!(
    a_flood_of_absent_ids_loads_only_the_samples,
    a_rejected_id_gives_an_empty_collection,
    a_write_adds_its_id,
    insert_adds_an_id_of_any_integer_type,
    a_member_of_several_placeholders_is_their_tuple,
    a_rebuild_forgets_deleted_rows,
    a_sample_that_finds_a_row_turns_the_filter_off_until_it_is_rebuilt,
    false_positives_stay_near_the_rate_asked_for,
);
on_redis!(a_rejected_id_writes_no_key);

/// The most ids that a process may have loaded as samples since `began`.
fn samples_since(began: Instant) -> usize {
    10 * (usize::try_from(began.elapsed().as_secs()).unwrap() + 2)
}

async fn a_flood_of_absent_ids_loads_only_the_samples(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    rebuild(&here, KNOWN).await;
    let began = Instant::now();
    for id in ABSENT..ABSENT + 500 {
        assert_eq!(there.scope(shop(db, id)).await, Ok(None));
    }
    let loads = db.loads.count();
    assert!((1..=samples_since(began)).contains(&loads), "{loads}");
    let rejections = there.stats().template(SHOP).bloom_rejections;
    assert_eq!(rejections, 500 - loads as u64);
    assert_visible(&there, db, KNOWN).await;
}

async fn a_rejected_id_writes_no_key(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    rebuild(&cache, KNOWN).await;
    cache.scope(shops(db, ids(NEW))).await.unwrap();
    let sampled = db.queries().concat();
    assert!(sampled.len() < 50);
    for key in site.keys("shop:*") {
        assert!(sampled.iter().any(|id| key == format!("shop:{id}")), "{key}");
    }
}

async fn a_rejected_id_gives_an_empty_collection(site: &Site) {
    #[cached(key = "branches:<id>", bloom = SHOPS, ttl = LONG)]
    async fn branches(db: &Db, id: u64) -> Result<Vec<Shop>, Failure> {
        Ok(Vec::from_iter(db.load(id).await?))
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    rebuild(&cache, KNOWN).await;
    for id in NEW {
        assert_eq!(cache.scope(branches(db, id)).await, Ok(Vec::new()));
    }
    assert!(cache.stats().template("branches:<id>").bloom_rejections > 0);
}

async fn a_write_adds_its_id(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    rebuild(&here, KNOWN).await;
    for id in NEW.take(30) {
        assert_eq!(there.scope(shop(db, id)).await, Ok(None));
        let inserted = here.scope(insert_shop(db, id)).await.unwrap();
        assert_eq!(there.scope(shop(db, id)).await, Ok(Some(inserted)));
    }
    assert!(rejects(&there).await);
}

async fn insert_adds_an_id_of_any_integer_type(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    rebuild(&here, KNOWN).await;
    for id in NEW {
        db.commit(id);
        let narrow = i32::try_from(id).unwrap();
        here.scope(SHOPS.insert(narrow)).await.unwrap();
    }
    assert_visible(&there, db, NEW).await;
    assert!(rejects(&there).await);
}

async fn a_member_of_several_placeholders_is_their_tuple(site: &Site) {
    static STOCK: Bloom = Bloom::new("stock", 1000, 0.001);

    #[cached(key = "stock:<city>:<id>", bloom = STOCK, ttl = LONG)]
    async fn stock(city: &str, id: u64) -> Option<u64> {
        (city == "oslo").then_some(id)
    }

    let cache = site.cache().await;
    let pairs = || scan(KNOWN).map_ok(|id| ("oslo", id));
    cache.scope(STOCK.rebuild(pairs)).await.unwrap();
    for id in KNOWN {
        assert_eq!(cache.scope(stock("rome", id)).await, None);
        assert_eq!(cache.scope(stock("oslo", id)).await, Some(id));
    }
    assert!(cache.stats().template("stock:<city>:<id>").bloom_rejections > 0);
}

async fn a_rebuild_forgets_deleted_rows(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    rebuild(&cache, NEW).await;
    rebuild(&cache, KNOWN).await;
    cache.scope(shops(db, ids(NEW))).await.unwrap();
    assert!(db.queries().concat().len() < 50);
}

async fn a_sample_that_finds_a_row_turns_the_filter_off_until_it_is_rebuilt(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    rebuild(&here, KNOWN).await;
    for id in NEW {
        db.commit(id);
    }
    eventually(async || here.scope(shop(db, NEW.start)).await.unwrap().is_some()).await;
    eventually(async || !rejects(&there).await).await;
    assert_visible(&there, db, NEW).await;

    rebuild(&there, NEW).await;
    assert!(rejects(&here).await);
}

async fn false_positives_stay_near_the_rate_asked_for(site: &Site) {
    const PROBES: u64 = 20_000;

    let (db, cache) = (Db::leaked(), site.cache().await);
    rebuild(&cache, 0..100_000).await;
    let absent = ids(ABSENT..ABSENT + PROBES);
    cache.scope(shops(db, absent)).await.unwrap();
    let passed = db.queries().concat().len() as u64;
    let asked_for = PROBES / 100;
    assert!((asked_for / 2..=asked_for * 3 / 2).contains(&passed), "{passed}");
    assert_visible(&cache, db, 99_000..100_000).await;
}

#[test]
fn impossible_parameters_are_refused_by_name() {
    let impossible = [
        (0, 0.01, "capacity"),
        (1000, 0.0, "error"),
        (1000, 1.0, "error"),
        (1000, f64::NAN, "error"),
        (10_000_000_000, 0.0001, "256 MiB"),
    ];
    for (capacity, error_rate, culprit) in impossible {
        let panic = catch_unwind(|| _ = Bloom::new("shops", capacity, error_rate)).unwrap_err();
        let message = panic_message(&*panic);
        assert!(message.contains(culprit), "{message}");
    }
}
