//! What the attribute's options and the memory store change.

use std::sync::Arc;

use anyhow::Result;
use cache_runtime::{Bloom, Cache, cached};
use peers::{Database, Id, Row, TTL};

use super::bloom::fill;
use super::reads::{Callers, KEYS, WARM_KEYS};
use crate::bench::Bench;
use crate::ours::{Ours, calls};
use crate::report::{Line, Unit};
use crate::traffic::{Traffic, warm};

/// More ids than the misses get through.
const LISTED: Id = 20 * KEYS;

static SHOPS: Bloom = Bloom::new("shops", LISTED as u64, 0.01);

#[cached(key = "logical:<id>", strategy = "logical", ttl = TTL)]
async fn logical(db: &Database, id: Id) -> Row {
    db.load(id).await
}

#[cached(key = "tagged:<id>", with(city = id % 100), tags = ["city:<city>"], ttl = TTL)]
async fn tagged(db: &Database, id: Id) -> Row {
    db.load(id).await
}

#[cached(key = "filtered:<id>", bloom = SHOPS, ttl = TTL)]
async fn filtered(db: &Database, id: Id) -> Option<Row> {
    Some(db.load(id).await)
}

#[cached(key = "derived:<id>", ttl = TTL)]
async fn derived(db: &Database, id: Id) -> Row {
    logical(db, 0).await;
    db.load(id).await
}

async fn known(db: &Database, id: Id) -> Row {
    filtered(db, id).await.expect("the filter was told of this id")
}

pub async fn variants(bench: &Bench) -> Result<Vec<Line>> {
    let plain = Ours::alone(&bench.setup()).await?;
    fill(&SHOPS, LISTED).await?;
    let mut functions = vec![
        ("plain", plain.clone()),
        ("tagged", plain.calling(calls!(tagged))),
        ("logical", plain.calling(calls!(logical))),
        ("Bloom-filtered", plain.calling(calls!(known))),
    ];
    let hits = hits(bench, &functions, Callers::One).await?;
    let derived = plain.calling(calls!(derived));
    warm(derived.clone(), 0..WARM_KEYS).await?;
    functions.push(("with a warm cached call in its body", derived));
    let misses = misses(bench, &functions, Callers::One).await?;

    let mut lines = Vec::new();
    for (work, times) in [("warm hit", &hits), ("miss", &misses)] {
        let line = |&(kind, time)| Line::ours(format!("{work}, {kind}"), Unit::Seconds, time);
        lines.extend(times.iter().map(line));
    }
    Ok(lines)
}

pub async fn memory_store(bench: &Bench) -> Result<Vec<Line>> {
    let setup = bench.setup();
    let store = [("", Ours::on(Cache::memory(), &setup, Database::new(&setup)).await?)];
    let line = |work, unit, figures: Figures| {
        Line::ours(format!("memory store: {work}"), unit, figures[0].1)
    };
    Ok(vec![
        line("warm hit", Unit::Seconds, hits(bench, &store, Callers::One).await?),
        line("warm hits, 64 tasks", Unit::PerSecond, hits(bench, &store, Callers::Crowd).await?),
        line("miss", Unit::Seconds, misses(bench, &store, Callers::One).await?),
    ])
}

type Function = (&'static str, Arc<Ours>);
type Figures = Vec<(&'static str, f64)>;

async fn hits(bench: &Bench, functions: &[Function], callers: Callers) -> Result<Figures> {
    for (_, function) in functions {
        warm(function.clone(), 0..KEYS).await?;
    }
    let traffic = Traffic::zipf(KEYS);
    bench
        .medians(functions, async |function| callers.hit(bench, function.clone(), &traffic).await)
        .await
}

async fn misses(bench: &Bench, functions: &[Function], callers: Callers) -> Result<Figures> {
    let traffic = Traffic::counting_from(KEYS);
    bench
        .medians(functions, async |function| callers.miss(bench, function.clone(), &traffic).await)
        .await
}
