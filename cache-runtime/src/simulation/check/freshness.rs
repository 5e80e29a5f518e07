//! No stale read and no hidden row: from some moment on, every call must see a commit.

use super::{COPY_LIFE_WITHOUT_PUSHES, Findings, LEASE, LOCK_TTL, PAUSE, Promise, RETRY};
use crate::format::raw_key::RECORD;
use crate::simulation::history::{
    Commit, Ending, History, LoadRecord, Moment, ReadRecord, Replacement, Span, TroubleKind,
    WriteRecord,
};
use crate::simulation::schema::{Millis, Table, Template, Writer};

/// No scenario commits later than this after its write.
const LAST_COVERED: Millis = 60_000;

/// A call that begins after this must see the commit.
#[derive(Clone, Copy, Debug)]
struct Due {
    in_own_process: Moment,
    elsewhere: Moment,
    /// An entry that is built on another key may be due later still.
    for_derived: Moment,
}

pub(super) fn check(history: &History, findings: &mut Findings) {
    let commits = history.writes.iter().filter_map(|write| {
        write.commit.map(|commit| (write, commit.version, due(history, write, commit)))
    });
    let commits: Vec<_> = commits.collect();
    for read in &history.reads {
        let (Some(Ok(rows)), table) = (&read.result, read.template.table()) else { continue };
        let is_due = |(write, _, due): &&(&WriteRecord, u32, Due)| {
            let is_own = write.caller.process == read.caller.process;
            read.ids.contains(&write.id)
                && read.span.from > if is_own { due.in_own_process } else { due.elsewhere }
                && (read.template != Template::Derived || read.span.from > due.for_derived)
                && write.writer.table() == table
                && !may_share_older_load(history, read, write)
                && !may_meet_undone_eviction(history, read, write)
                && !may_miss_clear(history, read, write)
        };
        let mut due = commits.iter().filter(is_due).peekable();
        findings.reads_after_writes += u64::from(due.peek().is_some());
        let seen = |id| rows.iter().find(|row| row.id == id).map_or(0, |row| row.version);
        if let Some((write, _, due)) = due.find(|(write, version, _)| seen(write.id) < *version) {
            let promise =
                if table == Table::Members { Promise::NoHiddenRow } else { Promise::NoStaleRead };
            findings.add(promise, format!("{read:?}\n  misses {write:?}\n  {due:?}"));
        }
    }
}

fn due(history: &History, write: &WriteRecord, commit: Commit) -> Due {
    let ended = write.span.to;
    let everywhere = |at| Due { in_own_process: at, elsewhere: at, for_derived: at };
    if is_unreported(write) {
        return everywhere(Moment::NEVER);
    }
    if was_marked(history, write, commit) {
        // A cancelled write has not waited for the answers. Its notice may not even have left, and
        // then only a push or a short life ends the copies.
        let ended = match write.ending == Ending::Cancelled || write.was_queued {
            true if history.may_lack_answers(write.span.extended(history.notice_time())) => {
                ended.plus(COPY_LIFE_WITHOUT_PUSHES)
            }
            true => ended.plus(history.notice_time()),
            false => ended,
        };
        return everywhere(ended.max(commit.at));
    }
    let due = if commit.at < ended && !commit.follows_error && evicts_before_it_returns(write) {
        let elsewhere = if write.was_queued { recovery(history, write, ended) } else { ended };
        Due { elsewhere, ..everywhere(ended) }
    } else {
        everywhere(next_repeat(history, write, commit.at))
    };
    // While the writer reaches the derived key but not its base, other processes refill the one from
    // the other. That lasts until the first repeat after the base has been evicted.
    let (base, until_due) =
        (Template::Base.key(write.id), Span { to: due.elsewhere, ..write.span });
    let is_split = history.troubles.iter().any(|trouble| {
        trouble.process == write.caller.process
            && trouble.kind == TroubleKind::Refused(base.clone())
            && trouble.span.overlaps(until_due)
    });
    if is_split {
        Due { for_derived: next_repeat(history, write, due.elsewhere), ..due }
    } else {
        due
    }
}

/// What happens t after a write has ended is evicted within a second, or within 3t.
fn next_repeat(history: &History, write: &WriteRecord, after: Moment) -> Moment {
    let delay = (3 * after.since(write.span.to).min(LAST_COVERED)).max(1000);
    let due = write.span.to.max(after).plus(delay + 2 * history.eviction_time());
    recovery(history, write, history.with_missing_answers(Span { to: due, ..write.span }, 4).to)
}

/// The cache never learned which row it was. Only a cancellation puts a filter in doubt.
fn is_unreported(write: &WriteRecord) -> bool {
    match write.writer {
        Writer::EvictByHand | Writer::ClearByHand => write.own_ending != Ending::Succeeded,
        Writer::InsertReturning => write.own_ending == Ending::Failed,
        _ => false,
    }
}

/// A cancelled write cannot evict the key that its result would have named. So a load of that key
/// goes on, and a call that joins it may get its old result.
fn may_share_older_load(history: &History, read: &ReadRecord, write: &WriteRecord) -> bool {
    let is_older = |load: &LoadRecord| {
        load.template == read.template
            && load.ids.contains(&write.id)
            && write.commit.is_some_and(|commit| load.span.from < commit.at)
            && read.span.from < load.span.to.plus(history.round_trips(1))
    };
    write.writer == Writer::InsertReturning
        && write.own_ending == Ending::Cancelled
        && history.loads.iter().any(is_older)
}

/// A failover has undone the eviction, and the writer cannot reach Redis in time to repeat it.
fn may_meet_undone_eviction(history: &History, read: &ReadRecord, write: &WriteRecord) -> bool {
    history.replacements.iter().any(|Replacement { lost, is_failover }| {
        let trouble = history.troubles.iter().filter(|it| it.process == write.caller.process);
        let away = trouble.fold(lost.to, |until, it| {
            if it.span.from <= until.plus(PAUSE) { until.max(it.span.to) } else { until }
        });
        *is_failover
            && write.span.from < lost.to
            && away > lost.to.plus(PAUSE - 400)
            && (lost.to..away.plus(RETRY)).contains(&read.span.to.min(read.span.from.max(lost.to)))
    })
}

/// A reader that reaches its key but not the record goes by the generations that it last saw.
fn may_miss_clear(history: &History, read: &ReadRecord, write: &WriteRecord) -> bool {
    let record = [RECORD.into()];
    let mut failures = history.failed_steps(&record);
    write.writer == Writer::ClearByHand
        && failures.any(|it| it.process == read.caller.process && it.span.overlaps(read.span))
}

/// Whether the write's marks must have stood from before its body until its commit.
pub(super) fn was_marked(history: &History, write: &WriteRecord, commit: Commit) -> bool {
    let (keys, until_commit) = (write.writer.keys(write.id), Span { to: commit.at, ..write.span });
    let has_seen_response = write.query_time.is_none_or(|time| write.span.length() >= time);
    let held_until = match write.ending {
        // The error ends the marks, even if the write is cancelled while it removes them.
        Ending::Failed | Ending::Cancelled if commit.follows_error && has_seen_response => {
            return false;
        }
        Ending::Succeeded | Ending::Failed => write.span.to,
        // The hold begins before the write's last round trips, which a stall or a park draws out.
        Ending::Open | Ending::Cancelled => {
            let delay = history.park_of(write.caller).map_or(0, Span::length)
                + history.with_stalls(write.span).to.since(write.span.to);
            write.span.to.plus(LOCK_TTL.saturating_sub(history.eviction_time() + delay))
        }
    };
    let was_given_up = write.own_ending == Ending::Cancelled && write.query_time.is_none();
    let is_rebuilt = write.writer.table() == Table::Members
        && history.rebuilds.iter().any(|rebuild| rebuild.overlaps(until_commit));
    let has_failed = history
        .failed_steps(&keys)
        .any(|step| step.process == write.caller.process && step.span.overlaps(until_commit));
    commit.at < held_until
        && !(write.writer.reports_afterwards() || was_given_up || is_rebuilt || has_failed)
        && !history.has_dropped(&keys, until_commit)
}

fn evicts_before_it_returns(write: &WriteRecord) -> bool {
    let is_unawaited = write.writer == Writer::EvictNestedUnawaited
        && write.own_ending == Ending::Failed
        && write.query_time.is_some();
    write.ending != Ending::Cancelled && !is_unawaited
}

/// Puts `due` off for as long as the writer cannot reach the write's keys. After a crash that is
/// for ever.
fn recovery(history: &History, write: &WriteRecord, mut due: Moment) -> Moment {
    let keys = [write.writer.keys(write.id), vec![RECORD.into()]].concat();
    let troubles = history.troubles.iter().filter(|trouble| {
        let is_of_link = matches!(trouble.kind, TroubleKind::Stalled | TroubleKind::Disconnected);
        trouble.process == write.caller.process && (is_of_link || trouble.is_failed_step(&keys))
    });
    let mut spans: Vec<_> = troubles.map(|trouble| trouble.span).collect();
    spans.sort_by_key(|span| span.from);
    for span in spans {
        if span.overlaps(Span { to: due, ..write.span }) {
            due = due.max(span.to.plus(RETRY + 2 * (history.eviction_time() + LEASE)));
        }
    }
    due
}
