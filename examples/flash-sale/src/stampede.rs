//! Everyone opens the same shop just as its entry expires.

use std::time::Duration;

use cache_runtime::{cached, refresh};

use crate::crowd::{Outcome, visit};
use crate::database::{Database, HOT_SHOP, Page};

const TTL: Duration = Duration::from_secs(1);

#[cached(key = "mutex:<id>", strategy = "mutex", ttl = TTL)]
async fn mutex(db: Database, id: i64) -> sqlx::Result<Page> {
    db.page(id).await
}

#[cached(key = "logical:<id>", strategy = "logical", ttl = TTL)]
async fn logical(db: Database, id: i64) -> sqlx::Result<Page> {
    db.page(id).await
}

pub struct Scene {
    pub uncached: Outcome,
    pub mutex: Outcome,
    pub logical: Outcome,
}

pub async fn play(db: &Database, visitors: usize) -> anyhow::Result<Scene> {
    let ids = vec![HOT_SHOP; visitors];
    let uncached = visit(db, &ids, visitors, Database::page).await?;

    refresh(mutex(db.clone(), HOT_SHOP)).await?;
    refresh(logical(db.clone(), HOT_SHOP)).await?;
    tokio::time::sleep(TTL).await;

    Ok(Scene {
        uncached,
        mutex: visit(db, &ids, visitors, mutex).await?,
        logical: visit(db, &ids, visitors, logical).await?,
    })
}
