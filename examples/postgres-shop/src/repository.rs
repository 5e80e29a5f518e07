//! Ordinary sqlx queries. The reads are cached, and the writes know nothing of it.

use cache_postgres::Table;
use cache_runtime::{Bloom, cached};
use serde::{Deserialize, Serialize};
use sqlx::postgres::PgRow;
use sqlx::{PgPool, Row, query, query_scalar};

/// A schema of its own, so that the example is safe in any database.
pub const SCHEMA: &str = "
    SELECT pg_advisory_xact_lock(hashtext('example_shop'));
    SET LOCAL client_min_messages = warning;
    CREATE SCHEMA IF NOT EXISTS example_shop;
    CREATE TABLE IF NOT EXISTS example_shop.shops (
        id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
        name text NOT NULL,
        city text NOT NULL,
        stock integer NOT NULL
    );
    INSERT INTO example_shop.shops (name, city, stock)
    SELECT 'Shop ' || n, 'Oslo', 100 FROM generate_series(1, 3) n
    WHERE NOT EXISTS (SELECT FROM example_shop.shops)";

pub static SHOPS: Bloom = Bloom::new("shops", 100_000, 0.01);

/// All the invalidation that this service has.
pub fn tables() -> [Table; 1] {
    [Table::new("example_shop.shops").key("shops:<id>").bloom(&SHOPS).tag("city:<city>")]
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shop {
    pub name: String,
    pub city: String,
    pub stock: i32,
}

#[expect(clippy::needless_pass_by_value, reason = "`try_map` hands the row over")]
fn from_row(row: PgRow) -> sqlx::Result<Shop> {
    Ok(Shop {
        name: row.try_get("name")?,
        city: row.try_get("city")?,
        stock: row.try_get("stock")?,
    })
}

pub async fn keep_filter_built(db: PgPool) -> Result<(), cache_runtime::Error> {
    SHOPS
        .keep_built(|| query_scalar::<_, i64>("SELECT id FROM example_shop.shops").fetch(&db))
        .await
}

#[cached(key = "shops:<id>", ttl = "1h", bloom = SHOPS)]
pub async fn shop(db: &PgPool, id: i64) -> sqlx::Result<Option<Shop>> {
    let select = query("SELECT * FROM example_shop.shops WHERE id = $1");
    select.bind(id).try_map(from_row).fetch_optional(db).await
}

#[cached(key = "city:<city>:shops", tags = ["city:<city>"], ttl = "1h")]
pub async fn shops_in(db: &PgPool, city: &str) -> sqlx::Result<Vec<Shop>> {
    let select = query("SELECT * FROM example_shop.shops WHERE city = $1 ORDER BY id");
    select.bind(city).try_map(from_row).fetch_all(db).await
}

pub async fn insert(db: &PgPool, Shop { name, city, stock }: &Shop) -> sqlx::Result<i64> {
    let insert = "INSERT INTO example_shop.shops VALUES (DEFAULT, $1, $2, $3) RETURNING id";
    query_scalar(insert).bind(name).bind(city).bind(stock).fetch_one(db).await
}

/// Returns whether the shop exists. A shop that moves leaves one city's list and enters another's.
pub async fn update(db: &PgPool, id: i64, Shop { name, city, stock }: &Shop) -> sqlx::Result<bool> {
    let update = "UPDATE example_shop.shops SET name = $1, city = $2, stock = $3 WHERE id = $4";
    let done = query(update).bind(name).bind(city).bind(stock).bind(id).execute(db).await?;
    Ok(done.rows_affected() > 0)
}

/// Closes all of a city's shops, whose ids no attribute could know.
pub async fn close_city(db: &PgPool, city: &str) -> sqlx::Result<()> {
    query("DELETE FROM example_shop.shops WHERE city = $1").bind(city).execute(db).await.map(drop)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_table_names_cached_keys() {
        cache_postgres::check_keys(super::tables()).unwrap();
    }
}
