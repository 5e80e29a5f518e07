//! How far this process knows the feed to have come, and whether it trusts the tables' entries.

use std::fmt;
use std::time::Duration;

use cache_runtime::external::SourceTrust;
use tokio::time::Instant;

use crate::error::Error;

/// What a feed has done in this process, and how far behind it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Every commit older than this is known to be evicted. It is below the poll interval when idle.
    pub lag: Duration,
    /// The changes that waited in the outbox at the last look, counted up to 100,000.
    pub backlog: usize,
    /// Whether this process serves the tables' entries. If not, it reads them uncached.
    pub is_trusted: bool,
    /// The changes that this process has evicted.
    pub changes: u64,
    /// The templates that it has cleared as a whole, as after `TRUNCATE`.
    pub clears: u64,
    /// The polls and syncs that failed.
    pub errors: u64,
}

pub(crate) struct Status {
    trust: SourceTrust,
    max_lag: Duration,
    /// Every commit before this has been evicted.
    evicted_until: Instant,
    /// While the triggers do not match, an empty outbox proves nothing.
    mismatch: Option<Error>,
    /// Why the last pass failed.
    error: Option<Error>,
    counts: Stats,
}

impl Status {
    pub(crate) fn new(trust: SourceTrust, max_lag: Duration) -> Self {
        let (mismatch, error, counts) = Default::default();
        Self { trust, max_lag, evicted_until: Instant::now(), mismatch, error, counts }
    }

    /// Everything that was in the outbox at `time` has been evicted.
    pub(crate) fn caught_up(&mut self, time: Instant) {
        self.counts.backlog = 0;
        self.advance(time);
    }

    /// The oldest change in the outbox was written at `time`.
    ///
    /// This keeps trust but never restores it. What ends a doubt is often a change that clears a
    /// table, which is young although the entries that it will clear have been stale for long.
    pub(crate) fn saw_oldest(&mut self, time: Instant) {
        if self.trust.holds() {
            self.advance(time);
        }
    }

    fn advance(&mut self, time: Instant) {
        if self.mismatch.is_none() {
            self.evicted_until = self.evicted_until.max(time);
            self.trust.extend(self.evicted_until + self.max_lag);
        }
    }

    pub(crate) fn distrust(&self) {
        self.trust.revoke();
    }

    pub(crate) fn set_mismatch(&mut self, mismatch: Option<String>) {
        self.mismatch = mismatch.map(Error::Mismatch);
        if self.mismatch.is_some() {
            self.distrust();
        }
    }

    pub(crate) fn set_backlog(&mut self, backlog: usize) {
        self.counts.backlog = backlog;
    }

    pub(crate) fn count(&mut self, changes: usize, clears: usize) {
        self.counts.changes += changes as u64;
        self.counts.clears += clears as u64;
    }

    /// Records how a pass ended. One that has drained the outbox still fails while triggers are missing.
    pub(crate) fn end_pass(&mut self, error: Option<Error>) -> Result<(), Error> {
        self.error = error.or_else(|| self.mismatch.clone());
        // The feed's schema may be gone, and its triggers with it.
        if matches!(self.error, Some(Error::Mismatch(_))) {
            self.distrust();
        }
        self.counts.errors += u64::from(self.error.is_some());
        self.error.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn stop(&mut self) {
        self.error = Some(Error::Stopped);
        self.trust.end();
    }

    pub(crate) fn stats(&self) -> Stats {
        let (lag, is_trusted) = (self.evicted_until.elapsed(), self.trust.holds());
        Stats { lag, is_trusted, ..self.counts.clone() }
    }

    pub(crate) fn health(&self) -> Result<(), Error> {
        let behind = || (!self.trust.holds()).then(|| Error::Behind(self.evicted_until.elapsed()));
        self.error.clone().or_else(behind).map_or(Ok(()), Err)
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { lag, backlog, is_trusted, changes, clears, errors } = self;
        let trust = if *is_trusted { "trusted" } else { "not trusted" };
        write!(
            formatter,
            "{trust}, lag {lag:.0?}, backlog {backlog}, {changes} changes, {clears} clears, {errors} errors"
        )
    }
}
