//! One key's way through a read, as a state machine that awaits nothing.
//!
//! ```text
//! New ──► Following ──────────────► Done
//!  │          │ leads                ▲ a value
//!  └──────────┴─► Claiming ──────────┤
//!                  ▲   │             ├─► Replacing ─► Loading   an expired or useless entry
//!                  │   ▼             └──────────────► Loading   nothing, so it has the lock
//!                  Blocked                                      another's lock, or a write mark
//! ```
//!
//! Each state owns the guards that it needs, so to drop a key frees its lock and its flight.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;

use super::call::{Call, OnExpiry, Proof, Request, Versions};
use super::cause;
use super::copies::{self, Private};
use super::judge::{Judgement, Replacement, Verdict, judge};
use super::lookup::Basis;
use crate::base::time::{Instant, StoreTime};
use crate::format::stamp::{Head, Kind, Stamp};
use crate::local::AnyValue;
use crate::protocol::background::LockGuard;
use crate::protocol::flight::{Blocked, FlightGuard, Role, SharedResult};
use crate::protocol::lock::{Lock, LockHolder};
use crate::stats;
use crate::store::{Answer, Outcome, Step, Watch};

/// How long after a write began its readers may wait for it, and not load without storing.
const WRITE_WAIT: Duration = Duration::from_millis(50);
/// How long an old value is served locally before another try to start its refresh.
const REFRESH_RETRY: Duration = Duration::from_millis(50);
/// A key that keeps changing under a reader is loaded without storing after this many tries.
const MOST_LOST_RACES: u8 = 8;

pub(super) struct KeyRead {
    request: Request,
    attempts: Attempts,
    state: State,
}

/// What keeps a key from going round for ever, and from being counted twice.
#[derive(Default)]
struct Attempts {
    has_waited: bool,
    lost_races: u8,
    /// When the write that it has waited for began.
    awaited_write: Option<StoreTime>,
    /// Why it would be loaded, by the last answer.
    cause: Option<stats::Cause>,
}

enum State {
    New,
    /// Another caller in this process leads.
    Following {
        flight: FlightGuard,
        until: Instant,
    },
    /// Reads the key, and takes `lock` if it is absent.
    Claiming {
        lock: LockGuard,
        flight: FlightGuard,
        loads_anyway: bool,
    },
    /// Leads its flight, and waits for a lock or a mark in the store to go.
    Blocked {
        flight: FlightGuard,
        until: Instant,
        watches: Vec<Arc<Watch>>,
    },
    /// Puts `lock` in place of `seen`.
    Replacing {
        lock: LockGuard,
        seen: Head,
        versions: Versions,
        purpose: Purpose,
        loads_anyway: bool,
    },
    Loading {
        fence: Fence,
        purpose: Purpose,
    },
    Done(AnyValue),
}

/// What allows a loaded value to be stored.
pub(super) enum Fence {
    /// Nothing does.
    None,
    /// That this is still at the key, and the versions are still these. Without `lock`, the
    /// stamp is that of another caller's lock, or of an entry that the load goes on beside.
    Stamp { stamp: Stamp, versions: Versions, lock: Option<LockGuard> },
}

/// Who is waiting for a load.
pub(super) enum Purpose {
    /// The caller and its flight are. `stale` is for `stale_if`.
    Answer { flight: FlightGuard, stale: Option<AnyValue> },
    /// Nobody is, as they may have `stale`. With a permit it runs in the background.
    Refresh { stale: AnyValue, permit: Option<Arc<OwnedSemaphorePermit>> },
}

/// A key that needs the body. The lock comes before the flight, and so is freed before a waiter wakes.
pub(super) struct LoadingKey {
    pub(super) request: Request,
    pub(super) fence: Fence,
    pub(super) purpose: Purpose,
    pub(super) cause: stats::Cause,
}

pub(super) enum Event<'a> {
    /// Something that the key waits for may have happened.
    Turn,
    /// It is time to ask the store again about a lock or a mark.
    Retry,
    /// The store has answered the key's step.
    Answer { answer: Answer, basis: Basis, is_unsent: bool, proof: &'a Proof },
    /// The caller is about to run its body for other keys.
    StepAside,
}

/// What a key needs of the loop.
pub(super) enum Next {
    Ask(KeyRead, Step),
    Wait(KeyRead),
    Load(LoadingKey),
    Refresh(LoadingKey, AnyValue),
    Done(Request, AnyValue),
}

/// One change of state, with everything but the state.
struct Transition<'a> {
    call: &'a Call,
    request: &'a Request,
    attempts: &'a mut Attempts,
}

impl LoadingKey {
    pub(super) fn refresh_permit(&self) -> Option<Arc<OwnedSemaphorePermit>> {
        if let Purpose::Refresh { permit, .. } = &self.purpose { permit.clone() } else { None }
    }

    pub(super) fn replaces_value(&self) -> bool {
        matches!(self.fence, Fence::Stamp { stamp, .. } if stamp.is(Kind::Value))
    }
}

impl KeyRead {
    pub(super) fn new(request: Request) -> Self {
        Self { request, attempts: Attempts::default(), state: State::New }
    }

    pub(super) fn on(self, event: Event<'_>, call: &Call) -> Self {
        let Self { request, mut attempts, state } = self;
        let mut to = Transition { call, request: &request, attempts: &mut attempts };
        let state = match (state, event) {
            (State::New, Event::Turn) => to.take_role(to.join_flight()),
            (State::Following { flight, .. }, Event::Turn) => to.take_role(flight),
            (State::Blocked { flight, until, watches }, Event::Turn)
                if until <= Instant::now() || watches.iter().any(|it| it.has_fired()) =>
            {
                to.claim_again(flight)
            }
            (State::Blocked { flight, .. }, Event::Retry) => to.claim_again(flight),
            (State::Blocked { flight, until, .. }, Event::StepAside) => {
                flight.resign();
                State::Following { flight, until }
            }
            (State::Claiming { lock, flight, .. }, Event::Answer { is_unsent: true, .. }) => {
                lock.forget();
                to.do_without_store(flight)
            }
            (
                State::Claiming { lock, flight, loads_anyway },
                Event::Answer { answer, basis, proof, .. },
            ) => to.read_entry(lock, flight, loads_anyway, (answer, basis), proof),
            (
                State::Replacing { lock, versions, purpose, loads_anyway, .. },
                Event::Answer { answer, .. },
            ) => match answer.outcome {
                Outcome::Applied => Transition::load(lock, versions, purpose),
                outcome => to.lose_replacement(lock, purpose, loads_anyway, &outcome),
            },
            (state, _) => state,
        };
        Self { request, attempts, state }
    }

    pub(super) fn next(self, call: &Call, asks_for_pushes: bool) -> Next {
        let (key, ttl) = (&self.request.key, call.lock_ttl());
        match self.state {
            State::Claiming { ref lock, .. } => {
                let step = lock.lock.claim(key, ttl).tracked(asks_for_pushes);
                Next::Ask(self, step)
            }
            State::Replacing { ref lock, ref seen, .. } => {
                let step = lock.lock.replace(key, seen.clone(), call.engine.store.now(), ttl);
                Next::Ask(self, step)
            }
            State::New | State::Following { .. } | State::Blocked { .. } => Next::Wait(self),
            State::Loading { fence, purpose } => {
                let stale = match &purpose {
                    Purpose::Refresh { stale, permit: Some(_) } => Some(stale.clone()),
                    _ => None,
                };
                let cause = (self.attempts.cause)
                    .unwrap_or_else(|| cause::without_answer(call, &self.request));
                let key = LoadingKey { request: self.request, fence, purpose, cause };
                match stale {
                    Some(stale) => {
                        call.options.counters.count(stats::Event::StaleHit);
                        Next::Refresh(key, stale)
                    }
                    None => Next::Load(key),
                }
            }
            State::Done(value) => Next::Done(self.request, value),
        }
    }

    /// Its request, if its next step reads the key.
    pub(super) fn claiming(&self) -> Option<&Request> {
        matches!(self.state, State::Claiming { .. }).then_some(&self.request)
    }

    /// What tells a blocked key of a change. `None` if it is not blocked.
    pub(super) fn watches(&self) -> Option<&[Arc<Watch>]> {
        if let State::Blocked { watches, .. } = &self.state { Some(watches) } else { None }
    }

    /// When a waiting key needs a turn at the latest.
    pub(super) fn deadline(&self) -> Option<Instant> {
        match self.state {
            State::Following { until, .. } | State::Blocked { until, .. } => Some(until),
            _ => None,
        }
    }
}

impl Transition<'_> {
    fn join_flight(&self) -> FlightGuard {
        let (Call { engine, options, caller, .. }, request) = (self.call, self.request);
        // A call after an unconfirmed eviction must not take a value that a leader read from the store.
        let trusts_store = !engine.is_eviction_pending(&request.key, &request.tags);
        let traits = (request.fingerprint, options.on_expiry, options.is_forced, &request.tags);
        let class = engine.flights.class(options.codec.type_id, traits, trusts_store);
        engine.flights.join(&request.key, class, caller)
    }

    fn take_role(&mut self, mut flight: FlightGuard) -> State {
        match flight.role() {
            Role::Take(result) => self.take(result),
            Role::Lead => self.claim(flight, false),
            Role::LeadForParked(parked) => {
                self.call.engine.renewals.release_parked(&parked);
                self.claim(flight, false)
            }
            Role::Blocked(Blocked::LoadAnyway { is_overdue }) => {
                self.warn_if(is_overdue);
                self.claim(flight, true)
            }
            Role::Blocked(Blocked::Wait { until }) => {
                self.count_wait();
                State::Following { flight, until }
            }
        }
    }

    fn take(&self, SharedResult { value, is_stale, .. }: SharedResult) -> State {
        let counters = &self.call.options.counters;
        if is_stale {
            counters.count(stats::Event::StaleHit);
        } else if !self.attempts.has_waited {
            counters.count_hit(stats::Event::RedisHit, value.is_empty);
        }
        State::Done(value)
    }

    /// While this caller waited for a hung lock, another of its flight may have run out of `wait` and
    /// loaded. If that value is not stored, this caller would find the same lock and wait anew.
    fn claim_again(&self, flight: FlightGuard) -> State {
        match flight.result() {
            Some(result) => self.take(result),
            None => self.claim(flight, false),
        }
    }

    fn claim(&self, flight: FlightGuard, loads_anyway: bool) -> State {
        let Call { engine, caller, .. } = self.call;
        if !flight.trusts_store() || engine.fleet.is_off(self.request.names(), caller.began) {
            return Self::load_unstored(flight);
        }
        let lock = Lock::new(Kind::Lock, LockHolder::new(caller.holds_connection));
        State::Claiming { lock: self.guard(lock), flight, loads_anyway }
    }

    fn read_entry(
        &mut self,
        lock: LockGuard,
        flight: FlightGuard,
        loads_anyway: bool,
        (Answer { outcome, watch }, basis): (Answer, Basis),
        proof: &Proof,
    ) -> State {
        let Judgement { verdict, versions } =
            judge(&outcome, &basis, lock.lock, self.request, self.call, proof);
        let private = basis.private.map(|(_, private)| private);
        let (earlier, subject) = (self.attempts.cause, (self.call, self.request));
        self.attempts.cause =
            Some(cause::after_answer((&verdict, &outcome), earlier, subject, proof));
        match (&verdict, outcome) {
            (Verdict::Won, _) => {
                if self.attempts.has_waited {
                    flight.meet_no_lock();
                }
                return Self::load(lock, versions, Purpose::Answer { flight, stale: None });
            }
            // The claim took the lock, or may have, but a tag stands in the way.
            (_, Outcome::Applied | Outcome::Failed(_)) => drop(lock),
            _ => lock.forget(),
        }
        match verdict {
            Verdict::Won | Verdict::Unanswered => self.do_without_store(flight),
            Verdict::Off => Self::load_unstored(flight),
            Verdict::Foreign => self.leave_foreign_key(flight),
            Verdict::Serve { value, is_stale, until } => {
                self.serve(flight, value, is_stale, proof.now.until(until), (watch, private), proof)
            }
            Verdict::Beside { stamp } => {
                flight.meet_no_lock();
                let fence = Fence::Stamp { stamp, versions, lock: None };
                State::Loading { fence, purpose: Purpose::Answer { flight, stale: None } }
            }
            Verdict::Marked { lone_write } => {
                let mut watches: Vec<_> = proof
                    .tags
                    .marks(&self.request.depending_on(&basis.dependencies).tags)
                    .collect();
                watches.extend(watch.filter(|_| watches.is_empty()));
                self.meet_mark(flight, lone_write, watches, proof.now)
            }
            Verdict::Locked { holder, stamp, stale } => {
                let mut flight = flight;
                if !loads_anyway {
                    match flight.meet_lock(holder) {
                        Blocked::Wait { until } => {
                            return self.block(flight, until, Vec::from_iter(watch));
                        }
                        Blocked::LoadAnyway { is_overdue } => self.warn_if(is_overdue),
                    }
                }
                let fence = Fence::Stamp { stamp, versions, lock: None };
                State::Loading { fence, purpose: Purpose::Answer { flight, stale } }
            }
            Verdict::Replace(Replacement { seen, lock, stale: Some((stale, kept_until)) })
                if self.call.options.on_expiry.serves_stale() =>
            {
                let life = proof.now.until(kept_until);
                let is_background = self.call.options.on_expiry == OnExpiry::RefreshInBackground;
                let permit = is_background.then(|| self.call.refresh_permit()).flatten();
                if is_background && permit.is_none() {
                    return self.serve(
                        flight,
                        stale,
                        true,
                        life.min(REFRESH_RETRY),
                        (watch, private),
                        proof,
                    );
                }
                // The waiters need not learn who refreshes.
                flight.publish(proof.result(
                    (self.call, self.request),
                    stale.clone(),
                    true,
                    life,
                    watch,
                ));
                // Nobody waits for a refresh, so nobody would overtake a hung one. Its lock lapses instead.
                let (renewals, wait) = (&self.call.engine.renewals, self.call.caller.wait);
                let lock = LockGuard::new(
                    renewals,
                    &self.request.key,
                    lock,
                    self.call.lock_ttl(),
                    None,
                    wait,
                );
                let purpose = Purpose::Refresh { stale, permit };
                State::Replacing { lock, seen, versions, purpose, loads_anyway }
            }
            Verdict::Replace(Replacement { seen, lock, stale }) => {
                flight.meet_no_lock();
                let purpose = Purpose::Answer { flight, stale: stale.map(|(value, _)| value) };
                State::Replacing { lock: self.guard(lock), seen, versions, purpose, loads_anyway }
            }
        }
    }

    /// A call waits for one write, and only while that has the mark to itself. Under overlapping or
    /// back-to-back writes the key would never come free, and each read would wait for nothing.
    fn meet_mark(
        &mut self,
        flight: FlightGuard,
        lone_write: Option<StoreTime>,
        watches: Vec<Arc<Watch>>,
        now: StoreTime,
    ) -> State {
        flight.meet_no_lock();
        let write =
            lone_write.filter(|began| *self.attempts.awaited_write.get_or_insert(*began) == *began);
        let rest = write.map_or(Duration::ZERO, |began| now.until(began.after(WRITE_WAIT)));
        // A write seems to begin in the future if the estimate of the store's clock is behind.
        if rest.is_zero() || rest > 2 * WRITE_WAIT {
            return Self::load_unstored(flight);
        }
        self.block(flight, Instant::now() + rest, watches)
    }

    fn lose_replacement(
        &mut self,
        lock: LockGuard,
        purpose: Purpose,
        loads_anyway: bool,
        outcome: &Outcome,
    ) -> State {
        match outcome {
            Outcome::Failed(_) => drop(lock),
            _ => lock.forget(),
        }
        self.attempts.lost_races += 1;
        match (purpose, outcome) {
            (Purpose::Refresh { stale, .. }, _) => {
                self.call.options.counters.count(stats::Event::StaleHit);
                State::Done(stale)
            }
            (Purpose::Answer { flight, .. }, Outcome::Foreign) => self.leave_foreign_key(flight),
            (Purpose::Answer { flight, .. }, Outcome::Rejected)
                if self.attempts.lost_races < MOST_LOST_RACES =>
            {
                self.claim(flight, loads_anyway)
            }
            (Purpose::Answer { flight, .. }, _) => self.do_without_store(flight),
        }
    }

    fn serve(
        &self,
        flight: FlightGuard,
        value: AnyValue,
        is_stale: bool,
        life: Duration,
        (watch, private): (Option<Arc<Watch>>, Option<Private>),
        proof: &Proof,
    ) -> State {
        let event = if is_stale { stats::Event::StaleHit } else { stats::Event::RedisHit };
        self.call.options.counters.count_hit(event, value.is_empty);
        let result = proof.result((self.call, self.request), value, is_stale, life, watch);
        copies::keep(self.call, self.request, &result, private);
        Self::done(flight, result)
    }

    fn do_without_store(&self, flight: FlightGuard) -> State {
        self.call.options.counters.count(stats::Event::Error);
        match copies::in_grace(self.call, self.request) {
            Some(result) => Self::done(flight, result),
            None => Self::load_unstored(flight),
        }
    }

    fn leave_foreign_key(&self, flight: FlightGuard) -> State {
        let counters = &self.call.options.counters;
        counters.count(stats::Event::ForeignKey);
        if counters.foreign_key_log.admits() {
            tracing::warn!(
                template = counters.template,
                "a call runs uncached, as another program's data is at its key; give the cache a prefix"
            );
        }
        Self::load_unstored(flight)
    }

    fn block(&mut self, flight: FlightGuard, until: Instant, watches: Vec<Arc<Watch>>) -> State {
        self.count_wait();
        State::Blocked { flight, until, watches }
    }

    fn load(lock: LockGuard, versions: Versions, purpose: Purpose) -> State {
        State::Loading {
            fence: Fence::Stamp { stamp: lock.lock.stamp, versions, lock: Some(lock) },
            purpose,
        }
    }

    fn load_unstored(flight: FlightGuard) -> State {
        State::Loading { fence: Fence::None, purpose: Purpose::Answer { flight, stale: None } }
    }

    fn done(flight: FlightGuard, result: SharedResult) -> State {
        let value = result.value.clone();
        flight.publish(result);
        State::Done(value)
    }

    fn guard(&self, lock: Lock) -> LockGuard {
        let Call { engine, caller, .. } = self.call;
        LockGuard::new(
            &engine.renewals,
            &self.request.key,
            lock,
            self.call.lock_ttl(),
            Some(caller.clone()),
            Duration::MAX,
        )
    }

    fn count_wait(&mut self) {
        if !std::mem::replace(&mut self.attempts.has_waited, true) {
            self.call.options.counters.count(stats::Event::Wait);
        }
    }

    fn warn_if(&self, is_overdue: bool) {
        let (counters, wait) = (&self.call.options.counters, self.call.caller.wait);
        if is_overdue && counters.slow_load_log.admits() {
            tracing::warn!(
                template = counters.template,
                ?wait,
                "a load has outlasted `wait`; one more caller loads"
            );
        }
    }
}
