//! Whether a write on one node reaches the readers on another.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use peers::{Change, Contender, Database, Id, Name, Queries, Setup};

use crate::bench::{Bench, connect};
use crate::report::{Line, Unit};

const LOAD_TIME: Duration = Duration::from_millis(10);

/// Two instances of one contender, each with its own connections, in front of one database.
#[derive(Clone)]
struct Nodes {
    reader: Arc<dyn Contender>,
    writer: Arc<dyn Contender>,
    db: Database,
}

pub async fn stale(bench: &Bench) -> Result<Vec<Line>> {
    let trial = async |Nodes { reader, writer, db }, id| {
        reader.read(&[id, id, id]).await;
        _ = writer.write(Change::of(id)).await;
        reader.read(&[id]).await < db.version()
    };
    let shares = share_of_trials(bench, &bench.setup(), 200, trial).await?;
    let line = Line::new("stale reads right after an eviction", Unit::Share, shares);
    Ok(vec![line])
}

pub async fn race(bench: &Bench) -> Result<Vec<Line>> {
    const TRIALS: Id = 20;
    let setup = Setup { queries: Queries::Slow(LOAD_TIME), ..bench.setup() };
    let races = [
        ("old row kept when an eviction races a load", false),
        ("the same, when the load ends as the eviction returns", true),
    ];
    let mut lines = Vec::new();
    for (work, close) in races {
        let trial = |nodes, id| keeps_old_row(nodes, id + Id::from(close) * TRIALS, close);
        let shares = share_of_trials(bench, &setup, TRIALS, trial).await?;
        lines.push(Line::new(work, Unit::Share, shares));
    }
    Ok(lines)
}

async fn keeps_old_row(Nodes { reader, writer, db }: Nodes, id: Id, close: bool) -> bool {
    let ids = [id];
    let loading = db.next_load();
    let write = async {
        loading.await;
        _ = writer.write(Change::of(id)).await;
        if close {
            db.finish_loads();
        }
    };
    tokio::join!(reader.read(&ids), write);
    // Long enough for any invalidation message: what is old after this stays old.
    tokio::time::sleep(LOAD_TIME).await;
    reader.read(&ids).await.min(writer.read(&ids).await) < db.version()
}

/// For each contender, the share of `trials` that returned true. Each trial has a key of its own.
async fn share_of_trials<F: Future<Output = bool> + Send + 'static>(
    bench: &Bench,
    setup: &Setup,
    trials: Id,
    trial: impl Fn(Nodes, Id) -> F,
) -> Result<Vec<(Name, f64)>> {
    let mut shares = Vec::new();
    for name in bench.names(Name::uses_redis) {
        let db = Database::new(setup);
        let nodes = Nodes {
            reader: connect(name, setup, db.clone()).await?,
            writer: connect(name, setup, db.clone()).await?,
            db,
        };
        let mut count = 0;
        for id in 0..trials {
            count += u32::from(tokio::spawn(trial(nodes.clone(), id)).await?);
        }
        shares.push((name, f64::from(count) / f64::from(trials)));
    }
    Ok(shares)
}
