//! Redis's clock, followed with the monotonic one, so that reading it costs no command.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use redis::Cmd;

use crate::base::throttle::Throttle;
use crate::base::time::{Instant, StoreTime};

pub(super) struct Clock {
    opened: Instant,
    /// What Redis's clock read at `opened`, in microseconds.
    offset: AtomicI64,
    samples: Throttle,
}

impl Clock {
    pub(super) fn new() -> Self {
        let samples = Throttle::new(1, Duration::from_secs(10));
        Self { opened: Instant::now(), offset: AtomicI64::new(0), samples }
    }

    pub(super) fn now(&self) -> StoreTime {
        let micros =
            self.offset.load(Ordering::Relaxed).saturating_add(self.micros(Instant::now()));
        StoreTime(micros.unsigned_abs() / 1000)
    }

    pub(super) fn wants_sample(&self) -> bool {
        self.samples.admits()
    }

    /// A script with a key, because proxies route nothing else, and so that every client of a
    /// cluster asks the same node.
    pub(super) fn command(key: &[u8]) -> Cmd {
        redis::cmd("EVAL").arg("return redis.call('TIME')").arg(1).arg(key).take()
    }

    /// Redis read its clock between `sent` and now. The estimate moves only as far as that
    /// demands, so a slow reply does not disturb it.
    pub(super) fn sample(&self, sent: Instant, (seconds, micros): (i64, i64)) {
        let time = seconds.saturating_mul(1_000_000).saturating_add(micros);
        let (earliest, latest) = (time - self.micros(Instant::now()), time - self.micros(sent));
        let offset = self.offset.load(Ordering::Relaxed).max(earliest).min(latest);
        self.offset.store(offset, Ordering::Relaxed);
        // A sample that was not asked for makes the next one needless.
        self.samples.admits();
    }

    fn micros(&self, instant: Instant) -> i64 {
        i64::try_from((instant - self.opened).as_micros()).unwrap_or(i64::MAX)
    }
}
