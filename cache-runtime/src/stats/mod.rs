//! What the cache has done, for people to read.

mod causes;
mod counters;
mod table;
mod trace;
mod writes;

use std::collections::BTreeMap;
use std::time::Duration;

pub use self::causes::LoadCauses;
pub(crate) use self::causes::{Cause, Expiries};
pub(crate) use self::counters::{Counters, Event, Templates, Timed};
pub(crate) use self::trace::Trace;
pub(crate) use self::writes::{DIRECT, WriteStats};
use crate::store::Mode;

/// A snapshot from [`Cache::stats`](crate::Cache::stats). It prints as a table.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// How the cache is working.
    pub mode: Mode,
    /// The estimated size of the local copies.
    pub local_bytes: u64,
    /// Evictions and Bloom inserts that wait to be sent.
    pub queued_evictions: usize,
    /// Evictions, since the start, that Redis did not confirm at the first try.
    pub unconfirmed_evictions: u64,
    /// Keys being read from the store or loaded, and background refreshes.
    pub loads_in_progress: usize,
    /// The counters of each key template that has been used.
    pub templates: BTreeMap<&'static str, TemplateStats>,
}

/// The counters of one key template. A batch counts once per id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TemplateStats {
    /// Fresh values served from a local copy.
    pub local_hits: u64,
    /// Fresh values read from the store.
    pub redis_hits: u64,
    /// Values served past their `ttl`.
    pub stale_hits: u64,
    /// Hits, of any of the three kinds, on `None` or an empty collection.
    pub empties: u64,
    /// Runs of the body, refreshes included.
    pub loads: u64,
    /// Calls that waited for another caller, or for a write.
    pub waits: u64,
    /// Values not stored because they are too large or do not survive the round trip.
    pub refused: u64,
    /// Ids that a Bloom filter ruled out.
    pub bloom_rejections: u64,
    /// Reads and stores that Redis failed. The body's own errors do not count.
    pub errors: u64,
    /// Calls that skipped the cache: in a transaction, in `bypass(..)`, after an uncommitted write,
    /// inside their own key's load or write, or with a key that cannot be rendered.
    pub uncached: u64,
    /// Calls that ran their bodies because another program's data is at their key.
    pub foreign_keys: u64,
    /// Hits that also ran the body, for [`verify`](crate::Builder::verify). They are not `loads`.
    pub verified: u64,
    /// Those of them that found a difference which no write explains.
    pub mismatches: u64,
    /// Keys or tags of this template that writes have evicted.
    pub evictions: u64,
    /// Calls of `#[evict]` and `#[put]` functions, under the first template that each names.
    pub writes: u64,
    /// Why the `loads` were needed.
    pub causes: LoadCauses,
    /// The time in the body, for `loads` and `verified` hits.
    pub load_time: Duration,
    /// The time that calls have waited for another caller, or for a write.
    pub wait_time: Duration,
    /// The time that the cache has added to `writes`.
    pub write_time: Duration,
}

impl Stats {
    /// The counters of a template, as written in the attribute. All zero if it was never used.
    #[must_use]
    pub fn template(&self, template: &str) -> TemplateStats {
        self.templates.get(template).copied().unwrap_or_default()
    }
}

impl TemplateStats {
    /// An estimate of the database's time that was saved: the calls that were answered without the
    /// body, times the body's mean time. It is zero until this process has run the body.
    #[must_use]
    pub fn time_saved(&self) -> Duration {
        let answered = self.local_hits + self.redis_hits + self.stale_hits + self.bloom_rejections;
        let spared = u128::from(answered.saturating_sub(self.verified));
        let runs = u128::from(self.loads + self.verified);
        let micros = (self.load_time.as_micros() * spared).checked_div(runs).unwrap_or(0);
        Duration::from_micros(micros.try_into().unwrap_or(u64::MAX))
    }

    const TIMES: [&str; 3] = ["load", "wait", "write"];

    const NAMES: [&str; 15] = [
        "local_hits",
        "redis_hits",
        "stale_hits",
        "empties",
        "loads",
        "waits",
        "refused",
        "bloom_rejections",
        "errors",
        "uncached",
        "foreign_keys",
        "verified",
        "mismatches",
        "evictions",
        "writes",
    ];

    fn counts(self) -> [u64; Self::NAMES.len()] {
        [
            self.local_hits,
            self.redis_hits,
            self.stale_hits,
            self.empties,
            self.loads,
            self.waits,
            self.refused,
            self.bloom_rejections,
            self.errors,
            self.uncached,
            self.foreign_keys,
            self.verified,
            self.mismatches,
            self.evictions,
            self.writes,
        ]
    }
}
