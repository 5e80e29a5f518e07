//! Limits how often something happens, such as the log line of a lasting fault.

use std::time::Duration;

use parking_lot::Mutex;

use crate::base::time::Instant;

pub(crate) struct Throttle {
    allowance: u32,
    period: Duration,
    /// When the current period ends, and what is left of its allowance.
    current: Mutex<Option<(Instant, u32)>>,
}

impl Throttle {
    pub(crate) const fn new(allowance: u32, period: Duration) -> Self {
        Self { allowance, period, current: Mutex::new(None) }
    }

    pub(crate) const fn for_logs() -> Self {
        Self::new(1, Duration::from_mins(1))
    }

    pub(crate) fn admits(&self) -> bool {
        let now = Instant::now();
        let mut current = self.current.lock();
        let (ends, left) =
            current.filter(|(ends, _)| now < *ends).unwrap_or((now + self.period, self.allowance));
        *current = Some((ends, left.saturating_sub(1)));
        left > 0
    }
}
