//! A lock that is renewed while it is held, and freed however its holder ends.

use std::sync::Arc;
use std::time::Duration;

use super::{Held, Renewal, Renewals};
use crate::base::time::StoreTime;
use crate::format::raw_key::RawKey;
use crate::protocol::caller::Caller;
use crate::protocol::lock::Lock;

/// Make it before the step that takes the lock is sent, so that a cancellation frees the lock.
pub(crate) struct LockGuard {
    pub(crate) lock: Lock,
    key: RawKey,
    renewal: Renewal,
    may_be_held: bool,
}

impl LockGuard {
    /// The lock is renewed for no longer than `limit`, and freed early if `caller` is parked.
    pub(crate) fn new(
        renewals: &Arc<Renewals>,
        key: &RawKey,
        lock: Lock,
        ttl: Duration,
        caller: Option<Arc<Caller>>,
        limit: Duration,
    ) -> Self {
        let renewal = renewals.start(key, Held::Lock { lock, ttl, caller }, limit);
        Self { lock, key: key.clone(), renewal, may_be_held: true }
    }

    /// The store has shown that the lock is not there, so there is nothing to free.
    pub(crate) fn forget(mut self) {
        self.may_be_held = false;
    }

    pub(crate) fn release_after_failure(self, now: StoreTime) {
        self.renewal.renewals().release([self.lock.release_after_failure(&self.key, now)].into());
        self.forget();
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        if self.may_be_held {
            self.renewal.renewals().release([self.lock.release(&self.key)].into());
        }
    }
}
