//! Hits and misses on a row, and the measurements that other scenarios vary.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use peers::{Database, Id, Local, Name, Reader, Setup, Shape};

use crate::bench::{Bench, connect};
use crate::report::{Line, Unit};
use crate::support::Proxy;
use crate::traffic::{CROWD, Tally, Traffic, read_once_by, warm};

pub const KEYS: Id = 10_000;
/// The keys that are hit between misses.
pub const WARM_KEYS: Id = 4;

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

    /// A round in which every second call must load, and the others hit the `WARM_KEYS`. One more
    /// miss then shows that values are stored.
    pub async fn miss(self, bench: &Bench, reader: Arc<dyn Reader>, cold: &Traffic) -> Result<f64> {
        let warm = Traffic::repeating(&(0..WARM_KEYS).collect::<Vec<_>>());
        let tally =
            warm.with_misses(cold, reader.clone(), self.tasks(), bench.round_time()).await?;
        let (id, loads) = (cold.take(1)[0], reader.database().loads());
        reader.read(&[id]).await;
        // A peer may keep the empty reply until the push for its own store arrives.
        tokio::time::sleep(Duration::from_millis(2)).await;
        reader.read(&[id]).await;
        ensure!(reader.database().loads() == loads + 1, "a miss stored nothing");
        Ok(self.figure(&tally.all_misses()?))
    }

    /// A round in which a new instance reads each of `ids` once, and must find it in Redis. The first
    /// is not timed, since it may find the instance still connecting.
    pub async fn first_reads(self, reader: Arc<dyn Reader>, ids: &[Id]) -> Result<f64> {
        reader.read(&ids[..1]).await;
        Ok(self.figure(&read_once_by(self.tasks(), reader, ids[1..].into()).await?.all_hits()?))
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

/// Compares hits on `keys` keys that are in Redis and not yet in the local tier.
pub async fn redis_hits(
    bench: &Bench,
    work: &str,
    setup: &Setup,
    keys: Id,
    callers: Callers,
) -> Result<Line> {
    let mut names = Vec::new();
    for (name, filler) in bench.field(setup, Name::uses_redis).await? {
        warm(filler, 0..keys).await?;
        names.push((name, name));
    }
    let (setup, ids) =
        (Setup { local: Local::Cold, ..setup.clone() }, (0..keys).collect::<Vec<_>>());
    let figures = bench.medians(&names, async |&name| {
        callers.first_reads(connect(name, &setup, Database::new(&setup)).await?, &ids).await
    });
    Ok(Line::new(work, callers.unit(), figures.await?))
}

/// Compares misses among hits, against the peers that lock.
pub async fn misses(bench: &Bench, work: &str, setup: &Setup, callers: Callers) -> Result<Line> {
    let field = bench.warm_field(setup, Name::uses_redis, WARM_KEYS).await?;
    let cold = Traffic::counting_from(KEYS);
    let figures = bench
        .medians(&field, async |contender| callers.miss(bench, contender.clone(), &cold).await);
    Ok(Line::new(work, callers.unit(), figures.await?).against(Name::locks))
}

pub fn without_local_tier(setup: &Setup) -> Setup {
    Setup { local: Local::Off, ..setup.clone() }
}

pub async fn hit(bench: &Bench) -> Result<Vec<Line>> {
    Ok(vec![hits(bench, "warm hit, one caller", &bench.setup(), KEYS, Callers::One).await?])
}

pub async fn hit_crowd(bench: &Bench) -> Result<Vec<Line>> {
    let line = hits(bench, "warm hits, 64 tasks", &bench.setup(), KEYS, Callers::Crowd).await?;
    Ok(vec![line])
}

pub async fn hit_arc(bench: &Bench) -> Result<Vec<Line>> {
    let setup = Setup { shape: Shape::SharedRow, ..bench.setup() };
    let line = hits(bench, "warm hit on `Arc<T>`", &setup, KEYS, Callers::One).await?;
    Ok(vec![line])
}

pub async fn redis_hit(bench: &Bench) -> Result<Vec<Line>> {
    const FEW_KEYS: Id = 1000;
    let (setup, callers) = (bench.setup(), Callers::One);
    let remote = without_local_tier(&setup);
    Ok(vec![
        redis_hits(bench, "hit from Redis, one caller", &setup, FEW_KEYS, callers).await?,
        hits(bench, "the same with the local tier off", &remote, FEW_KEYS, callers).await?,
    ])
}

pub async fn redis_hit_crowd(bench: &Bench) -> Result<Vec<Line>> {
    let work = "hits from Redis, 64 tasks";
    Ok(vec![redis_hits(bench, work, &bench.setup(), KEYS, Callers::Crowd).await?])
}

pub async fn miss(bench: &Bench) -> Result<Vec<Line>> {
    Ok(vec![misses(bench, "miss among hits, one caller", &bench.setup(), Callers::One).await?])
}

pub async fn miss_crowd(bench: &Bench) -> Result<Vec<Line>> {
    Ok(vec![misses(bench, "misses among hits, 64 tasks", &bench.setup(), Callers::Crowd).await?])
}

pub async fn miss_trips(bench: &Bench) -> Result<Vec<Line>> {
    let proxy = Proxy::to(bench.server.port());
    let setup = Setup::new(proxy.url());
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
    Ok(vec![line.against(Name::locks)])
}
