//! A breaker for each primary. Without one, every call for a silent node's keys would wait out the
//! timeout, and every call for a dead node's would stop the client to fetch the layout again.

use std::time::Duration;

use parking_lot::Mutex;
use redis::cluster_routing::Slot;
use redis::{Arg, Cmd};

use super::Layout;
use crate::base::time::Instant;

/// Failures in a row after which a node is passed over.
const STRIKES: u32 = 3;
/// One command is let through this often, to find out whether the node is back.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// A slot that has moved keeps its first primary's breaker, which any answer closes.
#[derive(Default)]
pub(super) struct Breakers {
    places: foldhash::HashMap<Slot, usize>,
    breakers: Vec<Breaker>,
}

impl Breakers {
    pub(super) fn new(layout: &Layout) -> Self {
        Self {
            places: layout.owners().collect(),
            breakers: layout.primaries().iter().map(|_| Breaker::default()).collect(),
        }
    }

    pub(super) fn of(&self, command: &Cmd) -> Option<&Breaker> {
        let mut words = command.args_iter();
        let is_script = matches!(words.next()?, Arg::Simple(name) if name.starts_with(b"EVAL"));
        let Arg::Simple(key) = words.nth(if is_script { 2 } else { 0 })? else {
            return None;
        };
        self.breakers.get(*self.places.get(&Slot::for_key(key))?)
    }
}

/// Holds the failures since the last answer, if there are any.
#[derive(Default)]
pub(super) struct Breaker(Mutex<Option<Failures>>);

struct Failures {
    strikes: u32,
    /// The last strike or probe.
    latest: Instant,
}

impl Breaker {
    pub(super) fn admits(&self, now: Instant) -> bool {
        match &mut *self.0.lock() {
            Some(Failures { strikes, latest }) if *strikes >= STRIKES => {
                let is_probe = now >= *latest + PROBE_INTERVAL;
                if is_probe {
                    *latest = now;
                }
                is_probe
            }
            _ => true,
        }
    }

    pub(super) fn answered(&self) {
        *self.0.lock() = None;
    }

    /// Commands that were in flight together count once.
    pub(super) fn failed(&self, sent: Instant) {
        let mut failures = self.0.lock();
        let failures = failures.get_or_insert(Failures { strikes: 0, latest: sent });
        if failures.strikes < STRIKES && sent >= failures.latest {
            failures.strikes += 1;
            failures.latest = Instant::now();
        }
    }
}
