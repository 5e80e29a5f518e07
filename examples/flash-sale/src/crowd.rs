//! Sends concurrent visitors to a function and measures what they cost.

use std::time::{Duration, Instant};

use anyhow::Context;
use cache_runtime::Cache;
use tokio::task::JoinSet;

use crate::database::{Database, Page};

pub struct Outcome {
    pub queries: usize,
    /// One for each call, ascending.
    latencies: Vec<Duration>,
}

impl Outcome {
    pub fn percentile(&self, percent: usize) -> Duration {
        self.latencies[(self.latencies.len() - 1) * percent / 100]
    }
}

/// Calls `open` for every id. The ids are shared out among `visitors` tasks.
pub async fn visit<F>(
    db: &Database,
    ids: &[i64],
    visitors: usize,
    open: fn(Database, i64) -> F,
) -> anyhow::Result<Outcome>
where
    F: Future<Output = sqlx::Result<Page>> + Send + 'static,
{
    let cache = Cache::current().context("no cache is installed")?;
    let queries_before = db.queries();

    let mut crowd = JoinSet::new();
    for share in ids.chunks(ids.len().div_ceil(visitors)) {
        let visitor = time_calls(db.clone(), share.to_vec(), open);
        // A spawned task does not inherit a scope, and the tests run each scene in one.
        let cache = cache.clone();
        crowd.spawn(async move { cache.scope(visitor).await });
    }
    let mut latencies = Vec::with_capacity(ids.len());
    while let Some(share) = crowd.join_next().await {
        latencies.extend(share??);
    }
    latencies.sort_unstable();

    // A background refresh outlives the call that began it, and its query counts too.
    while cache.stats().loads_in_progress > 0 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(Outcome { queries: db.queries() - queries_before, latencies })
}

async fn time_calls<F>(
    db: Database,
    ids: Vec<i64>,
    open: fn(Database, i64) -> F,
) -> sqlx::Result<Vec<Duration>>
where
    F: Future<Output = sqlx::Result<Page>>,
{
    let mut latencies = Vec::with_capacity(ids.len());
    for id in ids {
        let start = Instant::now();
        open(db.clone(), id).await?;
        latencies.push(start.elapsed());
    }
    Ok(latencies)
}
