//! Entries are warmed together, and then every shop gets one visit a tick.

use std::time::Duration;

use cache_runtime::{cached, refresh};

use crate::crowd::visit;
use crate::database::{Database, HOT_SHOP, Page};

pub const TICK: Duration = Duration::from_millis(250);
const TICKS: usize = 21;
const VISITORS: usize = 50;

#[cached(key = "in-step:<id>", ttl = 2, jitter = 0)]
async fn in_step(db: Database, id: i64) -> sqlx::Result<Page> {
    db.page(id).await
}

#[cached(key = "jittered:<id>", ttl = 2, jitter = 2)]
async fn jittered(db: Database, id: i64) -> sqlx::Result<Page> {
    db.page(id).await
}

/// The queries of each tick, from the end of the warming.
pub struct Scene {
    pub in_step: Vec<usize>,
    pub jittered: Vec<usize>,
}

pub async fn play(db: &Database, shops: usize) -> anyhow::Result<Scene> {
    let ids: Vec<_> = (HOT_SHOP + 1..).take(shops).collect();
    Ok(Scene {
        in_step: watch(db, &ids, in_step).await?,
        jittered: watch(db, &ids, jittered).await?,
    })
}

async fn watch<F>(
    db: &Database,
    ids: &[i64],
    open: fn(Database, i64) -> F,
) -> anyhow::Result<Vec<usize>>
where
    F: Future<Output = sqlx::Result<Page>> + Send + 'static,
{
    let warming = ids.iter().map(|&id| open(db.clone(), id));
    refresh(futures_util::future::try_join_all(warming)).await?;

    let mut ticks = tokio::time::interval(TICK);
    let mut queries = Vec::with_capacity(TICKS);
    for _ in 0..TICKS {
        ticks.tick().await;
        queries.push(visit(db, ids, VISITORS, open).await?.queries);
    }
    Ok(queries)
}
