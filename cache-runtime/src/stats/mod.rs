//! What the cache has done, for people to read.

mod counters;

use std::collections::BTreeMap;
use std::fmt;

pub(crate) use self::counters::{Counters, Event, Templates};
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
}

impl Stats {
    /// The counters of a template, as written in the attribute. All zero if it was never used.
    #[must_use]
    pub fn template(&self, template: &str) -> TemplateStats {
        self.templates.get(template).copied().unwrap_or_default()
    }
}

impl TemplateStats {
    const NAMES: [&str; 11] = [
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
        ]
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { mode, local_bytes, queued_evictions, templates, .. } = self;
        writeln!(
            out,
            "mode {mode:?}, {local_bytes} local bytes, {queued_evictions} queued evictions"
        )?;
        let heading = ("template", TemplateStats::NAMES.map(String::from));
        let counts = templates
            .iter()
            .map(|(template, stats)| (*template, stats.counts().map(|count| count.to_string())));
        let rows: Vec<_> = std::iter::once(heading).chain(counts).collect();
        let first_width =
            rows.iter().map(|(template, _)| template.chars().count()).max().unwrap_or(0);
        for (template, cells) in &rows {
            write!(out, "{template:first_width$}")?;
            for (column, cell) in cells.iter().enumerate() {
                let width = rows.iter().map(|(_, cells)| cells[column].len()).max().unwrap_or(0);
                write!(out, "  {cell:>width$}")?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
