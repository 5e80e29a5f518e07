//! A sale is recorded while visitors are loading the same shop.

use std::collections::HashMap;
use std::sync::Mutex;

use cache_runtime::{cached, evict};
use sqlx::{query, query_scalar};
use tokio::sync::Barrier;

use crate::database::Database;

/// How many visitors open each shop after its sale.
pub const VISITS: usize = 10;

/// The reads that began after a sale had been recorded, and still showed the old stock.
pub struct Scene {
    pub stale_by_hand: usize,
    pub stale_with_attributes: usize,
}

/// Has a sale fall between a load's query and its return, where a busy service has one now and then.
struct Overlap(Barrier);

/// A cached read and the write that goes with it.
trait Stocks {
    async fn stock(&self, db: &Database, id: i64, overlap: Option<&Overlap>) -> sqlx::Result<i64>;

    async fn sell_one(&self, db: &Database, id: i64) -> sqlx::Result<()>;
}

/// The usual pattern: store what was loaded, and delete the key after a write.
#[derive(Default)]
struct ByHand(Mutex<HashMap<i64, i64>>);

impl Stocks for ByHand {
    async fn stock(&self, db: &Database, id: i64, overlap: Option<&Overlap>) -> sqlx::Result<i64> {
        if let Some(&stock) = self.0.lock().unwrap().get(&id) {
            return Ok(stock);
        }
        let stock = select(db, id, overlap).await?;
        self.0.lock().unwrap().insert(id, stock);
        Ok(stock)
    }

    async fn sell_one(&self, db: &Database, id: i64) -> sqlx::Result<()> {
        update(db, id).await?;
        self.0.lock().unwrap().remove(&id);
        Ok(())
    }
}

struct WithAttributes;

impl Stocks for WithAttributes {
    #[cached(key = "stock:<id>", ttl = 30, skip(overlap))]
    async fn stock(&self, db: &Database, id: i64, overlap: Option<&Overlap>) -> sqlx::Result<i64> {
        select(db, id, overlap).await
    }

    #[evict(key = "stock:<id>")]
    async fn sell_one(&self, db: &Database, id: i64) -> sqlx::Result<()> {
        update(db, id).await
    }
}

pub async fn play(db: &Database, sales: i64) -> anyhow::Result<Scene> {
    Ok(Scene {
        stale_by_hand: stale_reads(&ByHand::default(), db, sales).await?,
        stale_with_attributes: stale_reads(&WithAttributes, db, sales).await?,
    })
}

async fn stale_reads(stocks: &impl Stocks, db: &Database, sales: i64) -> sqlx::Result<usize> {
    let mut stale = 0;
    for id in 1..=sales {
        // Redis may hold this key from an earlier run, and then nothing would load.
        stocks.sell_one(db, id).await?;
        let overlap = Overlap(Barrier::new(2));
        let write = overlap.let_through(stocks.sell_one(db, id));
        tokio::try_join!(stocks.stock(db, id, Some(&overlap)), write)?;

        let current = select(db, id, None).await?;
        for _ in 0..VISITS {
            stale += usize::from(stocks.stock(db, id, None).await? != current);
        }
    }
    Ok(stale)
}

impl Overlap {
    async fn hold_load(&self) {
        self.0.wait().await;
        self.0.wait().await;
    }

    async fn let_through<T>(&self, sale: impl Future<Output = T>) -> T {
        self.0.wait().await;
        let outcome = sale.await;
        self.0.wait().await;
        outcome
    }
}

async fn select(db: &Database, id: i64, overlap: Option<&Overlap>) -> sqlx::Result<i64> {
    let stock =
        query_scalar("SELECT stock FROM shops WHERE id = ?").bind(id).fetch_one(&db.pool).await?;
    if let Some(overlap) = overlap {
        overlap.hold_load().await;
    }
    Ok(stock)
}

async fn update(db: &Database, id: i64) -> sqlx::Result<()> {
    query("UPDATE shops SET stock = stock - 1 WHERE id = ?").bind(id).execute(&db.pool).await?;
    Ok(())
}
