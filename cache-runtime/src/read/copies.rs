//! A read's use of the local tier, beyond the hit that needs no waiting.

use std::sync::Arc;
use std::time::Duration;

use super::{Evidence, Read, Slot, State};
use crate::flight::Landing;
use crate::local::{Lease, LocalCopy, Watch};
use crate::time::{Instant, WINDOW};

impl Read {
    /// Takes the copies whose leases only need a heartbeat.
    pub(super) async fn revive_copies(&mut self) {
        let mut leases: Vec<Arc<Lease>> = Vec::new();
        for slot in &self.slots {
            let is_new = |lease: &Arc<Lease>| !leases.iter().any(|known| Arc::ptr_eq(known, lease));
            leases.extend(self.with_copy(slot, |copy| copy.lease.clone()).filter(is_new));
        }
        let asked = Instant::now();
        for lease in leases {
            // Reading the key again is better than waiting for a runtime that may be blocked.
            let is_elsewhere = lease.is_driven_elsewhere();
            let limit = if is_elsewhere { WINDOW } else { self.engine.settings.timeout };
            let renewed = tokio::time::timeout_at(asked + limit, lease.renewal(self.began)).await;
            self.is_store_silent |= renewed.is_err() && !is_elsewhere;
        }
        for place in 0..self.slots.len() {
            if let Some(landing) = self.take_copy(place, |copy| copy.is_current(self.began)) {
                let slot = &mut self.slots[place];
                (slot.state, slot.member) = (State::Done(landing.value), None);
            }
        }
    }

    /// The copy that `outage_grace` allows for a key that the store has failed.
    pub(super) fn copy_in_grace(&self, place: usize) -> Option<Landing> {
        let grace = self.engine.settings.outage_grace;
        if grace.is_zero() || !self.reader.keeps_copies || self.reader.is_forced {
            return None;
        }
        self.take_copy(place, |copy| {
            copy.lease.as_ref().is_some_and(|lease| lease.lapsed_within(grace))
        })
    }

    pub(super) fn keep_copy(
        &self,
        place: usize,
        landing: &Landing,
        life: Duration,
        watch: Option<Arc<Watch>>,
        evidence: &Evidence,
    ) {
        let slot = &self.slots[place];
        if self.reader.keeps_copies
            && let (Some(watch), Some(tags)) = (watch, evidence.tags.watches(&slot.tags))
            && !self.engine.backlog.owes_eviction(&slot.key, &slot.tags)
        {
            let copy = LocalCopy {
                value: landing.value.clone(),
                fingerprint: slot.fingerprint,
                is_stale: landing.is_stale,
                expires: evidence.sent + life,
                lease: evidence.lease.clone(),
                tags,
                counters: self.reader.counters.clone(),
                value_bytes: (self.reader.codec.footprint)(&landing.value),
            };
            self.engine.local.keep(&watch, copy);
        }
    }

    fn take_copy(
        &self,
        place: usize,
        is_allowed: impl FnOnce(&LocalCopy) -> bool,
    ) -> Option<Landing> {
        self.with_copy(&self.slots[place], |copy| {
            is_allowed(copy).then(|| {
                copy.count_hit(&self.reader.counters);
                Landing {
                    value: copy.value.clone(),
                    is_stale: copy.is_stale,
                    good_before: self.began,
                }
            })
        })
    }

    /// Looks at the copy that this reader could use if its lease allowed.
    fn with_copy<T>(&self, slot: &Slot, read: impl FnOnce(&LocalCopy) -> Option<T>) -> Option<T> {
        self.engine.local.read(&slot.key, |copy| {
            let is_usable = copy.suits(slot.fingerprint, self.reader.on_expiry.serves_stale())
                && (*copy.value.value).type_id() == self.reader.codec.type_id
                && slot.tags.iter().all(|tag| copy.tags.iter().any(|watch| watch.key == *tag))
                && copy.is_unchanged(self.began);
            is_usable.then(|| read(copy))?
        })
    }
}
