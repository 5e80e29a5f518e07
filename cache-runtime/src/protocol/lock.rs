//! The right to load a key. It lives in the value's own key, so one `DEL` both evicts the value
//! and fences the load.

use std::time::Duration;

use crate::base::random::random;
use crate::base::time::StoreTime;
use crate::format::entry::Refresh;
use crate::format::raw_key::RawKey;
use crate::format::stamp::{Head, Kind, Stamp};
use crate::store::{Change, Step};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub(crate) struct Lock {
    /// A store under this lock expects to find this.
    pub(crate) stamp: Stamp,
    /// Present when the lock sits in the header of an expired value, which stays readable.
    within: Option<WithinValue>,
}

#[derive(Clone, Copy)]
struct WithinValue {
    refresh: Refresh,
    kept_until: StoreTime,
}

/// Tells one taking of a lock from another. It is random but for the lowest bit.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct LockHolder(pub(crate) u64);

impl LockHolder {
    pub(crate) fn new(holds_connection: bool) -> Self {
        Self(random::<u64>() & !1 | u64::from(holds_connection))
    }

    /// The holder of a lock that is a key's whole content.
    pub(crate) fn of(lock: Stamp) -> Self {
        Self(lock.end())
    }

    /// Whether its load has a database connection already.
    pub(crate) fn holds_connection(self) -> bool {
        self.0 & 1 == 1
    }
}

impl Lock {
    pub(crate) fn new(kind: Kind, holder: LockHolder) -> Self {
        Self { stamp: Stamp::new(kind).ending_in(holder.0), within: None }
    }

    pub(crate) fn within_value(
        stamp: Stamp,
        holder: LockHolder,
        found: Refresh,
        kept_until: StoreTime,
    ) -> Self {
        let refresh = Refresh { holder: holder.0, held: true, ..found };
        let stamp = if found.layout.has_lock_fields() { stamp } else { stamp.ending_in(holder.0) };
        Self { stamp, within: Some(WithinValue { refresh, kept_until }) }
    }

    /// As another caller finds it in the store.
    pub(crate) fn holder(self) -> LockHolder {
        self.within.map_or(LockHolder::of(self.stamp), |within| LockHolder(within.refresh.holder))
    }

    /// Takes the lock if the key is absent, and otherwise reads the key.
    pub(crate) fn claim(self, key: &RawKey, ttl: Duration) -> Step {
        Step::claim(key, self.stamp.head(), ttl)
    }

    /// Takes the lock in place of what was seen at the key.
    pub(crate) fn replace(self, key: &RawKey, seen: Head, now: StoreTime, ttl: Duration) -> Step {
        let change = match self.within {
            Some(_) => self.extension(now, ttl),
            None => Change::Set { bytes: self.stamp.0.to_vec(), life: Some(ttl) },
        };
        Step::swap(key, seen, change)
    }

    pub(crate) fn renew(self, key: &RawKey, now: StoreTime, ttl: Duration) -> Step {
        Step::swap(key, self.identity(), self.extension(now, ttl))
    }

    /// Frees the lock if it is still there. Repeating it does no harm.
    pub(crate) fn release(self, key: &RawKey) -> Step {
        self.release_as(key, |idle| idle)
    }

    /// Also makes every process leave an expired value alone for a growing time.
    pub(crate) fn release_after_failure(self, key: &RawKey, now: StoreTime) -> Step {
        self.release_as(key, |idle| {
            let backoff = FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(idle.failures.into()));
            let until = now.after(backoff.min(LONGEST_BACKOFF));
            Refresh { failures: idle.failures.saturating_add(1), until, ..idle }
        })
    }

    fn release_as(self, key: &RawKey, freed: impl FnOnce(Refresh) -> Refresh) -> Step {
        let change = self.within.map_or(Change::Delete, |WithinValue { refresh, .. }| {
            let idle = Refresh { failures: refresh.failures, ..Refresh::idle(refresh.layout) };
            Change::Patch { head: freed(idle).head(self.stamp), life: None }
        });
        Step::swap(key, self.identity(), change)
    }

    fn identity(self) -> Head {
        self.within
            .map_or_else(|| self.stamp.head(), |within| within.refresh.holder_head(self.stamp))
    }

    fn extension(self, now: StoreTime, ttl: Duration) -> Change {
        let until = now.after(ttl);
        match self.within {
            None => Change::Patch { head: self.stamp.head(), life: Some(ttl) },
            Some(WithinValue { refresh, kept_until }) => Change::Patch {
                head: Refresh { until, ..refresh }.head(self.stamp),
                life: (kept_until < until).then_some(ttl),
            },
        }
    }
}
