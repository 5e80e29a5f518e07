//! Counts what really happened in many runs, so that a scenario cannot quietly stop reaching it.

use std::collections::BTreeMap;
use std::fmt;

use super::check::Findings;
use super::history::{Ending, History, ReadMode, TroubleKind};
use super::schema::{Table, Template};

/// What the links and the caches count, and a long enough sweep must show.
const COUNTED: [&str; 38] = [
    "local hit",
    "Redis hit",
    "expired hit",
    "wait",
    "Bloom rejection",
    "set",
    "patch",
    "delete",
    "repair version",
    "check version",
    "join mark",
    "renew mark",
    "leave mark",
    "hold mark",
    "put",
    "insert into filter",
    "doubt filter",
    "publish filter",
    "found a lock",
    "found a mark",
    "found a value",
    "joined another's slot",
    "rejected",
    "refused",
    "reply after its timeout",
    "dropped lock",
    "dropped mark",
    "dropped value",
    "dropped tag",
    "dropped filter",
    "dropped record",
    "notice",
    "ack",
    "renewal",
    "failover",
    "restart",
    "crash",
    "panicking body",
];

pub(super) struct Coverage(BTreeMap<String, u64>);

impl Coverage {
    pub(super) fn new() -> Self {
        Self(COUNTED.into_iter().map(|name| (name.into(), 0)).collect())
    }

    pub(super) fn add(&mut self, history: &History, findings: &Findings) {
        let History { reads, loads, writes, troubles, .. } = history;
        for (name, count) in &history.counts {
            *self.0.entry((*name).into()).or_default() += count;
        }
        *self.0.entry("read that had to see a write".into()).or_default() +=
            findings.reads_after_writes;
        *self.0.entry("load that had to be shared".into()).or_default() += findings.shared_loads;

        for table in Table::ALL {
            for template in table.templates() {
                self.count(format!("read: {template:?}"), reads, |it| it.template == *template);
            }
            for writer in table.writers() {
                self.count(format!("write: {writer:?}"), writes, |it| it.writer == *writer);
            }
        }
        for mode in [ReadMode::Connection, ReadMode::Refresh, ReadMode::Transaction] {
            self.count(format!("read: {mode:?}"), reads, |it| it.mode == mode);
        }
        for ending in [Ending::Succeeded, Ending::Failed, Ending::Open, Ending::Cancelled] {
            self.count(format!("write: {ending:?}"), writes, |it| it.ending == ending);
        }
        self.count("read: batch", reads, |it| it.ids.len() > 1);
        self.count("read: cancelled", reads, |it| it.result.is_none());
        self.count("read: failed", reads, |it| matches!(it.result, Some(Err(_))));
        self.count("read: value of a put", reads, |read| {
            read.result.iter().flatten().flatten().any(|row| loads[row.load].read.is_none())
        });
        self.count("read: uncommitted row", reads, |read| {
            read.result.iter().flatten().flatten().any(|row| !row.is_committed)
        });
        self.count("read: saved by `stale_if`", loads, |load| {
            let has_value = |read: usize| matches!(reads[read].result, Some(Ok(_)));
            load.template == Template::Fallback
                && load.rows.is_none()
                && load.read.is_some_and(has_value)
        });
        self.count("write: in `transaction(..)`", writes, |it| it.query_time.is_none());
        self.count("write: queued", writes, |it| it.was_queued);
        self.count("write: commit over 4 s late", writes, |write| {
            write.commit.is_some_and(|commit| commit.at.since(write.span.to) > 4000)
        });
        self.count("park", &history.parks, |_| true);
        self.count("stall", troubles, |it| it.kind == TroubleKind::Stalled);
        self.count("disconnect", troubles, |it| it.kind == TroubleKind::Disconnected);
    }

    /// What has happened fewer times than this.
    pub(super) fn rarer_than(&self, times: u64) -> Vec<&str> {
        self.0.iter().filter(|(_, count)| **count < times).map(|(name, _)| &**name).collect()
    }

    fn count<T>(&mut self, name: impl Into<String>, all: &[T], counts: impl Fn(&T) -> bool) {
        *self.0.entry(name.into()).or_default() +=
            all.iter().filter(|it| counts(it)).count() as u64;
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(name, count)| writeln!(out, "{count:>10} {name}"))
    }
}
