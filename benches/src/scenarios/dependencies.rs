//! What dependencies cost a hit and a miss, and what a closure costs beside the attribute.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use cache_runtime::{Cache, cached, depends_on, key};
use peers::{Database, Id, Row, TTL};

use super::reads::Callers;
use crate::bench::Bench;
use crate::ours::{Calls, Ours, calls};
use crate::report::{Line, Unit};
use crate::traffic::{Traffic, warm};

/// Few enough for their copies to fit at 1,000 dependencies each.
const KEYS: Id = 100;

static INSTALLED: LazyLock<Cache> = LazyLock::new(|| Cache::current().expect("`Ours` installs it"));

#[cached(key = "built:<count>:<id>", with(count = COUNT), ttl = TTL)]
async fn built<const COUNT: Id>(db: &Database, id: Id) -> Row {
    for part in id..id + COUNT {
        depends_on(key!("part:<part>"));
    }
    db.load(id).await
}

#[cached(key = "attribute:<id>", ttl = TTL)]
async fn attribute(db: &Database, id: Id) -> Row {
    db.load(id).await
}

async fn closure(db: &Database, id: Id) -> Row {
    let load = async || Ok::<Row, Infallible>(db.load(id).await);
    let Ok(row) = INSTALLED.entry(key!("closure:<id>"), TTL).or_load(load).await;
    row
}

pub async fn dependencies(bench: &Bench) -> Result<Vec<Line>> {
    let functions: [(_, Calls); 5] = [
        ("no dependencies", calls!(built::<0>)),
        ("1 dependency", calls!(built::<1>)),
        ("10 dependencies", calls!(built::<10>)),
        ("100 dependencies", calls!(built::<100>)),
        ("1,000 dependencies", calls!(built::<1000>)),
    ];
    let ours = Ours::alone(&bench.setup()).await?;
    let warm_hits = warm_hits(bench, &ours, &functions).await?;

    let ids = (0..KEYS).collect::<Vec<_>>();
    let in_new_process = async |calls: &Calls| {
        Callers::One.first_reads(Ours::alone(&bench.setup()).await?.calling(*calls), &ids).await
    };
    let redis_hits = bench.medians(&functions, in_new_process).await?;

    let cold = Traffic::counting_from(KEYS);
    let miss = async |calls: &Calls| Callers::One.miss(bench, ours.calling(*calls), &cold).await;
    let misses = bench.medians(&functions, miss).await?;

    let mut lines = Vec::new();
    for (work, times) in [("warm hit", warm_hits), ("Redis hit", redis_hits), ("miss", misses)] {
        let line = |(kind, time)| Line::ours(format!("{work}, {kind}"), Unit::Seconds, time);
        lines.extend(times.into_iter().map(line));
    }
    Ok(lines)
}

pub async fn closures(bench: &Bench) -> Result<Vec<Line>> {
    let functions: [(_, Calls); 2] =
        [("`#[cached]`", calls!(attribute)), ("`cache.entry`", calls!(closure))];
    let times = warm_hits(bench, &Ours::alone(&bench.setup()).await?, &functions).await?;
    let line = |(kind, time)| Line::ours(format!("warm hit, {kind}"), Unit::Seconds, time);
    Ok(times.into_iter().map(line).collect())
}

async fn warm_hits(
    bench: &Bench,
    ours: &Arc<Ours>,
    functions: &[(&'static str, Calls)],
) -> Result<Vec<(&'static str, f64)>> {
    for (_, calls) in functions {
        warm(ours.calling(*calls), 0..KEYS).await?;
    }
    let traffic = Traffic::zipf(KEYS);
    let hit = async |calls: &Calls| Callers::One.hit(bench, ours.calling(*calls), &traffic).await;
    bench.medians(functions, hit).await
}
