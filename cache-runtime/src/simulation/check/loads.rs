//! One load: while the value of one load is on its way or fresh, no other load of that entry begins.

use super::{Findings, LEASE, LOCK_TTL, PAUSE, Promise, RETRY, TIMEOUT, WAIT};
use crate::format::raw_key::{RECORD, RawKey};
use crate::simulation::history::{
    Ending, History, LoadRecord, ReadMode, ReadRecord, Span, TroubleKind,
};
use crate::simulation::schema::{Id, Millis, Table, Template, Writer};

/// How long a caller with a connection waits for a load that has none.
const CONNECTION_WAIT: Millis = 100;

/// What happened to one entry.
struct Entry<'a> {
    history: &'a History,
    id: Id,
    keys: Vec<RawKey>,
    reads: Vec<&'a ReadRecord>,
    /// Those of the reads that use the cache, in the order in which they began.
    loads: Vec<(&'a LoadRecord, &'a ReadRecord)>,
    /// The times at which the promise does not hold for it.
    exceptions: Vec<Span>,
}

pub(super) fn check(history: &History, findings: &mut Findings) {
    let mut entries = Vec::new();
    // Two builds promise only about one load each, which tests against Redis count.
    for load in history.loads.iter().filter(|load| load.template.table() != Table::Deployed) {
        for entry in load.rows.iter().flatten().map(|row| (load.template, row.id)) {
            if !entries.contains(&entry) {
                entries.push(entry);
                Entry::new(history, entry).check(findings);
            }
        }
    }
}

impl<'a> Entry<'a> {
    fn new(history: &'a History, (template, id): (Template, Id)) -> Self {
        let uses_cache = |read: &ReadRecord| {
            read.template == template
                && read.ids.contains(&id)
                && read.mode != ReadMode::Transaction
        };
        let loads = history.loads.iter().filter(|load| load.ids.contains(&id));
        let loads = loads.filter_map(|load| Some((load, &history.reads[load.read?])));
        let mut entry = Self {
            history,
            id,
            keys: template.keys(id),
            reads: history.reads.iter().filter(|read| uses_cache(read)).collect(),
            loads: loads.filter(|(_, read)| uses_cache(read)).collect(),
            exceptions: Vec::new(),
        };
        entry.exceptions = entry.writes().chain(entry.faults()).chain(entry.bad_loads()).collect();
        entry
    }

    fn check(&self, findings: &mut Findings) {
        for (index, &(first, first_read)) in self.loads.iter().enumerate() {
            let Some(row) = first.rows.iter().flatten().find(|row| row.id == self.id) else {
                continue;
            };
            let is_exempt = |span: Span| self.exceptions.iter().any(|it| it.overlaps(span));
            let is_relied_on = self.reads.iter().any(|read| {
                let has_it = matches!(&read.result, Some(Ok(rows)) if rows.contains(row));
                has_it && read.span.overlaps(first.span) && read.caller != first_read.caller
            });
            findings.shared_loads += u64::from(is_relied_on && !is_exempt(first_read.span));

            let fresh_until = first.span.to.plus(first.template.ttl() * 9 / 10 - 1);
            let could_share = |(_, read): &&(_, &ReadRecord)| {
                first.template != Template::Private
                    || read.caller.process == first_read.caller.process
            };
            let Some(&(second, second_read)) = self.loads[index + 1..].iter().find(could_share)
            else {
                continue;
            };
            let from = first_read.span.from.min(second_read.span.from);
            let between = Span { from, to: second.span.from };
            if second.span.from < fresh_until && !is_exempt(between) {
                let evidence =
                    format!("{second:?} of {second_read:?}\n  repeats {first:?} of {first_read:?}");
                findings.add(Promise::OneLoad, evidence);
            }
        }
    }

    /// While a write holds the key. That is its own time, its hold, and each later eviction.
    fn writes(&self) -> impl Iterator<Item = Span> {
        let history = self.history;
        let writes = history.writes.iter().filter_map(|write| {
            let span = match (write.ending, write.own_ending) {
                // It may have joined a slot without learning which, and then cannot leave it.
                (Ending::Cancelled, _) | (_, Ending::Cancelled) => self.until_lapsed(write.span),
                (Ending::Open, _) => write.span.extended(LOCK_TTL),
                _ => write.span,
            };
            let names_it = write.writer.keys(write.id).iter().any(|key| self.keys.contains(key));
            (names_it || write.writer == Writer::ClearByHand).then_some(span)
        });
        let marks = history.marks.iter().filter(|(key, _)| self.keys.contains(key));
        let spans = writes.chain(marks.map(|(_, at)| Span { from: *at, to: *at }));
        let spans = spans.map(|span| span.extended(history.eviction_time()));
        spans.map(|span| history.with_stalls(history.with_missing_answers(span, 2)))
    }

    /// While Redis is not up for the key. A step that failed may have left a mark, or a queued
    /// eviction.
    fn faults(&self) -> impl Iterator<Item = Span> {
        let history = self.history;
        let dropped = history.dropped_keys.iter().filter(|(key, _)| self.keys.contains(key));
        let failed = history.failed_steps(&self.keys).map(|step| self.until_lapsed(step.span));
        let is_cut_off = |read: &&&ReadRecord| {
            let mut own = history.troubles.iter().filter(|it| it.process == read.caller.process);
            own.any(|trouble| match trouble.kind {
                TroubleKind::Disconnected => {
                    trouble.span.extended(RETRY + PAUSE).overlaps(read.span)
                }
                // It may have waited for a renewal, and so have sent no step of its own.
                TroubleKind::Stalled => {
                    trouble.span.overlaps(read.span) && read.span.length() >= TIMEOUT
                }
                TroubleKind::StepFailed(ref key) if **key == *RECORD => {
                    history.with_stalls(trouble.span.extended(RETRY + PAUSE)).overlaps(read.span)
                }
                _ => false,
            })
        };
        let in_outage = self.reads.iter().filter(is_cut_off).map(|read| read.span);
        // Until its lease ends, a process may still store under the old generation.
        let cleared = history.generations.iter().map(|at| Span { from: *at, to: at.plus(LEASE) });
        // A mark or a lock may be back, and every process pauses once the first has reconnected.
        let replaced =
            history.replacements.iter().map(|it| self.until_lapsed(it.lost).extended(2 * PAUSE));
        let dropped = dropped.map(|(_, at)| Span { from: *at, to: *at });
        dropped.chain(failed).chain(in_outage).chain(cleared).chain(replaced)
    }

    /// A writer that could not leave stays in its slot until that lapses, which a long write, or
    /// another writer in the same slot, puts off.
    fn until_lapsed(&self, failure: Span) -> Span {
        let extensions = self.history.extensions.iter().filter(|(key, _)| self.keys.contains(key));
        extensions.fold(failure.extended(LOCK_TTL), |span, (_, life)| {
            if life.overlaps(span) { Span { to: span.to.max(life.to), ..span } } else { span }
        })
    }

    /// While a load does not succeed within `wait`, or a caller may not wait for it.
    fn bad_loads(&self) -> impl Iterator<Item = Span> {
        // A failure lets further callers load, for as long as a call that has waited for it goes on.
        let failed = self.loads.iter().filter(|(load, _)| load.rows.is_none()).map(|(load, _)| {
            let waiters = self.reads.iter().filter(|read| read.span.contains(load.span.to));
            Span { to: waiters.map(|read| read.span.to).fold(load.span.to, Ord::max), ..load.span }
        });
        let reads = self.reads.iter().filter(|read| {
            read.result.is_none()
                || read.mode == ReadMode::Refresh
                || read.span.length() >= WAIT
                || read.mode == ReadMode::Connection && read.span.length() >= CONNECTION_WAIT
                || self.history.park_of(read.caller).is_some()
        });
        let slow = self.loads.iter().filter(|(load, _)| load.span.length() >= WAIT);
        failed.chain(slow.map(|(load, _)| load.span)).chain(reads.map(|read| read.span))
    }
}
