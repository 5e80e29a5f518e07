//! What happened in one run, as its callers, its database and its links saw it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::schema::{Id, Millis, Row, Template, Writer};
use crate::base::time::{Instant, millis};
use crate::format::raw_key::RawKey;

/// A time on the paused clock, and a place in the order of all that happened at that time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment {
    pub(super) time: Millis,
    order: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Span {
    pub(super) from: Moment,
    /// [`Moment::NEVER`] until it has ended.
    pub(super) to: Moment,
}

/// Who makes a call. Both numbers count from the start of the run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Caller {
    pub(super) process: usize,
    pub(super) task: usize,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct History {
    /// The longest that a message takes on a healthy link, one way.
    pub(super) latency: Millis,
    pub(super) reads: Vec<ReadRecord>,
    pub(super) loads: Vec<LoadRecord>,
    pub(super) writes: Vec<WriteRecord>,
    pub(super) rebuilds: Vec<Span>,
    pub(super) parks: Vec<(Caller, Span)>,
    pub(super) troubles: Vec<Trouble>,
    /// When a writer's mark reached a key.
    pub(super) marks: Vec<(RawKey, Moment)>,
    /// The new life of a mark's slot, when it was renewed or gained another writer.
    pub(super) extensions: Vec<(RawKey, Span)>,
    pub(super) dropped_keys: Vec<(RawKey, Moment)>,
    /// When the record was created, or its generations changed.
    pub(super) generations: Vec<Moment>,
    pub(super) replacements: Vec<Replacement>,
    /// The share of hits that run the body too.
    pub(super) verify: f64,
    /// Those in which `verify` has reported a difference.
    pub(super) mismatches: Vec<Template>,
    /// Panics that the scenario did not ask for.
    pub(super) panics: Vec<String>,
    /// What was still there once everything should have ended.
    pub(super) leftovers: Vec<String>,
    /// How often things happened that leave no other record.
    pub(super) counts: BTreeMap<&'static str, u64>,
}

/// Redis has lost what it did in `lost`.
#[derive(Debug, PartialEq)]
pub(super) struct Replacement {
    pub(super) lost: Span,
    pub(super) is_failover: bool,
}

#[derive(Debug, PartialEq)]
pub(super) struct ReadRecord {
    pub(super) caller: Caller,
    pub(super) template: Template,
    pub(super) ids: Vec<Id>,
    pub(super) mode: ReadMode,
    pub(super) span: Span,
    /// The rows that exist. `None` if it was cancelled.
    pub(super) result: Option<Result<Vec<Row>, Failure>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ReadMode {
    Pool,
    Connection,
    Refresh,
    /// It follows a write in its own database transaction.
    Transaction,
}

/// The error of a body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Failure {
    /// The index of the read whose body it was. `None` for a write.
    pub(super) read: Option<usize>,
}

/// A run of a body that gives values: that of a read, or of a put.
#[derive(Debug, PartialEq)]
pub(super) struct LoadRecord {
    /// `None` for a put.
    pub(super) read: Option<usize>,
    pub(super) template: Template,
    pub(super) ids: Vec<Id>,
    pub(super) span: Span,
    /// How long the database takes. A parked body lasts longer.
    pub(super) query_time: Millis,
    /// `None` if it failed or was cancelled.
    pub(super) rows: Option<Vec<Row>>,
}

#[derive(Debug, PartialEq)]
pub(super) struct WriteRecord {
    pub(super) caller: Caller,
    pub(super) writer: Writer,
    pub(super) id: Id,
    /// Inside `transaction(..)` it lasts until that ends.
    pub(super) span: Span,
    pub(super) ending: Ending,
    /// How long its statement takes. `None` inside `transaction(..)`.
    pub(super) query_time: Option<Millis>,
    /// How the function itself ended, which in a transaction may differ from `ending`.
    pub(super) own_ending: Ending,
    /// Whether its process had an eviction of its keys queued when it returned.
    pub(super) was_queued: bool,
    pub(super) commit: Option<Commit>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Commit {
    pub(super) at: Moment,
    /// The row's version from then on.
    pub(super) version: u32,
    /// Whether the caller had been told of an error before.
    pub(super) follows_error: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ending {
    Succeeded,
    Failed,
    /// It returned through a connection, outside `transaction(..)`.
    Open,
    /// It was dropped, panicked or died with its process.
    Cancelled,
}

/// A time in which a process could not use Redis as usual.
#[derive(Debug, PartialEq)]
pub(super) struct Trouble {
    pub(super) process: usize,
    pub(super) kind: TroubleKind,
    pub(super) span: Span,
}

#[derive(Debug, PartialEq)]
pub(super) enum TroubleKind {
    Stalled,
    Disconnected,
    Unsubscribed,
    /// It cannot reach this key, though it reaches the others.
    Refused(RawKey),
    /// A step on this key got no answer in time. The span ends when it can no longer arrive.
    StepFailed(RawKey),
}

/// Writes the history.
#[derive(Clone)]
pub(super) struct Recorder(Arc<Shared>);

struct Shared {
    origin: Instant,
    order: AtomicU64,
    history: Mutex<History>,
}

/// Ends the span of a record when it is dropped, and so also when its future is cancelled.
pub(super) struct OpenSpan {
    pub(super) index: usize,
    span_of: fn(&mut History, usize) -> &mut Span,
    recorder: Recorder,
}

impl Moment {
    pub(super) const NEVER: Self = Self { time: Millis::MAX, order: u64::MAX };

    /// After everything that happens at that time.
    pub(super) fn plus(self, span: Millis) -> Self {
        Self { time: self.time.saturating_add(span), order: u64::MAX }
    }

    pub(super) fn since(self, earlier: Self) -> Millis {
        self.time.saturating_sub(earlier.time)
    }
}

impl Span {
    pub(super) fn length(self) -> Millis {
        self.to.since(self.from)
    }

    pub(super) fn extended(self, by: Millis) -> Self {
        Self { to: self.to.plus(by), ..self }
    }

    pub(super) fn contains(self, moment: Moment) -> bool {
        self.from <= moment && moment <= self.to
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        self.from <= other.to && other.from <= self.to
    }
}

impl fmt::Debug for Moment {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { time: Millis::MAX, .. } => write!(out, "never"),
            Self { time, order: u64::MAX } => write!(out, "{time}ms"),
            Self { time, order } => write!(out, "{time}ms#{order}"),
        }
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?}..{:?}", self.from, self.to)
    }
}

impl Recorder {
    pub(super) fn new() -> Self {
        let (order, history) = Default::default();
        Self(Arc::new(Shared { origin: Instant::now(), order, history }))
    }

    pub(super) fn history(&self) -> MutexGuard<'_, History> {
        self.0.history.lock()
    }

    pub(super) fn now(&self) -> Moment {
        let order = self.0.order.fetch_add(1, Ordering::Relaxed);
        Moment { time: millis(self.0.origin.elapsed()), order }
    }

    pub(super) fn instant(&self, time: Millis) -> Instant {
        self.0.origin + Duration::from_millis(time)
    }

    pub(super) fn count(&self, what: &'static str, times: u64) {
        *self.history().counts.entry(what).or_default() += times;
    }

    /// `add` appends a record with the span that it is given, and returns the record's index.
    pub(super) fn open(
        &self,
        span_of: fn(&mut History, usize) -> &mut Span,
        add: impl FnOnce(&mut History, Span) -> usize,
    ) -> OpenSpan {
        let span = Span { from: self.now(), to: Moment::NEVER };
        OpenSpan { index: add(&mut self.history(), span), span_of, recorder: self.clone() }
    }

    /// Puts a line into the trace, which a replay prints.
    pub(super) fn trace(&self, line: fmt::Arguments<'_>) {
        static IS_ON: std::sync::LazyLock<bool> =
            std::sync::LazyLock::new(|| std::env::var_os("SIMULATION_TRACE").is_some());
        if *IS_ON {
            println!("{:>6}ms {line}", millis(self.0.origin.elapsed()));
        }
    }
}

impl Drop for OpenSpan {
    fn drop(&mut self) {
        (self.span_of)(&mut self.recorder.history(), self.index).to = self.recorder.now();
    }
}

/// Returns the item's index.
pub(super) fn append<T>(list: &mut Vec<T>, item: T) -> usize {
    list.push(item);
    list.len() - 1
}
