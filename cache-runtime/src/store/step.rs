//! What a store can be asked, and how it answers. Every step is atomic, and one that runs twice
//! leaves nothing stale.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use smallvec::SmallVec;

use super::{StoreError, Watch};
use crate::base::time::Instant;
use crate::format::entry::TagVersion;
use crate::format::filter::FilterGeneration;
use crate::format::key::Member;
use crate::format::raw_key::RawKey;
use crate::format::stamp::{Head, Stamp};

/// Independent steps, which usually are one.
pub(crate) type Steps = SmallVec<[Step; 1]>;
pub(crate) type Answers = SmallVec<[Answer; 1]>;

#[derive(Clone)]
pub(crate) struct Step {
    pub(crate) key: RawKey,
    pub(crate) action: Action,
    /// Asks for a [`Watch`] on the key as this step leaves it.
    pub(crate) track: bool,
}

#[derive(Clone)]
pub(crate) enum Action {
    Get,
    /// Returns the entry, or writes this one if there is none.
    Claim {
        head: Head,
        life: Duration,
    },
    /// Makes the change if the entry starts with `expected`. An empty head expects no key.
    Swap {
        expected: Head,
        change: Change,
    },
    /// Finds the version of a tag or a key, or the mark of a running write. In place of nothing, of
    /// damage or of a mark that has lapsed, it first writes the proposal. Rejected if a write on the
    /// key has ended since then, or may have.
    Version {
        proposal: TagVersion,
        life: Duration,
        since: Option<Since>,
    },
    /// Changes one writer's part of the write mark.
    Mark {
        writer: Stamp,
        action: MarkAction,
    },
    /// The key is that of the live filter.
    Filter(FilterAction),
}

/// A moment in this process, which a store compares with the end of a write. Only spans are
/// compared, so no two clocks need agree.
#[derive(Clone, Copy)]
pub(crate) struct Since {
    pub(crate) instant: Instant,
    /// Orders the moment among the memory store's writes, as a paused clock cannot.
    pub(super) writes: u64,
}

/// Counts the versions that memory stores have written.
pub(super) static MEMORY_WRITES: AtomicU64 = AtomicU64::new(0);

impl Since {
    pub(crate) fn now() -> Self {
        Self { instant: Instant::now(), writes: MEMORY_WRITES.load(Ordering::SeqCst) }
    }
}

#[derive(Clone)]
pub(crate) enum Change {
    /// No life means no expiry.
    Set {
        bytes: Vec<u8>,
        life: Option<Duration>,
    },
    /// Overwrites the start of the entry, and gives it this life. No life keeps its expiry.
    Patch {
        head: Head,
        life: Option<Duration>,
    },
    Delete,
}

/// All but `Join` are rejected once the writer's token has gone from the mark. On a key of another
/// type than string they are all applied, and change nothing.
#[derive(Clone)]
pub(crate) enum MarkAction {
    /// Replaces any other string at the key. The outcome may name another token to go on with.
    Join(Duration),
    Renew(Duration),
    /// The last writer to leave deletes the key, unless the mark is held. On the key of a version it
    /// leaves a new version instead.
    Leave,
    /// Leaves, and keeps the key marked for so long, even if it is rejected.
    Hold(Duration),
    /// Leaves, and stores this if no other writer ever shared the mark.
    Put {
        bytes: Vec<u8>,
        life: Option<Duration>,
    },
}

#[derive(Clone)]
pub(crate) enum FilterAction {
    /// Finds one byte per member, `b'0'` if it is ruled out. Absent without a complete filter
    /// that `generation` admits, and rejected if the filter is in doubt.
    Test {
        generation: FilterGeneration,
        members: Vec<Member>,
    },
    Insert(Vec<Member>),
    /// Turns off the filter, and any that is being built.
    Doubt,
    /// Rejected unless `rebuild` is still registered and `offset` bytes have arrived.
    Upload {
        rebuild: Stamp,
        offset: usize,
        bytes: Vec<u8>,
    },
    /// Merges the upload with the inserts made meanwhile, and makes that the live filter.
    /// Rejected like `Upload`.
    Publish {
        rebuild: Stamp,
        length: usize,
    },
}

impl Step {
    pub(crate) fn new(key: &RawKey, action: Action) -> Self {
        Self { key: key.clone(), action, track: false }
    }

    pub(crate) fn claim(key: &RawKey, head: Head, life: Duration) -> Self {
        Self::new(key, Action::Claim { head, life })
    }

    pub(crate) fn swap(key: &RawKey, expected: Head, change: Change) -> Self {
        Self::new(key, Action::Swap { expected, change })
    }

    pub(crate) fn mark(key: &RawKey, writer: Stamp, action: MarkAction) -> Self {
        Self::new(key, Action::Mark { writer, action })
    }

    pub(crate) fn filter(filter: &RawKey, action: FilterAction) -> Self {
        Self::new(filter, Action::Filter(action))
    }

    pub(crate) fn tracked(self, track: bool) -> Self {
        Self { track, ..self }
    }

    pub(super) fn members(&self) -> &[Member] {
        match &self.action {
            Action::Filter(FilterAction::Test { members, .. } | FilterAction::Insert(members)) => {
                members
            }
            _ => &[],
        }
    }

    pub(super) fn payload_len(&self) -> usize {
        match &self.action {
            Action::Swap { change: Change::Set { bytes, .. }, .. }
            | Action::Mark { action: MarkAction::Put { bytes, .. }, .. }
            | Action::Filter(FilterAction::Upload { bytes, .. }) => bytes.len(),
            _ => 0,
        }
    }

    /// The work for Redis, in bytes: a member is as much as a small value.
    pub(super) fn weight(&self) -> usize {
        self.payload_len() + 2048 * self.members().len()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outcome {
    Found(Vec<u8>),
    /// The key holds no string. A claim that says so did not write either.
    Absent,
    /// The key is absent, and the store has no room for the claim.
    Full,
    /// The key holds another type than string, and was left alone.
    Foreign,
    Applied,
    /// The mark had no free slot, so the writer has joined the one with this token.
    JoinedAs(Stamp),
    Rejected,
    /// The step may or may not have happened.
    Failed(StoreError),
}

pub(crate) struct Answer {
    pub(crate) outcome: Outcome,
    /// Present if the step was tracked.
    pub(crate) watch: Option<Arc<Watch>>,
}

pub(crate) struct Reply {
    /// One per step, in order.
    pub(crate) answers: Answers,
    /// No step was sent before this.
    pub(crate) sent: Instant,
    /// Whether the watches fire at any change, and not only at the notice of a write.
    pub(crate) has_pushes: bool,
    /// The store is known to be down, so the failed steps did not happen.
    pub(crate) is_unsent: bool,
    /// The store refused a step at first, as after `SCRIPT FLUSH`, so it ran later than it was sent.
    pub(crate) was_resent: bool,
}

impl Reply {
    pub(crate) fn new(answers: Answers, sent: Instant) -> Self {
        Self { answers, sent, has_pushes: true, is_unsent: false, was_resent: false }
    }

    pub(crate) fn failed(steps: usize, error: &StoreError) -> Self {
        let answer = |_| Answer { outcome: Outcome::Failed(error.clone()), watch: None };
        Self::new((0..steps).map(answer).collect(), Instant::now())
    }

    pub(crate) fn unsent(steps: usize, error: &StoreError) -> Self {
        Self { is_unsent: true, ..Self::failed(steps, error) }
    }

    pub(crate) fn outcomes(self) -> impl Iterator<Item = Outcome> {
        self.answers.into_iter().map(|answer| answer.outcome)
    }

    pub(crate) fn error(&self) -> Option<StoreError> {
        self.answers.iter().find_map(|answer| match &answer.outcome {
            Outcome::Failed(error) => Some(error.clone()),
            _ => None,
        })
    }
}
