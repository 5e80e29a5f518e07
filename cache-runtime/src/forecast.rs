//! Guesses what a lookup will find from what the template's last ones found. A lookup that is
//! ready for both a value and a gap costs Redis twice as much as one that expects either.

use std::sync::atomic::{AtomicI32, Ordering};

use crate::store::Expect;

/// A wrong guess of a gap costs one local copy.
const MISSES_IN_A_ROW: i32 = 16;
/// So many misses are a scan or a flood. Copies of its values would only push useful ones out, and
/// fill Redis's tracking table. The first of them to be read again ends it.
const SCAN: i32 = 1024;
/// A wrong guess of a value costs a round trip.
const HITS_IN_A_ROW: i32 = 256;

/// Counts entries found in a row upwards, and gaps downwards. A lost update only delays a guess.
#[derive(Default)]
pub(crate) struct Forecast(AtomicI32);

impl Forecast {
    pub(crate) fn expects(&self) -> Expect {
        match self.0.load(Ordering::Relaxed) {
            HITS_IN_A_ROW.. => Expect::Entry,
            streak if streak <= -MISSES_IN_A_ROW => Expect::Gap,
            _ => Expect::Either,
        }
    }

    pub(crate) fn is_scan(&self) -> bool {
        self.0.load(Ordering::Relaxed) <= -SCAN
    }

    pub(crate) fn record(&self, found_entry: bool) {
        let streak = self.0.load(Ordering::Relaxed);
        let next = if found_entry { streak.max(0) + 1 } else { streak.min(0) - 1 };
        // A full streak is not written again, so that threads share it in their caches.
        if (-SCAN..=HITS_IN_A_ROW).contains(&next) {
            self.0.store(next, Ordering::Relaxed);
        }
    }
}
