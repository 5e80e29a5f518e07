//! The callers in this process that want the same key. One leads, by asking the store and maybe
//! loading. The rest wait for its result, unless that is too old for them, fails or is too slow.

use std::any::TypeId;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::Mutex;
use slab::Slab;
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::caller::{Caller, PendingWake};
use super::lock::LockHolder;
use crate::base::random::RandomState;
use crate::base::time::Instant;
use crate::format::raw_key::RawKey;
use crate::local::{AnyValue, Watched};

/// How long a caller that holds a database connection waits for a load that holds none. That load
/// may need a connection from a pool whose last one the waiter has.
const CONNECTION_WAIT: Duration = Duration::from_millis(100);
/// How often a waiter looks whether the leader is parked.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// The same within the leader's task. That the waiter runs proves that the leader could have.
const SAME_TASK_CHECK_INTERVAL: Duration = Duration::from_millis(1);
/// Two checks may both come before the leader's turn in the task's poll or the runtime's queue.
const CHECKS_TO_BE_PARKED: u8 = 3;

#[derive(Default)]
pub(crate) struct Flights(DashMap<RawKey, FlightsOfKey, RandomState>);

type FlightsOfKey = SmallVec<[Arc<Mutex<Flight>>; 1]>;

/// Callers of one class can use each other's results. Each class has its own flight.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Class {
    type_id: TypeId,
    options: u64,
    /// False while this process has a pending eviction of the key or of one of its tags.
    trusts_store: bool,
}

/// A result, and which calls may have it.
#[derive(Clone)]
pub(crate) struct SharedResult {
    pub(crate) value: AnyValue,
    pub(crate) is_stale: bool,
    /// A call that began at or after this may follow a write that the value predates.
    pub(crate) good_before: Instant,
    /// Lets a later call have it too, as that could have a copy.
    pub(crate) watched: Option<Arc<Watched>>,
}

struct Flight {
    class: Class,
    participants: usize,
    last_id: u64,
    leader: Option<Leader>,
    result: Option<SharedResult>,
    waiters: Slab<Arc<Notify>>,
    /// When the flight began, last had a result, or last ran out of `wait`.
    waiting_since: Instant,
    /// The load that is being waited for has outlasted `wait`, so it may be hung.
    is_overdue: bool,
    failed_rounds: u32,
    /// How many more waiters may load at once, beside whoever holds the lock.
    extra_loaders: usize,
    /// The last participant who was there at the failure. Those who come later wait as usual.
    last_id_at_failure: u64,
    /// The lock of another caller that the leader last found in the store.
    last_holder: Option<LockHolder>,
    /// The lock of the last load that failed in this flight. The next claim may overtake its release.
    failed_holder: Option<LockHolder>,
}

struct Leader {
    id: u64,
    caller: Arc<Caller>,
}

/// One caller's place in a flight. If it leads when it is dropped, a waiter takes over.
pub(crate) struct FlightGuard {
    flights: Arc<Flights>,
    key: RawKey,
    flight: Arc<Mutex<Flight>>,
    participant: Participant,
}

struct Participant {
    id: u64,
    caller: Arc<Caller>,
    /// The flight's `failed_rounds` before this caller's attempt, so that a round counts once.
    round: u32,
    waiting: Option<Box<Waiting>>,
}

struct Waiting {
    index: usize,
    next_check: Instant,
    /// The leader's wake that was pending at the last check, and at how many checks in a row.
    unanswered: Option<(PendingWake, u8)>,
}

/// What a participant is to do next.
pub(crate) enum Role {
    Take(SharedResult),
    Lead,
    /// Lead in place of this caller, which is parked and may hold the lock.
    LeadForParked(Arc<Caller>),
    Blocked(Blocked),
}

/// What to do while another caller leads, or holds the lock.
#[derive(Clone, Copy)]
pub(crate) enum Blocked {
    Wait {
        until: Instant,
    },
    /// Load without the lock.
    LoadAnyway {
        is_overdue: bool,
    },
}

impl Flights {
    pub(crate) fn class(&self, type_id: TypeId, options: impl Hash, trusts_store: bool) -> Class {
        Class { type_id, options: self.0.hasher().hash_one(options), trusts_store }
    }

    pub(crate) fn join(
        self: &Arc<Self>,
        key: &RawKey,
        class: Class,
        caller: &Arc<Caller>,
    ) -> FlightGuard {
        let mut flights = self.0.entry(key.clone()).or_default();
        let running = flights.iter().find(|flight| flight.lock().class == class).cloned();
        let flight = running.unwrap_or_else(|| {
            let flight = Arc::new(Mutex::new(Flight::new(class, caller.began)));
            flights.push(flight.clone());
            flight
        });
        let participant = flight.lock().admit(caller);
        FlightGuard { flights: self.clone(), key: key.clone(), flight, participant }
    }

    /// The running load of this key can no longer store, so its waiters should not wait for it.
    pub(crate) fn clear_leaders(&self, key: &RawKey) {
        for flight in self.0.get(key).iter().flat_map(|flights| flights.iter()) {
            flight.lock().clear_leader();
        }
    }

    pub(crate) fn has(&self, key: &RawKey) -> bool {
        self.0.contains_key(key)
    }

    pub(crate) fn shrink(&self) {
        self.0.shrink_to_fit();
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

impl FlightGuard {
    pub(crate) fn role(&mut self) -> Role {
        self.flight.lock().role(&mut self.participant)
    }

    /// The flight's latest result, if this caller may have it.
    pub(crate) fn result(&self) -> Option<SharedResult> {
        self.flight.lock().result_for(&self.participant)
    }

    pub(crate) fn trusts_store(&self) -> bool {
        self.flight.lock().class.trusts_store
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.flight.lock().participants == 1
    }

    /// The leader has found another caller's lock in the store.
    pub(crate) fn meet_lock(&mut self, holder: LockHolder) -> Blocked {
        self.flight.lock().meet_lock(&mut self.participant, holder)
    }

    /// The leader has taken the lock, or found a write in its place.
    pub(crate) fn meet_no_lock(&self) {
        self.flight.lock().last_holder = None;
    }

    /// Lets another participant lead, and stays in the flight.
    pub(crate) fn resign(&self) {
        self.flight.lock().resign(&self.participant);
    }

    pub(crate) fn publish(self, result: SharedResult) {
        self.flight.lock().publish(result);
    }

    /// The caller's load has failed, under this lock if it had one.
    pub(crate) fn fail(self, holder: Option<LockHolder>) {
        let mut flight = self.flight.lock();
        flight.failed_holder = holder.or(flight.failed_holder);
        if self.participant.round == flight.failed_rounds {
            flight.count_failure();
        }
    }
}

impl Drop for FlightGuard {
    fn drop(&mut self) {
        // Under the table's lock, or `join` could admit a caller to a flight that is being removed.
        self.flights.0.remove_if_mut(&self.key, |_, flights| {
            if self.flight.lock().dismiss(&self.participant) {
                flights.retain(|flight| !Arc::ptr_eq(flight, &self.flight));
            }
            flights.is_empty()
        });
    }
}

impl Flight {
    fn new(class: Class, now: Instant) -> Self {
        Self {
            class,
            participants: 0,
            last_id: 0,
            leader: None,
            result: None,
            waiters: Slab::new(),
            waiting_since: now,
            is_overdue: false,
            failed_rounds: 0,
            extra_loaders: 0,
            last_id_at_failure: 0,
            last_holder: None,
            failed_holder: None,
        }
    }

    fn admit(&mut self, caller: &Arc<Caller>) -> Participant {
        self.participants += 1;
        self.last_id += 1;
        Participant { id: self.last_id, caller: caller.clone(), round: 0, waiting: None }
    }

    /// Returns whether that was the last participant.
    fn dismiss(&mut self, participant: &Participant) -> bool {
        self.participants -= 1;
        if let Some(waiting) = &participant.waiting {
            self.waiters.remove(waiting.index);
        }
        self.resign(participant);
        self.participants == 0
    }

    fn result_for(&self, participant: &Participant) -> Option<SharedResult> {
        let began = participant.caller.began;
        let is_good = |result: &&SharedResult| {
            began < result.good_before
                || result.watched.as_ref().is_some_and(|it| it.is_current(began))
        };
        self.result.as_ref().filter(is_good).cloned()
    }

    fn role(&mut self, participant: &mut Participant) -> Role {
        if let Some(result) = self.result_for(participant) {
            return Role::Take(result);
        }
        let Some(leader) = self.leader.as_ref().map(|leader| leader.caller.clone()) else {
            self.appoint(participant);
            return Role::Lead;
        };
        let (now, is_same_task) = (Instant::now(), leader.task == participant.caller.task);
        let waiting = participant.waiting.get_or_insert_with(|| {
            if is_same_task {
                // A parked leader may be in a long query. This wake shows at once that it is parked.
                leader.wake_by_ref();
            }
            let index = self.waiters.insert(participant.caller.alarm().clone());
            Box::new(Waiting { index, next_check: now, unanswered: None })
        });
        if waiting.finds_parked(&leader, is_same_task, now) {
            self.appoint(participant);
            // A busy runtime may run this task many times before one that another thread has woken.
            // To free that one's locks would repeat its load, so `Renewals` decides about them.
            let may_be_queued = !is_same_task && leader.shares_runtime_with(&participant.caller);
            return if may_be_queued { Role::Lead } else { Role::LeadForParked(leader) };
        }
        let next_check = waiting.next_check;
        if participant
            .connection_deadline(leader.holds_connection)
            .is_some_and(|until| until <= now)
        {
            self.appoint(participant);
            return Role::Lead;
        }
        Role::Blocked(self.wait_or_load(participant, Some(next_check)))
    }

    fn appoint(&mut self, participant: &mut Participant) {
        self.leader = Some(Leader { id: participant.id, caller: participant.caller.clone() });
        participant.round = self.failed_rounds;
    }

    fn meet_lock(&mut self, participant: &mut Participant, holder: LockHolder) -> Blocked {
        // One lock after another, with no value between, means that loads fail in other processes.
        let is_counted = self.failed_holder == Some(holder);
        if !is_counted && self.last_holder.replace(holder).is_some_and(|last| last != holder) {
            self.count_failure();
        }
        let deadline = participant.connection_deadline(holder.holds_connection());
        if deadline.is_some_and(|until| until <= Instant::now()) {
            // It goes on leading, so that the other callers with a connection wait for it.
            return Blocked::LoadAnyway { is_overdue: false };
        }
        let blocked = self.wait_or_load(participant, deadline);
        if let Blocked::LoadAnyway { .. } = blocked {
            self.resign(participant);
        }
        blocked
    }

    fn wait_or_load(&mut self, participant: &mut Participant, wake_by: Option<Instant>) -> Blocked {
        participant.round = self.failed_rounds;
        let (now, until) = (Instant::now(), self.waiting_since + participant.caller.wait);
        if self.extra_loaders > 0 && participant.id <= self.last_id_at_failure {
            self.extra_loaders -= 1;
            Blocked::LoadAnyway { is_overdue: false }
        } else if until <= now {
            (self.waiting_since, self.is_overdue) = (now, true);
            Blocked::LoadAnyway { is_overdue: true }
        } else {
            Blocked::Wait { until: wake_by.map_or(until, |wake_by| wake_by.min(until)) }
        }
    }

    fn publish(&mut self, result: SharedResult) {
        if self.result.as_ref().is_none_or(|last| last.good_before <= result.good_before) {
            self.result = Some(result);
        }
        (self.failed_rounds, self.extra_loaders, self.is_overdue) = (0, 0, false);
        (self.waiting_since, self.last_holder) = (Instant::now(), None);
        // If the leader is another caller, it has been overtaken and may be hung.
        self.clear_leader();
    }

    /// Errors cannot be shared, so lasting failure would otherwise be a queue: 1, 2, 4… callers
    /// load together. One of them is the lock's holder, unless that one is hung.
    fn count_failure(&mut self) {
        let together = 1 << self.failed_rounds.min(20);
        self.failed_rounds += 1;
        self.extra_loaders = together - usize::from(!self.is_overdue);
        self.last_id_at_failure = self.last_id;
        self.wake_waiters();
    }

    fn resign(&mut self, participant: &Participant) {
        if self.leader.as_ref().is_some_and(|leader| leader.id == participant.id) {
            self.clear_leader();
        }
    }

    fn clear_leader(&mut self) {
        self.leader = None;
        self.wake_waiters();
    }

    fn wake_waiters(&self) {
        for (_, waiter) in &self.waiters {
            waiter.notify_one();
        }
    }
}

impl Participant {
    /// When this caller stops waiting for a load, if that load may need the caller's connection.
    fn connection_deadline(&self, load_has_connection: bool) -> Option<Instant> {
        let Caller { holds_connection, began, .. } = *self.caller;
        (holds_connection && !load_has_connection).then(|| began + CONNECTION_WAIT)
    }
}

impl Waiting {
    fn finds_parked(&mut self, leader: &Caller, is_same_task: bool, now: Instant) -> bool {
        if now < self.next_check {
            return false;
        }
        self.unanswered = leader.pending_wake().map(|wake| match self.unanswered {
            Some((last, checks)) if last == wake => (wake, checks.saturating_add(1)),
            _ => (wake, 1),
        });
        let is_urgent = is_same_task && self.unanswered.is_some();
        self.next_check = now + if is_urgent { SAME_TASK_CHECK_INTERVAL } else { CHECK_INTERVAL };
        self.unanswered.is_some_and(|(_, checks)| checks >= CHECKS_TO_BE_PARKED)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const WAIT: Duration = Duration::from_secs(10);

    fn join(flights: &Arc<Flights>, holds_connection: bool) -> FlightGuard {
        let class = flights.class(TypeId::of::<u8>(), (), true);
        let caller = Caller::new(Instant::now(), WAIT, holds_connection);
        flights.join(&RawKey::from(&b"key"[..]), class, &caller)
    }

    fn result_good_before(good_before: Instant) -> SharedResult {
        let value = AnyValue { value: Arc::new(7_u8), is_empty: false, dependencies: None };
        SharedResult { value, is_stale: false, good_before, watched: None }
    }

    fn loads(participant: &mut FlightGuard) -> bool {
        !matches!(participant.role(), Role::Take(_) | Role::Blocked(Blocked::Wait { .. }))
    }

    #[tokio::test(start_paused = true)]
    async fn a_result_goes_only_to_calls_that_began_in_time() {
        let flights = Arc::default();
        let (mut leader, mut early) = (join(&flights, false), join(&flights, false));
        assert!(matches!(leader.role(), Role::Lead));
        advance(Duration::from_millis(1)).await;
        let mut late = join(&flights, false);
        leader.publish(result_good_before(Instant::now()));
        assert!(matches!(early.role(), Role::Take(_)));
        assert!(matches!(late.role(), Role::Lead));
        drop((early, late));
        assert_eq!(flights.len(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn each_round_of_failures_doubles_the_loaders() {
        let flights = Arc::default();
        let mut waiting: Vec<_> = (0..40).map(|_| join(&flights, false)).collect();
        for expected in [1, 1, 2, 4, 8, 16] {
            let loading: Vec<_> = waiting.extract_if(.., loads).collect();
            assert_eq!(loading.len(), expected);
            for loader in loading {
                loader.fail(None);
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_comes_after_the_failures_waits_for_the_leader() {
        let flights = Arc::default();
        let mut participants: Vec<_> = (0..3).map(|_| join(&flights, false)).collect();
        for mut failing in participants.drain(..2) {
            assert!(loads(&mut failing));
            failing.fail(None);
        }
        assert!(loads(&mut participants[0]));
        assert!(!loads(&mut join(&flights, false)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_hung_leader_does_not_count_among_those_who_retry() {
        let flights = Arc::default();
        let mut waiting: Vec<_> = (0..10).map(|_| join(&flights, false)).collect();
        let _hung: Vec<_> = waiting.extract_if(.., loads).collect();
        advance(WAIT).await;
        for expected in [1, 1, 2] {
            let loading: Vec<_> = waiting.extract_if(.., loads).collect();
            assert_eq!(loading.len(), expected);
            for loader in loading {
                loader.fail(None);
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn one_caller_with_a_connection_takes_over_from_a_leader_without() {
        let flights = Arc::default();
        let mut participants = [false, false, true, true].map(|holds| join(&flights, holds));
        assert_eq!(participants.each_mut().map(loads), [true, false, false, false]);
        advance(CONNECTION_WAIT).await;
        assert_eq!(
            participants[1..].iter_mut().map(loads).collect::<Vec<_>>(),
            [false, true, false]
        );
    }
}
