//! What can answer a call before it joins a flight: a local copy whose lease only needs a
//! heartbeat, and the Bloom filter.

use std::sync::Arc;

use super::{Read, Reader, Slot, State};
use crate::engine::Engine;
use crate::local::{Lease, LocalCopy};
use crate::stats::Event;
use crate::time::{Instant, WINDOW};

impl Read {
    pub(super) async fn screen(&mut self) {
        if self.reader.keeps_copies && !self.reader.is_forced {
            let lapsed = self.take_copies();
            if !lapsed.is_empty() {
                Box::pin(self.await_heartbeats(lapsed)).await;
                self.take_copies();
            }
        }
        if self.reader.bloom.is_some() {
            Box::pin(self.ask_filter()).await;
        }
    }

    /// Returns the leases that kept a copy from being taken.
    fn take_copies(&mut self) -> Vec<Arc<Lease>> {
        let mut lapsed: Vec<Arc<Lease>> = Vec::new();
        for slot in self
            .slots
            .iter_mut()
            .filter(|slot| matches!(slot.state, State::Queued))
        {
            let Some(copy) = slot.copy(&self.engine, &self.reader, self.began) else {
                continue;
            };
            if copy.is_current(self.began) {
                copy.count_hit(&self.reader.counters);
                (slot.state, slot.member) = (State::Done(copy.value.clone()), None);
            } else if let Some(lease) = &copy.lease
                && !lapsed.iter().any(|known| Arc::ptr_eq(known, lease))
            {
                lapsed.push(lease.clone());
            }
        }
        lapsed
    }

    async fn await_heartbeats(&mut self, leases: Vec<Arc<Lease>>) {
        let asked = Instant::now();
        for lease in leases {
            // Reading the key again is better than waiting for a runtime that may be blocked.
            let is_elsewhere = lease.is_driven_elsewhere();
            let limit = if is_elsewhere {
                WINDOW
            } else {
                self.engine.settings.timeout
            };
            let renewed = tokio::time::timeout_at(asked + limit, lease.renewal(self.began)).await;
            self.is_store_silent |= renewed.is_err() && !is_elsewhere;
        }
    }

    async fn ask_filter(&mut self) {
        let filter = self.reader.bloom.filter(|_| !self.is_store_silent);
        let take_member = |(place, slot): (usize, &mut Slot)| Some((place, slot.member.take()?));
        let (places, members): (Vec<_>, Vec<_>) = self
            .slots
            .iter_mut()
            .enumerate()
            .filter_map(take_member)
            .unzip();
        let Some(filter) = filter.filter(|_| !members.is_empty()) else {
            return;
        };
        let Some(empty) = (self.reader.codec.empty)() else {
            if self.reader.counters.refusal_log.admits() {
                tracing::warn!(
                    template = self.reader.counters.template,
                    "`bloom` has no effect: return an `Option` or a collection, or set `not_found`"
                );
            }
            return;
        };
        let verdicts = filter.rules_out(&self.engine, &members).await;
        for ((place, member), _) in places
            .into_iter()
            .zip(members)
            .zip(verdicts)
            .filter(|(_, is_out)| *is_out)
        {
            if self.engine.bloom_samples.admits() {
                self.slots[place].member = Some(member);
            } else {
                self.reader.counters.count(Event::BloomRejection);
                self.slots[place].state = State::Done(empty.clone());
            }
        }
    }

    /// Reports the sampled ids that turned out to exist.
    pub(super) async fn audit_filter(&mut self) {
        let Some(filter) = self.reader.bloom else {
            return;
        };
        let exists =
            |slot: &&mut Slot| matches!(&slot.state, State::Done(value) if !value.is_empty);
        let members: Vec<_> = self
            .slots
            .iter_mut()
            .filter(exists)
            .filter_map(|slot| slot.member.take())
            .collect();
        if !members.is_empty() {
            Box::pin(filter.suspect(&self.engine, &members)).await;
        }
    }
}

impl Slot {
    /// The copy that this reader could use, if its lease allows.
    pub(super) fn copy(
        &self,
        engine: &Engine,
        reader: &Reader,
        began: Instant,
    ) -> Option<Arc<LocalCopy>> {
        engine.local.get(&self.key).filter(|copy| {
            copy.suits(reader.fingerprint, reader.on_expiry.serves_stale())
                && (*copy.value.value).type_id() == reader.codec.type_id
                && self
                    .tags
                    .iter()
                    .all(|tag| copy.tags.iter().any(|watch| watch.key == *tag))
                && copy.is_unchanged(began)
        })
    }
}
