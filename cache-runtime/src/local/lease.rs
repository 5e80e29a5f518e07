//! This process's permission to serve its copies. While it lasts, no write returns before this
//! process has dropped the copies that the write names.

use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::base::sync::{AtomicBool, AtomicU64};
use crate::base::time::{Instant, millis, wall_clock};

pub(crate) struct Lease {
    opened: Instant,
    /// Calls that began before this, in nanoseconds since `opened`, may use copies.
    until: AtomicU64,
    /// The same on the wall clock, which runs on while the machine is suspended.
    wall_until: AtomicU64,
    /// Whether a call has asked for it since [`Self::take_use`].
    is_used: AtomicBool,
    /// Whether a renewal is worth waiting for.
    is_available: AtomicBool,
    outage_began: Mutex<Option<Instant>>,
    used: Notify,
    changed: Notify,
}

/// The time for which a renewal asks. It counts from before that is sent, so that it ends here
/// no later than in the record.
#[derive(Clone, Copy)]
pub(crate) struct Term {
    pub(crate) until: Instant,
    wall_until: u64,
}

impl Term {
    pub(crate) fn from_now(length: Duration) -> Self {
        Self { until: Instant::now() + length, wall_until: wall_clock() + millis(length) }
    }
}

impl Lease {
    pub(super) fn new() -> Self {
        Self {
            opened: Instant::now(),
            until: AtomicU64::new(0),
            wall_until: AtomicU64::new(0),
            is_used: AtomicBool::new(false),
            is_available: AtomicBool::new(false),
            outage_began: Mutex::default(),
            used: Notify::new(),
            changed: Notify::new(),
        }
    }

    /// Whether a call that began then may use copies.
    #[inline]
    pub(crate) fn covers(&self, began: Instant) -> bool {
        self.offset(began) < self.until.load(Ordering::Acquire)
            && wall_clock() < self.wall_until.load(Ordering::Relaxed)
    }

    /// Keeps it renewed. Only calls do that, so that an idle process delays no write.
    #[inline]
    pub(crate) fn note_use(&self) {
        if !self.is_used() {
            self.note_first_use();
        }
    }

    #[cold]
    fn note_first_use(&self) {
        self.is_used.store(true, Ordering::Relaxed);
        self.used.notify_one();
    }

    /// Waits for the renewal that covers `began`, unless none is to be expected.
    pub(crate) async fn renewal(&self, began: Instant) {
        loop {
            let changed = self.changed.notified();
            self.note_use();
            if self.covers(began) || !self.is_available() {
                return;
            }
            changed.await;
        }
    }

    pub(crate) fn is_available(&self) -> bool {
        self.is_available.load(Ordering::Acquire)
    }

    pub(crate) fn outage_began(&self) -> Option<Instant> {
        *self.outage_began.lock()
    }

    pub(crate) async fn used(&self) {
        self.used.notified().await;
    }

    #[inline]
    pub(crate) fn is_used(&self) -> bool {
        self.is_used.load(Ordering::Relaxed)
    }

    pub(crate) fn take_use(&self) -> bool {
        let is_used = self.is_used();
        self.is_used.store(false, Ordering::Relaxed);
        is_used
    }

    pub(crate) fn extend(&self, term: Term) {
        self.wall_until.store(term.wall_until, Ordering::Relaxed);
        self.until.store(self.offset(term.until), Ordering::Release);
        self.changed.notify_waiters();
    }

    /// For a store that no other process writes to.
    pub(crate) fn extend_forever(&self) {
        self.wall_until.store(u64::MAX, Ordering::Relaxed);
        self.until.store(u64::MAX, Ordering::Release);
        self.set_available(true);
    }

    pub(crate) fn end(&self) {
        self.until.store(0, Ordering::Release);
        self.changed.notify_waiters();
    }

    pub(crate) fn until(&self) -> Instant {
        self.opened + Duration::from_nanos(self.until.load(Ordering::Relaxed))
    }

    pub(crate) fn set_available(&self, is_available: bool) {
        self.is_available.store(is_available, Ordering::Release);
        self.changed.notify_waiters();
    }

    /// Keeps the earlier time if an outage has begun already.
    pub(crate) fn begin_outage(&self, began: Instant) {
        self.outage_began.lock().get_or_insert(began);
    }

    pub(crate) fn end_outage(&self) {
        *self.outage_began.lock() = None;
    }

    #[inline]
    fn offset(&self, instant: Instant) -> u64 {
        let span = instant.saturating_duration_since(self.opened);
        span.as_secs() * 1_000_000_000 + u64::from(span.subsec_nanos())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::time::suspend;

    #[tokio::test(start_paused = true)]
    async fn a_suspend_ends_the_lease_although_the_monotonic_clock_stood_still() {
        let lease = Lease::new();
        let sent_before = Term::from_now(Duration::from_millis(250));
        lease.extend(sent_before);
        assert!(lease.covers(Instant::now()));
        suspend(Duration::from_secs(1));
        assert!(!lease.covers(Instant::now()));
        lease.extend(sent_before);
        assert!(!lease.covers(Instant::now()));
        lease.extend(Term::from_now(Duration::from_millis(250)));
        assert!(lease.covers(Instant::now()));
    }
}
