//! Turns steps into Redis commands, and replies into outcomes. Steps of one family, whoever asked
//! for them, travel in one command.

use std::time::Duration;

use redis::{Cmd, Value};
use smallvec::{SmallVec, smallvec};

use super::script::{BLOOM, CLAIM, FILL, MARK, Naming, SWAP};
use crate::base::time::millis;
use crate::format::entry::Entry;
use crate::format::filter::Layout;
use crate::format::raw_key;
use crate::format::stamp::Stamp;
use crate::key::Member;
use crate::store::{Action, Change, FilterAction, MarkAction, Outcome, Step, StoreError};

/// The order is that of sending. A store precedes the release of a caller that was cancelled, and
/// releases precede the claims that follow them. A claim's read precedes its write, so the winner
/// does not track its own lock, and the push for its own store cannot spoil its local copy.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Family {
    /// The swaps that put a value with an expiry in place of a lock.
    Fill {
        track: bool,
    },

    Swap {
        track: bool,
    },
    Mark,
    Bloom,
    /// Merged only for one filter.
    BloomTest,
    Read {
        track: bool,
    },
    Claim,
}

/// The steps that one command carries, by their places in the batch.
pub(super) struct Group {
    family: Family,
    places: SmallVec<[usize; 2]>,
}

/// A server that tracks is one real Redis. Anything else may be a cluster or a proxy, and gets one
/// key per command.
pub(super) fn group(ops: &[Step], tracks: bool) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    let mut add = |family, place: usize| {
        let merges = tracks && family != Family::Bloom;
        let takes = |group: &&mut Group| {
            group.family == family
                && (family != Family::BloomTest || ops[group.places[0]].key == ops[place].key)
        };
        match groups.iter_mut().take_while(|_| merges).find(takes) {
            Some(group) => group.places.push(place),
            None => groups.push(Group { family, places: smallvec![place] }),
        }
    };
    for (place, Step { action, track, .. }) in ops.iter().enumerate() {
        let read = Family::Read { track: *track };
        match action {
            Action::Get => add(read, place),
            Action::Claim { .. } => {
                add(read, place);
                add(Family::Claim, place);
            }
            Action::Swap { expected, change: Change::Set { life: Some(_), .. } }
                if matches!(Entry::parse(expected), Entry::Lock(_)) =>
            {
                add(Family::Fill { track: *track }, place);
            }
            Action::Swap { .. } => add(Family::Swap { track: *track }, place),
            Action::Mark { .. } => add(Family::Mark, place),
            Action::Filter(FilterAction::Test(_)) => add(Family::BloomTest, place),
            Action::Filter(_) => add(Family::Bloom, place),
        }
    }
    groups.sort_by_key(|group| group.family);
    groups
}

impl Group {
    pub(super) fn is_tracked(&self) -> bool {
        matches!(
            self.family,
            Family::Read { track: true }
                | Family::Swap { track: true }
                | Family::Fill { track: true }
        )
    }

    /// Whether only a primary answers this without an error.
    pub(super) fn needs_primary(&self) -> bool {
        matches!(self.family, Family::Swap { .. } | Family::Fill { .. } | Family::Claim)
    }

    pub(super) fn command(&self, ops: &[Step], prefix: &[u8], naming: Naming) -> Cmd {
        let ops = || self.places.iter().map(|place| &ops[*place]);
        let count = self.places.len();
        let payload: usize = ops().map(Step::payload_len).sum();
        let mut command = Cmd::with_capacity(4 + 5 * count, 64 + 96 * count + payload);
        let mut scratch = SmallVec::<[u8; 128]>::new();
        let mut add_key = |command: &mut Cmd, key: &[u8]| {
            scratch.clear();
            scratch.extend_from_slice(prefix);
            scratch.extend_from_slice(key);
            command.arg(&scratch[..]);
        };
        match (self.family, ops().next().map(|op| (&op.key, &op.action))) {
            (Family::Claim, Some((key, Action::Claim { head, life, .. }))) if count == 1 => {
                add_key(command.arg("SET"), key);
                command.arg(&head[..]).arg("NX").arg("PX").arg(millis(*life));
                return command;
            }
            (_, Some((live, Action::Filter(step)))) => {
                BLOOM.start(&mut command, naming, 3);
                for key in [live, &raw_key::next_of(live), &raw_key::upload_of(live)] {
                    add_key(&mut command, key);
                }
                bloom_arguments(&mut command, step, ops().flat_map(Step::members));
                return command;
            }
            (Family::Claim, _) => CLAIM.start(&mut command, naming, count),
            (Family::Swap { .. }, _) => SWAP.start(&mut command, naming, count),
            (Family::Fill { .. }, _) => FILL.start(&mut command, naming, count),
            (Family::Mark, _) => MARK.start(&mut command, naming, count),
            (Family::Read { .. } | Family::Bloom | Family::BloomTest, _) => {
                // Unlike GET, this answers nil for a key of another type.
                command.arg("MGET");
            }
        }
        ops().for_each(|op| add_key(&mut command, &op.key));
        if !matches!(self.family, Family::Read { .. }) {
            ops().for_each(|op| script_arguments(&mut command, self.family, &op.action));
        }
        if let Family::Swap { track } | Family::Fill { track } = self.family {
            command.arg(track);
        }
        command
    }

    /// Records the reply. A claim's outcome is made of two replies, the read's first.
    pub(super) fn settle(
        &self,
        ops: &[Step],
        reply: Value,
        outcomes: &mut [Outcome],
    ) -> Result<(), StoreError> {
        let count = self.places.len();
        let mut tokens = Vec::new();
        let verdicts: SmallVec<[u8; 16]> = match (self.family, reply) {
            (Family::Read { .. }, Value::Array(entries)) if entries.len() == count => {
                for (place, entry) in self.places.iter().zip(entries) {
                    outcomes[*place] = found(entry);
                }
                return Ok(());
            }

            (Family::BloomTest, Value::Nil) => return Ok(()),
            (Family::BloomTest, Value::BulkString(verdicts)) => {
                let mut verdicts = verdicts.into_iter();
                for place in &self.places {
                    outcomes[*place] = Outcome::Found(
                        verdicts.by_ref().take(ops[*place].members().len()).collect(),
                    );
                }
                return Ok(());
            }
            (Family::BloomTest, Value::Int(0)) => smallvec![b'0'; count],
            (Family::Mark, Value::BulkString(reply)) if reply.len() > count => {
                let (verdicts, joined) = reply.split_at(count);
                tokens = joined.as_chunks().0.iter().rev().copied().map(Stamp).collect();
                verdicts.into()
            }
            (Family::Fill { .. }, Value::Array(rejected)) => {
                let verdict = |index| b'1' - u8::from(rejected.contains(&Value::Int(index)));
                (0..).map(verdict).take(count).collect()
            }
            (_, Value::BulkString(verdicts)) if verdicts.len() == count => verdicts.into(),
            (Family::Claim, Value::ServerError(error)) if error.code() == "OOM" => {
                smallvec![b'!'; count]
            }
            (Family::Claim, Value::Okay) | (Family::Bloom, Value::Int(1)) => smallvec![b'1'],
            (Family::Claim, Value::Nil) | (Family::Bloom, Value::Int(0)) => smallvec![b'0'],
            (_, Value::ServerError(error)) => return Err(error.to_string().into()),
            _ => return Err("the reply has an unexpected shape".into()),
        };
        for (place, verdict) in self.places.iter().zip(verdicts) {
            let outcome = &mut outcomes[*place];
            match verdict {
                b'1' => *outcome = Outcome::Applied,
                b'2' => *outcome = tokens.pop().map_or(Outcome::Rejected, Outcome::JoinedAs),
                b'?' => *outcome = Outcome::Foreign,
                b'!' if *outcome == Outcome::Absent => *outcome = Outcome::Full,
                _ if self.family == Family::Claim => {}
                _ => *outcome = Outcome::Rejected,
            }
        }
        Ok(())
    }

    pub(super) fn fail(&self, fault: &StoreError, outcomes: &mut [Outcome]) {
        for place in &self.places {
            outcomes[*place] = Outcome::Failed(fault.clone());
        }
    }
}

fn found(entry: Value) -> Outcome {
    match entry {
        Value::BulkString(bytes) => Outcome::Found(bytes),
        _ => Outcome::Absent,
    }
}

fn script_arguments(command: &mut Cmd, family: Family, action: &Action) {
    let (head, step, bytes, life): (&[u8], _, &[u8], Option<Duration>) = match action {
        Action::Claim { head, life, .. } => {
            command.arg(&head[..]).arg(millis(*life));
            return;
        }
        Action::Swap { expected, change } => match change {
            Change::Set { bytes, life } => (expected, "set", bytes, *life),
            Change::Patch { head, life } => (expected, "patch", head, *life),
            Change::Delete => (expected, "delete", &[], None),
        },
        Action::Mark { writer, action } => match action {
            MarkAction::Join(life) => (&writer.0, "join", &[], Some(*life)),
            MarkAction::Renew(life) => (&writer.0, "renew", &[], Some(*life)),
            MarkAction::Leave => (&writer.0, "leave", &[], None),
            MarkAction::Hold(life) => (&writer.0, "hold", &[], Some(*life)),
            MarkAction::Put { bytes, life } => (&writer.0, "put", bytes, *life),
        },
        Action::Get | Action::Filter(_) => return,
    };
    command.arg(head);
    if !matches!(family, Family::Fill { .. }) {
        command.arg(step);
    }
    command.arg(bytes).arg(life.map_or(0, millis));
}

fn bloom_arguments<'a>(
    command: &mut Cmd,
    step: &FilterAction,
    members: impl Iterator<Item = &'a Member>,
) {
    let hashes: Vec<_> = members.copied().flat_map(Layout::hashes).collect();
    match step {
        FilterAction::Test(_) => command.arg("test").arg(hashes),
        FilterAction::Insert(_) => command.arg("insert").arg(hashes),
        FilterAction::Doubt => command.arg("doubt"),
        FilterAction::Upload { rebuild, offset, bytes } => command
            .arg("upload")
            .arg(&rebuild.0[..])
            .arg(offset)
            .arg(bytes)
            .arg(millis(Layout::UPLOAD_LIFE)),
        FilterAction::Publish { rebuild, length } => {
            command.arg("publish").arg(&rebuild.0[..]).arg(length)
        }
    };
}
