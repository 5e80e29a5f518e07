//! The shapes of a batch's argument and result.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;

use cache_runtime::cached;

use crate::fixtures::{Db, Shop, cache, pass, tests};

/// Odd ids exist. Each row records how many ids its query was asked for.
async fn query<'a>(db: &Db, ids: impl IntoIterator<Item = &'a i64>) -> Vec<Shop> {
    db.query().await;
    let ids: BTreeSet<i64> = ids.into_iter().copied().collect();
    let revision = ids.len().try_into().unwrap();
    let present = ids.into_iter().filter(|id| id % 2 != 0);
    present.map(|id| Shop { id, revision }).collect()
}

fn by_id<C: FromIterator<(i64, Shop)>>(shops: Vec<Shop>) -> C {
    shops.into_iter().map(|shop| (shop.id, shop)).collect()
}

#[cached(key = "batch:<id>", ttl = 30)]
async fn single(db: &Db, id: i64) -> Option<Shop> {
    query(db, [&id]).await.pop()
}

#[cached(key = "batch:<id>", each(id in ids), ttl = 30)]
async fn from_slice(db: &Db, ids: &[i64]) -> Result<HashMap<i64, Shop>, fmt::Error> {
    if ids.contains(&-1) {
        return Err(fmt::Error);
    }
    Ok(by_id(query(db, ids).await))
}

#[cached(key = "batch:<id>", each(id in ids, by = |shop| shop.id), ttl = 30)]
async fn from_vec(db: &Db, mut ids: Vec<i64>) -> Vec<Shop> {
    ids.sort_unstable();
    query(db, &ids).await
}

#[cached(key = "batch:<id>", each(id in ids), ttl = 30)]
#[expect(clippy::ptr_arg, reason = "this is the signature under test")]
async fn from_vec_reference(db: &Db, ids: &Vec<i64>) -> BTreeMap<i64, Shop> {
    by_id(query(db, Vec::as_slice(ids)).await)
}

#[cached(key = "batch:<id>", each(id in ids), ttl = 30)]
async fn from_set(conn: &mut Db, ids: &HashSet<i64>) -> BTreeMap<i64, Shop> {
    by_id(query(conn, ids).await)
}

#[cached(key = "length:<name>", each(name in names), ttl = 30)]
async fn from_strings(db: &Db, names: BTreeSet<String>) -> HashMap<String, usize> {
    db.query().await;
    names.into_iter().map(|n| (n.clone(), n.len())).collect()
}

#[cached(key = "length:<name>", each(name in names), ttl = 30)]
async fn from_strs<'a>(db: &'a Db, names: &'a [&'a str]) -> HashMap<String, usize> {
    db.query().await;
    names.iter().map(|&n| (n.to_owned(), n.len())).collect()
}

#[cached(
    key = "<tenant>:shop:<id>",
    each(id in ids, by = |shop| shop.id),
    with(shard = id % 10, tenant = tenant.to_lowercase()),
    tags = ["shard:<shard>", "tenant:<tenant>"],
    ttl = |shop| shop.id.unsigned_abs() * 10,
    store_if = |shop| shop.id != 13,
)]
async fn with_options(db: &Db, tenant: String, ids: &[i64]) -> Vec<Shop> {
    drop(tenant);
    query(db, ids).await
}

/// In the manner of sqlx.
trait Executor<'c> {
    fn db(self) -> &'c Db;
}

impl<'c> Executor<'c> for &'c mut Db {
    fn db(self) -> &'c Db {
        self
    }
}

async fn fetch<'c>(e: impl Executor<'c>, ids: &[i64]) -> Vec<Shop> {
    query(e.db(), ids).await
}

#[cached(key = "batch:<id>", each(id in ids, by = |shop| shop.id), ttl = 30)]
async fn through_executor<'c, E: Executor<'c>>(e: E, ids: &[i64]) -> Vec<Shop> {
    fetch(e, ids).await
}

fn summary(shops: impl IntoIterator<Item = Shop>) -> Vec<(i64, u32)> {
    shops.into_iter().map(|s| (s.id, s.revision)).collect()
}

tests! {
    async fn the_body_sees_only_the_ids_that_missed(db) {
        single(db, 1).await;
        let shops = from_slice(db, &[1, 2, 3]).await.unwrap();
        assert_eq!((shops.len(), shops[&1].revision, shops[&3].revision), (2, 1, 2));
        assert_eq!(single(db, 2).await, None);
        assert_eq!(single(db, 3).await.as_ref(), Some(&shops[&3]));
        assert_eq!(db.queries(), 2);
    }

    async fn a_list_is_in_the_order_asked_with_each_id_once(db) {
        assert_eq!(summary(from_vec(db, vec![5, 2, 1, 5]).await), [(5, 3), (1, 3)]);
        assert_eq!(summary(from_vec(db, vec![1, 3, 5]).await), [(1, 3), (3, 1), (5, 3)]);
    }

    async fn a_body_may_use_up_its_executor(db) {
        single(db, 1).await;
        for _ in 0..2 {
            let shops = through_executor(&mut db.clone(), &[1, 3, 5]).await;
            assert_eq!((summary(shops), db.queries()), (vec![(1, 1), (3, 2), (5, 2)], 2));
        }
    }

    async fn such_a_body_does_not_depend_on_a_leader_that_may_fail(db) {
        let mut leader = Box::pin(single(db, 1));
        assert!(futures_util::FutureExt::now_or_never(&mut leader).is_none());
        let shops = through_executor(&mut db.clone(), &[1, 3]).await;
        drop(leader);
        assert_eq!(summary(shops), [(1, 2), (3, 2)]);
        assert_eq!(single(db, 3).await.unwrap().revision, 2);
    }

    async fn no_ids_need_no_query(db) {
        assert_eq!(from_vec(db, Vec::new()).await, []);
        assert_eq!(db.queries(), 0);
    }

    async fn an_error_is_returned_and_nothing_is_stored(db) {
        assert_eq!(from_slice(db, &[1, -1]).await, Err(fmt::Error));
        db.assert_cached(async || single(db, 1).await).await.unwrap();
    }

    async fn any_collection_holds_the_ids(db) {
        from_vec_reference(db, &vec![1, 3]).await;
        let shops = from_set(&mut db.clone(), &HashSet::from([3, 5])).await;
        assert_eq!(summary(shops.into_values()), [(3, 2), (5, 1)]);
    }

    async fn ids_can_be_owned_or_borrowed_strings(db) {
        let lengths = from_strs(db, &["a", "bc"]).await;
        assert_eq!(lengths, HashMap::from([("a".into(), 1), ("bc".into(), 2)]));
        assert_eq!(from_strings(db, ["a".into(), "bc".into()].into()).await, lengths);
        assert_eq!(db.queries(), 1);
    }

    async fn options_apply_to_each_row(db) {
        let load = async || summary(with_options(db, "A".into(), &[1, 5, 7, 13]).await);
        assert_eq!(load().await, [(1, 4), (5, 4), (7, 4), (13, 4)]);
        pass(11).await;
        cache().evict_tag("shard:5").await.unwrap();
        assert_eq!(load().await, [(1, 3), (5, 3), (7, 4), (13, 3)]);
    }
}
