//! Requests for shops that do not exist: first the same few, then a new one every time.

use cache_runtime::{Bloom, cached};
use shop::shop_ids;

use crate::crowd::{Outcome, visit};
use crate::database::{Database, LAST_SHOP, Page};

pub const REPEATED_IDS: usize = 20;
const VISITORS: usize = 50;

/// Filled to its capacity, so that one absent id in a hundred does get through.
static SHOPS: Bloom = Bloom::new("shops", LAST_SHOP.unsigned_abs(), 0.01);

#[cached(key = "cached:<id>", ttl = 60, empty_ttl = 30)]
async fn cached(db: Database, id: i64) -> sqlx::Result<Page> {
    db.page(id).await
}

#[cached(key = "filtered:<id>", ttl = 60, empty_ttl = 30, bloom = SHOPS)]
async fn filtered(db: Database, id: i64) -> sqlx::Result<Page> {
    db.page(id).await
}

pub struct Scene {
    pub repeated_uncached: Outcome,
    pub repeated_cached: Outcome,
    pub new_cached: Outcome,
    pub new_filtered: Outcome,
}

pub async fn play(db: &Database, requests: usize) -> anyhow::Result<Scene> {
    SHOPS.rebuild(|| shop_ids(&db.pool)).await?;
    let repeated = absent_ids(REPEATED_IDS).repeat(requests / REPEATED_IDS);
    let ever_new = absent_ids(requests);
    Ok(Scene {
        repeated_uncached: visit(db, &repeated, VISITORS, Database::page).await?,
        repeated_cached: visit(db, &repeated, VISITORS, cached).await?,
        new_cached: visit(db, &ever_new, VISITORS, cached).await?,
        new_filtered: visit(db, &ever_new, VISITORS, filtered).await?,
    })
}

/// Random, so that a run does not find the entries of the one before it in Redis.
fn absent_ids(count: usize) -> Vec<i64> {
    (0..count).map(|_| rand::random_range(LAST_SHOP + 1..i64::MAX)).collect()
}
