//! The round trip that returns each key's entry or takes its lock.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::judge::{TakeOver, Verdict, judge};
use super::{Evidence, Load, Progress, Read, State};
use crate::entry::{Head, Kind};
use crate::flight::Landing;
use crate::local::{AnyValue, Watch};
use crate::lock::{Lock, Release};
use crate::name::Name;
use crate::stats::Event;
use crate::store::{Answer, Expect, Op, Outcome, Reply};
use crate::tags::{Tags, Unversioned};
use crate::time::{Instant, WINDOW};
use crate::upkeep::Backlog;

/// What is left to do once every key has been judged.
#[derive(Default)]
pub(super) struct Sequel {
    pub(super) was_tracked: bool,
    take_overs: Vec<(usize, Op)>,
    releases: Vec<(Name, Release)>,
    /// One time for all the keys that are blocked, so that they are retried together.
    pub(super) retry_at: Option<Instant>,
}

impl Read {
    pub(super) async fn look_up(&mut self) {
        let mut places = SmallVec::<[usize; 2]>::new();
        for place in 0..self.slots.len() {
            match self.slots[place].state {
                State::Lookup if self.slots[place].distrusts_store => self.load_unstored(place),
                State::Lookup if self.is_store_silent => self.do_without_store(place),
                State::Lookup => places.push(place),
                _ => {}
            }
        }
        let mut tags = Tags::new(places.iter().flat_map(|place| &self.slots[*place].tags));
        let track = self.reader.keeps_copies || self.progress == Progress::Blocked;
        let follows_forecast = self.follows_forecast();
        let expect = if follows_forecast { self.guess() } else { Expect::Either };
        self.progress = self.progress.max(Progress::LookedUp);
        let claim = |place: &usize| {
            let slot = &mut self.slots[*place];
            slot.lock
                .insert(Lock::new(Kind::Lock))
                .claim(&slot.key, self.engine.settings.lock_ttl, expect)
                .tracked(track)
        };
        let ops = places
            .iter()
            .map(claim)
            .chain(tags.claims(&self.engine.store, self.reader.tag_life, track))
            .collect();
        let Reply { mut answers, sent, lease, is_unsent } = self.engine.store.run(ops).await;
        tags.establish(answers.drain(places.len()..), &self.engine.store).await;

        let evidence = Evidence { sent, lease, tags, now: self.engine.store.now() };
        let mut sequel = Sequel { was_tracked: track, ..Sequel::default() };
        for (place, answer) in places.into_iter().zip(answers) {
            if is_unsent {
                self.slots[place].lock = None;
            }
            if follows_forecast {
                self.reader.counters.forecast.record(matches!(answer.outcome, Outcome::Found(_)));
            }
            if expect != Expect::Either && answer.outcome == Outcome::Absent {
                self.slots[place].lock = None;
            } else {
                self.settle(place, answer, &evidence, &mut sequel);
            }
        }

        self.last_lease = evidence.lease;
        Backlog::release(&self.engine, sequel.releases);
        if !sequel.take_overs.is_empty() {
            Box::pin(self.take_over(sequel.take_overs)).await;
        }
    }

    /// Only a first lookup guesses. A batch with local copies to make never does.
    fn follows_forecast(&self) -> bool {
        self.progress == Progress::Begun && (self.slots.len() == 1 || !self.reader.keeps_copies)
    }

    fn guess(&self) -> Expect {
        match self.reader.counters.forecast.expects() {
            // Local copies leave Redis mostly misses, which must not take a third round trip.
            Expect::Entry if self.reader.keeps_copies => Expect::Either,
            Expect::Gap if self.slots.len() > 1 => Expect::Either,
            expect => expect,
        }
    }

    fn settle(&mut self, place: usize, answer: Answer, evidence: &Evidence, sequel: &mut Sequel) {
        let slot = &mut self.slots[place];
        let versions = evidence.tags.versions(&slot.tags);
        let verdict = match (&answer.outcome, &versions, slot.lock) {
            (Outcome::Applied, Ok(_), _) => Some(Verdict::Won),
            (Outcome::Found(bytes), Ok(versions), Some(own)) => Some(judge(
                bytes,
                own.stamp,
                slot.fingerprint,
                versions,
                &self.reader,
                evidence.now,
            )),
            // Another Redis type, or an entry that came between the read and the claim.
            (Outcome::Absent, Ok(_), Some(own)) => {
                Some(Verdict::TakeOver(TakeOver { seen: Head::new(), lock: own, stale: None }))
            }
            (_, Err(Unversioned::Marked), _) => Some(Verdict::Marked),
            _ => None,
        };
        match (&verdict, &answer.outcome) {
            (Some(Verdict::Won), _) => {}
            (_, Outcome::Applied | Outcome::Failed(_)) => {
                slot.unlock(&self.engine, &mut sequel.releases, Lock::release);
            }
            _ => slot.lock = None,
        }
        let versions = versions.unwrap_or_default();
        match verdict {
            None => self.do_without_store(place),
            Some(Verdict::Won) => {
                slot.state = State::Load(Load {
                    fence: slot.lock.map(|lock| lock.stamp),
                    versions,
                    stale: None,
                });
                self.hold(place, evidence.sent);
            }
            Some(Verdict::Serve { value, is_stale, until }) => {
                self.serve(
                    place,
                    value,
                    is_stale,
                    evidence.now.until(until),
                    answer.watch,
                    evidence,
                );
            }
            Some(Verdict::Marked) => {
                let mut watches: Vec<_> = evidence.tags.marks(&slot.tags).collect();
                watches.extend(answer.watch.filter(|_| watches.is_empty()));
                self.meet_mark(place, watches, sequel);
            }
            Some(Verdict::Locked { holder, fence, stale }) => {
                let load = Load { fence: Some(fence), versions, stale };
                self.meet_lock(place, holder, load, answer.watch, sequel);
            }
            Some(Verdict::TakeOver(plan)) => {
                let op = self.plan_take_over(place, plan, versions, answer.watch, evidence);
                sequel.take_overs.extend(op.map(|op| (place, op)));
            }
        }
    }

    pub(super) fn serve(
        &mut self,
        place: usize,
        value: AnyValue,
        is_stale: bool,
        life: Duration,
        watch: Option<Arc<Watch>>,
        evidence: &Evidence,
    ) {
        self.reader
            .counters
            .count_result(if is_stale { Event::StaleHit } else { Event::RedisHit }, &value);
        let landing = Landing { value, is_stale, good_before: evidence.sent + life.min(WINDOW) };
        self.keep_copy(place, &landing, life, watch, evidence);
        self.slots[place].land(&self.engine, landing);
    }

    /// The store has failed this key.
    pub(super) fn do_without_store(&mut self, place: usize) {
        self.reader.counters.count(Event::Error);
        match self.copy_in_grace(place) {
            Some(landing) => self.slots[place].land(&self.engine, landing),
            None => self.load_unstored(place),
        }
    }

    pub(super) fn load_unstored(&mut self, place: usize) {
        self.slots[place].state = State::Load(Load::default());
    }
}
