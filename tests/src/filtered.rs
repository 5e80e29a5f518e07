//! Shops behind a Bloom filter.

use std::ops::Range;

use cache_runtime::{Bloom, Cache, Error, cached, evict};
use futures_util::{Stream, StreamExt, stream};

use crate::shops::{LONG, Many, Saved, ids};
use crate::{ABSENT, Db, Failure, Found, Gate};

pub static SHOPS: Bloom = Bloom::new("shops", 100_000, 0.01);

/// The rows that the filter is built from.
pub const KNOWN: Range<u64> = 0..200;
/// Rows for tests to insert. Far more than the cache samples, so a hidden one cannot be missed.
pub const NEW: Range<u64> = ABSENT..ABSENT + 200;

#[cached(key = "shop:<id>", shared, bloom = SHOPS, ttl = LONG)]
pub async fn shop(db: &Db, id: u64) -> Found {
    db.load(id).await
}

#[cached(key = "shop:<id>", shared, each(id in ids), bloom = SHOPS, ttl = LONG)]
pub async fn shops(db: &Db, ids: &[u64]) -> Many {
    db.load_many(ids).await
}

#[evict(key = "shop:<id>", bloom = SHOPS)]
pub async fn insert_shop(db: &Db, id: u64) -> Saved {
    db.save(id).await
}

#[evict(key = "shop:<id>", each(id in ids), bloom = SHOPS)]
pub async fn insert_shops(db: &Db, ids: &[u64]) -> Result<(), Failure> {
    db.before_commit.pass().await?;
    for &id in ids {
        db.commit(id);
    }
    db.after_commit.pass().await
}

pub fn scan(ids: Range<u64>) -> impl Stream<Item = Result<u64, Failure>> {
    stream::iter(ids).map(Ok)
}

pub async fn rebuild(cache: &Cache, ids: Range<u64>) {
    let expected = ids.end - ids.start;
    let counted = cache.scope(SHOPS.rebuild(|| scan(ids))).await;
    assert_eq!(counted.unwrap(), expected);
}

/// Rebuilds from a stream that yields one known id, passes `gate`, and yields the rest.
pub async fn rebuild_through(gate: Gate) -> Result<u64, Error> {
    let first = stream::once(async move { gate.pass().await.map(|()| KNOWN.start) });
    SHOPS.rebuild(|| scan(1..2).chain(first).chain(scan(2..KNOWN.end))).await
}

/// Asks for all the rows in one call, before a sample could find one and turn the filter off.
pub async fn assert_visible(cache: &Cache, db: &Db, rows: Range<u64>) {
    let rows = ids(rows);
    let found = cache.scope(shops(db, rows)).await.unwrap();
    assert_eq!(found.len(), rows.len(), "the filter hides rows");
}

/// Whether the filter rules out most of a hundred ids that no one has asked for before.
pub async fn rejects(cache: &Cache) -> bool {
    let db = Db::leaked();
    let first = rand::random_range(2 * ABSENT..u64::MAX / 2);
    let found = cache.scope(shops(db, ids(first..first + 100))).await;
    assert_eq!(found, Ok([].into()));
    db.queries().concat().len() < 50
}
