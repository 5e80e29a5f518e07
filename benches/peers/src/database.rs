//! A stand-in for the database, which counts its queries.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use crate::{Id, Row, Setup, Shape, Value};

/// How many updates the database had seen when a value was read from it.
pub type Version = u64;

/// A handle; clones reach the same data.
///
/// The data is leaked, so that a contender which must own its handle pays for no reference count.
#[derive(Clone)]
pub struct Database(&'static State);

struct State {
    sample: Row,
    rows_per_value: u32,
    load_time: Duration,
    version: AtomicU64,
    loads: AtomicU64,
    slow_load_began: Notify,
    hurry: Notify,
    slow_load_ended: watch::Sender<Option<SystemTime>>,
}

impl Database {
    pub fn new(setup: &Setup) -> Self {
        Self(Box::leak(Box::new(State {
            sample: Row::sample(),
            rows_per_value: if let Shape::List(rows) = setup.shape { rows } else { 1 },
            load_time: setup.load_time,
            version: AtomicU64::new(0),
            loads: AtomicU64::new(0),
            slow_load_began: Notify::new(),
            hurry: Notify::new(),
            slow_load_ended: watch::Sender::new(None),
        })))
    }

    /// Reads the value first and spends the load time afterwards, as a reply on its way would.
    pub async fn load<V: Value>(&self, id: Id) -> V {
        let state = self.0;
        state.loads.fetch_add(1, SeqCst);
        let version = state.version.load(SeqCst);
        let row = |id| {
            let mut row = state.sample.clone();
            (row.id, row.version) = (id, version);
            row
        };
        let value = V::build(row, id, state.rows_per_value);
        if !state.load_time.is_zero() {
            // Boxed, or the timer would enlarge the future of every call.
            let delay = Box::pin(timeout(state.load_time, state.hurry.notified()));
            state.slow_load_began.notify_waiters();
            delay.await.ok();
            state.slow_load_ended.send_modify(|first| {
                first.get_or_insert_with(SystemTime::now);
            });
        }
        value
    }

    /// Counts as one load for each id.
    pub async fn load_all(&self, ids: &[Id]) -> Vec<Row> {
        let mut rows = Vec::with_capacity(ids.len());
        for &id in ids {
            rows.push(self.load(id).await);
        }
        rows
    }

    /// Changes every row.
    pub fn update(&self) {
        self.0.version.fetch_add(1, SeqCst);
    }

    pub fn version(&self) -> Version {
        self.0.version.load(SeqCst)
    }

    pub fn loads(&self) -> u64 {
        self.0.loads.load(SeqCst)
    }

    /// Resolves when, after this call, a load that takes time has read its value.
    pub fn next_load(&self) -> impl Future<Output = ()> {
        self.0.slow_load_began.notified()
    }

    /// Ends the loads that are under way.
    pub fn finish_loads(&self) {
        self.0.hurry.notify_waiters();
    }

    /// When the first load that takes time ended, since this was last called.
    pub fn take_first_load_end(&self) -> Option<SystemTime> {
        self.0.slow_load_ended.send_replace(None)
    }
}
