//! The callers in this process that want the same key. One leads, by asking the store and maybe
//! loading. The rest take its result, unless it is too old for them, fails or is too long coming.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use foldhash::fast::RandomState;
use slab::Slab;
use tokio::sync::Notify;

use crate::entry::Head;
use crate::local::AnyValue;
use crate::name::Name;
use crate::time::Instant;

/// How long readers wait for a write before they load without storing.
const MARK_PATIENCE: Duration = Duration::from_millis(50);

/// Per key, one flight for each class of callers that can use each other's results. They lie outside
/// the table, which a large batch would otherwise push out of the processor's cache.
#[derive(Default)]
pub(crate) struct Flights(DashMap<Name, Vec<Flight>, RandomState>);

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Class(u64);

/// A result, and which calls may have it.
#[derive(Clone)]
pub(crate) struct Landing {
    pub(crate) value: AnyValue,
    pub(crate) is_stale: bool,
    /// A call that began at or after this may follow a write that the value predates.
    pub(crate) good_before: Instant,
}

impl Landing {
    /// A result that no store has vouched for suits only the calls that began before its load.
    pub(crate) fn unconfirmed(value: AnyValue, load_began: Instant) -> Self {
        Self { value, is_stale: false, good_before: load_began }
    }
}

struct Flight {
    class: Class,
    seats: usize,
    tickets: u64,
    leader: Option<u64>,
    landing: Option<Landing>,
    sleepers: Slab<Arc<Notify>>,
    /// The last result, or the last time that patience ran out.
    waiting_since: Instant,
    was_overdue: bool,
    /// Rounds of loads that have failed in a row.
    failures: u32,
    /// How many more callers may load at once without the lock.
    spare: usize,
    obstacle: Option<Obstacle>,
}

/// What the leader last found in its way.
enum Obstacle {
    Lock(Head),
    Mark { until: Instant },
}

/// One caller's place in a flight. It must be given back to [`Flights::leave`].
pub(crate) struct Seat {
    class: Class,
    ticket: u64,
    sleeper: Option<usize>,
    /// The failures before this caller's attempt, so that a round counts once.
    round: u32,
    loads_under_mark: bool,
}

pub(crate) enum Turn {
    Take(Landing),
    Lead,
    /// Load although another caller may hold the lock.
    Overtake {
        is_overdue: bool,
    },
    Wait {
        until: Instant,
    },
}

pub(crate) enum Ending {
    Landed(Landing),
    Failed,
    Left,
}

/// The caller's side of a turn.
pub(crate) struct Caller<'a> {
    pub(crate) began: Instant,
    pub(crate) patience: Duration,
    /// Made only when the caller first has to wait.
    pub(crate) alarm: &'a mut Option<Arc<Notify>>,
}

impl Flights {
    pub(crate) fn class(&self, traits: impl Hash) -> Class {
        Class(self.0.hasher().hash_one(traits))
    }

    pub(crate) fn join(&self, key: &Name, class: Class, caller: &mut Caller<'_>) -> (Seat, Turn) {
        let mut flights = self.0.entry(key.clone()).or_insert_with(|| Vec::with_capacity(1));
        let index = flights.iter().position(|flight| flight.class == class).unwrap_or_else(|| {
            flights.push(Flight::new(class, caller.began));
            flights.len() - 1
        });
        let flight = &mut flights[index];
        flight.seats += 1;
        flight.tickets += 1;
        let mut seat = Seat {
            class,
            ticket: flight.tickets,
            sleeper: None,
            round: 0,
            loads_under_mark: false,
        };
        let turn = flight.turn(&mut seat, caller);
        (seat, turn)
    }

    pub(crate) fn turn(&self, key: &Name, seat: &mut Seat, caller: &mut Caller<'_>) -> Turn {
        self.with(key, seat.class, |flight| flight.turn(seat, caller))
    }

    /// The leader found this lock. It either waits or overtakes, and then no longer leads.
    pub(crate) fn meet_lock(
        &self,
        key: &Name,
        seat: &mut Seat,
        lock: Head,
        patience: Duration,
    ) -> Turn {
        self.with(key, seat.class, |flight| {
            // One lock after another, with no value between, means that loads fail elsewhere.
            if matches!(&flight.obstacle, Some(Obstacle::Lock(last)) if *last != lock) {
                flight.count_failure();
                flight.wake();
            }
            flight.obstacle = Some(Obstacle::Lock(lock));
            let turn = flight.overtake_or_wait(seat, patience);
            if matches!(turn, Turn::Overtake { .. }) {
                flight.resign(seat);
            }
            turn
        })
    }

    /// The caller found a write mark. Returns until when to wait for it, unless the flight has
    /// waited long enough.
    pub(crate) fn meet_mark(&self, key: &Name, seat: &mut Seat) -> Option<Instant> {
        self.with(key, seat.class, |flight| {
            let now = Instant::now();
            let until = match flight.obstacle {
                Some(Obstacle::Mark { until }) => until,
                _ => now + MARK_PATIENCE,
            };
            flight.obstacle = Some(Obstacle::Mark { until });
            seat.loads_under_mark = until <= now;
            (now < until).then_some(until)
        })
    }

    pub(crate) fn is_alone(&self, key: &Name, seat: &Seat) -> bool {
        self.with(key, seat.class, |flight| flight.seats == 1)
    }

    pub(crate) fn meet_nothing(&self, key: &Name, seat: &Seat) {
        self.with(key, seat.class, |flight| flight.obstacle = None);
    }

    pub(crate) fn resign(&self, key: &Name, seat: &Seat) {
        self.with(key, seat.class, |flight| flight.resign(seat));
    }

    /// The running load of this key can no longer store, so its followers should not wait for it.
    pub(crate) fn depose(&self, key: &Name) {
        for flight in self.0.get_mut(key).iter_mut().flat_map(|flights| flights.iter_mut()) {
            flight.depose();
        }
    }

    #[expect(clippy::needless_pass_by_value, reason = "a seat is given back only once")]
    pub(crate) fn leave(&self, key: &Name, seat: Seat, ending: Ending) {
        self.0.remove_if_mut(key, |_, flights| {
            let index = index_of(flights, seat.class);
            if flights[index].seats > 1 {
                flights[index].leave(&seat, ending);
            } else {
                flights.swap_remove(index);
            }
            flights.is_empty()
        });
    }

    pub(crate) fn shrink(&self) {
        self.0.shrink_to_fit();
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    fn with<T>(&self, key: &Name, class: Class, act: impl FnOnce(&mut Flight) -> T) -> T {
        let mut flights = self.0.get_mut(key).expect("a seat keeps its flight alive");
        let index = index_of(&flights, class);
        act(&mut flights[index])
    }
}

fn index_of(flights: &[Flight], class: Class) -> usize {
    flights.iter().position(|flight| flight.class == class).expect("a seat keeps its flight alive")
}

impl Flight {
    fn new(class: Class, now: Instant) -> Self {
        Self {
            class,
            seats: 0,
            tickets: 0,
            leader: None,
            landing: None,
            sleepers: Slab::new(),
            waiting_since: now,
            was_overdue: false,
            failures: 0,
            spare: 0,
            obstacle: None,
        }
    }

    fn turn(&mut self, seat: &mut Seat, caller: &mut Caller<'_>) -> Turn {
        if let Some(landing) =
            self.landing.as_ref().filter(|landing| caller.began < landing.good_before)
        {
            return Turn::Take(landing.clone());
        }
        if self.leader.is_none() {
            (self.leader, seat.round) = (Some(seat.ticket), self.failures);
            return Turn::Lead;
        }
        seat.sleeper.get_or_insert_with(|| {
            self.sleepers.insert(caller.alarm.get_or_insert_default().clone())
        });
        self.overtake_or_wait(seat, caller.patience)
    }

    fn overtake_or_wait(&mut self, seat: &mut Seat, patience: Duration) -> Turn {
        seat.round = self.failures;
        let (now, until) = (Instant::now(), self.waiting_since + patience);
        if self.spare > 0 {
            self.spare -= 1;
            Turn::Overtake { is_overdue: false }
        } else if until <= now {
            (self.waiting_since, self.was_overdue) = (now, true);
            Turn::Overtake { is_overdue: true }
        } else {
            Turn::Wait { until }
        }
    }

    fn leave(&mut self, seat: &Seat, ending: Ending) {
        self.seats -= 1;
        if let Some(sleeper) = seat.sleeper {
            self.sleepers.remove(sleeper);
        }
        match ending {
            Ending::Landed(landing) => {
                if self.landing.as_ref().is_none_or(|last| last.good_before <= landing.good_before)
                {
                    self.landing = Some(landing);
                }
                (self.failures, self.spare, self.was_overdue) = (0, 0, false);
                self.waiting_since = Instant::now();
                self.obstacle.take_if(|_| !seat.loads_under_mark);
                // If the leader is another caller, it has been overtaken and may be hung.
                self.depose();
            }
            Ending::Failed if seat.round == self.failures => {
                self.count_failure();
                self.leader.take_if(|leader| *leader == seat.ticket);
                self.wake();
            }
            Ending::Failed | Ending::Left => self.resign(seat),
        }
    }

    /// Errors cannot be shared, so lasting failure would otherwise be a queue: 1, 2, 4… callers
    /// load together. One of them is the lock's holder, unless that one is hung.
    fn count_failure(&mut self) {
        let together = 1 << self.failures.min(20);
        self.failures += 1;
        self.spare = together - usize::from(!self.was_overdue);
    }

    fn resign(&mut self, seat: &Seat) {
        if self.leader == Some(seat.ticket) {
            self.depose();
        }
    }

    fn depose(&mut self) {
        self.leader = None;
        self.wake();
    }

    fn wake(&self) {
        for (_, sleeper) in &self.sleepers {
            sleeper.notify_one();
        }
    }
}
