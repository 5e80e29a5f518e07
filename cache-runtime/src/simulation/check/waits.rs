//! Bounded waits: a call is never idle for long, unless a query that it needs is running.

use super::{Findings, LEASE, LOCK_TTL, Promise, TIMEOUT, WAIT};
use crate::format::raw_key::{self, RawKey};
use crate::simulation::history::{
    History, LoadRecord, Moment, ReadMode, ReadRecord, Span, TroubleKind,
};
use crate::simulation::schema::{FILTER, Millis, Table};

/// For a write's mark, for one poll of a lock, and for the check of a sampled id.
const SHORT_WAITS: Millis = 50 + 64 + 50;
/// For other processes to find that a lock's holder is parked.
const PARKED_WAIT: Millis = 500;

pub(super) fn check(history: &History, findings: &mut Findings) {
    for (index, read) in history.reads.iter().enumerate() {
        if history.park_of(read.caller).is_some() {
            continue;
        }
        for idle in idle_spans(history, (index, read)) {
            if idle.length() > SHORT_WAITS && idle.length() > allowance(history, read, idle) {
                findings.add(Promise::BoundedWaits, format!("idle in {idle:?}: {read:?}"));
            }
        }
    }
    for write in &history.writes {
        let Some(query_time) = write.query_time else { continue };
        // A write inside another doubles the round trips. None of them takes over `timeout`.
        let healthy = Span { to: write.span.from, ..write.span }
            .extended(query_time + 2 * history.eviction_time() + history.round_trips(2));
        let healthy = history.with_missing_answers(healthy, 4);
        let due = history.with_stalls(healthy).to.min(healthy.to.plus(14 * TIMEOUT));
        if write.span.to > due && history.park_of(write.caller).is_none() {
            findings.add(Promise::BoundedWaits, format!("not done by {due:?}: {write:?}"));
        }
    }
}

/// The parts of a read in which no load of its rows is worth waiting for.
fn idle_spans(history: &History, (index, read): (usize, &ReadRecord)) -> Vec<Span> {
    if read.span.length() <= SHORT_WAITS {
        return Vec::new();
    }
    let loads = history.loads.iter().filter(|load| {
        load.span.overlaps(read.span)
            && load.template.table() == read.template.table()
            && load.ids.iter().any(|id| read.ids.contains(id))
    });
    let loads: Vec<_> = loads.filter_map(|load| Some((load, load.read?))).collect();
    let (mut idle, mut from) = (Vec::new(), read.span.from);
    for &(load, loader) in &loads {
        // `wait` starts again at each result in the waiter's process, even one that is too old for it.
        let results = loads.iter().filter(|(other, loader)| {
            history.reads[*loader].caller.process == read.caller.process
                && other.span.to < load.span.to
        });
        let since = results.map(|(other, _)| other.span.to).fold(read.span.from, Ord::max);
        let busy = if loader == index {
            load.span
        } else {
            worth_waiting(history, load, &history.reads[loader], since)
        };
        idle.push(Span { from, to: busy.from });
        from = from.max(busy.to);
    }
    idle.push(Span { from, to: read.span.to });
    idle
}

/// Another caller's load is waited for until `wait` is over, or it could have gone on but is parked.
fn worth_waiting(
    history: &History,
    load: &LoadRecord,
    loader: &ReadRecord,
    waiting_since: Moment,
) -> Span {
    let mut to = load.span.to.min(load.span.from.max(waiting_since).plus(WAIT));
    if let Some(park) = history.park_of(loader.caller) {
        let stuck = park.from.max(load.span.from).plus(load.query_time);
        if park.to > stuck.plus(PARKED_WAIT) {
            to = to.min(stuck);
        }
    }
    Span { to, ..load.span }
}

fn allowance(history: &History, read: &ReadRecord, idle: Span) -> Millis {
    let table = read.template.table();
    let templates = table.templates().iter();
    let keys = templates.flat_map(|template| read.ids.iter().flat_map(|id| template.keys(*id)));
    let filter = (table == Table::Members).then(|| raw_key::of_filter(FILTER));
    let keys: Vec<RawKey> = keys.chain(filter).collect();

    // A lock whose release was lost stays until it lapses, and is then found by a slow poll.
    let is_stranded =
        history.failed_steps(&keys).any(|step| step.span.extended(LOCK_TTL).overlaps(idle))
            || history.replacements.iter().any(|it| it.lost.extended(LOCK_TTL).overlaps(idle));
    let has_parked =
        history.parks.iter().any(|(_, park)| park.extended(PARKED_WAIT).overlaps(idle));
    let stalls = history.troubles.iter().filter(|it| it.kind == TroubleKind::Stalled);
    let stalled = stalls.filter(|stall| stall.span.overlaps(idle)).map(|stall| stall.span.length());
    SHORT_WAITS
        + history.round_trips(10)
        + if is_stranded { LOCK_TTL + TIMEOUT } else { 0 }
        + if read.mode == ReadMode::Refresh && history.may_lack_answers(idle) {
            2 * LEASE
        } else {
            0
        }
        + if has_parked { PARKED_WAIT } else { 0 }
        + stalled.sum::<Millis>().min(LOCK_TTL + 6 * TIMEOUT)
}
