//! What a store can be asked, and how it answers. Every step is atomic and safe to repeat.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use crate::entry::{Head, Stamp};
use crate::key::Member;
use crate::local::{Lease, Watch};
use crate::name::Name;
use crate::time::Instant;

/// Independent steps, which usually are one.
pub(crate) type Steps = SmallVec<[Op; 1]>;
pub(crate) type Answers = SmallVec<[Answer; 1]>;

pub(crate) struct Op {
    pub(crate) key: Name,
    pub(crate) action: Action,
    /// Asks for a [`Watch`] on the key as this step leaves it.
    pub(crate) track: bool,
}

pub(crate) enum Action {
    Get,
    /// Returns the entry, or writes this one if there is none.
    Claim {
        head: Head,
        life: Duration,
        expect: Expect,
    },
    /// Makes the change if the entry starts with `expected`. An empty head expects no string.
    Swap {
        expected: Head,
        change: Change,
    },
    /// Changes one writer's part of the write mark.
    Mark {
        writer: Stamp,
        step: MarkStep,
    },
    /// The key is that of the live filter.
    Bloom(BloomStep),
}

/// Lets a claim be cheaper. Under a guess it may answer `Absent` whatever the key holds, and is
/// then asked again with `Either`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Expect {
    Either,
    /// It may only read.
    Entry,
    /// It is not tracked.
    Gap,
}

pub(crate) enum Change {
    /// No life means no expiry.
    Set {
        bytes: Vec<u8>,
        life: Option<Duration>,
    },
    /// Overwrites the start of the entry, and makes it live at least so long.
    Patch {
        head: Head,
        life: Duration,
    },
    Delete,
}

/// All but `Join` are rejected, and change nothing, once the writer has lapsed from the mark.
pub(crate) enum MarkStep {
    /// Replaces whatever else the key holds.
    Join(Duration),
    Renew(Duration),
    /// The last writer to leave deletes the key.
    Leave,
    /// Leaves, and stores this if no other writer ever shared the mark.
    Put {
        bytes: Vec<u8>,
        life: Option<Duration>,
    },
}

pub(crate) enum BloomStep {
    /// Finds one byte per member, `b'0'` if it is ruled out. Absent without a complete filter.
    Test(Vec<Member>),
    Insert(Vec<Member>),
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

impl Op {
    pub(crate) fn new(key: &Name, action: Action) -> Self {
        Self { key: key.clone(), action, track: false }
    }

    pub(crate) fn claim(key: &Name, head: Head, life: Duration, expect: Expect) -> Self {
        Self::new(key, Action::Claim { head, life, expect })
    }

    pub(crate) fn swap(key: &Name, expected: Head, change: Change) -> Self {
        Self::new(key, Action::Swap { expected, change })
    }

    pub(crate) fn mark(key: &Name, writer: Stamp, step: MarkStep) -> Self {
        Self::new(key, Action::Mark { writer, step })
    }

    pub(crate) fn bloom(filter: &Name, step: BloomStep) -> Self {
        Self::new(filter, Action::Bloom(step))
    }

    pub(crate) fn tracked(self, track: bool) -> Self {
        Self { track, ..self }
    }

    /// Asks no more than a server with or without tracking can do.
    pub(super) fn limit_to(&mut self, tracks: bool) {
        self.track &= tracks && !matches!(self.action, Action::Claim { expect: Expect::Gap, .. });
    }

    pub(super) fn members(&self) -> &[Member] {
        match &self.action {
            Action::Bloom(BloomStep::Test(members) | BloomStep::Insert(members)) => members,
            _ => &[],
        }
    }

    pub(super) fn payload_len(&self) -> usize {
        match &self.action {
            Action::Swap { change: Change::Set { bytes, .. }, .. }
            | Action::Mark { step: MarkStep::Put { bytes, .. }, .. }
            | Action::Bloom(BloomStep::Upload { bytes, .. }) => bytes.len(),
            _ => 0,
        }
    }

    /// The work for Redis, in bytes: a member is as much as a small value.
    pub(super) fn weight(&self) -> usize {
        self.payload_len() + 2048 * self.members().len()
    }
}

/// Why the store did not answer. It never holds a password.
pub(crate) type Fault = Arc<str>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outcome {
    Found(Vec<u8>),
    /// The key holds no string. A claim that says so did not write either.
    Absent,
    /// The key is absent, and the store has no room for the claim.
    Full,
    Applied,
    Rejected,
    /// The step may or may not have happened.
    Failed(Fault),
}

pub(crate) struct Answer {
    pub(crate) outcome: Outcome,
    /// Present if the step was tracked and the store pushes.
    pub(crate) watch: Option<Arc<Watch>>,
}

pub(crate) struct Reply {
    /// One per step, in order.
    pub(crate) answers: Answers,
    /// No step was sent before this.
    pub(crate) sent: Instant,
    /// Vouches for the watches, and for the pushes that came before a step was applied.
    pub(crate) lease: Option<Arc<Lease>>,
    /// The store is known to be down, so the failed steps did not happen.
    pub(crate) is_unsent: bool,
}

impl Reply {
    pub(super) fn new(answers: Answers, sent: Instant) -> Self {
        Self { answers, sent, lease: None, is_unsent: false }
    }

    pub(super) fn failed(steps: usize, fault: &Fault) -> Self {
        let answer = |_| Answer { outcome: Outcome::Failed(fault.clone()), watch: None };
        Self::new((0..steps).map(answer).collect(), Instant::now())
    }

    pub(super) fn unsent(steps: usize, fault: &Fault) -> Self {
        Self { is_unsent: true, ..Self::failed(steps, fault) }
    }

    pub(crate) fn outcomes(self) -> impl Iterator<Item = Outcome> {
        self.answers.into_iter().map(|answer| answer.outcome)
    }

    pub(crate) fn fault(&self) -> Option<Fault> {
        self.answers.iter().find_map(|answer| match &answer.outcome {
            Outcome::Failed(fault) => Some(fault.clone()),
            _ => None,
        })
    }
}
