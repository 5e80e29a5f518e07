//! The sweep over many seeds, and the proof that it can fail.

use std::env;
use std::ops::Range;

use super::check::{Promise, check};
use super::coverage::Coverage;
use super::generate::scenario;
use super::history::{Failure, History};
use super::run::run;
use super::scenario::{Defect, Event, Operation, Scenario};
use super::schema::Template;
use crate::format::raw_key::RECORD;

const DEFAULT_SEEDS: Range<u64> = 0..1000;
const MOST_REPORTS: usize = 5;

/// `SIMULATION_SEEDS` is one seed, or a range such as `0..100000`.
fn chosen_seeds() -> Range<u64> {
    let Ok(text) = env::var("SIMULATION_SEEDS") else { return DEFAULT_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("SIMULATION_SEEDS is `7` or `0..100`");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn every_promise_holds() {
    let (seeds, mut coverage, mut failed) = (chosen_seeds(), Coverage::new(), Vec::new());
    for seed in seeds.clone() {
        let history = run(&scenario(seed));
        let findings = check(&history);
        coverage.add(&history, &findings);
        if let Some(first) = findings.violations.first() {
            failed.push((seed, first.promise));
            if failed.iter().filter(|(_, promise)| *promise == first.promise).count()
                <= MOST_REPORTS
            {
                println!("seed {seed} breaks {:?}: {}\n", first.promise, first.evidence);
            }
        }
    }
    assert!(failed.is_empty(), "{} seeds fail; see CONTRIBUTING.md: {failed:?}", failed.len());
    if seeds.count() >= DEFAULT_SEEDS.count() {
        println!("{coverage}");
        assert_eq!(coverage.rarer_than(20), [""; 0], "these hardly happen");
    }
}

#[test]
fn verify_reports_no_write_that_overlaps() {
    let is_default = chosen_seeds() == DEFAULT_SEEDS;
    let mut reports = 0;
    for seed in if is_default { 0..60 } else { chosen_seeds() } {
        let history =
            run(&Scenario { verify: [1.0, 0.5][usize::from(seed % 2 == 1)], ..scenario(seed) });
        reports += history.mismatches.len();
        // A verified hit runs the body and may wait, and its row does not say which load made it.
        let is_kept = |promise| {
            !matches!(promise, Promise::OneLoad | Promise::BoundedWaits | Promise::HitEqualsLoad)
        };
        let broken = check(&history).violations.into_iter().find(|it| is_kept(it.promise));
        assert!(broken.is_none(), "seed {seed}: {broken:?}");
    }
    assert!(reports > 0 || !is_default, "the writes that evict nothing are never found");
}

#[test]
fn a_seed_replays_exactly() {
    let forwards: Vec<_> = (0..30).map(|seed| run(&scenario(seed))).collect();
    assert!(forwards[0] != forwards[1]);
    // On another thread and in another order, so that no state is left over from the first time.
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for (seed, first) in (0..30).zip(&forwards).collect::<Vec<_>>().into_iter().rev() {
                assert!(run(&scenario(seed)) == *first, "seed {seed} went another way");
            }
        });
    });
}

#[track_caller]
fn assert_caught(defect: Defect, promise: Promise) {
    assert_caught_with(|_| true, defect, promise);
}

/// Plays only the scenarios that have such an event.
#[track_caller]
fn assert_caught_with(is_needed: fn(&Event) -> bool, defect: Defect, promise: Promise) {
    let breaks_it = |seed: &u64| {
        let scenario = Scenario { defect: Some(defect), ..scenario(*seed) };
        scenario.events.iter().any(|(_, event)| is_needed(event))
            && check(&run(&scenario)).violations.iter().any(|it| it.promise == promise)
    };
    let seed = DEFAULT_SEEDS.into_iter().find(breaks_it);
    println!("{defect:?} first breaks {promise:?} at seed {seed:?}");
    assert!(seed.is_some(), "no seed shows that {defect:?} breaks {promise:?}");
}

#[test]
fn a_store_without_its_fence_is_caught() {
    assert_caught(Defect::NoFence, Promise::NoStaleRead);
}

#[test]
fn a_write_without_its_mark_is_caught() {
    assert_caught(Defect::NoMark, Promise::NoStaleRead);
}

#[test]
fn a_lost_mark_without_a_second_eviction_is_caught() {
    assert_caught(Defect::NoSecondEviction, Promise::NoStaleRead);
}

#[test]
fn a_write_that_skips_its_acks_is_caught() {
    assert_caught(Defect::NoAcks, Promise::NoStaleRead);
}

#[test]
fn a_lost_record_that_is_taken_for_an_empty_one_is_caught() {
    let loses_record =
        |event: &Event| matches!(event, Event::DropKeys(keys) if *keys[0] == *RECORD);
    assert_caught_with(loses_record, Defect::NoBirthTime, Promise::NoStaleRead);
}

#[test]
fn a_restart_that_goes_unnoticed_is_caught() {
    let replaces = |event: &Event| matches!(event, Event::Replace { .. });
    assert_caught_with(replaces, Defect::NoIdentity, Promise::NoStaleRead);
}

#[test]
fn a_tag_from_the_value_without_its_check_for_overlapping_writes_is_caught() {
    let reads_owned = |event: &Event| matches!(event, Event::Call { operation: Operation::Read(read, _), .. } if read.template == Template::Owned);
    let scenarios = DEFAULT_SEEDS
        .map(|seed| Scenario { defect: Some(Defect::NoOverlapCheck), ..scenario(seed) });
    let mut violations = scenarios
        .filter(|scenario| scenario.events.iter().any(|(_, event)| reads_owned(event)))
        .flat_map(|scenario| check(&run(&scenario)).violations);
    assert!(violations.any(|it| it.promise == Promise::NoStaleRead && it.evidence.contains("template: Owned")));
}

#[test]
fn a_value_that_outlives_what_it_was_built_on_is_caught() {
    assert_caught(Defect::NoKeyVersions, Promise::NoStaleRead);
}

#[test]
fn a_second_load_is_caught() {
    assert_caught(Defect::NoLock, Promise::OneLoad);
}

#[test]
fn a_needless_wait_is_caught() {
    assert_caught(Defect::NoRelease, Promise::BoundedWaits);
}

#[test]
fn a_lock_that_stays_is_caught() {
    assert_caught(Defect::NoLockExpiry, Promise::NothingLeftOver);
}

#[test]
fn a_hidden_row_is_caught() {
    assert_caught(Defect::NoFilterInserts, Promise::NoHiddenRow);
}

#[test]
fn the_value_of_another_key_is_caught() {
    assert_caught(Defect::MixedKeys, Promise::HitEqualsLoad);
}

/// For what no link can cause: the promises that a sound history breaks once it is falsified.
fn broken_by(falsify: fn(&mut History)) -> Vec<Promise> {
    let mut history = run(&scenario(0));
    falsify(&mut history);
    let mut promises: Vec<_> = check(&history).violations.iter().map(|it| it.promise).collect();
    promises.dedup();
    promises
}

#[test]
fn an_error_that_is_not_the_bodys_is_caught() {
    let broken = broken_by(|history| history.reads[0].result = Some(Err(Failure { read: None })));
    assert_eq!(broken, [Promise::CallsNeverFail]);
}

#[test]
fn a_shared_uncommitted_row_is_caught() {
    let broken = broken_by(|History { reads, loads, .. }| {
        let returned = reads.iter_mut().flat_map(|read| read.result.iter_mut().flatten());
        let loaded = loads.iter_mut().flat_map(|load| &mut load.rows);
        returned.chain(loaded).flatten().for_each(|row| row.is_committed = false);
    });
    assert_eq!(broken, [Promise::NoUncommittedRow]);
}
