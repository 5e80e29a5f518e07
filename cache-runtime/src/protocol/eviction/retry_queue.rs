//! Evictions and filter updates that the store has not confirmed. Until it has, this process reads
//! the keys concerned uncached.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Marker, Marks, Repeats, Target};
use crate::base::throttle::Throttle;
use crate::base::time::Instant;
use crate::format::generations::Selection;
use crate::protocol::background::{Job, Next, Worker};
use crate::store::{Listener, Mode, StoreError};

/// Past this many targets that the store has failed, everything is cleared instead.
const LIMIT: usize = 100_000;
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);

pub(crate) struct RetryQueue {
    marker: Arc<Marker>,
    repeats: Arc<Repeats>,
    pending: Mutex<Queued>,
    /// Spares reads the lock while the queue is empty.
    is_in_use: AtomicBool,
    unconfirmed: AtomicU64,
    worker: Worker,
    log: Throttle,
    #[cfg(feature = "metrics")]
    gauge: std::sync::OnceLock<metrics::Gauge>,
}

#[derive(Default)]
struct Queued {
    targets: BTreeMap<Target, Retry>,
    /// The selections among `targets`.
    clears: BTreeSet<Selection>,
    writes: u64,
}

#[derive(Clone, Copy)]
struct Retry {
    /// The latest write to queue it. A delivery that began before that write does not cover it.
    write: u64,
    /// The commit may come as late as this.
    hold_until: Option<Instant>,
    /// A key that the store refuses is tried less and less often, and so holds up no other.
    due: Instant,
    backoff: Duration,
}

impl RetryQueue {
    pub(crate) fn new(marker: Arc<Marker>, repeats: Arc<Repeats>) -> Self {
        Self {
            marker,
            repeats,
            pending: Mutex::default(),
            is_in_use: AtomicBool::new(false),
            unconfirmed: AtomicU64::new(0),
            worker: Worker::default(),
            log: Throttle::for_logs(),
            #[cfg(feature = "metrics")]
            gauge: std::sync::OnceLock::new(),
        }
    }

    /// There is no `error` if the write ended before it could ask the store.
    pub(crate) fn add(
        self: &Arc<Self>,
        targets: &[Target],
        hold_until: Option<Instant>,
        error: Option<&StoreError>,
    ) {
        if targets.is_empty() {
            return;
        }
        let keys = || targets.iter().filter_map(Target::key);
        if let Some(error) = error {
            self.unconfirmed.fetch_add(keys().count() as u64, Ordering::Relaxed);
            if self.log.admits() {
                tracing::error!(cause = %error, "Redis did not confirm an eviction; it is queued and will be sent again");
            }
        }
        self.change(|pending| pending.add(targets, hold_until));
        // After the change. A read that has already found the queue empty has its watch fired here,
        // and so keeps no copy.
        keys().for_each(|key| self.marker.local.changed(key));
        if targets.iter().any(|target| matches!(target, Target::Clear(_))) {
            self.marker.local.all_changed();
        }
        if error.is_some() {
            self.enforce_limit();
        }
        self.worker.wake(self, &*self.marker.store);
    }

    /// Whether any of these is pending. They are listed only if the queue is in use.
    pub(crate) fn has_any(&self, mut targets: impl Iterator<Item = Target>) -> bool {
        self.is_in_use.load(Ordering::SeqCst) && {
            let pending = self.pending.lock();
            targets.any(|target| pending.covers(&target))
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.pending.lock().len()
    }

    pub(crate) fn unconfirmed(&self) -> u64 {
        self.unconfirmed.load(Ordering::Relaxed)
    }

    /// Ends every backoff. Readers wait only so long for this queue once a cluster's node is back.
    pub(crate) fn hurry(&self) {
        let now = Instant::now();
        self.pending.lock().targets.values_mut().for_each(|retry| retry.due = now);
    }

    /// Tries once to deliver everything, whatever its backoff.
    pub(crate) async fn flush(&self) -> Result<(), StoreError> {
        self.deliver(Instant::now() + LONGEST_BACKOFF).await
    }

    async fn deliver(&self, due_by: Instant) -> Result<(), StoreError> {
        let due: Vec<_> = (self.pending.lock().targets.iter())
            .filter(|(_, retry)| retry.due <= due_by)
            .map(|(target, retry)| (target.clone(), *retry))
            .collect();
        let targets: Vec<_> =
            due.iter().map(|(target, retry)| (target.clone(), retry.hold_until)).collect();
        let mut released = Marks::evict(&self.marker, targets).await;
        released.unconfirmed.sort_unstable();
        let is_up = self.marker.store.mode() != Mode::Unavailable;
        let has_failed = |target: &Target| released.unconfirmed.binary_search(target).is_ok();
        let mut delivered: Vec<_> = due.iter().map(|(target, _)| target.clone()).collect();
        delivered.retain(|target| target.key().is_some() && !has_failed(target));
        let leaves_failed_keys = self.change(|pending| {
            for (target, tried) in due {
                let has_failed = has_failed(&target);
                match pending.targets.get_mut(&target).filter(|retry| retry.write == tried.write) {
                    Some(_) if !has_failed => pending.remove(&target),
                    Some(retry) if is_up => retry.back_off(),
                    _ => {}
                }
            }
            pending.targets.values().any(Retry::has_failed)
        });
        // A write names A and D, where D is built on A. The store takes D but refuses A, so another
        // process refills D from the old A. To deliver A later would leave that D.
        if leaves_failed_keys && !delivered.is_empty() {
            self.repeats.add(delivered);
        }
        if released.error.is_some() {
            self.enforce_limit();
        }
        released.error.map_or(Ok(()), Err)
    }

    fn enforce_limit(&self) {
        if self.change(Queued::overflow) {
            tracing::error!(
                "over {LIMIT} evictions are queued; every entry will be evicted instead"
            );
            self.marker.local.all_changed();
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Queued) -> T) -> T {
        let mut pending = self.pending.lock();
        #[cfg(feature = "metrics")]
        let before = pending.len();
        let result = change(&mut pending);
        self.is_in_use.store(pending.len() > 0, Ordering::SeqCst);
        #[cfg(feature = "metrics")]
        #[expect(clippy::cast_precision_loss, reason = "the limit is far below 2^52")]
        self.gauge
            .get_or_init(|| metrics::gauge!("cache_queued_evictions"))
            .increment(pending.len() as f64 - before as f64);
        result
    }
}

impl Job for RetryQueue {
    async fn pass(self: Arc<Self>) -> Next {
        if self.marker.store.mode() == Mode::Unavailable {
            self.enforce_limit();
            return Next::After(FIRST_BACKOFF);
        }
        match self.deliver(Instant::now()).await {
            Err(_) => Next::After(FIRST_BACKOFF),
            Ok(()) if self.len() == 0 => Next::WhenWoken,
            Ok(()) => Next::WhenWokenOrAfter(FIRST_BACKOFF),
        }
    }
}

/// The gauge is shared by every cache of the process.
#[cfg(feature = "metrics")]
impl Drop for RetryQueue {
    fn drop(&mut self) {
        if self.len() > 0 {
            self.change(std::mem::take);
        }
    }
}

impl Queued {
    fn add(&mut self, targets: &[Target], hold_until: Option<Instant>) {
        let new = self.new_retry(hold_until);
        for target in targets {
            let retry = self.targets.entry(target.clone()).or_insert(new);
            *retry = Retry { hold_until: retry.hold_until.max(hold_until), ..new };
            if let Target::Clear(selection) = target {
                self.clears.insert(selection.clone());
            }
        }
    }

    fn remove(&mut self, target: &Target) {
        self.targets.remove(target);
        if let Target::Clear(selection) = target {
            self.clears.remove(selection);
        }
    }

    fn covers(&self, target: &Target) -> bool {
        self.targets.contains_key(target)
            || match target.key() {
                Some(key) => self.clears.iter().any(|selection| selection.covers(key)),
                None => self.clears.contains(&Selection::AllAndFilters),
            }
    }

    /// Returns whether there were too many targets, and one that clears everything has replaced them.
    fn overflow(&mut self) -> bool {
        let overflows = self.targets.len() > LIMIT;
        if overflows {
            self.clears.clear();
            let forgotten = std::mem::take(&mut self.targets).into_values();
            let hold_until = forgotten.filter_map(|retry| retry.hold_until).max();
            self.add(&[Target::Clear(Selection::AllAndFilters)], hold_until);
        }
        overflows
    }

    fn new_retry(&mut self, hold_until: Option<Instant>) -> Retry {
        self.writes += 1;
        Retry { write: self.writes, hold_until, due: Instant::now(), backoff: FIRST_BACKOFF }
    }

    fn len(&self) -> usize {
        self.targets.len()
    }
}

impl Retry {
    fn has_failed(&self) -> bool {
        self.backoff > FIRST_BACKOFF
    }

    fn back_off(&mut self) {
        self.due = Instant::now() + self.backoff;
        self.backoff = (2 * self.backoff).min(LONGEST_BACKOFF);
    }
}
