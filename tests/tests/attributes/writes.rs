//! Which entries `#[evict]` and `#[put]` reach.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;

use cache_runtime::{Bloom, Cache, cached, evict, put};
use futures_util::stream;

use crate::fixtures::{Db, Shop, cache, pass, tests};

#[cached(key = "shop:<id>", tags = ["shops"], ttl = 30)]
async fn shop(db: &Db, id: i64) -> Option<Shop> {
    Some(db.shop(id).await)
}

#[cached(key = "<city>:shop:<id>", tags = ["city:<city>"], ttl = 30)]
async fn listed(db: &Db, city: &str, id: i64) -> Shop {
    db.shop(id).await
}

#[evict(key = "shop:<shop.id>", key = "shop:<next>", with(next = shop.id + 1))]
async fn save(shop: Shop) -> Shop {
    shop
}

#[evict(key = "shop:<id>", key = "shop:1", each(id in ids))]
async fn delete(ids: Vec<i64>) -> Vec<i64> {
    ids
}

#[evict(key = "shop:<id>", each(id in first..=last))]
async fn delete_range(first: i64, last: i64) {}

#[evict(key = "shop:<result.id>")]
async fn insert(outcome: Result<Option<Shop>, fmt::Error>) -> Result<Option<Shop>, fmt::Error> {
    outcome
}

#[evict(key = "shop:<id>", each(shop in result), with(id = shop.id))]
async fn insert_all(shops: Vec<Shop>) -> Vec<Shop> {
    shops
}

#[evict(key = "<city>:shop:<result>")]
async fn insert_in(city: String, id: i64) -> i64 {
    drop(city);
    id
}

#[evict(tags = ["city:<city>"], cache = cache)]
async fn clear_city(cache: Cache, city: &str) -> Cache {
    cache
}

#[put(key = "shop:<id>", tags = ["shops"], ttl = 10, store_if = |shop| shop.revision > 0)]
async fn replace(id: i64, revision: u32) -> Result<Arc<Shop>, fmt::Error> {
    Ok(Arc::new(Shop { id, revision }))
}

#[put(key = "shop:<result.id>", ttl = 30)]
async fn create(id: i64) -> Shop {
    Shop { id, revision: 90 }
}

#[put(key = "shop:<id>", tags = ["shops"], ttl = 30)]
#[evict(tags = ["city:<city>"])]
async fn put_above(city: &str, id: i64) -> Shop {
    Shop { id, revision: 91 }
}

#[evict(tags = ["city:<city>"])]
#[put(key = "shop:<id>", tags = ["shops"], ttl = 30)]
async fn put_below(city: &str, id: i64) -> Shop {
    Shop { id, revision: 92 }
}

struct PgConnection;

struct BankTransaction {
    shop: i64,
}

#[evict(key = "shop:1")]
async fn through_connection(_connection: &mut PgConnection) {}

#[evict(key = "shop:1")]
async fn through_generic(executor: impl Sized) {
    drop(executor);
}

#[evict(key = "shop:<payment.shop>")]
async fn through_pool(db: &Db, payment: &BankTransaction) {
    db.query().await;
}

static MEMBERS: Bloom = Bloom::new("members", 1_000, 0.000_1);

#[cached(key = "member:<city:hash>:<id>", bloom = MEMBERS, ttl = 30)]
async fn member(db: &Db, city: &str, id: i64) -> Option<u32> {
    let count = db.query().await;
    (id > 0).then_some(count)
}

#[evict(key = "member:<city:hash>:<id>", bloom = MEMBERS)]
async fn enrol(city: &str, id: i64) {}

#[evict(key = "member:<city:hash>:<result>", bloom = MEMBERS)]
async fn enrol_next(city: String, id: i64) -> i64 {
    drop(city);
    id
}

/// Which of the shops 1 to 4 the write evicts.
async fn evicted_by(db: &Db, write: impl Future) -> Vec<i64> {
    let mut before = Vec::new();
    for id in 1..=4 {
        before.push((id, shop(db, id).await));
    }
    write.await;
    let mut evicted = Vec::new();
    for (id, old) in before {
        if shop(db, id).await != old {
            evicted.push(id);
        }
    }
    evicted
}

fn row(id: i64) -> Shop {
    Shop { id, revision: 0 }
}

tests! {
    async fn every_key_is_evicted(db) {
        assert_eq!(evicted_by(db, save(row(2))).await, [2, 3]);
    }

    async fn each_repeats_a_key_and_leaves_the_items_to_the_body(db) {
        let write = async { assert_eq!(delete(vec![3, 4]).await, [3, 4]) };
        assert_eq!(evicted_by(db, write).await, [1, 3, 4]);
        assert_eq!(evicted_by(db, delete_range(2, 3)).await, [2, 3]);
    }

    async fn the_result_names_keys(db) {
        assert_eq!(evicted_by(db, insert(Ok(Some(row(2))))).await, [2]);
        assert_eq!(evicted_by(db, insert(Ok(None))).await, [0; 0]);
        assert_eq!(evicted_by(db, insert(Err(fmt::Error))).await, [0; 0]);
        assert_eq!(evicted_by(db, insert_all(vec![row(1), row(4)])).await, [1, 4]);
    }

    async fn a_key_joins_the_result_with_an_argument_that_the_body_took(db) {
        let old = listed(db, "a:b", 7).await;
        insert_in("a:b".into(), 7).await;
        assert_ne!(listed(db, "a:b", 7).await, old);
    }

    async fn a_tag_is_evicted_in_the_chosen_cache(db) {
        let old = listed(db, "a", 7).await;
        clear_city(Cache::memory(), "a").await;
        clear_city(cache(), "b").await;
        assert_eq!(listed(db, "a", 7).await, old);
        clear_city(cache(), "a").await;
        assert_ne!(listed(db, "a", 7).await, old);
    }

    async fn a_put_stores_with_its_own_options(db) {
        replace(7, 50).await.unwrap();
        assert_eq!(shop(db, 7).await.unwrap().revision, 50);
        pass(11).await;
        assert_eq!(shop(db, 7).await.unwrap().revision, 1);
        replace(7, 0).await.unwrap();
        assert_eq!(shop(db, 7).await.unwrap().revision, 2);
    }

    async fn a_put_whose_key_needs_the_result_evicts(db) {
        assert_eq!(evicted_by(db, create(2)).await, [2]);
        assert_eq!(shop(db, 2).await.unwrap().revision, 5);
    }

    async fn attributes_stack_in_either_order(db) {
        listed(db, "a", 7).await;
        assert_eq!(Some(put_above("a", 7).await), shop(db, 7).await);
        assert_eq!(listed(db, "a", 7).await.revision, 2);
        assert_eq!(Some(put_below("a", 7).await), shop(db, 7).await);
        assert_eq!(listed(db, "a", 7).await.revision, 3);
    }

    async fn a_key_stays_uncached_while_its_write_may_be_uncommitted(db) {
        through_connection(&mut PgConnection).await;
        assert_ne!(shop(db, 1).await, shop(db, 1).await);
        pass(4).await;
        through_generic(db).await;
        assert_ne!(shop(db, 1).await, shop(db, 1).await);
        pass(4).await;
        through_pool(db, &BankTransaction { shop: 1 }).await;
        db.assert_cached(async || shop(db, 1).await).await;
    }

    async fn reads_writes_and_rebuilds_agree_on_a_filters_members(db) {
        let known = || stream::iter([Ok::<_, Infallible>(("a:b", 1))]);
        MEMBERS.rebuild(known).await.unwrap();
        enrol("a:b", 2).await;
        enrol_next("a:b".into(), 3).await;
        // Absent ids use up the few rejections a second that are checked against the database.
        for id in -30..0 {
            assert_eq!(member(db, "a:b", id).await, None);
        }
        for id in 1..=3 {
            assert!(member(db, "a:b", id).await.is_some());
        }
        assert_eq!(member(db, "a:b", 4).await, None);
    }
}
