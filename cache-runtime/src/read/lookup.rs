//! The round trip that returns each key's entry or takes its lock.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use super::judge::{Verdict, judge};
use super::{Load, OnExpiry, Read, State};
use crate::entry::{Head, Kind, Stamp, TagVersion};
use crate::flight::{Ending, Landing, Turn};
use crate::local::{AnyValue, Lease, LocalCopy, Watch};
use crate::lock::{Lock, Release};
use crate::name::Name;
use crate::stats::Event;
use crate::store::{Answer, Op, Outcome, Reply};
use crate::tags::{Tags, Unversioned};
use crate::time::{Instant, StoreTime, WINDOW};
use crate::upkeep::{Backlog, Held, Renewals};

/// How long an old value is served locally before a full refresh pool is tried again.
const POOL_RETRY: Duration = Duration::from_millis(50);
/// A key that keeps changing under a reader is loaded without storing after this many tries.
const MOST_LOST_RACES: u8 = 8;

/// With pushes, retries only cover a lock that lapses, whose push can be very late.
const BACKOFF_WITH_PUSHES: ExponentialBuilder =
    backoff(Duration::from_millis(100), Duration::from_millis(100));
const BACKOFF: ExponentialBuilder = backoff(Duration::from_millis(1), Duration::from_millis(32));

const fn backoff(first: Duration, longest: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(longest)
        .with_jitter()
        .without_max_times()
}

/// What one reply vouches for.
pub(super) struct Evidence {
    pub(super) sent: Instant,
    pub(super) lease: Option<Arc<Lease>>,
    pub(super) tags: Tags,
    pub(super) now: StoreTime,
}

/// What is left to do once every key has been judged.
#[derive(Default)]
struct Sequel {
    take_overs: Vec<(usize, Op)>,
    releases: Vec<(Name, Release)>,
    retry_at: Option<Instant>,
}

impl Read {
    pub(super) async fn look_up(&mut self) {
        let mut places = smallvec::SmallVec::<[usize; 2]>::new();
        for place in 0..self.slots.len() {
            match self.slots[place].state {
                State::Lookup if self.slots[place].distrusts_store => self.load_unstored(place),
                State::Lookup if self.is_store_silent => self.do_without_store(place),
                State::Lookup => places.push(place),
                _ => {}
            }
        }
        let mut tags = Tags::new(places.iter().flat_map(|place| &self.slots[*place].tags));
        let track = self.reader.keeps_copies
            || places
                .iter()
                .any(|place| self.slots[*place].has_met_obstacle);
        let claim = |place: &usize| {
            let slot = &mut self.slots[*place];
            slot.lock
                .insert(Lock::new(Kind::Lock))
                .claim(&slot.key, self.engine.settings.lock_ttl)
                .tracked(track)
        };
        let ops = places
            .iter()
            .map(claim)
            .chain(tags.claims(&self.engine.store, self.reader.tag_life, track))
            .collect();
        let Reply {
            mut answers,
            sent,
            lease,
            is_unsent,
        } = self.engine.store.run(ops).await;
        tags.establish(answers.drain(places.len()..), &self.engine.store)
            .await;

        let evidence = Evidence {
            sent,
            lease,
            tags,
            now: self.engine.store.now(),
        };
        let mut sequel = Sequel::default();
        for (place, answer) in places.into_iter().zip(answers) {
            if is_unsent {
                self.slots[place].lock = None;
            }
            self.settle(place, answer, &evidence, &mut sequel);
        }
        Backlog::release(&self.engine, sequel.releases);
        if !sequel.take_overs.is_empty() {
            Box::pin(self.take_over(sequel.take_overs)).await;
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
                versions,
                &self.reader,
                evidence.now,
            )),
            // Another Redis type, or an entry that came between the read and the claim.
            (Outcome::Absent, Ok(_), Some(own)) => Some(Verdict::TakeOver {
                seen: Head::new(),
                lock: own,
                stale: None,
            }),
            (_, Err(Unversioned::Marked), _) => Some(Verdict::Marked),
            _ => None,
        };
        match (&verdict, &answer.outcome) {
            (Some(Verdict::Won), _) => {}
            (_, Outcome::Applied | Outcome::Failed(_)) => {
                slot.unlock(&self.engine, &mut sequel.releases, Lock::release)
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
            Some(Verdict::Serve {
                value,
                is_stale,
                until,
            }) => {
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
            Some(Verdict::Locked {
                holder,
                fence,
                stale,
            }) => {
                let load = Load {
                    fence: Some(fence),
                    versions,
                    stale,
                };
                self.meet_lock(place, holder, load, answer.watch, sequel);
            }
            Some(Verdict::TakeOver { seen, lock, stale }) => match stale {
                Some((value, kept_until)) if !self.can_refresh() => {
                    self.serve(
                        place,
                        value,
                        true,
                        evidence.now.until(kept_until).min(POOL_RETRY),
                        answer.watch,
                        evidence,
                    );
                }
                stale => {
                    let op = self
                        .begin_take_over(place, lock, versions, stale, evidence)
                        .take_over(
                            &self.slots[place].key,
                            seen,
                            evidence.now,
                            self.engine.settings.lock_ttl,
                        );
                    sequel.take_overs.push((place, op));
                }
            },
        }
    }

    fn serve(
        &mut self,
        place: usize,
        value: AnyValue,
        is_stale: bool,
        life: Duration,
        watch: Option<Arc<Watch>>,
        evidence: &Evidence,
    ) {
        self.reader.counters.count_result(
            if is_stale {
                Event::StaleHit
            } else {
                Event::RedisHit
            },
            &value,
        );
        let landing = Landing {
            value,
            is_stale,
            good_before: evidence.sent + life.min(WINDOW),
        };
        self.keep_copy(place, &landing, life, watch, evidence);
        self.slots[place].land(&self.engine, landing);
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
            self.engine.local.keep(LocalCopy {
                value: landing.value.clone(),
                fingerprint: self.reader.fingerprint,
                is_stale: landing.is_stale,
                expires: evidence.sent + life,
                lease: evidence.lease.clone(),
                watch,
                tags,
                counters: self.reader.counters.clone(),
                value_bytes: (self.reader.codec.footprint)(&landing.value),
            });
        }
    }

    fn meet_mark(&mut self, place: usize, watches: Vec<Arc<Watch>>, sequel: &mut Sequel) {
        let slot = &mut self.slots[place];
        let until = slot
            .seat
            .as_mut()
            .and_then(|seat| self.engine.flights.meet_mark(&slot.key, seat));
        match until {
            Some(until) => self.block(place, until, watches, sequel),
            None => self.load_unstored(place),
        }
    }

    fn meet_lock(
        &mut self,
        place: usize,
        holder: Head,
        load: Load,
        watch: Option<Arc<Watch>>,
        sequel: &mut Sequel,
    ) {
        let slot = &mut self.slots[place];
        if !slot.overtakes
            && let Some(seat) = &mut slot.seat
        {
            match self
                .engine
                .flights
                .meet_lock(&slot.key, seat, holder, self.reader.patience)
            {
                Turn::Wait { until } => {
                    return self.block(place, until, watch.into_iter().collect(), sequel);
                }
                turn => self
                    .reader
                    .note_overtaking(matches!(turn, Turn::Overtake { is_overdue: true })),
            }
        }
        slot.state = State::Load(load);
    }

    fn block(
        &mut self,
        place: usize,
        deadline: Instant,
        watches: Vec<Arc<Watch>>,
        sequel: &mut Sequel,
    ) {
        let slot = &mut self.slots[place];
        slot.count_wait(&self.reader);
        let was_tracked = self.reader.keeps_copies || slot.has_met_obstacle;
        slot.has_met_obstacle = true;
        if !was_tracked {
            // Looks again at once, this time asking for a push.
            return;
        }
        let retry_at = *sequel.retry_at.get_or_insert_with(|| {
            let policy = if watches.is_empty() {
                BACKOFF
            } else {
                BACKOFF_WITH_PUSHES
            };
            let delay = self
                .backoff
                .get_or_insert_with(|| Box::new(policy.build()))
                .next();
            Instant::now()
                + delay
                    .unwrap_or_default()
                    .min(self.engine.settings.lock_ttl / 4)
        });
        slot.state = State::Blocked {
            until: retry_at.min(deadline),
            watches,
        };
    }

    fn can_refresh(&mut self) -> bool {
        if self.reader.on_expiry == OnExpiry::RefreshInBackground && self.refresh_permit.is_none() {
            self.refresh_permit = self.engine.refresh_pool.clone().try_acquire_owned().ok();
            return self.refresh_permit.is_some();
        }
        true
    }

    fn begin_take_over(
        &mut self,
        place: usize,
        lock: Lock,
        versions: Vec<TagVersion>,
        stale: Option<(AnyValue, StoreTime)>,
        evidence: &Evidence,
    ) -> Lock {
        let slot = &mut self.slots[place];
        if let Some((value, kept_until)) = stale
            .clone()
            .filter(|_| self.reader.on_expiry.serves_stale())
        {
            // The followers need not wait to learn who refreshes.
            let good_before = evidence.sent + evidence.now.until(kept_until).min(WINDOW);
            slot.leave(
                &self.engine,
                Ending::Landed(Landing {
                    value,
                    is_stale: true,
                    good_before,
                }),
            );
        }
        let fence: Option<Stamp> = Some(lock.stamp);
        slot.state = State::Load(Load {
            fence,
            versions,
            stale: stale.map(|(value, _)| value),
        });
        *slot.lock.insert(lock)
    }

    async fn take_over(&mut self, take_overs: Vec<(usize, Op)>) {
        let (places, ops): (Vec<_>, Vec<_>) = take_overs.into_iter().unzip();
        let reply = self.engine.store.run(ops).await;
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
    fn hold(&mut self, place: usize, since: Instant) {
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

    /// The store has failed this key.
    fn do_without_store(&mut self, place: usize) {
        self.reader.counters.count(Event::Error);
        let slot = &mut self.slots[place];
        let grace = self.engine.settings.outage_grace;
        let is_in_grace = |copy: &Arc<LocalCopy>| {
            copy.lease
                .as_ref()
                .is_some_and(|lease| lease.lapsed_within(grace))
        };
        let may_serve = !grace.is_zero() && self.reader.keeps_copies && !self.reader.is_forced;
        match may_serve
            .then(|| slot.copy(&self.engine, &self.reader, self.began))
            .flatten()
            .filter(is_in_grace)
        {
            Some(copy) => {
                copy.count_hit(&self.reader.counters);
                let good_before = Instant::now();
                slot.land(
                    &self.engine,
                    Landing {
                        value: copy.value.clone(),
                        is_stale: copy.is_stale,
                        good_before,
                    },
                );
            }
            None => self.load_unstored(place),
        }
    }

    fn load_unstored(&mut self, place: usize) {
        self.slots[place].state = State::Load(Load::default());
    }
}
