//! The two clocks: the monotonic one of this process, and the store's. No wall clock is read here.

use std::time::Duration;

pub(crate) use tokio::time::Instant;

/// How long an answer from the store vouches for a value, and so how long an eviction waits.
/// Every process must agree on it, which is why it is not a setting.
pub(crate) const WINDOW: Duration = Duration::from_millis(5);

/// Longer spans are cut to this, so that no sum of them overflows a clock.
pub(crate) const LONGEST: Duration = Duration::from_hours(1000 * 365 * 24);

/// A reading of the store's clock, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StoreTime(pub(crate) u64);

impl StoreTime {
    pub(crate) const NEVER: Self = Self(u64::MAX);

    pub(crate) fn after(self, span: Duration) -> Self {
        Self(self.0.saturating_add(millis(span)))
    }

    pub(crate) fn until(self, later: Self) -> Duration {
        Duration::from_millis(later.0.saturating_sub(self.0)).min(LONGEST)
    }
}

/// Rounds up, because Redis refuses a life of zero.
pub(crate) fn millis(span: Duration) -> u64 {
    u64::try_from(span.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}
