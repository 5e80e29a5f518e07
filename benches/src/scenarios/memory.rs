//! How much memory entries take.

use anyhow::{Context, Result, ensure};
use peers::{Database, Id, Name, Setup, Shape};
use serde::{Deserialize, Serialize};

use super::batches::page;
use crate::bench::{Bench, connect};
use crate::child::{Child, Job};
use crate::ours::Ours;
use crate::report::{Line, Unit};
use crate::resident;
use crate::traffic::{read_once, warm};

/// Keys read before measuring, so that buffers and connections are not charged to the entries.
const WARM_UP: Id = 300;
const DEFAULT_LOCAL_BYTES: f64 = 64.0 * 1024.0 * 1024.0;

/// Bytes per entry.
#[derive(Serialize, Deserialize)]
pub struct Footprint {
    process: f64,
    redis: f64,
}

pub async fn per_entry(bench: &Bench) -> Result<Vec<Line>> {
    let mut lines = Vec::new();
    for (value, shape, entries) in
        [("row", Shape::Row, 20_000), ("30 kB list", Shape::List(107), 300)]
    {
        let (mut process, mut redis) = (Vec::new(), Vec::new());
        for name in bench.names(|name| name != Name::Clone) {
            bench.server.run(&["FLUSHALL"]);
            let job = Job::Footprint { name, setup: Setup { shape, ..bench.setup() }, entries };
            let footprint: Footprint =
                tokio::task::spawn_blocking(move || Child::spawn(&job)?.finish()).await??;
            // The first keeps no copies, and the second too few for this many keys.
            if !matches!(name, Name::HandWritten | Name::Cached) {
                process.push((name, footprint.process));
            }
            if name.uses_redis() {
                redis.push((name, footprint.redis));
            }
        }
        lines.push(Line::new(
            format!("memory for a {value}, in the process"),
            Unit::Bytes,
            process,
        ));
        lines.push(Line::new(format!("memory for a {value}, in Redis"), Unit::Bytes, redis));
    }
    Ok(lines)
}

/// The work of a process that has only this contender in it.
pub async fn footprint(name: Name, setup: &Setup, entries: Id) -> Result<Footprint> {
    let mut redis = redis::Client::open(setup.url.as_str())?.get_connection()?;
    let mut redis_bytes = || {
        let info: redis::InfoDict = redis::cmd("INFO").arg("memory").query(&mut redis)?;
        info.get::<f64>("used_memory").context("no used_memory")
    };
    let contender = connect(name, setup, Database::new(setup)).await?;
    warm(contender.clone(), 0..WARM_UP).await?;
    let (process_before, redis_before) = (resident::bytes(), redis_bytes()?);
    warm(contender.clone(), WARM_UP..WARM_UP + entries).await?;
    Ok(Footprint {
        process: (resident::bytes() - process_before) / f64::from(entries),
        redis: (redis_bytes()? - redis_before) / f64::from(entries),
    })
}

pub async fn ten_million(bench: &Bench) -> Result<Vec<Line>> {
    const KEYS: Id = 10_000_000;
    const PAGE: Id = 20;
    bench.server.run(&["CONFIG", "SET", "maxmemory", "512mb", "maxmemory-policy", "allkeys-lru"]);
    let ours = Ours::alone(&bench.setup()).await?.calling(|db, pages| {
        Box::pin(async move {
            for number in pages {
                page(db, number * PAGE, PAGE).await;
            }
            0
        })
    });
    let first = WARM_UP / PAGE;
    warm(ours.clone(), 0..first).await?;
    let (tally, growth) =
        resident::peak_growth(read_once(ours.clone(), first..first + KEYS / PAGE)).await;
    let misses_a_second = tally?.per_second() * f64::from(PAGE);

    let stats = ours.cache.stats();
    ensure!(stats.template("item:<id>").loads >= KEYS.into(), "some keys were not loaded");
    let line =
        |work, unit, figure| Line::ours(format!("ten million distinct keys: {work}"), unit, figure);
    Ok(vec![
        line("misses, 64 tasks", Unit::PerSecond, misses_a_second),
        line("peak growth of the process", Unit::Bytes, growth),
        line("that growth ÷ `local_bytes`", Unit::Ratio, growth / DEFAULT_LOCAL_BYTES),
        line("loads left in progress", Unit::Count, stats.loads_in_progress as f64),
    ])
}
