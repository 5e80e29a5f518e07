//! Races that random seeds have found, each as the few events that it needs.

use super::check::check;
use super::history::History;
use super::run::run;
use super::scenario::{
    Event, Fault, Handle, Network, Operation, Read, Response, Scenario, Statement, Write,
};
use super::schema::{Millis, Template, Writer};

/// Plays the events on two hosts, and checks every promise.
#[track_caller]
pub(super) fn play(events: impl IntoIterator<Item = (Millis, Event)>) -> History {
    let networks = vec![Network { latency: 1, tracks: true }; 2];
    let history = run(&Scenario {
        seed: 0,
        networks,
        events: Vec::from_iter(events),
        defect: None,
        verify: 0.0,
    });
    let violations = check(&history).violations;
    assert!(violations.is_empty(), "{violations:#?}");
    history
}

pub(super) fn call(host: usize, operation: Operation) -> Event {
    Event::Call { host, operation, interruption: None }
}

/// A read of row 0, whose query takes so long.
pub(super) fn read(template: Template, query_time: Millis) -> Operation {
    let response = Response::success(query_time);
    Operation::Read(Read { template, ids: vec![0], response }, Handle::Pool)
}

#[test]
fn a_waiter_pauses_between_all_its_retries() {
    let history =
        play([(0, call(0, read(Template::Plain, 1000))), (10, call(1, read(Template::Plain, 1)))]);
    assert!((5..=12).contains(&history.counts["claim"]), "{:?}", history.counts);
}

#[test]
fn a_blocked_leader_takes_the_result_of_a_waiter_that_overtook_it() {
    // No absent member is stored, so the hung lock stays.
    let history = play([
        (0, call(0, read(Template::Member, 30_000))),
        (100, call(1, read(Template::Member, 1))),
        (101, call(1, read(Template::Member, 1))),
    ]);
    assert!(history.reads[1..].iter().all(|read| read.span.length() < 10_500), "{history:#?}");
}

#[test]
fn a_derived_key_is_evicted_again_after_its_refused_base() {
    let refuse = |template: Template, lasts| Event::Fault {
        host: 0,
        fault: Fault::Refuse { key: template.key(0), lasts },
    };
    let write = Write { writer: Writer::EvictNested, id: 0, statement: Statement::success(1) };
    let history = play([
        (0, call(1, read(Template::Derived, 1))),
        (100, refuse(Template::Derived, 100)),
        (100, refuse(Template::Base, 2000)),
        (110, call(0, Operation::Write(write, Handle::Pool))),
        (1000, call(1, read(Template::Derived, 1))),
        (20_000, call(1, read(Template::Derived, 1))),
    ]);
    let derived = history.reads.iter().filter(|read| read.template == Template::Derived);
    let rows = derived.flat_map(|read| read.result.iter().flatten().flatten());
    assert_eq!(rows.map(|row| row.version).collect::<Vec<_>>(), [1, 1, 2]);
}
