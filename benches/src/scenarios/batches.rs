//! Many ids in one call, beside a hand-written MGET.

use std::sync::Arc;

use anyhow::{Result, ensure};
use cache_runtime::cached;
use peers::{Database, Id, Name, Reader, Row, TTL, connect_mget};

use super::reads::{Callers, KEYS};
use crate::bench::Bench;
use crate::ours::{Calls, Ours, calls};
use crate::report::{Line, Unit};
use crate::resident::peak_growth;
use crate::traffic::{Traffic, seconds};

#[cached(key = "item:<id>", shared, each(id in ids, by = |row| row.id), ttl = TTL)]
async fn shops(db: &Database, ids: &[Id]) -> Vec<Row> {
    db.load_all(ids).await
}

/// The `size` rows from `first` on.
pub async fn page(db: &Database, first: Id, size: Id) -> Vec<Row> {
    let ids: Vec<Id> = (first..first + size).collect();
    let rows = shops(db, &ids).await;
    assert!(rows.iter().map(|row| row.id).eq(ids), "a batch returned other rows");
    rows
}

fn page_of<const SIZE: Id>(db: &Database, first: Id) -> impl Future<Output = Vec<Row>> {
    page(db, first, SIZE)
}

pub async fn beside_mget(bench: &Bench) -> Result<Vec<Line>> {
    let sizes: [(&str, Id, Calls); 3] = [
        ("10", 10, calls!(page_of::<10>)),
        ("100", 100, calls!(page_of::<100>)),
        ("10,000", KEYS, calls!(page_of::<KEYS>)),
    ];
    let setup = bench.setup();
    let ours = Ours::alone(&setup).await?;
    let mut lines = Vec::new();
    for (shown, size, calls) in sizes {
        let firsts: Vec<Id> = (0..KEYS.max(2 * size)).step_by(size as usize).collect();
        let mget = connect_mget(&setup, size).await?;
        let readers: [(Name, Arc<dyn Reader>); 2] =
            [(Name::Ours, ours.calling(calls)), (Name::HandWritten, mget.clone())];
        let readers: Vec<_> =
            readers.into_iter().filter(|(name, _)| bench.includes(*name)).collect();
        for (_, reader) in &readers {
            reader.read(&firsts).await;
            reader.read(&firsts).await;
        }
        let traffic = Traffic::repeating(&firsts);
        let local = bench
            .medians(&readers, async |reader| {
                Callers::One.hit(bench, reader.clone(), &traffic).await
            })
            .await?;
        let names: Vec<_> = readers.iter().map(|&(name, _)| (name, name)).collect();
        let remote = bench.medians(&names, async |&name| {
            let reader = if name == Name::Ours {
                Ours::alone(&setup).await?.calling(calls)
            } else {
                mget.clone()
            };
            Callers::One.first_reads(reader, &firsts).await
        });
        for (source, times) in [("local copies", local), ("Redis", remote.await?)] {
            lines.push(Line::new(
                format!("batch of {shown} ids from {source}"),
                Unit::Seconds,
                times,
            ));
        }
    }
    Ok(lines)
}

pub async fn huge(bench: &Bench) -> Result<Vec<Line>> {
    let ours = Ours::alone(&bench.setup()).await?;
    let mut lines = Vec::new();
    let mut times = Vec::new();
    // Each starts at its own size, so that no id is in both.
    for (shown, size) in [("100,000", 100_000), ("1,000,000", 1_000_000)] {
        let db = ours.database().clone();
        let loads_before = db.loads();
        let batch = seconds(async move {
            page(&db, size, size).await;
            ensure!(db.loads() - loads_before == u64::from(size), "each id must load once");
            Ok(())
        });
        let (time, growth) = peak_growth(batch).await;
        let time = time?;
        for id in (size..2 * size).step_by(997) {
            let stored = ours.cache.peek::<Row>(format!("item:{id}")).await?;
            ensure!(stored.is_some(), "id {id} of a batch of {size} was not stored");
        }
        let (time, growth) = (time / f64::from(size), growth / f64::from(size));
        lines.push(Line::ours(
            format!("cold batch of {shown} ids: time per id"),
            Unit::Seconds,
            time,
        ));
        lines.push(Line::ours(
            format!("cold batch of {shown} ids: peak memory per id"),
            Unit::Bytes,
            growth,
        ));
        times.push(time);
    }
    let ratio =
        Line::ours("time per id, the larger batch ÷ the smaller", Unit::Ratio, times[1] / times[0]);
    lines.push(ratio);
    Ok(lines)
}
