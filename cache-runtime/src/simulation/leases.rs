//! What a lease holder costs a writer, to the millisecond. Host 0 writes, and host 1 reads.

use super::history::History;
use super::regressions::{call, play, read};
use super::scenario::{Direction, Event, Fault, Handle, Operation, Statement, Write};
use super::schema::{Millis, Template, Writer};

/// The first record is old enough by then for no write to wait on its account.
const START: Millis = 1000;
/// Two round trips on these links, and the two of the notice.
const PROMPT: Millis = 10;

fn hit(at: Millis) -> (Millis, Event) {
    (at, call(1, read(Template::Plain, 1)))
}

fn write(at: Millis) -> (Millis, Event) {
    let write = Write { writer: Writer::EvictPlain, id: 0, statement: Statement::success(0) };
    (at, call(0, Operation::Write(write, Handle::Pool)))
}

fn stop(at: Millis, lasts: Millis) -> [(Millis, Event); 2] {
    let stall =
        |direction| (at, Event::Fault { host: 1, fault: Fault::Stall { direction, lasts } });
    [Direction::ToRedis, Direction::FromRedis].map(stall)
}

fn play_in_order(events: impl Iterator<Item = (Millis, Event)>) -> History {
    let mut events: Vec<_> = events.collect();
    events.sort_by_key(|(at, _)| *at);
    play(events)
}

fn write_times(history: &History) -> Vec<Millis> {
    history.writes.iter().map(|write| write.span.length()).collect()
}

#[test]
fn hits_half_a_second_apart_take_no_round_trip() {
    let history = play((0..20).map(|index| hit(START + 500 * index)));
    assert!(history.reads[1..].iter().all(|read| read.span.length() == 0));
    assert_eq!(history.counts["local hit"], 19);
}

#[test]
fn a_silent_holder_delays_writes_once_and_for_a_lease_at_most() {
    let events = [hit(START), write(1050), write(1100), write(1260), hit(1900)];
    let history = play_in_order(events.into_iter().chain(stop(1090, 2000)));
    let [before, first, next] = write_times(&history)[..] else { panic!("three writes") };
    assert!(
        before <= PROMPT && (100..=250).contains(&first) && next <= PROMPT,
        "{before} {first} {next}"
    );
}

#[test]
fn an_idle_process_delays_nobody_and_keeps_its_copies() {
    let other_row = Write { writer: Writer::EvictPlain, id: 1, statement: Statement::success(0) };
    let events =
        [hit(START), (6000, call(0, Operation::Write(other_row, Handle::Pool))), hit(9000)];
    let history = play_in_order(events.into_iter().chain(stop(5900, 2000)));
    assert!(write_times(&history)[0] <= PROMPT);
    assert_eq!(history.counts["local hit"], 1);
}

#[test]
fn a_holder_that_is_stopped_again_and_again_takes_short_leases() {
    let times = |step| (START..START + 20_000).step_by(step);
    let stops = times(100).flat_map(|at| stop(at, 70));
    let history =
        play_in_order(times(50).map(|at| hit(at + 25)).chain(times(97).map(write)).chain(stops));
    let times = write_times(&history);
    let slow = times.iter().filter(|time| **time >= 30).count();
    let has_met_a_stop = times.iter().any(|time| *time > 2 * PROMPT);
    assert!(has_met_a_stop && slow * 20 < times.len(), "{times:?}");
}
