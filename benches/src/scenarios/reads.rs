//! Hits and misses on a row, and the measurements that other scenarios vary.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use peers::{Id, Local, Name, Reader, Setup, Shape};

use crate::bench::Bench;
use crate::report::{Goal, Line, Unit};
use crate::support::Proxy;
use crate::traffic::{CROWD, Tally, Traffic};

pub const KEYS: Id = 10_000;

/// One caller, whose time per call is the figure, or a crowd, whose calls a second are.
#[derive(Clone, Copy)]
pub enum Callers {
    One,
    Crowd,
}

impl Callers {
    fn tasks(self) -> u32 {
        match self {
            Self::One => 1,
            Self::Crowd => CROWD,
        }
    }

    fn unit(self) -> Unit {
        match self {
            Self::One => Unit::Seconds,
            Self::Crowd => Unit::PerSecond,
        }
    }

    fn figure(self, tally: &Tally) -> f64 {
        match self {
            Self::One => tally.seconds_each(),
            Self::Crowd => tally.per_second(),
        }
    }

    /// A round in which every call must hit.
    pub async fn hit(
        self,
        bench: &Bench,
        reader: Arc<dyn Reader>,
        traffic: &Traffic,
    ) -> Result<f64> {
        let tally = traffic.flat_out(reader, self.tasks(), bench.round_time()).await?;
        Ok(self.figure(&tally.all_hits()?))
    }

    /// A round in which every call must load. One more miss then shows that values are stored.
    pub async fn miss(
        self,
        bench: &Bench,
        reader: Arc<dyn Reader>,
        traffic: &Traffic,
    ) -> Result<f64> {
        let tally = traffic.flat_out(reader.clone(), self.tasks(), bench.round_time()).await?;
        let (id, loads) = (traffic.take(1)[0], reader.database().loads());
        reader.read(&[id, id]).await;
        ensure!(reader.database().loads() == loads + 1, "a miss stored nothing");
        Ok(self.figure(&tally.all_misses()?))
    }
}

/// Compares hits on `keys` warm keys: from Redis if the setup turns the local tier off.
pub async fn hits(
    bench: &Bench,
    work: &str,
    setup: &Setup,
    keys: Id,
    callers: Callers,
) -> Result<Line> {
    let suits = |name: Name| setup.local != Local::Off || name.uses_redis();
    let field = bench.warm_field(setup, suits, keys).await?;
    let traffic = Traffic::zipf(keys);
    let figures = bench
        .medians(&field, async |contender| callers.hit(bench, contender.clone(), &traffic).await);
    Ok(Line::new(work, callers.unit(), figures.await?))
}

/// Compares misses on keys that nobody has read, against the peers that lock.
pub async fn misses(bench: &Bench, work: &str, setup: &Setup, callers: Callers) -> Result<Line> {
    let setup = Setup { local: Local::Unneeded, ..setup.clone() };
    let field = bench.field(&setup, Name::uses_redis).await?;
    let traffic = Traffic::counting_from(KEYS);
    let figures = bench
        .medians(&field, async |contender| callers.miss(bench, contender.clone(), &traffic).await);
    Ok(Line::new(work, callers.unit(), figures.await?).against(Name::locks))
}

pub fn without_local_tier(setup: &Setup) -> Setup {
    Setup { local: Local::Off, ..setup.clone() }
}

pub async fn hit(bench: &Bench) -> Result<Vec<Line>> {
    let line = hits(bench, "warm hit, one caller", &bench.setup(), KEYS, Callers::One).await?;
    let by_hand =
        narrowed(&line, "the same, against the hand-written pattern", Callers::One, |name| {
            name == Name::HandWritten
        });
    let over_clone = line.figure(Name::Ours).zip(line.figure(Name::Clone)).map(|(hit, clone)| {
        Line::ours("warm hit ÷ bare clone of the row", Unit::Ratio, hit / clone)
            .goal(Goal::AtMost(3.0))
    });
    let lines = [line.goal(Goal::Lead(3.0)), by_hand.goal(Goal::Lead(50.0))];
    Ok(lines.into_iter().chain(over_clone).collect())
}

pub async fn hit_crowd(bench: &Bench) -> Result<Vec<Line>> {
    let line = hits(bench, "warm hits, 64 tasks", &bench.setup(), KEYS, Callers::Crowd).await?;
    Ok(vec![line.goal(Goal::Lead(3.0)).charted()])
}

pub async fn hit_arc(bench: &Bench) -> Result<Vec<Line>> {
    let setup = Setup { shape: Shape::SharedRow, ..bench.setup() };
    let line = hits(bench, "warm hit on `Arc<T>`", &setup, KEYS, Callers::One).await?;
    Ok(vec![line.goal(Goal::Lead(5.0))])
}

pub async fn redis_hit(bench: &Bench) -> Result<Vec<Line>> {
    let setup = without_local_tier(&bench.setup());
    let line = hits(bench, "hit from Redis, one caller", &setup, KEYS, Callers::One).await?;
    Ok(vec![line.goal(Goal::Lead(1.0))])
}

pub async fn redis_hit_crowd(bench: &Bench) -> Result<Vec<Line>> {
    let setup = without_local_tier(&bench.setup());
    let line = hits(bench, "hits from Redis, 64 tasks", &setup, KEYS, Callers::Crowd).await?;
    Ok(vec![line.goal(Goal::Lead(2.0)).charted()])
}

pub async fn miss(bench: &Bench) -> Result<Vec<Line>> {
    misses_by_lock(bench, "cold miss, one caller", Callers::One).await
}

pub async fn miss_crowd(bench: &Bench) -> Result<Vec<Line>> {
    misses_by_lock(bench, "cold misses, 64 tasks", Callers::Crowd).await
}

async fn misses_by_lock(bench: &Bench, work: &str, callers: Callers) -> Result<Vec<Line>> {
    let line = misses(bench, work, &bench.setup(), callers).await?;
    let work = "the same, against peers that take no lock";
    let unlocked = narrowed(&line, work, callers, |name| !name.locks());
    Ok(vec![line.goal(Goal::Lead(2.0)).charted(), unlocked])
}

pub async fn miss_trips(bench: &Bench) -> Result<Vec<Line>> {
    let proxy = Proxy::to(bench.server.port());
    let setup = Setup { local: Local::Unneeded, ..Setup::new(proxy.url()) };
    let field = bench.field(&setup, Name::uses_redis).await?;
    // Long ids, which no token or timestamp contains by chance.
    let traffic = Traffic::counting_from(987_654_321);
    let trips = bench.medians(&field, async |contender| {
        let id = traffic.take(1)[0];
        let miss = async {
            contender.read(&[id]).await;
            // Work left to the background counts too.
            tokio::time::sleep(Duration::from_millis(10)).await;
        };
        Ok(proxy.round_trips(&id.to_string(), miss).await.1 as f64)
    });
    let line = Line::new("round trips of a miss", Unit::Count, trips.await?);
    Ok(vec![line.against(Name::locks).goal(Goal::AtMost(2.0))])
}

/// The figures of `line` again, for ours and other rivals.
fn narrowed(line: &Line, work: &str, callers: Callers, is_rival: fn(Name) -> bool) -> Line {
    let names = Name::ALL.into_iter().filter(|&name| name == Name::Ours || is_rival(name));
    let figures = names.filter_map(|name| Some((name, line.figure(name)?)));
    Line::new(work, callers.unit(), figures.collect())
}
