//! When to stop waiting for Redis.

use std::time::Duration;

use parking_lot::Mutex;

use crate::base::time::Instant;

/// Times the silences of the connection. A wait may last longer than the timeout while replies keep
/// coming: Redis is then working through a queue, and running the bodies would only add to the load.
pub(super) struct Progress {
    timeout: Duration,
    latest: Mutex<Instant>,
}

impl Progress {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout, latest: Mutex::new(Instant::now()) }
    }

    /// Redis has replied, or owes no reply. Every wait gets a whole timeout from now.
    pub(super) fn record(&self) {
        *self.latest.lock() = Instant::now();
    }

    /// When a wait that began at `since` ends, unless a reply comes first.
    pub(super) fn deadline(&self, since: Instant) -> Instant {
        since.max(*self.latest.lock()) + self.timeout
    }

    /// Ends once there has been no reply for a whole timeout after `since`.
    pub(super) async fn stall(&self, since: Instant) {
        while Instant::now() < self.deadline(since) {
            tokio::time::sleep_until(self.deadline(since)).await;
            // When a stopped process resumes, its timers are due and Redis's replies lie unread in
            // the socket. The connection's task must run first, or the stop would look like a stall.
            tokio::task::yield_now().await;
        }
    }

    /// The output of `work`, or `None` if the connection stalls first.
    pub(super) async fn bound<T>(
        &self,
        since: Instant,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        tokio::select! {
            biased;
            output = work => Some(output),
            () = self.stall(since) => None,
        }
    }
}
