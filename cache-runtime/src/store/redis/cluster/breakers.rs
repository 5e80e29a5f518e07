//! A breaker for each primary. Without one, every call for a silent node's keys would wait out the
//! timeout, and every call for a dead node's would stop the client to fetch the layout again.
//!
//! Only learning who the node is closes a breaker. An answer to a step would not do: the client may
//! have sent that step on to a replica that has taken over, and that lacks evictions.

use std::collections::BTreeMap;

use parking_lot::{Mutex, RwLock};
use redis::cluster_routing::Slot;

use super::layout::{Address, Layout};
use crate::base::time::Instant;

/// Failures in a row after which a node is passed over.
const STRIKES: u32 = 3;
/// Enough to find a key for a node that has a single slot.
const MOST_TRIES: u32 = 1 << 19;

#[derive(Default)]
pub(super) struct Breakers {
    /// In the order of [`Layout::primaries`].
    all: Vec<Breaker>,
    slots: RwLock<Slots>,
}

#[derive(Default)]
struct Slots {
    layout: Layout,
    /// Of each slot's breaker.
    places: foldhash::HashMap<Slot, usize>,
}

impl Breakers {
    pub(super) fn new(layout: Layout) -> Self {
        let closed =
            |address: &Address| Breaker { address: address.clone(), failures: Mutex::default() };
        let all = layout.primaries().into_iter().map(closed).collect();
        Self { all, slots: RwLock::new(layout.into()) }
    }

    /// Gives each slot that has moved its new primary's breaker. Under the old one, its keys could be
    /// read from a node that has not been identified, and could not be evicted from a healthy one.
    ///
    /// Returns false, and changes nothing, if the layout has other primaries.
    pub(super) fn follow(&self, layout: Layout) -> bool {
        let is_same = layout.primaries().into_iter().eq(self.all.iter().map(|it| &it.address));
        if is_same && self.slots.read().layout != layout {
            let slots = layout.into();
            *self.slots.write() = slots;
        }
        is_same
    }

    pub(super) fn of(&self, key: &[u8]) -> Option<&Breaker> {
        self.all.get(self.place_of(key)?)
    }

    pub(super) fn any_is_open(&self) -> bool {
        self.all.iter().any(Breaker::is_open)
    }

    /// Each primary that can have a key with this start, and such a key.
    pub(super) fn with_keys(
        &self,
        start: &[u8],
    ) -> impl Iterator<Item = (Vec<u8>, &Breaker)> + use<'_> {
        let key = |number: u32| [start, itoa::Buffer::new().format(number).as_bytes()].concat();
        // Braces in the prefix put every key in one slot.
        let tries = if Slot::for_key(key(0)) == Slot::for_key(key(1)) { 1 } else { MOST_TRIES };
        let mut keys = BTreeMap::new();
        for key in (0..tries).map(key) {
            if let Some(place) = self.place_of(&key) {
                keys.entry(place).or_insert(key);
            }
            if keys.len() == self.all.len() {
                break;
            }
        }
        keys.into_iter().map(|(place, key)| (key, &self.all[place]))
    }

    fn place_of(&self, key: &[u8]) -> Option<usize> {
        self.slots.read().places.get(&Slot::for_key(key)).copied()
    }
}

impl From<Layout> for Slots {
    fn from(layout: Layout) -> Self {
        Self { places: layout.owners().collect(), layout }
    }
}

pub(super) struct Breaker {
    pub(super) address: Address,
    /// Those since the last answer.
    failures: Mutex<Option<Failures>>,
}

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
        self.failures.lock().as_ref().is_some_and(|failures| failures.strikes >= STRIKES)
    }

    /// Whether it is open, and the node has not answered a probe either.
    pub(super) fn is_silent(&self) -> bool {
        self.failures.lock().as_ref().is_some_and(|it| it.strikes >= STRIKES && !it.is_back)
    }

    pub(super) fn note_return(&self) {
        if let Some(failures) = &mut *self.failures.lock() {
            failures.is_back = true;
        }
    }

    /// Returns since when the node had been failing, if it had.
    pub(super) fn answered(&self) -> Option<Instant> {
        let mut failures = self.failures.lock();
        let first = failures.as_ref()?.first;
        failures.take_if(|failures| failures.strikes < STRIKES);
        Some(first)
    }

    /// Commands that were in flight together count once.
    pub(super) fn failed(&self, sent: Instant) {
        let mut failures = self.failures.lock();
        let failures = failures.get_or_insert(Failures::since(sent));
        if failures.strikes < STRIKES && sent >= failures.latest {
            failures.strikes += 1;
            failures.latest = Instant::now();
        }
    }

    pub(super) fn open(&self) {
        let mut failures = self.failures.lock();
        let failures = failures.get_or_insert(Failures::since(Instant::now()));
        (failures.strikes, failures.is_back) = (STRIKES, false);
    }

    /// Returns since when the node had been failing, if the breaker was open.
    pub(super) fn close(&self) -> Option<Instant> {
        self.failures
            .lock()
            .take()
            .filter(|it| it.strikes >= STRIKES)
            .map(|failures| failures.first)
    }
}
