//! `Builder::verify`.

use std::collections::{HashMap, HashSet};

use cache_runtime::{Cache, cached};
use cache_tests::shops::{
    LONG, SHOP, held, ids, listed_shop, put_shop, save_shop, shop, shops, stored,
};
use cache_tests::{ABSENT, Db, Failure, Found, Logs, Site, eventually, on_every_store, patient};
use serde::{Deserialize, Serialize};

on_every_store!(
    a_forgotten_eviction_is_reported_and_evicted_everywhere,
    a_batch_reports_each_row_that_differs,
    a_write_that_overlaps_is_not_reported,
    a_write_to_a_dependency_that_overlaps_is_not_reported,
    a_value_that_redis_cannot_hold_is_verified_too,
    a_body_that_fails_or_is_cancelled_leaves_the_entry,
);

/// Verified hits, and mismatches.
fn counts(cache: &Cache, template: &str) -> (u64, u64) {
    let stats = cache.stats().template(template);
    (stats.verified, stats.mismatches)
}

async fn a_forgotten_eviction_is_reported_and_evicted_everywhere(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache_from(Cache::builder().verify(1.0)).await);
    let other = site.cache().await;
    for id in [1, ABSENT] {
        for cache in [&cache, &other, &cache, &other] {
            assert_eq!(cache.scope(shop(db, id)).await, Ok(db.row(id)));
        }
        let (verified, mismatches) = counts(&cache, SHOP);
        db.commit(id);
        assert_eq!(cache.scope(shop(db, id)).await, Ok(db.row(id)));
        assert_eq!(counts(&cache, SHOP), (verified + 1, mismatches + 1));
        assert_eq!(other.scope(shop(db, id)).await, Ok(db.row(id)));
    }
    assert_eq!(counts(&cache, SHOP).1, 2);
}

async fn a_batch_reports_each_row_that_differs(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache_from(patient().verify(1.0)).await);
    cache.scope(shops(db, ids(0..2000))).await.unwrap();
    stored(&cache, 0).await.unwrap();
    (0..2000).step_by(4).for_each(|id| _ = db.commit(id));
    let more = ids(0..2100);
    assert_eq!(cache.scope(shops(db, more)).await, Ok(db.rows(more)));
    assert_eq!((counts(&cache, SHOP), db.queries().len()), ((2000, 500), 2));
    assert_eq!((stored(&cache, 4).await, stored(&cache, 5).await), (None, db.row(5)));
}

async fn a_write_that_overlaps_is_not_reported(site: &Site) {
    /// Its query comes after the gate, so it sees the write.
    #[cached(key = "late:<id>", tags = ["late-city:<id>"], ttl = LONG)]
    async fn late(db: &Db, id: u64) -> Found {
        db.loads.pass().await?;
        Ok(db.row(id))
    }

    let (db, cache) = (Db::leaked(), site.cache_from(patient().verify(1.0)).await);
    let writer = site.cache().await;
    for way in 0..4 {
        cache.scope(late(db, way)).await.unwrap();
        cache.peek::<()>("late:0").await.unwrap();
        let (query, reader) = held(&db.loads, &cache, late(db, way)).await;
        db.commit(way);
        match way {
            0 => writer.evict("late:0").await.unwrap(),
            1 => writer.evict_tag("late-city:1").await.unwrap(),
            2 => writer.clear_template("late:<id>").await.unwrap(),
            _ => {
                // The key holds a hit again, but another one.
                writer.evict("late:3").await.unwrap();
                writer.scope(late(db, 3)).await.unwrap();
            }
        }
        query.release();
        assert_eq!(reader.await, Ok(db.row(way)));
    }
    assert_eq!(counts(&cache, "late:<id>"), (4, 0));

    for _ in 0..3 {
        cache.scope(save_shop(db, 1)).await.unwrap();
        cache.scope(put_shop(db, 1)).await.unwrap();
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
    }
    assert_eq!(counts(&cache, SHOP), (3, 0));
}

async fn a_write_to_a_dependency_that_overlaps_is_not_reported(site: &Site) {
    #[cached(key = "outer:<id>", ttl = LONG)]
    async fn outer(db: &Db, id: u64) -> Found {
        db.after_commit.pass().await?;
        shop(db, id).await
    }

    let (db, cache) = (Db::leaked(), site.cache_from(patient().verify(1.0)).await);
    eventually(async || {
        cache.scope(outer(db, 1)).await.is_ok() && counts(&cache, "outer:<id>").0 > 0
    })
    .await;
    let (body, reader) = held(&db.after_commit, &cache, outer(db, 1)).await;
    site.cache().await.scope(save_shop(db, 1)).await.unwrap();
    body.release();
    assert_eq!(reader.await, Ok(db.row(1)));
    assert_eq!(counts(&cache, "outer:<id>"), (2, 0));
}

async fn a_value_that_redis_cannot_hold_is_verified_too(site: &Site) {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Lossy(#[serde(skip)] u64, ());

    #[cached(key = "lossy:<id>", tags = ["lossy-city:<id>"], ttl = LONG)]
    async fn lossy(db: &Db, id: u64) -> Result<Lossy, Failure> {
        db.loads.pass().await?;
        Ok(Lossy(db.row(id).unwrap().version, ()))
    }

    let (db, cache) = (Db::leaked(), site.cache_from(patient().verify(1.0)).await);
    cache.scope(lossy(db, 1)).await.unwrap();
    let (query, reader) = held(&db.loads, &cache, lossy(db, 1)).await;
    db.commit(1);
    cache.evict_tag("lossy-city:1").await.unwrap();
    cache.scope(lossy(db, 1)).await.unwrap();
    query.release();
    reader.await.unwrap();
    assert_eq!(counts(&cache, "lossy:<id>"), (1, 0));

    db.commit(1);
    assert_eq!(cache.scope(lossy(db, 1)).await, Ok(Lossy(3, ())));
    assert_eq!(counts(&cache, "lossy:<id>"), (2, 1));
}

async fn a_body_that_fails_or_is_cancelled_leaves_the_entry(site: &Site) {
    #[cached(key = "lenient:<id>", ttl = LONG, stale_if = |_| true)]
    async fn lenient(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    let (db, cache) = (Db::leaked(), site.cache_from(patient().verify(1.0)).await);
    cache.scope(listed_shop(db, 1)).await.unwrap();
    cache.scope(lenient(db, 1)).await.unwrap();
    cache.peek::<()>("listed:1").await.unwrap();

    let (query, reader) = held(&db.loads, &cache, listed_shop(db, 1)).await;
    query.fail();
    assert!(reader.await.is_err());
    let (query, reader) = held(&db.loads, &cache, lenient(db, 1)).await;
    query.fail();
    assert_eq!(reader.await, Ok(db.row(1)));
    drop(held(&db.loads, &cache, listed_shop(db, 1)).await);

    cache.scope(listed_shop(db, 1)).await.unwrap();
    assert_eq!(counts(&cache, "listed:<id>"), (3, 0));
    assert_eq!(cache.stats().template("listed:<id>").loads, 1);
}

#[tokio::test]
async fn only_the_share_is_verified() {
    for (share, expected) in [(0.0, 0..=0), (0.1, 800..=1200)] {
        let (db, cache) = (Db::leaked(), Cache::builder().verify(share).memory());
        for _ in 0..10_000 {
            cache.scope(shop(db, 1)).await.unwrap();
        }
        let (verified, _) = counts(&cache, SHOP);
        assert!(expected.contains(&verified), "{verified}");
        assert_eq!(db.queries().len() as u64, verified + 1);
    }
}

#[test]
#[should_panic = "a share from 0 to 1"]
fn a_percentage_is_refused() {
    drop(Cache::builder().verify(5.0));
}

#[tokio::test]
async fn the_log_names_the_field_and_no_data() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Page {
        unordered: HashSet<u64>,
        ratio: f64,
        owners: HashMap<String, Vec<cache_tests::Shop>>,
    }

    #[cached(key = "verified-page:<id>", ttl = LONG)]
    async fn page(db: &Db, id: u64) -> Page {
        let owners = [("hunter".to_owned(), vec![db.row(0).unwrap(), db.row(id).unwrap()])].into();
        Page { unordered: (0..100).collect(), ratio: f64::NAN, owners }
    }

    let (db, cache, logs) = (Db::leaked(), Cache::builder().verify(1.0).memory(), Logs::capture());
    for _ in 0..5 {
        cache.scope(page(db, 777_777)).await;
    }
    assert_eq!(counts(&cache, "verified-page:<id>"), (4, 0));
    db.commit(777_777);
    cache.scope(page(db, 777_777)).await;
    let [event] = &logs.warnings("verified-page:<id>")[..] else { panic!("not one event") };
    assert!(event.contains("`owners[_][1].version`") && event.contains("age="), "{event}");
    assert!(!event.contains("hunter") && !event.contains("777777"), "{event}");
}

#[tokio::test]
async fn a_row_that_is_equal_by_its_id_and_has_no_debug_is_still_compared() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Row(u64, u64);

    impl PartialEq for Row {
        fn eq(&self, other: &Self) -> bool {
            self.0 == other.0
        }
    }

    #[cached(key = "by-id:<id>", ttl = LONG)]
    async fn row(db: &Db, id: u64) -> Row {
        Row(id, db.row(id).unwrap().version)
    }

    let (db, cache) = (Db::leaked(), Cache::builder().verify(1.0).memory());
    cache.scope(row(db, 1)).await;
    db.commit(1);
    assert_eq!(cache.scope(row(db, 1)).await.1, 2);
    assert_eq!(counts(&cache, "by-id:<id>"), (1, 1));
}
