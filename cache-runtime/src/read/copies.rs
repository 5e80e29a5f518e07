//! A read's use of the local tier, beyond the hit that needs no waiting.

use std::sync::Arc;
use std::time::Duration;

use super::{Evidence, Read, State};
use crate::flight::Landing;
use crate::local::{Lease, LocalCopy, Watch};
use crate::time::{Instant, WINDOW};

impl Read {
    /// Takes the copies whose leases only need a heartbeat. Most are under `known`.
    pub(super) async fn revive_copies(&mut self, known: Arc<Lease>) {
        let asked = Instant::now();
        self.await_heartbeat(&known, asked).await;
        let others = self.take_current_copies();
        for lease in &others {
            self.await_heartbeat(lease, asked).await;
        }
        if !others.is_empty() {
            self.take_current_copies();
        }
    }

    async fn await_heartbeat(&mut self, lease: &Lease, asked: Instant) {
        // Reading the key again is better than waiting for a runtime that may be blocked.
        let is_elsewhere = lease.is_driven_elsewhere();
        let limit = if is_elsewhere { WINDOW } else { self.engine.settings.timeout };
        let renewed = tokio::time::timeout_at(asked + limit, lease.renewal(self.began)).await;
        self.is_store_silent |= renewed.is_err() && !is_elsewhere;
    }

    /// Returns the leases of the copies that are not current.
    fn take_current_copies(&mut self) -> Vec<Arc<Lease>> {
        let mut lapsed: Vec<Arc<Lease>> = Vec::new();
        for place in 0..self.slots.len() {
            let is_current = |copy: &LocalCopy| {
                let is_current = copy.is_current(self.began);
                if let Some(lease) = copy.lease.as_ref().filter(|_| !is_current)
                    && !lapsed.iter().any(|known| Arc::ptr_eq(known, lease))
                {
                    lapsed.push(lease.clone());
                }
                is_current
            };
            if matches!(self.slots[place].state, State::Queued)
                && let Some(landing) = self.take_copy(place, is_current)
            {
                let slot = &mut self.slots[place];
                (slot.state, slot.member) = (State::Done(landing.value), None);
            }
        }
        lapsed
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

    /// Takes the copy that suits this reader, if its lease allows.
    fn take_copy(
        &self,
        place: usize,
        is_allowed: impl FnOnce(&LocalCopy) -> bool,
    ) -> Option<Landing> {
        let slot = &self.slots[place];
        self.engine.local.read(&slot.key, |copy| {
            let is_usable = copy.suits(slot.fingerprint, self.reader.on_expiry.serves_stale())
                && (*copy.value.value).type_id() == self.reader.codec.type_id
                && slot.tags.iter().all(|tag| copy.tags.iter().any(|watch| watch.key == *tag))
                && copy.is_unchanged(self.began);
            (is_usable && is_allowed(copy)).then(|| {
                copy.count_hit(&self.reader.counters);
                Landing {
                    value: copy.value.clone(),
                    is_stale: copy.is_stale,
                    good_before: self.began,
                }
            })
        })
    }
}
