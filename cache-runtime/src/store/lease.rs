//! The proof that a connection's pushes are up to date.
//!
//! Redis writes pushes and replies in order. So once a command is answered, every eviction that
//! was confirmed before it was sent has been applied here. An eviction waits one window after its
//! confirmation, so none that returned within a window of that sending can be missing.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::Notify;

use crate::base::sync::{AtomicBool, AtomicU64};
use crate::base::time::{Instant, WINDOW};

/// However slow the link, heartbeats are no closer together than this.
const SHORTEST_INTERVAL: Duration = Duration::from_micros(500);

pub(crate) struct Lease {
    /// The times below are nanoseconds since this.
    opened: Instant,
    /// Calls that began before this may use copies. Zero until the first answer.
    until: AtomicU64,
    /// When a heartbeat was last asked for, or made needless.
    asked: AtomicU64,
    /// The pause between heartbeats while hits flow: half of what a round trip leaves of the window,
    /// so that the next answer comes before the lease ends.
    interval: AtomicU64,
    ended: AtomicBool,
    wanted: Notify,
    changed: Notify,
}

impl Lease {
    pub(crate) fn new() -> Self {
        Self {
            opened: Instant::now(),
            until: AtomicU64::new(0),
            asked: AtomicU64::new(0),
            interval: AtomicU64::new(0),
            ended: AtomicBool::new(false),
            wanted: Notify::new(),
            changed: Notify::new(),
        }
    }

    /// Whether a call that began then may use this connection's copies. Keeps the lease alive.
    #[inline]
    pub(crate) fn covers(&self, began: Instant) -> bool {
        let began = self.offset(began);
        if self.is_heartbeat_due(began) {
            self.keep_alive(began);
        }
        began < self.until.load(Ordering::Acquire)
    }

    #[inline]
    fn is_heartbeat_due(&self, at: u64) -> bool {
        at > self.asked.load(Ordering::Relaxed) + self.interval.load(Ordering::Relaxed)
    }

    /// A call inside a load counts as beginning in the future, which brings no heartbeat forward
    /// unless the last one cannot cover it.
    #[cold]
    fn keep_alive(&self, began: u64) {
        let now = self.offset(Instant::now());
        if self.is_heartbeat_due(now) || began >= self.asked.load(Ordering::Relaxed) + nanos(WINDOW)
        {
            self.asked.fetch_max(now, Ordering::Relaxed);
            self.want_heartbeat();
        }
    }

    /// Waits for the heartbeat that covers `began`, or for the end of the connection.
    pub(crate) async fn renewal(&self, began: Instant) {
        loop {
            let changed = self.changed.notified();
            if self.covers(began) || self.has_ended() {
                return;
            }
            changed.await;
        }
    }

    pub(crate) fn lapsed_within(&self, grace: Duration) -> bool {
        let lapsed = self.opened + Duration::from_nanos(self.until.load(Ordering::Acquire));
        lapsed.elapsed() < grace
    }

    pub(crate) fn want_heartbeat(&self) {
        self.wanted.notify_one();
    }

    pub(crate) async fn heartbeat_wanted(&self) {
        self.wanted.notified().await;
    }

    /// A primary answered a write that was sent then.
    pub(crate) fn renew(&self, sent: Instant) {
        self.until.fetch_max(self.offset(sent + WINDOW), Ordering::AcqRel);
        self.asked.fetch_max(self.offset(sent), Ordering::Relaxed);
        let interval = WINDOW.saturating_sub(sent.elapsed()) / 2;
        self.interval.store(nanos(interval.max(SHORTEST_INTERVAL)), Ordering::Relaxed);
        self.changed.notify_waiters();
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ended.load(Ordering::Acquire)
    }

    pub(crate) fn end(&self) {
        self.ended.store(true, Ordering::Release);
        self.changed.notify_waiters();
    }

    #[inline]
    fn offset(&self, instant: Instant) -> u64 {
        nanos(instant.saturating_duration_since(self.opened))
    }
}

#[inline]
fn nanos(span: Duration) -> u64 {
    span.as_secs() * 1_000_000_000 + u64::from(span.subsec_nanos())
}
