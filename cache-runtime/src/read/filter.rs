//! A read's use of its Bloom filter.

use super::{Read, Slot, State};
use crate::stats::Event;

impl Read {
    pub(super) async fn ask_filter(&mut self) {
        let filter = self.reader.bloom.filter(|_| !self.is_store_silent);
        let take_member = |(place, slot): (usize, &mut Slot)| Some((place, slot.member.take()?));
        let (places, members): (Vec<_>, Vec<_>) =
            self.slots.iter_mut().enumerate().filter_map(take_member).unzip();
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
        for ((place, member), _) in
            places.into_iter().zip(members).zip(verdicts).filter(|(_, is_out)| *is_out)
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
        let members: Vec<_> =
            self.slots.iter_mut().filter(exists).filter_map(|slot| slot.member.take()).collect();
        if !members.is_empty() {
            Box::pin(filter.suspect(&self.engine, &members)).await;
        }
    }
}
