//! `verify` reports no difference that a write's own eviction explains.

use super::freshness::was_marked;
use super::{Findings, Promise};
use crate::simulation::history::{Commit, Ending, History, Span, WriteRecord};
use crate::simulation::schema::Millis;

/// How long a write that evicts only after its commit may take over that.
const GRACE: Millis = 50;

pub(super) fn check(history: &History, findings: &mut Findings) {
    for template in &history.mismatches {
        let may_leave_stale_entry = |write: &WriteRecord| {
            write.writer.table() == template.table()
                && write.commit.is_some_and(|commit| !is_covered(history, write, commit))
        };
        if history.replacements.is_empty() && !history.writes.iter().any(may_leave_stale_entry) {
            let evidence =
                format!("{template:?} was reported, but every write of it evicted in time");
            findings.add(Promise::NoFalseReport, evidence);
        }
    }
}

fn is_covered(history: &History, write: &WriteRecord, commit: Commit) -> bool {
    let is_prompt = write.ending == Ending::Succeeded
        && !write.was_queued
        && Span { from: commit.at, to: write.span.to }.length() < GRACE
        && commit.at < write.span.to
        && !commit.follows_error
        && write.own_ending == Ending::Succeeded;
    is_prompt || was_marked(history, write, commit)
}
