//! The round trip after the body: store under the fence, and tell the followers.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use smallvec::SmallVec;

use super::{Evidence, Read, State};
use crate::entry::Draft;
use crate::flight::Landing;
use crate::local::AnyValue;
use crate::lock::Lock;
use crate::stats::Event;
use crate::store::{Answers, Change, Op, Outcome, Reply, Steps};
use crate::tags::{self, Tags};
use crate::time::WINDOW;
use crate::upkeep::Backlog;

/// What the body gave for one key.
pub(crate) struct Loaded {
    pub(crate) value: AnyValue,
    /// `None` if the value is not to be stored.
    pub(crate) draft: Option<Draft>,
}

pub(crate) type Results = SmallVec<[Loaded; 1]>;

/// The values whose fate a round trip decides, and their tags, which it reads again.
pub(super) struct Shipment {
    pub(super) parcels: SmallVec<[Parcel; 1]>,
    tags: Tags,
}

pub(super) struct Parcel {
    pub(super) place: usize,
    pub(super) value: AnyValue,
    fresh: Duration,
}

impl Read {
    /// Takes one result for each key that is loading, in order.
    pub(crate) fn store(&mut self, results: Results) -> impl Future<Output = ()> {
        let (shipment, ops) = self.pack(results);
        if let Some(permit) = self.permit_to_leave(&shipment, &ops) {
            self.dispatch(shipment, ops, permit);
            return ready(()).left_future();
        }
        let stored = async move {
            let reply = self.engine.store.run(ops).await;
            self.confirm(shipment, reply);
            self.audit_filter().await;
        };
        stored.boxed().right_future()
    }

    fn pack(&mut self, results: Results) -> (Shipment, Steps) {
        let mut results = results.into_iter();
        let (mut parcels, mut ops, mut extensions) = (SmallVec::new(), Steps::new(), Vec::new());
        let (store, now) = (&self.engine.store, self.engine.store.now());
        let is_scan = self.slots.len() == 1 && self.reader.counters.forecast.is_scan();
        let track = self.reader.keeps_copies && !is_scan;
        for (place, slot) in self.slots.iter_mut().enumerate() {
            let State::Load(load) = &slot.state else {
                continue;
            };
            let Loaded { value, draft } = results.next().expect("one result per loading key");
            let fresh = draft.as_ref().map_or(Duration::ZERO, |draft| draft.life.fresh);
            let (fence, change) = match (load.fence, draft) {
                (Some(fence), Some(draft)) => {
                    extensions.extend(tags::extensions(
                        &slot.tags,
                        &load.versions,
                        draft.life,
                        store,
                    ));
                    (
                        fence,
                        Change::Set {
                            life: draft.life.kept,
                            bytes: draft.seal(now, slot.fingerprint, &load.versions),
                        },
                    )
                }
                // An old value goes too: the body no longer gives it.
                (Some(fence), None) if slot.lock.is_some() => (fence, Change::Delete),
                _ => {
                    slot.land(&self.engine, Landing::unconfirmed(value, self.load_began));
                    continue;
                }
            };
            ops.push(Op::swap(&slot.key, fence.head(), change).tracked(track && !fresh.is_zero()));
            parcels.push(Parcel { place, value, fresh });
        }
        extensions.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        extensions.dedup_by(|a, b| a.key == b.key);
        ops.extend(extensions);
        let tags = self.reread_tags(parcels.iter().map(|parcel: &Parcel| parcel.place), &mut ops);
        (Shipment { parcels, tags }, ops)
    }

    pub(super) fn confirm(&mut self, Shipment { parcels, tags }: Shipment, reply: Reply) {
        let (answers, evidence) = self.weigh(reply, tags);
        for (Parcel { place, value, fresh }, answer) in parcels.into_iter().zip(answers) {
            let mut landing = Landing::unconfirmed(value, self.load_began);
            if self.conclude(place, &answer.outcome, &evidence) {
                // Under `refresh(..)` a caller wants a load that began after it did.
                if !self.reader.is_forced {
                    landing.good_before = evidence.sent + fresh.min(WINDOW);
                }
                self.keep_copy(place, &landing, fresh, answer.watch, &evidence);
            }
            self.slots[place].land(&self.engine, landing);
        }
    }

    /// The body of a single call has failed in a way that allows the expired value. Returns whether
    /// there is one and the store still holds it.
    pub(crate) fn fall_back(&mut self) -> BoxFuture<'_, bool> {
        async move {
            let slot = &self.slots[0];
            let Some((fence, value)) =
                slot.load().and_then(|load| load.fence.zip(load.stale.clone()))
            else {
                return false;
            };
            // Without the lock, a patch that changes nothing asks whether the value is there.
            let unchanged = || {
                Op::swap(
                    &slot.key,
                    fence.head(),
                    Change::Patch { head: fence.head(), life: Duration::ZERO },
                )
            };
            let op = slot.lock.map_or_else(unchanged, |lock| lock.release().op(&slot.key));
            let mut ops = [op].into();
            let tags = self.reread_tags([0].into_iter(), &mut ops);
            let (answers, evidence) = self.weigh(self.engine.store.run(ops).await, tags);
            let is_held = self.conclude(0, &answers[0].outcome, &evidence);
            if is_held {
                self.reader.counters.count(Event::StaleHit);
                self.slots[0].land(
                    &self.engine,
                    Landing { value, is_stale: true, good_before: evidence.sent + WINDOW },
                );
            }
            is_held
        }
        .boxed()
    }

    /// Adds the steps that read these keys' tags again.
    fn reread_tags(&self, places: impl Iterator<Item = usize>, ops: &mut Steps) -> Tags {
        let tags = Tags::new(places.flat_map(|place| &self.slots[place].tags));
        let track = ops.iter().any(|op| op.track);
        ops.extend(tags.reads(track));
        tags
    }

    fn weigh(
        &self,
        Reply { mut answers, sent, lease, .. }: Reply,
        mut tags: Tags,
    ) -> (Answers, Evidence) {
        tags.read(answers.drain(answers.len() - tags.len()..));
        (answers, Evidence { sent, lease, tags, now: self.engine.store.now() })
    }

    /// Ends the hold on a key. Returns whether nothing evicted it or its tags during the load.
    fn conclude(&mut self, place: usize, outcome: &Outcome, evidence: &Evidence) -> bool {
        let slot = &mut self.slots[place];
        if let Outcome::Failed(_) = outcome {
            self.reader.counters.count(Event::Error);
            let mut releases = Vec::new();
            slot.unlock(&self.engine, &mut releases, Lock::release);
            Backlog::release(&self.engine, releases);
        }
        slot.forget_lock(&self.engine);
        let are_tags_unchanged = || {
            let (Some(load), Ok(versions)) = (slot.load(), evidence.tags.versions(&slot.tags))
            else {
                return false;
            };
            load.versions.iter().zip(versions).all(|(then, now)| then.stamp == now.stamp)
        };
        *outcome == Outcome::Applied && are_tags_unchanged()
    }
}
