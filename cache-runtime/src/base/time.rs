//! The clocks: the monotonic one of this process, and the store's. The wall clock only ends leases.

use std::time::Duration;

pub(crate) use tokio::time::Instant;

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

/// In milliseconds. Unlike [`Instant`], it runs on while the machine is suspended.
#[cfg(all(not(test), target_os = "linux"))]
#[inline]
pub(crate) fn wall_clock() -> u64 {
    // The coarse clock, since every hit reads it.
    let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
    now.tv_sec.unsigned_abs() * 1000 + now.tv_nsec.unsigned_abs() / 1_000_000
}

#[cfg(all(not(test), not(target_os = "linux")))]
pub(crate) fn wall_clock() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, millis)
}

#[cfg(test)]
pub(crate) use self::suspended::{suspend, wall_clock};

/// In unit tests the wall clock counts only suspends, so that it does not outrun a paused clock.
#[cfg(test)]
mod suspended {
    use std::cell::Cell;
    use std::time::Duration;

    thread_local! {
        static SUSPENDED: Cell<u64> = const { Cell::new(0) };
    }

    pub(crate) fn wall_clock() -> u64 {
        SUSPENDED.get()
    }

    pub(crate) fn suspend(span: Duration) {
        SUSPENDED.set(SUSPENDED.get() + super::millis(span));
    }
}
