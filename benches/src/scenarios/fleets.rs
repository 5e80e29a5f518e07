//! Hits and writes in real processes: at low rates, on each kind of Redis, and in large fleets.

use std::convert::identity;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use peers::{Id, Name, Queries, Setup};
use rustix::process::Signal;

use crate::bench::Bench;
use crate::deployment::Hosting;
use crate::fleet::{Fleet, Load, Outcome, Times};
use crate::report::{Line, Unit};

const ROWS: Id = 100;
/// A call that takes longer has waited for Redis, or for a core.
const SLOW: Duration = Duration::from_millis(1);

fn reading(reads_a_second: f64) -> Load {
    Load { reads_a_second, ..Load::default() }
}

/// The first process writes, and the others read.
fn one_writer(writes_a_second: f64, reads_a_second: f64) -> impl Fn(usize) -> Load {
    move |place| match place {
        0 => Load { writes_a_second, ..Load::default() },
        _ => reading(reads_a_second),
    }
}

/// Warms a fleet that has the machine to itself, and plays one load on it.
fn alone(fleet: &mut Fleet, time: Duration, load: impl Fn(usize) -> Load) -> Result<Outcome> {
    fleet.warm()?;
    fleet.play(time, load)?.finish()
}

pub async fn paced_hits(bench: &Bench) -> Result<Vec<Line>> {
    let cases = [
        ("1 ms link", Hosting::Server(1), ROWS),
        ("10 ms link", Hosting::Server(10), ROWS),
        ("40 ms link", Hosting::Server(40), 10),
        ("Cluster, 1 ms link", Hosting::Cluster(1), ROWS),
        ("Sentinel, loopback", Hosting::Sentinel, ROWS),
        ("no tracking, 1 ms link, one key", Hosting::WithoutTracking(1), 1),
    ];
    let (mut fleets, mut places) = (Vec::new(), Vec::new());
    for (case, (_, hosting, rows)) in cases.into_iter().enumerate() {
        // All peers answer from memory alike, so beyond the first case a few stand for them.
        let takes_part = |name: Name| case == 0 || name.knows_cluster() || name == Name::Amalgam;
        for name in bench.names(|name| hosting.suits(name) && takes_part(name)) {
            fleets.push(Fleet::start(name, hosting, 1, rows, identity)?);
            places.push((case, name));
        }
    }

    let mut lines = Vec::new();
    for (rate, seconds) in [(2.0, 10.0), (20.0, 4.0), (200.0, 2.0)] {
        let outcomes = Fleet::play_all(&mut fleets, bench.lasting(seconds), reading(rate))?;
        ensure!(outcomes.iter().all(|outcome| outcome.log.loads == 0), "loads ran among the hits");
        let times: Vec<Times> = outcomes.iter().map(|outcome| outcome.log.reads()).collect();
        let mut slowest: f64 = 0.0;
        for (case, (label, hosting, _)) in cases.into_iter().enumerate() {
            let here = places.iter().zip(&times).filter(|((place, _), _)| *place == case);
            let medians = here.clone().map(|((_, name), times)| (*name, times.percentile(50)));
            let work = format!("warm hit at {rate} calls a second, {label}");
            lines.push(Line::new(work, Unit::Seconds, medians.collect()));
            if !matches!(hosting, Hosting::WithoutTracking(_)) {
                let ours = here.filter(|((_, name), _)| *name == Name::Ours);
                slowest = ours.map(|(_, times)| times.share_over(SLOW)).fold(slowest, f64::max);
            }
        }
        let work =
            format!("hits over 1 ms at {rate} calls a second, in the worst case with tracking");
        lines.push(Line::ours(work, Unit::Share, slowest));
    }
    Ok(lines)
}

pub async fn cost_of_hits(bench: &Bench) -> Result<Vec<Line>> {
    let mut shares = Vec::new();
    for name in bench.names(|name| matches!(name, Name::Ours | Name::HandWritten)) {
        let mut fleet = Fleet::start(name, Hosting::Server(0), 50, ROWS, identity)?;
        shares.push((name, alone(&mut fleet, bench.lasting(2.0), |_| reading(180.0))?.redis_cpu));
    }
    Ok(vec![Line::new("Redis CPU for 50 processes at 180 hits a second", Unit::Share, shares)])
}

pub async fn eviction(bench: &Bench) -> Result<Vec<Line>> {
    const FEW_ROWS: Id = 10;
    let cases = [
        ("one eviction, with three other processes reading", 0, Queries::Instant),
        (
            "time added to a 2 ms write in that fleet, 1 ms link",
            1,
            Queries::Shared(Duration::from_millis(2)),
        ),
    ];
    let mut lines = Vec::new();
    for (work, millis, queries) in cases {
        let mut times = Vec::new();
        for name in bench.names(Name::uses_redis) {
            let adjust = |setup| Setup { queries, ..setup };
            let mut fleet = Fleet::start(name, Hosting::Server(millis), 4, FEW_ROWS, adjust)?;
            let outcome = alone(&mut fleet, bench.lasting(0.8), one_writer(100.0, 300.0))?;
            times.push((name, outcome.log.added_to_writes().percentile(50)));
        }
        lines.push(Line::new(work, Unit::Seconds, times));
    }
    Ok(lines)
}

/// One reader is stopped for 70 ms in every 100, as in a container that has used up its share.
pub async fn throttled(bench: &Bench) -> Result<Vec<Line>> {
    let time = bench.lasting(5.0);
    let mut fleet = Fleet::start(Name::Ours, Hosting::Server(1), 4, ROWS, identity)?;
    fleet.warm()?;
    let playing = fleet.play(time, one_writer(100.0, 200.0))?;
    let began = Instant::now();
    while began.elapsed() < time {
        for (signal, millis) in [(Signal::STOP, 70), (Signal::CONT, 30)] {
            playing.fleet.members[1].signal(signal);
            sleep(Duration::from_millis(millis));
        }
    }
    Ok(write_lines(
        "4 processes, 100 writes a second, 1 ms link, one throttled",
        &playing.finish()?,
    ))
}

pub async fn scale(bench: &Bench) -> Result<Vec<Line>> {
    const MANY_ROWS: Id = 200;
    let mut lines = Vec::new();
    for processes in [4_u8, 16, 64] {
        let mut fleet =
            Fleet::start(Name::Ours, Hosting::Server(0), processes.into(), MANY_ROWS, identity)?;
        for (shown, rate, seconds) in
            [("10", 10.0, 3.0), ("1,000", 1000.0, 1.0), ("10,000", 10_000.0, 1.0)]
        {
            let load = Load { writes_a_second: rate / f64::from(processes), ..reading(20.0) };
            let outcome = alone(&mut fleet, bench.lasting(seconds), |_| load)?;
            lines.extend(write_lines(
                &format!("{processes} processes, {shown} writes a second"),
                &outcome,
            ));
        }
    }
    Ok(lines)
}

fn write_lines(work: &str, outcome: &Outcome) -> Vec<Line> {
    let writes = outcome.log.writes();
    vec![
        Line::ours(work, Unit::Seconds, writes.percentile(50)).column("median write"),
        Line::ours(work, Unit::Seconds, writes.percentile(95)).column("p95 write"),
        Line::ours(work, Unit::Share, outcome.redis_cpu).column("Redis CPU"),
    ]
}
