//! Makes a scenario from a seed.
//!
//! Each seed uses a few tables and rows, and leaves out some kinds of trouble altogether. So calls
//! collide, and one kind of trouble does not always excuse what another would bring to light.

use std::ops::RangeInclusive;

use super::dice::{one_in, pick, weighted};
use super::scenario::{
    Direction, Event, Fault, Handle, Interruption, Network, Operation, Read, Response,
    ResponseKind, Scenario, Statement, Transaction, Write,
};
use super::schema::{FILTER, Id, Millis, Table, Template, Writer};
use crate::base::random::{self, random_range};
use crate::format::raw_key::{self, RECORD, RawKey};

/// More than a process samples in a second, so that the filter really rejects the ids after them.
const ABSENT_IDS: RangeInclusive<Id> = 100..=110;
/// Every entry is read so long after the last event: around each repeat, and after them all.
const PROBES: [Millis; 6] = [1_300, 3_500, 5_500, 18_000, 50_000, 130_000];

/// The weights of what a seed does. Zero leaves a thing out.
struct Generator {
    hosts: usize,
    tables: Vec<Table>,
    ids: Id,
    writes: u32,
    transactions: u32,
    connections: u32,
    refreshes: u32,
    failures: u32,
    slow_queries: u32,
    cancellations: u32,
    parks: u32,
    stalls: u32,
    disconnects: u32,
    refusals: u32,
    crashes: u32,
    dropped_keys: u32,
    lost_records: u32,
    replacements: u32,
    long_gaps: u32,
}

pub(super) fn scenario(seed: u64) -> Scenario {
    // Not the stream that the run itself draws from.
    random::seed(!seed);
    let generator = Generator::new();
    let network = |_| Network { latency: pick(&[0, 1, 1, 2, 4, 12]), tracks: !one_in(8) };
    let networks = (0..generator.hosts).map(network).collect();
    Scenario { seed, networks, events: generator.events(), defect: None, verify: 0.0 }
}

fn time(ranges: &[(u32, RangeInclusive<Millis>)]) -> Millis {
    random_range(weighted(ranges))
}

impl Generator {
    fn new() -> Self {
        let sometimes = |weight| pick(&[0, 0, weight, 3 * weight]);
        let has_faults = !one_in(4);
        let fault = |weight| if has_faults { sometimes(weight) } else { 0 };
        Self {
            hosts: random_range(2..=4),
            tables: (0..pick(&[1, 1, 2])).map(|_| pick(&Table::ALL)).collect(),
            ids: random_range(1..=3),
            writes: pick(&[2, 8, 20, 50]),
            transactions: sometimes(2),
            connections: sometimes(2),
            refreshes: sometimes(2),
            failures: sometimes(2),
            slow_queries: sometimes(1),
            cancellations: sometimes(2),
            parks: sometimes(1),
            stalls: fault(2),
            disconnects: fault(1),
            refusals: fault(1),
            crashes: fault(1),
            dropped_keys: fault(5),
            lost_records: fault(1),
            replacements: if one_in(2) { fault(1) } else { 0 },
            long_gaps: pick(&[0, 1, 4]),
        }
    }

    fn events(&self) -> Vec<(Millis, Event)> {
        // Most runs begin after the first record's birth, for which writes wait.
        let (mut events, mut now) = (Vec::new(), pick(&[0, 500, 500, 500]));
        if self.tables.contains(&Table::Members) {
            events.push((now, self.call(Operation::Rebuild(0), None)));
        }
        for _ in 0..random_range(20..=70) {
            now += time(&[(30, 0..=0), (40, 1..=4), (10, 5..=60), (self.long_gaps, 100..=3500)]);
            self.add_event(now, &mut events);
        }
        if self.replacements > 0 {
            now = self.lose_last_writes(now, &mut events);
        }
        for probe in PROBES {
            let reads = self.reads_of_everything().map(|read| Operation::Read(read, Handle::Pool));
            events.extend(reads.map(|read| (now + probe, self.call(read, None))));
        }
        events.sort_by_key(|(time, _)| *time);
        events
    }

    /// An eviction that Redis has lost shows only if the entry was there, and no later write follows.
    /// Returns when the last of these events comes.
    fn lose_last_writes(&self, now: Millis, events: &mut Vec<(Millis, Event)>) -> Millis {
        let reads = self.reads_of_everything().map(|read| Operation::Read(read, Handle::Pool));
        events.extend(reads.map(|read| (now + 4000, self.call(read, None))));
        let (snapshot, replacement) = (now + 4100, now + 4100 + random_range(0..=60));
        events.push((snapshot, Event::Snapshot));
        events.extend(
            (0..3).map(|_| (snapshot + random_range(0..=20), self.call(self.lone_write(), None))),
        );
        events.push((replacement, self.replacement()));
        replacement
    }

    fn reads_of_everything(&self) -> impl Iterator<Item = Read> {
        self.tables.iter().flat_map(|table| table.templates()).flat_map(|&template| {
            let ids = 0..self.rows(template.table());
            let batches = match template {
                Template::Member => vec![ABSENT_IDS.chain(ids).collect()],
                _ => ids.map(|id| vec![id]).collect(),
            };
            batches.into_iter().map(move |ids| Read {
                template,
                ids,
                response: Response::success(1),
            })
        })
    }

    fn add_event(&self, now: Millis, events: &mut Vec<(Millis, Event)>) {
        type Make = fn(&Generator) -> Event;
        let rebuilds = 3 * u32::from(self.tables.contains(&Table::Members));
        let make = weighted::<Make>(&[
            (80, |it| it.read_call()),
            (self.writes, |it| it.interrupted(it.lone_write())),
            (self.transactions, |it| it.interrupted(Operation::Transaction(it.transaction()))),
            (self.refreshes, |it| it.interrupted(Operation::Refresh(it.read()))),
            (rebuilds, |it| it.interrupted(Operation::Rebuild(it.query_time()))),
            (self.stalls, |it| it.fault(stall())),
            (self.disconnects, |it| it.fault(disconnect())),
            (self.refusals, |it| it.fault(Fault::Refuse { key: it.key(), lasts: outage() })),
            (self.disconnects, |it| it.fault(Fault::Unsubscribe { lasts: outage() })),
            (self.crashes, |it| it.fault(Fault::Crash)),
            (self.lost_records, |_| Event::DropKeys(vec![RECORD.into()])),
            (self.replacements, Self::replacement),
            (self.dropped_keys, |it| {
                Event::DropKeys((0..pick(&[1, 1, 8])).map(|_| it.key()).collect())
            }),
        ]);
        let event = make(self);
        if let Event::Replace { .. } = event {
            let lag = time(&[(2, 0..=10), (4, 11..=200), (1, 1000..=8000)]);
            events.push((now.saturating_sub(lag), Event::Snapshot));
        }
        // A client gives up on a connection that stays silent.
        if let Event::Fault { host, fault: Fault::Stall { lasts, .. } } = event
            && one_in(2)
        {
            let fault = disconnect();
            events.push((now + random_range(0..=lasts.min(1000)), Event::Fault { host, fault }));
        }
        if let Event::Call { host, operation, .. } = &event {
            let write = match operation {
                Operation::Write(write, _) => Some(write),
                Operation::Transaction(script) => Some(&script.writes[0].0),
                _ => None,
            };
            write.inspect(|write| self.aim_at(write, *host, now, events));
        }
        events.push((now, event));
    }

    /// The races of a write last a few milliseconds, which chance alone would seldom hit.
    fn aim_at(&self, write: &Write, host: usize, now: Millis, events: &mut Vec<(Millis, Event)>) {
        let (table, reader) = (write.writer.table(), random_range(0..self.hosts));
        if one_in(self.writes.div_ceil(4)) {
            let template = pick(table.templates());
            let mut at = now.saturating_sub(10);
            for _ in 0..10 {
                let (ids, response) = (vec![write.id], Response::success(random_range(0..=2)));
                let operation = Operation::Read(Read { template, ids, response }, Handle::Pool);
                events.push((at, Event::Call { host: reader, operation, interruption: None }));
                at += random_range(1..=3);
            }
            // The reader has a copy and a lease, and hears nothing of the write.
            let fault =
                Fault::Stall { direction: Direction::FromRedis, lasts: random_range(3..=30) };
            events.extend(one_in(3).then_some((now, Event::Fault { host: reader, fault })));
            if self.lost_records > 0 && one_in(6) {
                events.push((now, Event::DropKeys(vec![RECORD.into()])));
            }
        }
        let key = pick(&write.writer.keys(write.id));
        let on = |host, fault| Some(Event::Fault { host, fault });
        let fault = weighted(&[
            (20, None),
            (self.stalls, on(host, stall())),
            (self.disconnects, on(host, disconnect())),
            (self.refusals, on(host, Fault::Refuse { key: key.clone(), lasts: outage() })),
            (self.crashes, on(host, Fault::Crash)),
            (self.dropped_keys, Some(Event::DropKeys(vec![key]))),
        ]);
        events.extend(fault.map(|fault| (now.saturating_sub(1) + random_range(0..=12), fault)));
    }

    fn call(&self, operation: Operation, interruption: Option<Interruption>) -> Event {
        Event::Call { host: random_range(0..self.hosts), operation, interruption }
    }

    fn fault(&self, fault: Fault) -> Event {
        Event::Fault { host: random_range(0..self.hosts), fault }
    }

    fn replacement(&self) -> Event {
        let (longest, is_failover) = (time(&[(2, 1..=20), (2, 21..=1500)]), !one_in(3));
        let outages = (0..self.hosts).map(|_| random_range(longest / 2..=longest)).collect();
        Event::Replace { is_failover, outages }
    }

    fn interrupted(&self, operation: Operation) -> Event {
        let after = time(&[(6, 0..=8), (2, 9..=60), (1, 61..=600)]);
        let lasts = time(&[(2, 1..=30), (2, 100..=600), (1, 2000..=12_000)]);
        let is_read = matches!(operation, Operation::Read(..));
        let interruption = weighted(&[
            (if is_read { 30 } else { 12 }, None),
            (self.cancellations, Some(Interruption::Cancel { after })),
            (self.parks, Some(Interruption::Park { after, lasts })),
            (self.parks * u32::from(is_read), Some(Interruption::ParkAndRepeat { after })),
        ]);
        self.call(operation, interruption)
    }

    fn read_call(&self) -> Event {
        let read = self.read();
        let takes_connection = read.template.takes_connection() && read.ids.len() == 1;
        let handle = if takes_connection { self.handle() } else { Handle::Pool };
        self.interrupted(Operation::Read(read, handle))
    }

    fn read(&self) -> Read {
        let template = pick(pick(&self.tables).templates());
        let count = if template.has_batch_form() && one_in(4) { 3 } else { 1 };
        let floods = template == Template::Member && one_in(8);
        let ids =
            ABSENT_IDS.filter(|_| floods).chain((0..count).map(|_| self.id(template.table())));
        let mut response = self.response(self.query_time());
        if template == Template::Fallback && one_in(3) {
            response.kind = ResponseKind::Error;
        }
        Read { template, ids: ids.collect(), response }
    }

    fn lone_write(&self) -> Operation {
        let write = self.write(self.statement());
        let handle = if write.writer.is_by_hand() { Handle::Pool } else { self.handle() };
        Operation::Write(write, handle)
    }

    fn write(&self, statement: Statement) -> Write {
        let table = pick(&self.tables);
        Write { writer: pick(table.writers()), id: self.id(table), statement }
    }

    fn transaction(&self) -> Transaction {
        let write = |_| {
            let mut write = self.write(Statement::success(random_range(0..=6)));
            if write.writer.is_by_hand() {
                write.writer = Writer::EvictPlain;
            }
            let gives_up = self.cancellations > 0 && one_in(6);
            (write, gives_up.then(|| random_range(0..=8)))
        };
        let writes: Vec<_> = (0..random_range(1..=3)).map(write).collect();
        let read_back = |(write, _): &(Write, _)| {
            let template = pick(write.writer.table().templates());
            let response = Response::success(random_range(0..=6));
            template.takes_connection().then(|| Read { template, ids: vec![write.id], response })
        };
        Transaction {
            is_wrapped: one_in(2),
            reads: writes.iter().filter_map(read_back).collect(),
            writes,
            idles: time(&[(8, 0..=20), (2, 100..=2500), (self.slow_queries, 3000..=20_000)]),
            commit: self.statement(),
        }
    }

    fn statement(&self) -> Statement {
        let response = self.response(self.query_time());
        let in_time = Some(random_range(0..=response.after));
        let late = time(&[(6, 1..=40), (3, 100..=5000), (1, 5000..=30_000)]);
        let commits_after = match response.kind {
            ResponseKind::Success => in_time,
            _ => pick(&[None, in_time, Some(response.after + late)]),
        };
        Statement { commits_after, response }
    }

    fn response(&self, after: Millis) -> Response {
        let kind = weighted(&[
            (60, ResponseKind::Success),
            (4 * self.failures, ResponseKind::Error),
            (self.failures / 2, ResponseKind::Panic),
        ]);
        Response { after, kind }
    }

    fn query_time(&self) -> Millis {
        let slow = self.slow_queries;
        time(&[(60, 0..=3), (30, 4..=30), (4 * slow, 60..=500), (slow, 1500..=12_000)])
    }

    fn handle(&self) -> Handle {
        weighted(&[(20, Handle::Pool), (self.connections, Handle::Connection)])
    }

    /// A member is inserted only once, so there are more of them.
    fn rows(&self, table: Table) -> Id {
        if table == Table::Members { 3 * self.ids } else { self.ids }
    }

    fn id(&self, table: Table) -> Id {
        random_range(0..self.rows(table))
    }

    fn key(&self) -> RawKey {
        let table = pick(&self.tables);
        let mut keys = pick(table.templates()).keys(self.id(table));
        if table == Table::Members && one_in(4) {
            let filter = raw_key::of_filter(FILTER);
            keys = vec![raw_key::next_of(&filter), raw_key::upload_of(&filter), filter];
        } else if one_in(12) {
            return RECORD.into();
        }
        pick(&keys)
    }
}

fn stall() -> Fault {
    let lasts = time(&[(4, 3..=30), (2, 31..=240), (3, 250..=1000), (1, 1000..=5000)]);
    let direction = pick(&[Direction::ToRedis, Direction::FromRedis, Direction::ToSubscriber]);
    Fault::Stall { direction, lasts }
}

fn disconnect() -> Fault {
    Fault::Disconnect { lasts: outage(), loses_commands: one_in(2) }
}

fn outage() -> Millis {
    time(&[(4, 1..=20), (3, 21..=400), (1, 1000..=6000)])
}
