//! The same steps go to a real Redis and to the memory store, which must not differ. That is what
//! lets the simulator, which has only the memory store, speak for the Lua scripts.

use std::sync::Arc;
use std::time::Duration;

use cache_tests::Server;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{RngSeed, TestRunner};
use tokio::runtime;

use crate::Cache;
use crate::base::time::StoreTime;
use crate::format::entry::{Entry, TagVersion};
use crate::format::filter::{FilterGeneration, Layout};
use crate::format::key::Member;
use crate::format::mark::{Mark, Slot};
use crate::format::raw_key::{self, RawKey};
use crate::format::stamp::{Head, Kind, Stamp};
use crate::store::{Action, Change, FilterAction, MarkAction, Outcome, Step, Steps, Store};

/// Lives are whole hours, so that times can be compared although the two clocks differ.
const HOUR: Duration = Duration::from_hours(1);
const MOST_HOURS: u32 = 3;
const KEYS: [&str; 4] = ["a", "b", "%tag:c", "%key:d"];
/// More than a mark has slots.
const WRITERS: u8 = 7;
/// Each rebuild has a layout of its own.
const LAYOUTS: [Layout; 2] = [Layout::sized(20, 0.1), Layout::sized(50, 0.01)];

/// A step in a form that can be printed and shrunk. Small numbers stand for stamps and contents.
#[derive(Clone, Debug)]
enum Command {
    Get,
    Version { hours: u32 },
    Claim { content: u8, hours: u32 },
    Set { expected: Option<u8>, content: u8, hours: Option<u32> },
    Patch { expected: u8, content: u8, hours: Option<u32> },
    Delete { expected: Option<u8> },
    Join { writer: u8, hours: u32 },
    Renew { writer: u8, hours: u32 },
    Leave { writer: u8 },
    Hold { writer: u8, hours: u32 },
    Put { writer: u8, content: u8, hours: Option<u32> },
    Register { rebuild: u8 },
    Abandon { rebuild: u8 },
    Upload { rebuild: u8, is_second_half: bool },
    Publish { rebuild: u8 },
    Insert(Vec<u8>),
    Test(Vec<u8>),
    Doubt,
}

/// The steps of one round trip.
type Round = Vec<(&'static str, Command)>;

#[derive(Debug, Default, PartialEq)]
struct Observed {
    /// For each round, its outcomes and then what every key holds.
    rounds: Vec<Vec<Outcome>>,
    /// What is left of each key's life at the end, to the nearest hour.
    hours_left: Vec<u32>,
}

fn stamp(kind: Kind, number: u8) -> Stamp {
    let mut bytes = [number; Stamp::LEN];
    bytes[..2].copy_from_slice(&kind.head());
    if kind == Kind::Bloom && number == 1 {
        bytes[..8].copy_from_slice(&FilterGeneration::changed(0).head());
    }
    Stamp(bytes)
}

const CONTENTS: u8 = 6;

fn content(number: u8) -> Vec<u8> {
    let with_tail = |kind, length| [stamp(kind, number).0.to_vec(), vec![number; length]].concat();
    match number {
        0 => with_tail(Kind::Lock, 0),
        1 => with_tail(Kind::Value, 50),
        // Longer than the part of a key that the script for marks reads.
        2 => with_tail(Kind::Value, 300),
        // A mark in another format.
        3 => with_tail(Kind::Mark, 20),
        4 => b"another program's text".to_vec(),
        // A mark whose writer has crashed, and whose slot has lapsed.
        _ => {
            let long_ago = StoreTime::default();
            let slot = Slot { token: stamp(Kind::Mark, 0), writers: 1, lapses: long_ago };
            let slots = [slot].into_iter().collect();
            Mark { is_shared: false, began: long_ago, held_until: long_ago, slots }.to_bytes()
        }
    }
}

fn head(number: u8) -> Head {
    Head::from_slice(&content(number)[..Stamp::LEN])
}

fn filter_keys() -> [RawKey; 3] {
    let live = raw_key::of_filter("f");
    [raw_key::next_of(&live), raw_key::upload_of(&live), live]
}

fn all_keys() -> impl Iterator<Item = RawKey> {
    KEYS.into_iter().map(|key| key.as_bytes().into()).chain(filter_keys())
}

impl Command {
    fn step(&self, key: &str) -> Step {
        let (key, [next, _, filter]) = (RawKey::from(key.as_bytes()), filter_keys());
        let life = |hours: Option<u32>| hours.map(|hours| hours * HOUR);
        let swap = |expected: Option<u8>, change| {
            Step::swap(&key, expected.map(head).unwrap_or_default(), change)
        };
        let mark = |writer, action| Step::mark(&key, stamp(Kind::Mark, writer), action);
        let members = |ids: &[u8]| ids.iter().filter_map(Member::of).collect::<Vec<_>>();
        let building = |rebuild: u8| (stamp(Kind::Bloom, rebuild), LAYOUTS[usize::from(rebuild)]);
        match *self {
            Self::Get => Step::new(&key, Action::Get),
            Self::Version { hours } => {
                let proposal =
                    TagVersion { stamp: stamp(Kind::Tag, 9), expires: StoreTime(0), changed: 1 };
                Step::new(&key, Action::Version { proposal, life: hours * HOUR, since: None })
            }
            Self::Claim { content, hours } => Step::claim(&key, head(content), hours * HOUR),
            Self::Set { expected, content: number, hours } => {
                swap(expected, Change::Set { bytes: content(number), life: life(hours) })
            }
            Self::Patch { expected, content, hours } => {
                swap(Some(expected), Change::Patch { head: head(content), life: life(hours) })
            }
            Self::Delete { expected } => swap(expected, Change::Delete),
            Self::Join { writer, hours } => mark(writer, MarkAction::Join(hours * HOUR)),
            Self::Renew { writer, hours } => mark(writer, MarkAction::Renew(hours * HOUR)),
            // No value is put at the key of a version.
            Self::Put { writer, .. } if raw_key::versioned(&key).is_some() => {
                mark(writer, MarkAction::Leave)
            }
            Self::Leave { writer } => mark(writer, MarkAction::Leave),
            Self::Hold { writer, hours } => mark(writer, MarkAction::Hold(hours * HOUR)),
            Self::Put { writer, content: number, hours } => {
                mark(writer, MarkAction::Put { bytes: content(number), life: life(hours) })
            }
            Self::Register { rebuild } => {
                let (rebuild, layout) = building(rebuild);
                Step::claim(&next, layout.header(rebuild), HOUR)
            }
            Self::Abandon { rebuild } => {
                Step::swap(&next, building(rebuild).0.head(), Change::Delete)
            }
            Self::Upload { rebuild, is_second_half } => {
                let (rebuild, layout) = building(rebuild);
                let mut bytes = layout.header(rebuild).to_vec();
                bytes.resize(layout.len(), 0);
                for member in members(&[0, 1]) {
                    layout.insert(&mut bytes, member);
                }
                let (half, second) = (layout.len() / 2, bytes.split_off(layout.len() / 2));
                let (offset, bytes) = if is_second_half { (half, second) } else { (0, bytes) };
                Step::filter(&filter, FilterAction::Upload { rebuild, offset, bytes })
            }
            Self::Publish { rebuild } => {
                let (rebuild, layout) = building(rebuild);
                Step::filter(&filter, FilterAction::Publish { rebuild, length: layout.len() })
            }
            Self::Insert(ref ids) => Step::filter(&filter, FilterAction::Insert(members(ids))),
            Self::Test(ref ids) => {
                let generation = match ids.len() % 3 {
                    0 => FilterGeneration::changed(0),
                    _ => FilterGeneration::first(u64::MAX),
                };
                Step::filter(&filter, FilterAction::Test { generation, members: members(ids) })
            }
            Self::Doubt => Step::filter(&filter, FilterAction::Doubt),
        }
    }
}

fn entry_command() -> impl Strategy<Value = Command> {
    let (any, hours) = (|| 0..CONTENTS, || 1..=MOST_HOURS);
    let (expected, life) = (|| prop::option::of(any()), || prop::option::of(hours()));
    // The head of a mark is never written on its own.
    let lone_head = || 0..3_u8;
    prop_oneof![
        Just(Command::Get),
        hours().prop_map(|hours| Command::Version { hours }),
        (lone_head(), hours()).prop_map(|(content, hours)| Command::Claim { content, hours }),
        (any(), life()).prop_map(|(content, hours)| Command::Set {
            expected: None,
            content,
            hours
        }),
        (expected(), any(), life()).prop_map(|(expected, content, hours)| Command::Set {
            expected,
            content,
            hours
        }),
        (lone_head(), lone_head(), life()).prop_map(|(expected, content, hours)| Command::Patch {
            expected,
            content,
            hours
        }),
        expected().prop_map(|expected| Command::Delete { expected }),
    ]
}

/// `joins` is the weight of a join, against 6 for all the other steps.
fn mark_command(writers: u8, joins: u32) -> impl Strategy<Value = Command> {
    let with_hours = || (0..writers, 1..=MOST_HOURS);
    prop_oneof![
        joins => with_hours().prop_map(|(writer, hours)| Command::Join { writer, hours }),
        1 => with_hours().prop_map(|(writer, hours)| Command::Renew { writer, hours }),
        2 => (0..writers).prop_map(|writer| Command::Leave { writer }),
        1 => with_hours().prop_map(|(writer, hours)| Command::Hold { writer, hours }),
        2 => (0..writers, 1..3_u8, prop::option::of(1..=MOST_HOURS))
            .prop_map(|(writer, content, hours)| Command::Put { writer, content, hours }),
    ]
}

fn filter_command() -> impl Strategy<Value = Command> {
    let rebuild = || prop_oneof![5 => Just(0), 1 => Just(1)];
    prop_oneof![
        4 => rebuild().prop_map(|rebuild| Command::Register { rebuild }),
        1 => rebuild().prop_map(|rebuild| Command::Abandon { rebuild }),
        12 => (rebuild(), any::<bool>())
            .prop_map(|(rebuild, is_second_half)| Command::Upload { rebuild, is_second_half }),
        6 => rebuild().prop_map(|rebuild| Command::Publish { rebuild }),
        4 => vec(0..12_u8, 1..3).prop_map(Command::Insert),
        4 => vec(0..12_u8, 0..6).prop_map(Command::Test),
        1 => Just(Command::Doubt),
    ]
}

/// One command for several keys, as a write or a batch sends it.
fn on_some_keys(command: impl Strategy<Value = Command>) -> impl Strategy<Value = Round> {
    (subsequence(&KEYS[..], 1..=KEYS.len()), command)
        .prop_map(|(keys, command)| keys.into_iter().map(|key| (key, command.clone())).collect())
}

/// Equal times and equal bitmaps get equal bytes.
fn comparable(outcome: Outcome, now: StoreTime) -> Outcome {
    let Outcome::Found(mut bytes) = outcome else { return outcome };
    if let Some(mut mark) = Mark::parse(&bytes) {
        let in_hours = |time| StoreTime(nearest_hours(now.until(time)).into());
        // A beginning in the future would not be rounded away.
        mark.began = StoreTime(in_hours(mark.began).0 + u64::from(mark.began == StoreTime(0)));
        mark.held_until = in_hours(mark.held_until);
        mark.slots.iter_mut().for_each(|slot| slot.lapses = in_hours(slot.lapses));
        let rest = bytes.split_off(mark.to_bytes().len());
        bytes = [mark.to_bytes(), rest].concat();
    } else if let Entry::Tag(version) = Entry::parse(&bytes) {
        let expires = StoreTime((now < version.expires).into());
        bytes = TagVersion { expires, changed: version.changed.min(2), ..version }.head().to_vec();
    } else if Kind::of(&bytes) == Some(Kind::Bloom) {
        // Redis makes a half-built filter only as long as its last bit needs.
        bytes.truncate(bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1));
    }
    Outcome::Found(bytes)
}

fn nearest_hours(span: Duration) -> u32 {
    (span + HOUR / 2).as_secs().div_euclid(HOUR.as_secs()).try_into().unwrap_or(u32::MAX)
}

fn store_of(cache: &Cache) -> Arc<dyn Store> {
    cache.engine().unwrap().store.clone()
}

fn reads() -> Steps {
    all_keys().map(|key| Step::new(&key, Action::Get)).collect()
}

async fn play(store: &dyn Store, rounds: &[Round]) -> Vec<Vec<Outcome>> {
    let mut observed = Vec::new();
    for (index, round) in rounds.iter().enumerate() {
        // Redis gets other commands for a tracked step.
        let steps = round.iter().map(|(key, command)| {
            let step = command.step(key);
            let can_track = !matches!(
                step.action,
                Action::Mark { .. } | Action::Version { .. } | Action::Filter(_)
            );
            step.tracked(can_track && index % 2 == 0)
        });
        let outcomes = store.run(steps.collect()).await.outcomes();
        let outcomes = outcomes.chain(store.run(reads()).await.outcomes());
        observed.push(outcomes.map(|outcome| comparable(outcome, store.now())).collect());
    }
    observed
}

fn observe_memory(rounds: &[Round]) -> Observed {
    let runtime = runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let store = store_of(&Cache::memory());
        // So that a mark which began now differs from one that began long ago.
        tokio::time::advance(HOUR).await;
        let rounds = play(&*store, rounds).await;
        let mut hours_left = vec![0; all_keys().count()];
        tokio::time::advance(HOUR / 2).await;
        for _ in 0..=MOST_HOURS {
            for (hours, outcome) in hours_left.iter_mut().zip(store.run(reads()).await.outcomes()) {
                *hours += u32::from(outcome != Outcome::Absent);
            }
            tokio::time::advance(HOUR).await;
        }
        Observed { rounds, hours_left }
    })
}

async fn observe_redis(server: &Server, store: &dyn Store, rounds: &[Round]) -> Observed {
    server.run(&["FLUSHALL"]);
    let rounds = play(store, rounds).await;
    let hours_left = |key: RawKey| match server.query(&["PTTL", str::from_utf8(&key).unwrap()]) {
        -1_i64 => MOST_HOURS + 1,
        left => nearest_hours(Duration::from_millis(left.try_into().unwrap_or(0))),
    };
    Observed { rounds, hours_left: all_keys().map(hours_left).collect() }
}

/// `expected` are tests of the steps' outcomes, each of which must pass many times.
#[track_caller]
fn assert_stores_agree(
    round: impl Strategy<Value = Round>,
    expected: &[fn(&Command, &Outcome) -> bool],
) {
    let (server, runtime) = (Server::start(), runtime::Runtime::new().unwrap());
    let cache = Cache::builder().timeout(cache_tests::PATIENCE).redis(server.url()).unwrap();
    runtime.block_on(cache.ready()).unwrap();
    let counts = parking_lot::Mutex::new(vec![0; expected.len()]);
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 100,
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let compared = TestRunner::new(config).run(&vec(round, 1..50), |rounds| {
        let memory = observe_memory(&rounds);
        let redis = runtime.block_on(observe_redis(&server, &*store_of(&cache), &rounds));
        for (round, (redis, memory)) in rounds.iter().zip(redis.rounds.iter().zip(&memory.rounds)) {
            prop_assert_eq!(redis, memory, "Redis and memory, after {:?}", round);
            for ((_, command), outcome) in round.iter().zip(redis) {
                for (count, test) in counts.lock().iter_mut().zip(expected) {
                    *count += u32::from(test(command, outcome));
                }
            }
        }
        prop_assert_eq!(redis.hours_left, memory.hours_left, "Redis's lives and memory's");
        Ok(())
    });
    compared.unwrap_or_else(|error| panic!("{error}"));
    assert!(counts.lock().iter().all(|count| *count >= 10), "too rare: {:?}", counts.lock());
}

#[test]
fn claims_swaps_and_puts_agree() {
    let round = prop_oneof![on_some_keys(entry_command()), on_some_keys(mark_command(2, 3))];
    assert_stores_agree(
        round,
        &[
            |it, outcome| matches!((it, outcome), (Command::Claim { .. }, Outcome::Applied)),
            |it, outcome| matches!((it, outcome), (Command::Claim { .. }, Outcome::Found(_))),
            |it, outcome| matches!((it, outcome), (Command::Set { .. }, Outcome::Rejected)),
            |it, outcome| matches!((it, outcome), (Command::Patch { .. }, Outcome::Applied)),
            |it, outcome| matches!((it, outcome), (Command::Delete { .. }, Outcome::Applied)),
            |it, outcome| matches!((it, outcome), (Command::Put { .. }, Outcome::Applied)),
        ],
    );
}

#[test]
fn marks_with_many_writers_agree() {
    // The steps of several writers may share a round trip, and a key.
    let merged = vec((select(&KEYS[..]), mark_command(WRITERS, 8)), 1..6);
    assert_stores_agree(
        prop_oneof![on_some_keys(mark_command(WRITERS, 8)), merged],
        &[
            |_, outcome| matches!(outcome, Outcome::JoinedAs(_)),
            |it, outcome| matches!((it, outcome), (Command::Renew { .. }, Outcome::Applied)),
            |it, outcome| matches!((it, outcome), (Command::Leave { .. }, Outcome::Applied)),
            |it, outcome| matches!((it, outcome), (Command::Hold { .. }, Outcome::Applied)),
            |it, outcome| matches!((it, outcome), (Command::Hold { .. }, Outcome::Rejected)),
        ],
    );
}

#[test]
fn filters_agree() {
    assert_stores_agree(
        filter_command().prop_map(|command| vec![("", command)]),
        &[
            |it, outcome| matches!((it, outcome), (Command::Publish { .. }, Outcome::Applied)),
            |it, outcome| matches!((it, outcome), (Command::Upload { .. }, Outcome::Rejected)),
            |it, outcome| matches!((it, outcome), (Command::Test(_), Outcome::Found(_))),
            |it, outcome| matches!((it, outcome), (Command::Test(_), Outcome::Rejected)),
        ],
    );
}

#[test]
fn a_rejected_step_leaves_the_upload_in_memory() {
    let upload = |is_second_half| Command::Upload { rebuild: 0, is_second_half };
    let publish = || Command::Publish { rebuild: 0 };
    let commands =
        [Command::Register { rebuild: 0 }, upload(false), publish(), upload(true), publish()];
    let observed = observe_memory(&commands.map(|command| vec![("", command)]));
    let outcomes: Vec<_> = observed.rounds[2..].iter().map(|round| round[0].clone()).collect();
    assert_eq!(outcomes, [Outcome::Rejected, Outcome::Applied, Outcome::Applied]);
}
