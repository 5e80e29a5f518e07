//! Turns steps into Redis commands, and replies into outcomes. Steps of one kind, whoever asked for
//! them, travel in one command.

use std::time::Duration;

use foldhash::HashMap;
use redis::{Cmd, ServerError, Value};
use smallvec::{SmallVec, smallvec};

use super::connection::track_next;
use super::error;
use super::script::{BLOOM, EvalMode, LOOKUP, MARK, SWAP, VERSION};
use crate::base::time::millis;
use crate::format::entry::{Entry, TagVersion};
use crate::format::filter::{FilterGeneration, Layout};
use crate::format::raw_key;
use crate::format::stamp::Stamp;
use crate::store::{Action, Change, FilterAction, MarkAction, Outcome, Step, StoreError};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Gets and claims, in a script that leaves large entries out of its reply.
    Lookup,
    /// One claim as a plain `SET`. That costs Redis less, but its reply has no bound.
    PlainClaim,
    Swap,
    Mark,
    Version,
    /// Tests of one filter.
    FilterTest,
    /// One other step on a filter.
    FilterWrite,
}

/// One command, and the steps that it carries.
#[derive(Clone)]
pub(super) struct Command {
    kind: Kind,
    track: bool,
    mode: EvalMode,
    /// Of the steps, in their round trip.
    pub(super) indexes: SmallVec<[usize; 2]>,
}

/// What a reply says of one step.
#[derive(Clone)]
pub(super) enum Decoded {
    Done(Outcome),
    /// The entry was left out of the reply. It had at most so many bytes.
    Large(u32),
}

/// Whether a step asks for tracking, and is of a kind that can have it.
pub(super) fn is_tracked(step: &Step) -> bool {
    step.track && matches!(Kind::of(step), Kind::Lookup | Kind::Swap)
}

/// The commands for these steps, in the order of sending. Steps on one key keep their order.
pub(super) fn plan(steps: &[&Step], many_keys: bool) -> Vec<Command> {
    let mut commands: Vec<Command> = Vec::new();
    let mut last_with_key = HashMap::default();
    for (index, step) in steps.iter().enumerate() {
        let (kind, track) = (Kind::of(step), is_tracked(step));
        let takes = |command: &Command| {
            (command.kind, command.track) == (kind, track)
                && (kind != Kind::FilterTest || tested(steps[command.indexes[0]]) == tested(step))
        };
        if many_keys && steps.len() > 1 {
            let last = last_with_key.entry(&step.key).or_insert(0);
            let found = commands[*last..].iter().position(takes);
            if let Some(distance) = found.filter(|_| kind != Kind::FilterWrite) {
                *last += distance;
                commands[*last].indexes.push(index);
                continue;
            }
            *last = commands.len();
        }
        commands.push(Command { kind, track, mode: EvalMode::ByHash, indexes: smallvec![index] });
    }
    commands
}

impl Kind {
    fn of(step: &Step) -> Self {
        match step.action {
            Action::Get | Action::Claim { .. } => Self::Lookup,
            Action::Swap { .. } => Self::Swap,
            Action::Mark { .. } => Self::Mark,
            Action::Version { .. } => Self::Version,
            Action::Filter(FilterAction::Test { .. }) => Self::FilterTest,
            Action::Filter(_) => Self::FilterWrite,
        }
    }
}

impl Command {
    /// The same as a plain `SET`, if this is one claim.
    pub(super) fn as_plain_claim(&self, steps: &[&Step]) -> Option<Self> {
        let is_one_claim = matches!(self.indexes[..], [index] if is_claim(steps[index]));
        is_one_claim.then(|| Self { kind: Kind::PlainClaim, ..self.clone() })
    }

    /// How many commands [`Self::encode`] puts before this one, to have its keys tracked.
    pub(super) fn preamble_len(&self) -> usize {
        match self.kind {
            _ if !self.track => 0,
            Kind::Swap => 1,
            _ => 2,
        }
    }

    pub(super) fn encode(&self, steps: &[&Step], prefix: &[u8], wire: &mut Vec<Cmd>) {
        let mut buffer = SmallVec::<[u8; 128]>::from_slice(prefix);
        let mut add_key = |command: &mut Cmd, key: &[u8]| {
            buffer.truncate(prefix.len());
            buffer.extend_from_slice(key);
            command.arg(&buffer[..]);
        };
        let (count, first) = (self.indexes.len(), steps[self.indexes[0]]);
        if self.track {
            wire.push(track_next());
        }
        if self.preamble_len() == 2 {
            // Tracking begins before the lookup, so no change can fall between the two. A claim
            // that wins ends it again, so the push for its own store cannot spoil its local copy.
            let mut exists = redis::cmd("EXISTS");
            self.steps(steps).for_each(|step| add_key(&mut exists, &step.key));
            wire.push(exists);
        }

        let payload: usize = self.steps(steps).map(Step::payload_len).sum();
        let mut command = Cmd::with_capacity(4 + 5 * count, 64 + 96 * count + payload);
        match (self.kind, &first.action) {
            (Kind::PlainClaim, Action::Claim { head, life }) => {
                add_key(command.arg("SET"), &first.key);
                command.arg(&head[..]).arg("NX").arg("PX").arg(millis(*life)).arg("GET");
            }
            (_, Action::Filter(action)) => {
                let live = &first.key;
                BLOOM.start(&mut command, self.mode, 3);
                for key in [live, &raw_key::next_of(live), &raw_key::upload_of(live)] {
                    add_key(&mut command, key);
                }
                let members = self.steps(steps).flat_map(Step::members).copied();
                filter_arguments(&mut command, action, members.flat_map(Layout::hashes));
            }
            (kind, _) => {
                let script = match kind {
                    Kind::Swap => &SWAP,
                    Kind::Mark => &MARK,
                    Kind::Version => &VERSION,
                    _ => &LOOKUP,
                };
                script.start(&mut command, self.mode, count);
                self.steps(steps).for_each(|step| add_key(&mut command, &step.key));
                self.steps(steps).for_each(|step| key_arguments(&mut command, step));
                if kind == Kind::Swap {
                    command.arg(self.track);
                }
            }
        }
        wire.push(command);
    }

    /// Other commands for the same steps that get around this refusal. Redis makes each of these
    /// refusals before it runs the command, so no step happens twice.
    pub(super) fn fallback(&self, refusal: &ServerError) -> Option<Vec<Self>> {
        match refusal.code() {
            "NOSCRIPT" if self.mode == EvalMode::ByHash => {
                Some(vec![Self { mode: EvalMode::BySource, ..self.clone() }])
            }
            // A full Redis refuses the `SET` even on a hit.
            "OOM" if self.kind == Kind::PlainClaim => {
                Some(vec![Self { kind: Kind::Lookup, ..self.clone() }])
            }
            // One key may be to blame, and must not fail the others.
            "NOPERM" | "CROSSSLOT" if self.indexes.len() > 1 => {
                let alone = |index: &usize| Self { indexes: smallvec![*index], ..*self };
                Some(self.indexes.iter().map(alone).collect())
            }
            _ => None,
        }
    }

    /// One result per step.
    pub(super) fn decode(&self, steps: &[&Step], reply: Value) -> Result<Vec<Decoded>, StoreError> {
        let count = self.indexes.len();
        let each = |outcome| Some(vec![Decoded::Done(outcome); count]);
        let decoded = match (self.kind, reply) {
            (Kind::PlainClaim, Value::ServerError(refusal)) if refusal.code() == "WRONGTYPE" => {
                each(Outcome::Foreign)
            }
            (_, Value::ServerError(refusal)) => return Err(error::from_server(&refusal)),
            (Kind::PlainClaim, Value::BulkString(entry)) => {
                Some(vec![Decoded::Done(Outcome::Found(entry))])
            }
            (Kind::PlainClaim, Value::Nil) | (Kind::FilterWrite, Value::Int(1)) => {
                each(Outcome::Applied)
            }
            (Kind::Lookup, Value::Array(replies)) => replies.into_iter().map(looked_up).collect(),
            (Kind::Version, Value::Array(mut replies)) => match replies.pop() {
                Some(Value::Int(now)) => {
                    let replies = replies.into_iter().zip(self.steps(steps));
                    replies
                        .map(|(reply, step)| version(reply, step, now.try_into().ok()?))
                        .collect()
                }
                _ => None,
            },
            (Kind::FilterTest, Value::Nil) => each(Outcome::Absent),
            (Kind::FilterTest | Kind::FilterWrite, Value::Int(0)) => each(Outcome::Rejected),
            (Kind::FilterTest, Value::BulkString(verdicts)) => {
                let mut rest = &verdicts[..];
                let found = |step: &Step| {
                    let own = rest.split_off(..step.members().len())?;
                    Some(Decoded::Done(Outcome::Found(own.to_vec())))
                };
                self.steps(steps).map(found).collect()
            }
            (_, Value::BulkString(reply)) => verdicts(&reply, count),
            _ => None,
        };
        decoded.filter(|decoded| decoded.len() == count).ok_or_else(error::unexpected_reply)
    }

    fn steps<'a>(&self, steps: &[&'a Step]) -> impl Iterator<Item = &'a Step> {
        self.indexes.iter().map(|index| steps[*index])
    }
}

/// The filter that a step tests, and the generation that it must have.
fn tested(step: &Step) -> Option<(&[u8], FilterGeneration)> {
    let Action::Filter(FilterAction::Test { generation, .. }) = &step.action else { return None };
    Some((&step.key, *generation))
}

fn is_claim(step: &Step) -> bool {
    matches!(step.action, Action::Claim { .. })
}

/// Reads one key's reply from `lookup.lua`.
fn looked_up(reply: Value) -> Option<Decoded> {
    Some(Decoded::Done(match reply {
        Value::BulkString(entry) => Outcome::Found(entry),
        Value::Int(0) => Outcome::Absent,
        Value::Int(1) => Outcome::Applied,
        Value::Int(-1) => Outcome::Full,
        Value::Int(-2) => Outcome::Foreign,
        Value::Int(bytes) => return bytes.try_into().ok().map(Decoded::Large),
        _ => return None,
    }))
}

/// Reads one key's reply from `version.lua`, which ran at `now`. The time from the step's `since`
/// until that is no longer than the time until this reply.
fn version(reply: Value, step: &Step, now: u64) -> Option<Decoded> {
    if let (Value::BulkString(bytes), Action::Version { since: Some(since), .. }) = (&reply, &step.action)
        && let Entry::Tag(version) = Entry::parse(bytes)
        // NTP may slew each of the two clocks by 0.05%.
        && !version.is_older_than(since.instant.elapsed().mul_f64(1.001), now)
    {
        return Some(Decoded::Done(Outcome::Rejected));
    }
    looked_up(reply)
}

/// Reads a character for each of `count` steps, and then the tokens of the marks that were joined.
fn verdicts(reply: &[u8], count: usize) -> Option<Vec<Decoded>> {
    let (verdicts, tokens) = reply.split_at_checked(count)?;
    let mut tokens = tokens.as_chunks().0.iter().copied().map(Stamp);
    let outcome = |verdict: &u8| match verdict {
        b'0' => Some(Outcome::Rejected),
        b'1' => Some(Outcome::Applied),
        b'2' => tokens.next().map(Outcome::JoinedAs),
        b'?' => Some(Outcome::Foreign),
        _ => None,
    };
    verdicts.iter().map(outcome).map(|outcome| outcome.map(Decoded::Done)).collect()
}

fn key_arguments(command: &mut Cmd, Step { key, action, .. }: &Step) {
    let next_version = match action {
        Action::Mark { writer, .. } => {
            raw_key::versioned(key).map(|_| TagVersion::stamp_after(*writer))
        }
        _ => None,
    };
    let next_version = next_version.as_ref().map_or(&[][..], |stamp| &stamp.0);
    let (head, verb, bytes, life): (&[u8], _, &[u8], Option<Duration>) = match action {
        Action::Get | Action::Filter(_) => {
            command.arg("").arg(0);
            return;
        }
        Action::Claim { head, life } => {
            command.arg(&head[..]).arg(millis(*life));
            return;
        }
        Action::Version { proposal, life, .. } => {
            command.arg(&proposal.head()[..]).arg(millis(*life));
            return;
        }
        Action::Swap { expected, change } => match change {
            Change::Set { bytes, life } => (expected, "set", bytes, *life),
            Change::Patch { head, life } => (expected, "patch", head, *life),
            Change::Delete => (expected, "delete", &[], None),
        },
        Action::Mark { writer, action } => match action {
            MarkAction::Join(life) => (&writer.0, "join", next_version, Some(*life)),
            MarkAction::Renew(life) => (&writer.0, "renew", next_version, Some(*life)),
            MarkAction::Leave => (&writer.0, "leave", next_version, None),
            MarkAction::Hold(life) => (&writer.0, "hold", next_version, Some(*life)),
            MarkAction::Put { bytes, life } => (&writer.0, "put", bytes, *life),
        },
    };
    command.arg(head).arg(verb).arg(bytes).arg(life.map_or(0, millis));
}

fn filter_arguments(command: &mut Cmd, action: &FilterAction, hashes: impl Iterator<Item = u64>) {
    match action {
        FilterAction::Test { generation, .. } => {
            command.arg("test").arg(&generation.head()[..]).arg(generation.admits_format_1())
        }
        FilterAction::Insert(_) => command.arg("insert"),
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
    for hash in hashes {
        command.arg(hash);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::stamp::Head;

    #[test]
    fn steps_share_commands_unless_that_would_reorder_those_of_one_key() {
        let claim = |key: u8| Step::claim(&[key].into(), Head::new(), Duration::ZERO);
        let release = |key: u8| Step::swap(&[key].into(), Head::new(), Change::Delete);
        let steps = [claim(1), release(2), claim(3), release(1), claim(2), release(4), claim(1)];
        let commands = plan(&steps.each_ref(), true);
        let planned: Vec<_> = commands.iter().map(|command| &command.indexes[..]).collect();
        assert_eq!(planned, [&[0, 2][..], &[1, 3, 5], &[4, 6]]);
    }
}
