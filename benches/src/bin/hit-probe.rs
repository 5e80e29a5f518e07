//! Prints the seconds that a warm hit takes. Small, because a scenario builds it twice.
//!
//! Its arguments are a Redis URL and, to install a metrics recorder, `--record`.

use std::env;
use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cache_runtime::{Cache, cached};
use metrics_exporter_prometheus::PrometheusBuilder;
use peers::{Database, Id, Row, Setup, TTL};

const CALLS: u32 = 300_000;

#[cached(key = "item:<id>", ttl = TTL)]
async fn shop(db: &Database, id: Id) -> Row {
    db.load(id).await
}

async fn seconds_per_call(db: Database) -> f64 {
    let began = Instant::now();
    for _ in 0..CALLS {
        black_box(shop(&db, black_box(7)).await);
    }
    began.elapsed().as_secs_f64() / f64::from(CALLS)
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let url = env::args().nth(1).context("the first argument is a Redis URL")?;
    if env::args().any(|argument| argument == "--record") {
        PrometheusBuilder::new().install_recorder()?;
    }
    Cache::redis(&url)?.install()?;
    let db = Database::new(&Setup::new(url));

    tokio::spawn(seconds_per_call(db.clone())).await?;
    let loads = db.loads();
    let seconds = tokio::spawn(seconds_per_call(db.clone())).await?;
    ensure!(db.loads() == loads, "a load ran among the hits");
    println!("{seconds}");
    Ok(())
}
