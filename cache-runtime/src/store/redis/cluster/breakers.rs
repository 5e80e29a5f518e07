//! A breaker for each primary. Without one, every call for a silent node's keys would wait out the
//! timeout, and every call for a dead node's would stop the client to fetch the layout again.
//!
//! Only learning who the node is closes a breaker. An answer to a step would not do: the client may
//! have sent that step on to a replica that has taken over, and that lacks evictions.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use redis::cluster_routing::Slot;

use super::Layout;
use crate::base::time::Instant;

/// Failures in a row after which a node is passed over.
const STRIKES: u32 = 3;
/// Enough to find a key for a node that has a single slot.
const MOST_TRIES: u32 = 1 << 19;

/// A slot that has moved keeps its first primary's breaker.
#[derive(Default)]
pub(super) struct Breakers {
    places: foldhash::HashMap<Slot, usize>,
    all: Vec<Breaker>,
}

impl Breakers {
    pub(super) fn new(layout: &Layout) -> Self {
        Self {
            places: layout.owners().collect(),
            all: layout.primaries().iter().map(|_| Breaker::default()).collect(),
        }
    }

    pub(super) fn of(&self, key: &[u8]) -> Option<&Breaker> {
        self.all.get(*self.places.get(&Slot::for_key(key))?)
    }

    pub(super) fn any_is_open(&self) -> bool {
        self.all.iter().any(Breaker::is_open)
    }

    /// A key with this start for each primary that can have one.
    pub(super) fn key_for_each(&self, start: &[u8]) -> Vec<Vec<u8>> {
        let key = |number: u32| [start, itoa::Buffer::new().format(number).as_bytes()].concat();
        // Braces in the prefix put every key in one slot.
        let tries = if Slot::for_key(key(0)) == Slot::for_key(key(1)) { 1 } else { MOST_TRIES };
        let mut keys = BTreeMap::new();
        for key in (0..tries).map(key) {
            if let Some(place) = self.places.get(&Slot::for_key(&key)) {
                keys.entry(place).or_insert(key);
            }
            if keys.len() == self.all.len() {
                break;
            }
        }
        keys.into_values().collect()
    }
}

/// Holds the failures since the last answer, if there are any.
#[derive(Default)]
pub(super) struct Breaker(Mutex<Option<Failures>>);

struct Failures {
    strikes: u32,
    first: Instant,
    latest: Instant,
    /// The breaker is open, but the node has answered a probe.
    is_back: bool,
}

impl Failures {
    fn since(first: Instant) -> Self {
        Self { strikes: 0, first, latest: first, is_back: false }
    }
}

impl Breaker {
    pub(super) fn is_open(&self) -> bool {
        self.0.lock().as_ref().is_some_and(|failures| failures.strikes >= STRIKES)
    }

    /// Whether it is open, and the node has not answered a probe either.
    pub(super) fn is_silent(&self) -> bool {
        self.0.lock().as_ref().is_some_and(|it| it.strikes >= STRIKES && !it.is_back)
    }

    pub(super) fn note_return(&self) {
        if let Some(failures) = &mut *self.0.lock() {
            failures.is_back = true;
        }
    }

    /// Returns since when the node had been failing, if it had.
    pub(super) fn answered(&self) -> Option<Instant> {
        let mut failures = self.0.lock();
        let first = failures.as_ref()?.first;
        failures.take_if(|failures| failures.strikes < STRIKES);
        Some(first)
    }

    /// Commands that were in flight together count once.
    pub(super) fn failed(&self, sent: Instant) {
        let mut failures = self.0.lock();
        let failures = failures.get_or_insert(Failures::since(sent));
        if failures.strikes < STRIKES && sent >= failures.latest {
            failures.strikes += 1;
            failures.latest = Instant::now();
        }
    }

    pub(super) fn open(&self) {
        let mut failures = self.0.lock();
        let failures = failures.get_or_insert(Failures::since(Instant::now()));
        (failures.strikes, failures.is_back) = (STRIKES, false);
    }

    /// Returns since when the node had been failing, if the breaker was open.
    pub(super) fn close(&self) -> Option<Instant> {
        self.0.lock().take().filter(|it| it.strikes >= STRIKES).map(|failures| failures.first)
    }
}
