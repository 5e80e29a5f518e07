//! What this process owes the store: evictions, Bloom inserts and releases that were not
//! confirmed, or whose callers are gone. Until it is paid, the keys concerned are read uncached.

mod delivery;
mod owed;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;

pub(crate) use self::owed::Debt;
use self::owed::{LIMIT, Owed};
use super::chore::{Chore, Next};
use crate::Mode;
use crate::bloom::Insert;
use crate::engine::Engine;
use crate::lock::Release;
use crate::name::Name;
use crate::store::Fault;
use crate::throttle::Throttle;

const RETRY: Duration = Duration::from_millis(50);

pub(crate) struct Backlog {
    owed: Mutex<Owed>,
    /// Spares reads the lock while nothing that concerns them is owed.
    concerns_reads: AtomicBool,
    unconfirmed: AtomicU64,
    /// Two deliveries of one debt would share its writer, and one could lift the other's mark.
    delivering: tokio::sync::Mutex<()>,
    chore: Chore,
    log: Throttle,
    #[cfg(feature = "metrics")]
    gauge: std::sync::OnceLock<metrics::Gauge>,
}

impl Default for Backlog {
    fn default() -> Self {
        Self {
            owed: Mutex::default(),
            concerns_reads: AtomicBool::new(false),
            unconfirmed: AtomicU64::new(0),
            delivering: tokio::sync::Mutex::default(),
            chore: Chore::default(),
            log: Throttle::for_logs(),
            #[cfg(feature = "metrics")]
            gauge: std::sync::OnceLock::new(),
        }
    }
}

impl Backlog {
    pub(crate) fn owe(
        engine: &Arc<Engine>,
        debt: Debt,
        keys: &[Name],
        inserts: Vec<Insert>,
        fault: Option<&Fault>,
    ) {
        let this = &engine.backlog;
        if let Some(fault) = fault {
            this.unconfirmed.fetch_add(keys.len() as u64, Ordering::Relaxed);
            if this.log.admits() {
                tracing::error!(cause = %fault, "Redis did not confirm an eviction; it is queued and will be sent again");
            }
        }
        let overflowed = this.change(|owed| owed.add(debt, keys, inserts));
        // After the change, so that a read either sees the debt or has its watch fired.
        if overflowed {
            tracing::error!(
                "over {LIMIT} evictions are queued; every entry will be evicted instead"
            );
            engine.local.clear();
        }
        for key in keys {
            engine.local.changed(key);
        }
        Self::poke(engine);
    }

    /// Sends releases at once, behind this caller's other steps, and again in case they are lost.
    pub(crate) fn release(engine: &Arc<Engine>, releases: Vec<(Name, Release)>) {
        if releases.is_empty() {
            return;
        }
        engine.store.send(releases.iter().map(|(key, release)| release.clone().op(key)).collect());
        engine.backlog.owed.lock().add_releases(releases);
        Self::poke(engine);
    }

    pub(crate) fn owes_eviction(&self, key: &Name, tags: &[Name]) -> bool {
        self.concerns(|owed| {
            std::iter::once(key).chain(tags).any(|name| owed.evictions.contains_key(name))
        })
    }

    pub(crate) fn owes_insert(&self, insert: Insert) -> bool {
        self.concerns(|owed| owed.inserts.contains_key(&insert))
    }

    pub(crate) fn len(&self) -> usize {
        self.owed.lock().len()
    }

    pub(crate) fn unconfirmed(&self) -> u64 {
        self.unconfirmed.load(Ordering::Relaxed)
    }

    fn poke(engine: &Arc<Engine>) {
        engine.backlog.chore.poke(engine, |engine| engine.backlog.pass(engine).boxed());
    }

    async fn pass(&self, engine: &Engine) -> Next {
        if engine.store.mode() == Mode::Unavailable || self.deliver(engine).await.is_err() {
            return Next::After(RETRY);
        }
        let mut owed = self.owed.lock();
        if owed.len() == 0 && owed.releases.is_empty() {
            *owed = Owed::default();
            Next::WhenPoked
        } else {
            Next::WhenPokedOrAfter(RETRY)
        }
    }

    fn concerns(&self, test: impl FnOnce(&Owed) -> bool) -> bool {
        self.concerns_reads.load(Ordering::SeqCst) && {
            let owed = self.owed.lock();
            owed.sweep.is_some() || test(&owed)
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Owed) -> T) -> T {
        let mut owed = self.owed.lock();
        #[cfg(feature = "metrics")]
        let before = owed.len();
        let result = change(&mut owed);
        self.concerns_reads.store(owed.len() > 0, Ordering::SeqCst);
        #[cfg(feature = "metrics")]
        #[expect(clippy::cast_precision_loss, reason = "the limit is far below 2^52")]
        self.gauge
            .get_or_init(|| metrics::gauge!("cache_queued_evictions"))
            .increment(owed.len() as f64 - before as f64);
        result
    }
}

/// The gauge is shared by every cache of the process.
#[cfg(feature = "metrics")]
impl Drop for Backlog {
    fn drop(&mut self) {
        if self.len() > 0 {
            self.change(std::mem::take);
        }
    }
}
