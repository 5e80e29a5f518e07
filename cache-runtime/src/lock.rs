//! The right to load a key. It lives in the value's own key, so one `DEL` both evicts the value
//! and fences the load.

use std::time::Duration;

use crate::entry::{Head, Kind, Refresh, Stamp};
use crate::name::Name;
use crate::store::{Change, Expect, Op};
use crate::time::StoreTime;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub(crate) struct Lock {
    /// A store under this lock expects to find this.
    pub(crate) stamp: Stamp,
    /// Present when the lock sits in the header of an expired value, which stays readable.
    refresh: Option<Refresh>,
}

/// Frees a lock if it is still there. Repeating it does no harm.
#[derive(Clone)]
pub(crate) struct Release {
    expected: Head,
    patch: Option<Head>,
}

impl Lock {
    pub(crate) fn new(kind: Kind) -> Self {
        Self { stamp: Stamp::new(kind), refresh: None }
    }

    pub(crate) fn within_value(stamp: Stamp, failures: u8) -> Self {
        let refresh =
            Refresh { holder: rand::random(), held: true, failures, ..Refresh::default() };
        Self { stamp, refresh: Some(refresh) }
    }

    /// Whether an old value stays at the key while this is held.
    pub(crate) fn is_within_value(self) -> bool {
        self.refresh.is_some()
    }

    /// Takes the lock if the key is absent, and otherwise reads the key.
    pub(crate) fn claim(self, key: &Name, ttl: Duration, expect: Expect) -> Op {
        Op::claim(key, self.stamp.head(), ttl, expect)
    }

    /// Takes the lock in place of what was seen at the key.
    pub(crate) fn take_over(self, key: &Name, seen: Head, now: StoreTime, ttl: Duration) -> Op {
        let change = match self.refresh {
            Some(_) => self.extension(now, ttl),
            None => Change::Set { bytes: self.stamp.0.to_vec(), life: Some(ttl) },
        };
        Op::swap(key, seen, change)
    }

    pub(crate) fn renew(self, key: &Name, now: StoreTime, ttl: Duration) -> Op {
        Op::swap(key, self.identity(), self.extension(now, ttl))
    }

    pub(crate) fn release(self) -> Release {
        self.release_as(|failures| Refresh { failures, ..Refresh::default() })
    }

    /// Also makes every process leave an expired value alone for a growing time.
    pub(crate) fn release_after_failure(self, now: StoreTime) -> Release {
        self.release_as(|failures| {
            let backoff = FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(failures.into()));
            let until = now.after(backoff.min(LONGEST_BACKOFF));
            Refresh { failures: failures.saturating_add(1), until, ..Refresh::default() }
        })
    }

    fn release_as(self, freed: impl FnOnce(u8) -> Refresh) -> Release {
        let patch = self.refresh.map(|held| freed(held.failures).head(self.stamp));
        Release { expected: self.identity(), patch }
    }

    fn identity(self) -> Head {
        self.refresh.map_or_else(|| self.stamp.head(), |refresh| refresh.holder_head(self.stamp))
    }

    fn extension(self, now: StoreTime, ttl: Duration) -> Change {
        let held = |refresh| Refresh { until: now.after(ttl), ..refresh }.head(self.stamp);
        Change::Patch { head: self.refresh.map_or_else(|| self.stamp.head(), held), life: ttl }
    }
}

impl Release {
    pub(crate) fn op(self, key: &Name) -> Op {
        let patch = |head| Change::Patch { head, life: Duration::ZERO };
        Op::swap(key, self.expected, self.patch.map_or(Change::Delete, patch))
    }
}
