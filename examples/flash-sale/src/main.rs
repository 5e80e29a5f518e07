//! A flash sale in four scenes, each played without and with protection.
//!
//! It caches in memory, or under the prefix `flash-sale:` in the Redis that `REDIS_URL` names.

mod avalanche;
mod crowd;
mod database;
mod flood;
mod race;
mod report;
mod stampede;
#[cfg(test)]
mod tests;

use anyhow::Context;
use cache_runtime::Cache;

use crate::database::Database;

const VISITORS: usize = 1_000;
const FLOOD_REQUESTS: usize = 10_000;
const WARMED_SHOPS: usize = 1_000;
const SALES: i64 = 100;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let builder = Cache::builder().prefix("flash-sale:");
    let (cache, store) = match std::env::var("REDIS_URL") {
        Ok(url) => (builder.redis(url).context("REDIS_URL")?, "Redis"),
        Err(_) => (builder.memory(), "memory (set REDIS_URL to use Redis)"),
    };
    // Without Redis the calls would still succeed, but the scenes would show nothing.
    cache.ready().await.context("REDIS_URL")?;
    cache.install()?;
    let db = Database::create().await?;
    println!("Flash sale: real queries on SQLite, cached in {store}");

    println!("\n1. Stampede: {VISITORS} visitors open one shop just as its entry expires\n");
    let scene = stampede::play(&db, VISITORS).await?;
    report::table(&[
        ("no cache", &scene.uncached),
        (r#"strategy = "mutex""#, &scene.mutex),
        (r#"strategy = "logical""#, &scene.logical),
    ]);

    println!("\n2. Flood: {FLOOD_REQUESTS} requests for shops that do not exist\n");
    let scene = flood::play(&db, FLOOD_REQUESTS).await?;
    let repeated = flood::REPEATED_IDS;
    report::table(&[
        (&format!("{repeated} ids, no cache"), &scene.repeated_uncached),
        (&format!("{repeated} ids, empty_ttl = 30"), &scene.repeated_cached),
        ("ever-new ids, empty_ttl = 30", &scene.new_cached),
        ("ever-new ids, bloom = SHOPS", &scene.new_filtered),
    ]);

    println!("\n3. Avalanche: {WARMED_SHOPS} entries that were warmed together expire together\n");
    let scene = avalanche::play(&db, WARMED_SHOPS).await?;
    report::charts(
        avalanche::TICK,
        &[("ttl = 2, jitter = 0", &scene.in_step), ("ttl = 2, jitter = 2", &scene.jittered)],
    );

    println!("4. Race: {SALES} shops each record a sale while a visitor is loading their stock\n");
    let scene = race::play(&db, SALES).await?;
    report::counts(
        &format!("stale reads among the next {} of each shop", race::VISITS),
        &[
            ("a plain cache, deleted on write", scene.stale_by_hand),
            ("#[cached] and #[evict]", scene.stale_with_attributes),
        ],
    );

    Ok(cache.shutdown().await?)
}
