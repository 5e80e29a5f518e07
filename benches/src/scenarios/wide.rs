//! The same comparisons on other values, keys, traffic and links.

use std::time::Duration;

use anyhow::Result;
use peers::{Id, Keys, Limit, Local, Name, Setup, Shape};

use super::reads::{Callers, KEYS, hits, misses, redis_hits, without_local_tier};
use crate::bench::{Bench, medians_of};
use crate::link::Link;
use crate::ours::Ours;
use crate::report::{Line, Unit};
use crate::traffic::{CROWD, Tally, Traffic, read_once, warm};

pub async fn tiny_values(bench: &Bench) -> Result<Vec<Line>> {
    values(bench, "16 B", Shape::Counter, KEYS).await
}

pub async fn large_values(bench: &Bench) -> Result<Vec<Line>> {
    values(bench, "30 kB", Shape::List(107), 200).await
}

pub async fn huge_values(bench: &Bench) -> Result<Vec<Line>> {
    values(bench, "1 MB", Shape::List(3560), 8).await
}

async fn values(bench: &Bench, size: &str, shape: Shape, keys: Id) -> Result<Vec<Line>> {
    let setup = Setup { shape, ..bench.setup() };
    Ok(vec![
        hits(bench, &format!("{size} value: warm hit"), &setup, keys, Callers::One).await?,
        redis_hits(
            bench,
            &format!("{size} value: hit from Redis"),
            &setup,
            keys.min(1000),
            Callers::One,
        )
        .await?,
        misses(bench, &format!("{size} value: miss"), &setup, Callers::One).await?,
    ])
}

pub async fn keys(bench: &Bench) -> Result<Vec<Line>> {
    let kinds = [
        ("newtype key: warm hit", Keys::Newtype),
        ("string key: warm hit", Keys::Text),
        ("struct of four fields as key: warm hit", Keys::Compound),
    ];
    let mut lines = Vec::new();
    for (work, keys) in kinds {
        let setup = Setup { keys, ..bench.setup() };
        lines.push(hits(bench, work, &setup, Keys::PREPARED, Callers::One).await?);
    }
    Ok(lines)
}

pub async fn working_set(bench: &Bench) -> Result<Vec<Line>> {
    const ENTRIES: Id = 5000;
    const WORKING_SET: Id = 10 * ENTRIES;
    // The bytes that we count for as many rows as the peers may keep.
    let gauge = Ours::alone(&bench.setup()).await?;
    warm(gauge.clone(), 0..ENTRIES).await?;
    let limit =
        Limit { bytes: gauge.cache.stats().local_bytes.try_into()?, entries: ENTRIES as usize };

    // Into Redis alone, which is quicker than through a tier that overflows.
    let remote = without_local_tier(&bench.setup());
    for (_, filler) in bench.field(&remote, Name::uses_redis).await? {
        read_once(filler, 0..WORKING_SET).await?;
    }

    let setup = Setup { local: Local::Limited(limit), ..bench.setup() };
    let field = bench.field(&setup, Name::uses_redis).await?;
    let traffic = Traffic::zipf(WORKING_SET);
    for (_, contender) in &field {
        // For the local tier to learn which keys are popular.
        traffic.flat_out(contender.clone(), CROWD, 5 * bench.round_time()).await?;
    }
    let rates = bench.medians(&field, async |contender| {
        Callers::Crowd.hit(bench, contender.clone(), &traffic).await
    });
    let work = "working set ten times the local tier, 64 tasks";
    Ok(vec![Line::new(work, Unit::PerSecond, rates.await?)])
}

pub async fn mixed(bench: &Bench) -> Result<Vec<Line>> {
    let field = bench.warm_field(&bench.setup(), Name::uses_redis, KEYS).await?;
    let traffic = Traffic::zipf(KEYS);
    let mut lines = Vec::new();
    for (share, period) in [("1%", 100), ("10%", 10)] {
        let rounds = bench.rounds(&field, async |contender| {
            traffic.with_writes(contender, period, 2 * bench.round_time()).await
        });
        let rounds = rounds.await?;
        let rates = medians_of(&rounds, Tally::per_second);
        let loads = medians_of(&rounds, |tally| tally.loads as f64 / tally.calls as f64);
        lines.push(Line::new(format!("{share} writes, 64 tasks"), Unit::PerSecond, rates));
        lines.push(Line::new(format!("{share} writes: calls that load"), Unit::Share, loads));
    }
    Ok(lines)
}

pub async fn slow_link(bench: &Bench) -> Result<Vec<Line>> {
    const FEW_KEYS: Id = 30;
    let link = Link::to(bench.server.port(), Duration::from_millis(1))?;
    let setup = Setup::new(link.url());
    Ok(vec![
        redis_hits(bench, "1 ms link: hit from Redis", &setup, FEW_KEYS, Callers::One).await?,
        misses(bench, "1 ms link: miss among hits", &setup, Callers::One).await?,
    ])
}
