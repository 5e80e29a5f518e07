//! How well a Bloom filter keeps absent ids from the database, and what it costs to build.

use std::convert::Infallible;
use std::f64::consts::LN_2;

use anyhow::{Result, ensure};
use cache_runtime::{Bloom, cached};
use futures_util::future::BoxFuture;
use futures_util::stream;
use peers::{Database, Id, Row, TTL, Version};

use crate::bench::Bench;
use crate::ours::{Calls, Ours};
use crate::report::{Line, Unit};
use crate::resident::peak_growth;
use crate::traffic::{read_once, seconds};

const ERROR_RATE: f64 = 0.01;
const PROBES: Id = 200_000;
const SMALL_IDS: Id = 100_000;
const LARGE_IDS: Id = 10_000_000;

static SMALL: Bloom = Bloom::new("small", SMALL_IDS as u64, ERROR_RATE);
static LARGE: Bloom = Bloom::new("large", LARGE_IDS as u64, ERROR_RATE);

#[cached(key = "small:<id>", bloom = SMALL, ttl = TTL)]
async fn absent_from_small(db: &Database, id: Id) -> Option<Row> {
    db.load::<Row>(id).await;
    None
}

#[cached(key = "large:<id>", bloom = LARGE, ttl = TTL)]
async fn absent_from_large(db: &Database, id: Id) -> Option<Row> {
    db.load::<Row>(id).await;
    None
}

fn probe<'a, F: Future<Output = Option<Row>> + Send>(
    ids: &'a [Id],
    call: impl Fn(Id) -> F + Send + 'a,
) -> BoxFuture<'a, Version> {
    Box::pin(async move {
        for &id in ids {
            assert_eq!(call(id).await, None);
        }
        Version::MAX
    })
}

/// Rebuilds `filter` with the ids below `count`.
pub async fn fill(filter: &'static Bloom, count: Id) -> Result<()> {
    let added = filter.rebuild(move || stream::iter((0..count).map(Ok::<_, Infallible>))).await?;
    ensure!(added == u64::from(count), "the rebuild took {added} of {count} ids");
    Ok(())
}

pub async fn small(bench: &Bench) -> Result<Vec<Line>> {
    let calls: Calls = |db, ids| probe(ids, move |id| absent_from_small(db, id));
    Ok(measure(bench, "100,000", &SMALL, SMALL_IDS, calls).await?.0)
}

pub async fn large(bench: &Bench) -> Result<Vec<Line>> {
    let calls: Calls = |db, ids| probe(ids, move |id| absent_from_large(db, id));
    let (mut lines, growth) = measure(bench, "10,000,000", &LARGE, LARGE_IDS, calls).await?;
    let bitmap = f64::from(LARGE_IDS) * -ERROR_RATE.ln() / LN_2.powi(2) / 8.0;
    lines.push(Line::ours("peak memory of that rebuild", Unit::Bytes, growth));
    let ratio = Line::ours("that memory ÷ the bitmap's size", Unit::Ratio, growth / bitmap);
    lines.push(ratio);
    Ok(lines)
}

/// Also returns how much the process grew during the rebuild.
async fn measure(
    bench: &Bench,
    shown: &str,
    filter: &'static Bloom,
    count: Id,
    calls: Calls,
) -> Result<(Vec<Line>, f64)> {
    let ours = Ours::alone(&bench.setup()).await?.calling(calls);
    let (time, growth) = peak_growth(seconds(fill(filter, count))).await;
    let rebuilt = f64::from(count) / time?;
    let flood = read_once(ours, count..count + PROBES).await?;
    let passed = flood.loads as f64 / flood.calls as f64;

    let line =
        |work, unit, figure| Line::ours(format!("1% filter of {shown} ids: {work}"), unit, figure);
    let lines = vec![
        line("absent ids that load", Unit::Share, passed),
        line("calls for absent ids, 64 tasks", Unit::PerSecond, flood.per_second()),
        line("ids rebuilt", Unit::PerSecond, rebuilt),
    ];
    Ok((lines, growth))
}
