//! A service as people run it: a few processes, a hosted Redis, a database, and some writes.

use std::time::Duration;

use anyhow::Result;
use peers::{Id, Queries, Setup, Shape};

use crate::bench::Bench;
use crate::deployment::Hosting;
use crate::fleet::{Fleet, Load, Outcome};
use crate::report::{Line, Unit};

const PROCESSES: usize = 4;
const ROWS: Id = 2000;
const QUERY: Duration = Duration::from_millis(2);
const WRITES: f64 = 0.01;
const FAILING: u32 = 10;

/// Requests a second for each process, how many seconds they last, and how many fleets can serve them
/// side by side on two cores. Slow rates come first, as a failed write is repeated for a minute.
const RATES: [(&str, f64, f64, usize); 3] =
    [("20", 20.0, 25.0, 10), ("200", 200.0, 8.0, 5), ("2,000", 2000.0, 3.0, 1)];

type Measure = (&'static str, Unit, fn(&Outcome) -> f64);

const MEASURES: [Measure; 6] = [
    ("mean read", Unit::Seconds, |outcome| outcome.log.reads().mean()),
    ("p99 read", Unit::Seconds, |outcome| outcome.log.reads().percentile(99)),
    ("stale reads", Unit::Count, |outcome| outcome.log.stale_reads() as f64),
    ("mean write", Unit::Seconds, |outcome| outcome.log.writes().mean()),
    ("queries per 1,000 requests", Unit::Count, |outcome| per_thousand(outcome, outcome.log.loads)),
    ("Redis commands per 1,000 requests", Unit::Count, |outcome| {
        per_thousand(outcome, outcome.commands)
    }),
];

fn per_thousand(outcome: &Outcome, count: u64) -> f64 {
    1000.0 * count as f64 / outcome.log.calls.len() as f64
}

pub async fn requests(bench: &Bench) -> Result<Vec<Line>> {
    let hostings = [("", Hosting::Server(1)), ("Cluster, ", Hosting::Cluster(1))];
    let (mut fleets, mut places) = (Vec::new(), Vec::new());
    for (place, (_, hosting)) in hostings.into_iter().enumerate() {
        for name in bench.names(|name| hosting.suits(name)) {
            let (shape, queries) = (Shape::RowsAndPages { rows: ROWS }, Queries::Shared(QUERY));
            let adjust = |setup| Setup { shape, queries, ..setup };
            fleets.push(Fleet::start(name, hosting, PROCESSES, ROWS, adjust)?);
            places.push((place, name));
        }
    }

    let mut tables = hostings.map(|(label, _)| (label, Vec::new()));
    for (shown, rate, seconds, together) in RATES {
        let load = Load {
            reads_a_second: rate * (1.0 - WRITES),
            writes_a_second: rate * WRITES,
            failing: Some(FAILING),
        };
        let mut outcomes = Vec::new();
        for group in fleets.chunks_mut(together) {
            outcomes.extend(Fleet::play_all(group, bench.lasting(seconds), load)?);
        }
        for (table, (label, lines)) in tables.iter_mut().enumerate() {
            for (measure, unit, figure) in MEASURES {
                let here = places.iter().zip(&outcomes).filter(|((place, _), _)| *place == table);
                let figures = here.map(|((_, name), outcome)| (*name, figure(outcome))).collect();
                let line = Line::new(
                    format!("{label}{shown} requests a second: {measure}"),
                    unit,
                    figures,
                );
                let is_headline = table == 0 && matches!(measure, "mean read" | "stale reads");
                lines.push(if is_headline { line.charted() } else { line });
            }
        }
    }
    Ok(tables.into_iter().flat_map(|(_, lines)| lines).collect())
}
