//! The shop database, with a count of the queries that reach it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use shop::Shop;
use sqlx::{FromRow, Row, SqlitePool};
use tempfile::TempDir;

/// The shops have the ids 1 to this.
pub const LAST_SHOP: i64 = 10_000;
/// The shop on sale. It has so many reviews that its page takes milliseconds to load.
pub const HOT_SHOP: i64 = 1;

const REVIEWS: &str = "
    CREATE TABLE reviews (shop INTEGER NOT NULL, stars INTEGER NOT NULL);
    CREATE INDEX reviews_by_shop ON reviews (shop);
    WITH RECURSIVE numbers (n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM numbers WHERE n < 50000)
    INSERT INTO reviews SELECT ?, 1 + n % 5 FROM numbers";

const PAGE: &str = "
    SELECT *, (SELECT avg(stars) FROM reviews WHERE shop = shops.id) AS rating
    FROM shops WHERE id = ?";

/// A shop and its average rating, if the shop exists.
pub type Page = Option<(Shop, Option<f64>)>;

#[derive(Clone)]
pub struct Database {
    pub pool: SqlitePool,
    queries: Arc<AtomicUsize>,
    _directory: Arc<TempDir>,
}

impl Database {
    pub async fn create() -> anyhow::Result<Self> {
        let directory = tempfile::tempdir()?;
        let pool = shop::database::open(&directory.path().join("shops.db"), LAST_SHOP).await?;
        sqlx::query(REVIEWS).bind(HOT_SHOP).execute(&pool).await?;
        Ok(Self { pool, queries: Arc::default(), _directory: Arc::new(directory) })
    }

    /// The query that every scene protects.
    pub async fn page(self, id: i64) -> sqlx::Result<Page> {
        self.queries.fetch_add(1, Relaxed);
        let row = sqlx::query(PAGE).bind(id).fetch_optional(&self.pool).await?;
        row.map(|row| Ok((Shop::from_row(&row)?, row.try_get("rating")?))).transpose()
    }

    pub fn queries(&self) -> usize {
        self.queries.load(Relaxed)
    }
}
