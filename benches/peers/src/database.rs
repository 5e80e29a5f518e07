//! A stand-in for the database, which counts its queries.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::{Notify, Semaphore, watch};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::{Id, Queries, Row, Setup, Shape, Value};

/// Which updates a value reflects: those whose own version is no higher.
pub type Version = u64;

/// How many connections each process has to a [`Queries::Shared`] database.
const POOL: usize = 10;

/// What a write does.
#[derive(Clone, Copy)]
pub struct Change {
    pub row: Id,
    /// The page that lists the row, which must be evicted with it.
    pub page: Option<Id>,
    pub fails: bool,
}

/// What the database did with a [`Change`].
#[derive(Clone, Copy)]
pub struct Commit {
    pub version: Version,
    pub took: Duration,
}

/// The database has refused a [`Change`].
pub struct RolledBack;

/// A handle; clones reach the same data.
///
/// The data is leaked, so that a contender which must own its handle pays for no reference count.
#[derive(Clone)]
pub struct Database(&'static State);

struct State {
    shape: Shape,
    queries: Queries,
    pool: Semaphore,
    version: AtomicU64,
    loads: AtomicU64,
    slow_load_began: Notify,
    hurry: Notify,
    slow_load_ended: watch::Sender<Option<SystemTime>>,
}

impl Change {
    pub fn of(row: Id) -> Self {
        Self { row, page: None, fails: false }
    }
}

/// The time, as the [`Version`] of a database that processes share.
pub fn clock() -> Version {
    let now = SystemTime::UNIX_EPOCH.elapsed().expect("the clock is past 1970");
    now.as_micros().try_into().expect("the clock is within half a million years of 1970")
}

impl Database {
    pub fn new(setup: &Setup) -> Self {
        // So that no timed load builds the samples.
        Row::sample(0, 0);
        Self(Box::leak(Box::new(State {
            shape: setup.shape,
            queries: setup.queries,
            pool: Semaphore::new(POOL),
            version: AtomicU64::new(0),
            loads: AtomicU64::new(0),
            slow_load_began: Notify::new(),
            hurry: Notify::new(),
            slow_load_ended: watch::Sender::new(None),
        })))
    }

    /// Reads the value first and spends the query's time afterwards, as a reply on its way would.
    pub async fn load<V: Value>(&self, id: Id) -> V {
        let state = self.0;
        state.loads.fetch_add(1, SeqCst);
        // The waits are boxed, or they would enlarge the future of every call.
        let version = match state.queries {
            Queries::Instant => self.version(),
            Queries::Slow(time) => Box::pin(self.slow_load(time)).await,
            Queries::Shared(time) => Box::pin(self.query(time)).await,
        };
        V::build(|id| Row::sample(id, version), id, state.shape.rows_at(id))
    }

    /// Counts as one load for each id.
    pub async fn load_all(&self, ids: &[Id]) -> Vec<Row> {
        let mut rows = Vec::with_capacity(ids.len());
        for &id in ids {
            rows.push(self.load(id).await);
        }
        rows
    }

    /// Commits at the end of the query's time.
    pub async fn update(&self, change: Change) -> Result<Commit, RolledBack> {
        let began = Instant::now();
        let version = if let Queries::Shared(time) = self.0.queries {
            self.query(time).await;
            clock()
        } else {
            self.0.version.fetch_add(1, SeqCst) + 1
        };
        if change.fails { Err(RolledBack) } else { Ok(Commit { version, took: began.elapsed() }) }
    }

    /// Returns the time at which the query got its connection.
    async fn query(&self, time: Duration) -> Version {
        let _connection = self.0.pool.acquire().await;
        let began = clock();
        // Tokio's timer would add up to a millisecond.
        spawn_blocking(move || thread::sleep(time)).await.expect("a sleep");
        began
    }

    async fn slow_load(&self, time: Duration) -> Version {
        let (state, version) = (self.0, self.version());
        let delay = timeout(time, state.hurry.notified());
        state.slow_load_began.notify_waiters();
        delay.await.ok();
        state.slow_load_ended.send_modify(|first| {
            first.get_or_insert_with(SystemTime::now);
        });
        version
    }

    /// How many updates a database that is not shared has seen. Each changes every row.
    pub fn version(&self) -> Version {
        self.0.version.load(SeqCst)
    }

    pub fn loads(&self) -> u64 {
        self.0.loads.load(SeqCst)
    }

    /// Resolves when, after this call, a slow load has read its value.
    pub fn next_load(&self) -> impl Future<Output = ()> {
        self.0.slow_load_began.notified()
    }

    /// Ends the slow loads that are under way.
    pub fn finish_loads(&self) {
        self.0.hurry.notify_waiters();
    }

    /// When the first slow load ended, since this was last called.
    pub fn take_first_load_end(&self) -> Option<SystemTime> {
        self.0.slow_load_ended.send_replace(None)
    }
}
