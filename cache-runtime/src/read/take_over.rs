//! Takes the lock of a key that holds an expired value, or something of no use.

use std::sync::Arc;
use std::time::Duration;

use super::judge::TakeOver;
use super::{Evidence, Load, OnExpiry, Read, State};
use crate::entry::TagVersion;
use crate::flight::{Ending, Landing};
use crate::local::Watch;
use crate::lock::Lock;
use crate::stats::Event;
use crate::store::{Op, Outcome};
use crate::time::{Instant, WINDOW};
use crate::upkeep::{Backlog, Held, Renewals};

/// How long an old value is served locally before a full refresh pool is tried again.
const POOL_RETRY: Duration = Duration::from_millis(50);
/// A key that keeps changing under a reader is loaded without storing after this many tries.
const MOST_LOST_RACES: u8 = 8;

impl Read {
    fn can_refresh(&mut self) -> bool {
        if self.reader.on_expiry == OnExpiry::RefreshInBackground && self.refresh_permit.is_none() {
            self.refresh_permit = self.engine.refresh_pool.clone().try_acquire_owned().ok();
            return self.refresh_permit.is_some();
        }
        true
    }

    /// Returns the step that takes the lock, unless there is no room to refresh.
    pub(super) fn plan_take_over(
        &mut self,
        place: usize,
        TakeOver { seen, lock, stale }: TakeOver,
        versions: Vec<TagVersion>,
        watch: Option<Arc<Watch>>,
        evidence: &Evidence,
    ) -> Option<Op> {
        if let Some((value, kept_until)) =
            stale.clone().filter(|_| self.reader.on_expiry.serves_stale())
        {
            let life = evidence.now.until(kept_until);
            if !self.can_refresh() {
                self.serve(place, value, true, life.min(POOL_RETRY), watch, evidence);
                return None;
            }
            // The followers need not wait to learn who refreshes.
            let landing =
                Landing { value, is_stale: true, good_before: evidence.sent + life.min(WINDOW) };
            self.slots[place].leave(&self.engine, Ending::Landed(landing));
        }
        let slot = &mut self.slots[place];
        slot.lock = Some(lock);
        slot.state = State::Load(Load {
            fence: Some(lock.stamp),
            versions,
            stale: stale.map(|(value, _)| value),
        });
        Some(lock.take_over(&slot.key, seen, evidence.now, self.engine.settings.lock_ttl))
    }

    pub(super) async fn take_over(&mut self, take_overs: Vec<(usize, Op)>) {
        let (places, ops): (Vec<_>, _) = take_overs.into_iter().unzip();
        let mut reply = self.engine.store.run(ops).await;
        self.last_lease = reply.lease.take();
        let (sent, mut releases) = (reply.sent, Vec::new());
        for (place, outcome) in places.into_iter().zip(reply.outcomes()) {
            let slot = &mut self.slots[place];
            match outcome {
                Outcome::Applied => {
                    self.hold(place, sent);
                    continue;
                }
                Outcome::Rejected => slot.lock = None,
                _ => slot.unlock(&self.engine, &mut releases, Lock::release),
            }
            slot.lost_races += 1;
            if let Some(stale) = slot.refreshed_value(&self.reader) {
                self.reader.counters.count(Event::StaleHit);
                slot.state = State::Done(stale);
            } else if outcome == Outcome::Rejected && slot.lost_races < MOST_LOST_RACES {
                slot.state = State::Lookup;
            } else {
                self.do_without_store(place);
            }
        }
        Backlog::release(&self.engine, releases);
    }

    /// The lock is this read's.
    pub(super) fn hold(&mut self, place: usize, since: Instant) {
        let slot = &mut self.slots[place];
        // Nobody waits for a refresh, so nobody would overtake a hung one: its lock lapses instead.
        let limit = if slot.refreshed_value(&self.reader).is_some() {
            self.reader.patience
        } else {
            Duration::MAX
        };
        slot.renewal = slot
            .lock
            .map(|lock| Renewals::start(&self.engine, &slot.key, Held::Lock(lock), since, limit));
        if let Some(seat) = slot.seat.as_ref().filter(|_| slot.has_waited) {
            self.engine.flights.meet_nothing(&slot.key, seat);
        }
    }
}
