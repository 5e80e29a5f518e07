//! Ordinary sqlx queries. All the caching is in their attributes.

use cache_runtime::{Bloom, cached, evict, put, transaction};
use futures_util::stream::BoxStream;
use sqlx::{SqliteConnection, SqlitePool, query, query_as, query_scalar};

use crate::{NewShop, Shop, ShopUpdate, Transfer};

const PAGE_SIZE: u32 = 10;

/// The ids that exist, so that a flood of others never reaches the database.
pub static SHOPS: Bloom = Bloom::new("shops", 100_000, 0.01);

/// What [`SHOPS`] is rebuilt from.
#[must_use]
pub fn shop_ids(db: &SqlitePool) -> BoxStream<'_, sqlx::Result<i64>> {
    query_scalar("SELECT id FROM shops").fetch(db)
}

/// One shop. `None` is cached too.
#[cached(key = "shop:<id>", ttl = "5m", jitter = 30, bloom = SHOPS)]
pub async fn shop(db: &SqlitePool, id: i64) -> sqlx::Result<Option<Shop>> {
    query_as("SELECT * FROM shops WHERE id = ?").bind(id).fetch_optional(db).await
}

/// The shops that exist, in the order asked. Shares its entries with [`shop`], and the body gets
/// only the ids that missed.
#[cached(key = "shop:<id>", each(id in ids, by = |shop| shop.id), ttl = "5m", jitter = 30, bloom = SHOPS)]
pub async fn shops(db: &SqlitePool, ids: &[i64]) -> sqlx::Result<Vec<Shop>> {
    query_as("SELECT * FROM shops WHERE id IN (SELECT value FROM json_each(?))")
        .bind(serde_json::json!(ids).to_string())
        .fetch_all(db)
        .await
}

/// One page of a city's shops, counting from 0.
pub async fn shops_in(db: &SqlitePool, city: &str, page: u32) -> sqlx::Result<Vec<Shop>> {
    shops(db, &ids_in(db, city, page).await?).await
}

/// A page holds only ids, so an update to a shop leaves it valid. The tag covers all of a city's
/// pages, however many were asked for.
#[cached(key = "city:<city>:page:<page>", tags = ["city:<city>"], ttl = "5m")]
async fn ids_in(db: &SqlitePool, city: &str, page: u32) -> sqlx::Result<Vec<i64>> {
    query_scalar("SELECT id FROM shops WHERE city = ?1 ORDER BY id LIMIT ?2 OFFSET ?2 * ?3")
        .bind(city)
        .bind(PAGE_SIZE)
        .bind(page)
        .fetch_all(db)
        .await
}

/// Clears a cached "no such shop" for the new id, and adds that id to the filter.
#[evict(key = "shop:<result.id>", tags = ["city:<shop.city>"], bloom = SHOPS)]
pub async fn insert_shop(db: &SqlitePool, shop: &NewShop) -> sqlx::Result<Shop> {
    query_as("INSERT INTO shops (name, city, stock) VALUES (?, ?, ?) RETURNING *")
        .bind(&shop.name)
        .bind(&shop.city)
        .bind(shop.stock)
        .fetch_one(db)
        .await
}

/// Stores the row that it returns, so the next read needs no query.
#[put(key = "shop:<id>", ttl = "5m", jitter = 30)]
pub async fn update_shop(
    db: &SqlitePool,
    id: i64,
    update: &ShopUpdate,
) -> sqlx::Result<Option<Shop>> {
    query_as("UPDATE shops SET name = ?, stock = ? WHERE id = ? RETURNING *")
        .bind(&update.name)
        .bind(update.stock)
        .bind(id)
        .fetch_optional(db)
        .await
}

#[evict(key = "shop:<shop.id>", tags = ["city:<shop.city>"])]
pub async fn delete_shop(db: &SqlitePool, shop: &Shop) -> sqlx::Result<()> {
    query("DELETE FROM shops WHERE id = ?").bind(shop.id).execute(db).await?;
    Ok(())
}

/// Changes both shops or neither. [`transaction`] holds the evictions until the commit, so no
/// reader can cache an old row in between.
pub async fn transfer_stock(db: &SqlitePool, transfer: &Transfer) -> sqlx::Result<()> {
    let count = i64::from(transfer.count);
    transaction(async {
        let mut tx = db.begin().await?;
        add_stock(&mut tx, transfer.to, count).await?;
        add_stock(&mut tx, transfer.from, -count).await?;
        tx.commit().await
    })
    .await
}

#[evict(key = "shop:<id>")]
async fn add_stock(conn: &mut SqliteConnection, id: i64, count: i64) -> sqlx::Result<()> {
    let update = query("UPDATE shops SET stock = stock + ? WHERE id = ?").bind(count).bind(id);
    match update.execute(conn).await?.rows_affected() {
        0 => Err(sqlx::Error::RowNotFound),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_write_names_a_cached_key() {
        cache_runtime::testing::check_keys().unwrap();
    }
}
