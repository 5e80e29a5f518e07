//! Judges a history by the promises. What a check excuses is a limit that the manual states.

mod freshness;
mod loads;
mod reports;
mod values;
mod waits;

use super::history::{Caller, History, Span, Trouble, TroubleKind};
use super::schema::Millis;
use crate::format::raw_key::RawKey;

// What the manual says of the default settings. They are not taken from the code that is judged.
const LEASE: Millis = 250;
/// How long reads may skip the cache after an outage.
const PAUSE: Millis = 2_000;
const COPY_LIFE_WITHOUT_PUSHES: Millis = 1_000;
const TIMEOUT: Millis = 250;
const LOCK_TTL: Millis = 3_000;
const WAIT: Millis = 10_000;
/// The longest pause before a queued or repeated eviction is tried again.
const RETRY: Millis = 1_100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Promise {
    OneLoad,
    NoStaleRead,
    NoHiddenRow,
    HitEqualsLoad,
    NoUncommittedRow,
    CallsNeverFail,
    BoundedWaits,
    NothingLeftOver,
    NoFalseReport,
}

#[derive(Debug)]
pub(super) struct Violation {
    pub(super) promise: Promise,
    pub(super) evidence: String,
}

/// The violations, and how much there was to judge.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) violations: Vec<Violation>,
    /// Reads that began after a write had to be visible.
    pub(super) reads_after_writes: u64,
    /// Loads after which another would have been a violation, and that another call relied on.
    pub(super) shared_loads: u64,
}

pub(super) fn check(history: &History) -> Findings {
    let mut findings = Findings::default();
    values::check(history, &mut findings);
    freshness::check(history, &mut findings);
    loads::check(history, &mut findings);
    waits::check(history, &mut findings);
    reports::check(history, &mut findings);
    for panic in &history.panics {
        findings.add(Promise::CallsNeverFail, panic.clone());
    }
    for leftover in &history.leftovers {
        findings.add(Promise::NothingLeftOver, leftover.clone());
    }
    findings
}

impl Findings {
    fn add(&mut self, promise: Promise, evidence: String) {
        self.violations.push(Violation { promise, evidence });
    }
}

impl History {
    /// The longest that so many round trips take on a healthy link.
    fn round_trips(&self, count: u64) -> Millis {
        count * (2 * self.latency + 1)
    }

    /// The longest that an eviction takes on a healthy link, if it loses its mark once.
    fn eviction_time(&self) -> Millis {
        self.round_trips(4) + 2 * self.notice_time()
    }

    /// The longest from the marks to the last answer on healthy links. The notice may have to wait
    /// for an update of the record that is on its way.
    fn notice_time(&self) -> Millis {
        self.round_trips(3)
    }

    /// Whether a notice in this span may have to wait for a lease to end.
    fn may_lack_answers(&self, span: Span) -> bool {
        let was_recent =
            |cause: Span| cause.extended(2 * LEASE + self.round_trips(4)).overlaps(span);
        self.troubles.iter().any(|trouble| was_recent(trouble.span))
            || self.generations.iter().any(|at| was_recent(Span { from: *at, to: *at }))
    }

    /// The span, made longer by what so many notices may have to wait for.
    fn with_missing_answers(&self, span: Span, notices: u64) -> Span {
        let longer = span.extended(notices * (LEASE + 1));
        if self.may_lack_answers(self.with_stalls(span)) { longer } else { span }
    }

    /// The span, made longer by each stall that it meets.
    fn with_stalls(&self, span: Span) -> Span {
        let stalls = self.troubles.iter().filter(|trouble| trouble.kind == TroubleKind::Stalled);
        stalls.fold(span, |span, stall| {
            if span.overlaps(stall.span) { span.extended(stall.span.length()) } else { span }
        })
    }

    fn failed_steps(&self, keys: &[RawKey]) -> impl Iterator<Item = &Trouble> {
        self.troubles.iter().filter(move |trouble| trouble.is_failed_step(keys))
    }

    fn has_dropped(&self, keys: &[RawKey], span: Span) -> bool {
        self.dropped_keys.iter().any(|(key, at)| span.contains(*at) && keys.contains(key))
            || self.replacements.iter().any(|replacement| span.contains(replacement.lost.to))
    }

    fn park_of(&self, caller: Caller) -> Option<Span> {
        self.parks.iter().find(|(parked, _)| *parked == caller).map(|(_, span)| *span)
    }
}

impl Trouble {
    fn is_failed_step(&self, keys: &[RawKey]) -> bool {
        matches!(&self.kind, TroubleKind::StepFailed(key) if keys.contains(key))
    }
}
