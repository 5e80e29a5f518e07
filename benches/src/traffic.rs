//! Callers: which ids they ask for, and how fast.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use peers::{Change, Contender, Id, Reader};
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rand_distr::Zipf;
use tokio::sync::Mutex;

/// How many tasks a scenario with many callers has.
pub const CROWD: u32 = 64;

/// The most calls made between two looks at the clock. A caller that gets through as many also
/// yields, as a server's tasks do between requests.
const MAX_RUN: u32 = 256;

/// A stream of ids that all callers share.
#[derive(Clone)]
pub struct Traffic {
    /// Repeated without end. Its start is appended to its end, so that any run is one slice.
    draws: Option<Arc<[Id]>>,
    position: Arc<AtomicU32>,
}

/// What a round got done.
pub struct Tally {
    pub calls: u64,
    pub loads: u64,
    elapsed: Duration,
}

impl Traffic {
    /// Ids below `keys`, each at least once, with Zipf's distribution (s = 1).
    pub fn zipf(keys: Id) -> Self {
        let mut rng = StdRng::seed_from_u64(7);
        let mut by_rank: Vec<Id> = (0..keys).collect();
        by_rank.shuffle(&mut rng);
        let ranks = Zipf::new(f64::from(keys), 1.0).expect("there are keys");
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "a rank is whole"
        )]
        let mut draws: Vec<Id> =
            (0..keys * 7).map(|_| by_rank[rng.sample(ranks) as usize - 1]).collect();
        draws.extend(by_rank);
        draws.shuffle(&mut rng);
        Self::repeating(&draws)
    }

    pub fn repeating(ids: &[Id]) -> Self {
        let draws = ids.iter().cycle().take(ids.len() + MAX_RUN as usize);
        Self { draws: Some(draws.copied().collect()), position: Arc::default() }
    }

    /// Ids from `first` on, each once.
    pub fn counting_from(first: Id) -> Self {
        Self { draws: None, position: Arc::new(first.into()) }
    }

    pub fn take(&self, count: u32) -> Cow<'_, [Id]> {
        let position = self.position.fetch_add(count, Ordering::Relaxed);
        let Some(draws) = &self.draws else {
            return (position..position + count).collect();
        };
        let start = position as usize % (draws.len() - MAX_RUN as usize);
        Cow::Borrowed(&draws[start..start + count as usize])
    }

    /// Has `tasks` callers read as fast as they can for `time`.
    pub async fn flat_out(
        &self,
        reader: Arc<dyn Reader>,
        tasks: u32,
        time: Duration,
    ) -> Result<Tally> {
        let deadline = Instant::now() + time;
        let caller = |_| {
            let (traffic, reader) = (self.clone(), reader.clone());
            async move {
                let (mut calls, mut run) = (0, 1);
                loop {
                    let began = Instant::now();
                    reader.read(&traffic.take(run)).await;
                    calls += u64::from(run);
                    let now = Instant::now();
                    if now >= deadline {
                        return calls;
                    } else if now - began > Duration::from_millis(1) {
                        run = run.div_ceil(2);
                    } else if run < MAX_RUN {
                        run *= 2;
                    } else {
                        tokio::task::yield_now().await;
                    }
                }
            }
        };
        tally(&*reader, (0..tasks).map(caller)).await
    }

    /// Has `tasks` callers read a key of this stream and then one of `cold`, over and over for `time`.
    /// Only the second kind is counted. For one caller, only the time in those calls is.
    pub async fn with_misses(
        &self,
        cold: &Self,
        reader: Arc<dyn Reader>,
        tasks: u32,
        time: Duration,
    ) -> Result<Tally> {
        let deadline = Instant::now() + time;
        let in_misses = Arc::new(Mutex::new(Duration::ZERO));
        let caller = |_| {
            let (warm, cold, reader) = (self.clone(), cold.clone(), reader.clone());
            let in_misses = in_misses.clone();
            async move {
                let (mut calls, mut spent) = (0, Duration::ZERO);
                while Instant::now() < deadline {
                    reader.read(&warm.take(1)).await;
                    let (id, began) = (cold.take(1), Instant::now());
                    reader.read(&id).await;
                    spent += began.elapsed();
                    calls += 1;
                }
                *in_misses.lock().await += spent;
                calls
            }
        };
        let tally = tally(&*reader, (0..tasks).map(caller)).await?;
        Ok(if tasks == 1 { Tally { elapsed: *in_misses.lock().await, ..tally } } else { tally })
    }

    /// Has a crowd make one write in every `period` calls, as fast as it can for `time`.
    pub async fn with_writes(
        &self,
        contender: &Arc<dyn Contender>,
        period: u32,
        time: Duration,
    ) -> Result<Tally> {
        let deadline = Instant::now() + time;
        let caller = |_| {
            let (traffic, contender) = (self.clone(), contender.clone());
            async move {
                let mut calls = 0;
                while Instant::now() < deadline {
                    let ids = traffic.take(period);
                    contender.read(&ids[1..]).await;
                    _ = contender.write(Change::of(ids[0])).await;
                    calls += u64::from(period);
                }
                calls
            }
        };
        tally(&**contender, (0..CROWD).map(caller)).await
    }
}

/// Has a crowd read each of `ids` once.
pub async fn read_once(reader: Arc<dyn Reader>, ids: Range<Id>) -> Result<Tally> {
    read_once_by(CROWD, reader, ids.collect()).await
}

/// Has `tasks` callers read each of `ids` once between them.
pub async fn read_once_by(tasks: u32, reader: Arc<dyn Reader>, ids: Arc<[Id]>) -> Result<Tally> {
    let caller = |task| {
        let (reader, ids) = (reader.clone(), ids.clone());
        async move {
            let mut calls = 0;
            for &id in ids.iter().skip(task).step_by(tasks as usize) {
                reader.read(&[id]).await;
                calls += 1;
            }
            calls
        }
    };
    tally(&*reader, (0..tasks as usize).map(caller)).await
}

/// Brings `ids` into every tier. Some contenders keep a local copy only from the second read on.
pub async fn warm(reader: Arc<dyn Reader>, ids: Range<Id>) -> Result<()> {
    read_once(reader.clone(), ids.clone()).await?;
    read_once(reader, ids).await?;
    Ok(())
}

/// The seconds that `work` takes as a spawned task.
pub async fn seconds(work: impl Future<Output = Result<()>> + Send + 'static) -> Result<f64> {
    let timed = async {
        let began = Instant::now();
        work.await?;
        Ok(began.elapsed().as_secs_f64())
    };
    tokio::spawn(timed).await?
}

/// Spawns the callers, each of which returns its number of calls.
async fn tally(
    reader: &dyn Reader,
    callers: impl Iterator<Item: Future<Output = u64> + Send + 'static>,
) -> Result<Tally> {
    let loads_before = reader.database().loads();
    let began = Instant::now();
    let calls = try_join_all(callers.map(tokio::spawn)).await?;
    Ok(Tally {
        elapsed: began.elapsed(),
        calls: calls.iter().sum(),
        loads: reader.database().loads() - loads_before,
    })
}

impl Tally {
    pub fn all_hits(self) -> Result<Self> {
        ensure!(self.loads == 0, "{} loads ran among the hits", self.loads);
        Ok(self)
    }

    pub fn all_misses(self) -> Result<Self> {
        let Self { calls, loads, .. } = self;
        ensure!(loads == calls, "{calls} misses ran {loads} loads");
        Ok(self)
    }

    pub fn per_second(&self) -> f64 {
        self.calls as f64 / self.elapsed.as_secs_f64()
    }

    pub fn seconds_each(&self) -> f64 {
        self.per_second().recip()
    }
}
