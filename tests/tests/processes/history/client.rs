//! One task's random operations, and the check of every read.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant, UNIX_EPOCH};

use cache_runtime::{Cache, transaction};
use cache_tests::soon;
use futures_util::future::join_all;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};

use super::calls::{self, Connection, Row, Session};
use super::ledger::{Audience, Ledger, ROWS, View};
use super::{Conditions, Report, Violation};

/// Made by all the clients of this process.
pub static OPERATIONS: AtomicU64 = AtomicU64::new(0);
/// While calls skip the cache they prove little, so the clients slow down.
pub static IS_UNCACHED: AtomicBool = AtomicBool::new(false);

/// The longest that a copy can outlive the mark of a write that has not returned.
const PAST_A_LEASE: Duration = Duration::from_millis(300);
const MOMENT: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
enum Operation {
    Read,
    ReadBatch,
    CancelRead,
    /// Blocks the thread, as a long computation would.
    Pause,
    Write,
    /// Must be visible a lease after its commit, as its process could be killed at any moment.
    SlowWrite,
    /// Cancelled while its statement is in flight, which commits anyway.
    CancelWrite,
    /// Returns an error, and changes nothing.
    RejectedWrite,
    /// Commits, and then returns an error.
    FailedWrite,
    /// Through a `&mut` connection, which commits after the write has returned.
    ConnectionWrite,
    Transaction,
    /// Many writes of a few rows, which all commit at its end, sometimes with an error.
    LongTransaction,
    Put,
    EvictKey,
    /// Evicts a key and the one built on it by two calls at once, each of which lifts its mark early.
    EvictApart,
    EvictTag,
    ClearTemplate,
}

/// Most operations race for these rows. The others are written in turn and then left alone for
/// seconds, so that no later write hides an eviction that a failover undid.
const HOT_ROWS: usize = 32;
const TURN: Duration = Duration::from_millis(90);
/// Writes that leave their marks held keep to these rows, so that the others stay cached.
const HELD_ROWS: usize = HOT_ROWS / 4;

/// What a write evicts that names only the plain key, on which the derived one depends.
const PLAIN_AND_DERIVED: &[View] = &[View::Plain, View::Derived];

const MIX: [(Operation, u32); 17] = [
    (Operation::Read, 1700),
    (Operation::ReadBatch, 150),
    (Operation::CancelRead, 40),
    (Operation::Pause, 5),
    (Operation::Write, 38),
    (Operation::SlowWrite, 2),
    (Operation::CancelWrite, 2),
    (Operation::RejectedWrite, 15),
    (Operation::FailedWrite, 15),
    (Operation::ConnectionWrite, 2),
    (Operation::Transaction, 8),
    (Operation::LongTransaction, 2),
    (Operation::Put, 25),
    (Operation::EvictKey, 15),
    (Operation::EvictApart, 15),
    (Operation::EvictTag, 15),
    (Operation::ClearTemplate, 1),
];

pub struct Client {
    cache: Cache,
    ledger: Ledger,
    conditions: Conditions,
    process: usize,
    random: SmallRng,
    /// Writes that other processes must see once this one has delivered its queue.
    queued: Vec<(&'static [View], Row)>,
    report: Report,
}

/// The state of things when a write began, to tell whether one of the stated limits applies to it.
struct Outset {
    began: Instant,
    unconfirmed: u64,
    losses: u64,
}

impl Client {
    pub fn new(
        cache: Cache,
        ledger: Ledger,
        conditions: Conditions,
        process: usize,
        seed: u64,
    ) -> Self {
        Self {
            cache,
            ledger,
            conditions,
            process,
            queued: Vec::new(),
            random: SmallRng::seed_from_u64(seed),
            report: Report::default(),
        }
    }

    pub async fn run(mut self) -> Report {
        while self.ledger.may_stop.get() == 0 {
            let chosen = MIX.choose_weighted(&mut self.random, |(_, weight)| *weight);
            let (operation, _) = *chosen.unwrap();
            soon(self.perform(operation)).await;
            self.report.operations += 1;
            OPERATIONS.fetch_add(1, Ordering::Relaxed);
            self.end_excuses();
            if IS_UNCACHED.load(Ordering::Relaxed) {
                sleep(MOMENT * self.random.random_range(0..12)).await;
            }
            tokio::task::yield_now().await;
        }
        self.report
    }

    async fn perform(&mut self, operation: Operation) {
        let (id, db) = (self.row_to_write(), self.session());
        let view = *View::ALL.choose(&mut self.random).unwrap();
        match operation {
            Operation::Read => {
                let id = self.row_to_read();
                self.read(&db, view, id).await;
            }
            Operation::ReadBatch => self.read_batch(&db).await,
            Operation::CancelRead => self.cancel_read(db, view, id).await,
            Operation::Pause => {
                self.read(&db, view, id).await;
                std::thread::sleep(MOMENT);
                self.read(&db, view, id).await;
            }
            Operation::Write => {
                let write = calls::write(id, db.update(id));
                self.write(&View::ALL, write).await;
            }
            Operation::SlowWrite => self.slow_write(&db, id % HELD_ROWS).await,
            Operation::CancelWrite => self.cancel_write(&db, id % HELD_ROWS).await,
            Operation::RejectedWrite => _ = calls::failing_write(id, async {}).await,
            Operation::FailedWrite => {
                let write = calls::failing_write(id, db.update(id));
                self.write(&View::ALL, async { write.await.unwrap_err() }).await;
            }
            Operation::ConnectionWrite => {
                let (outset, id) = (self.outset(), id % HELD_ROWS);
                calls::write_through(&mut Connection, id).await;
                let row = db.update(id).await;
                self.rely_on_mark(&outset, row, Duration::ZERO).await;
            }
            Operation::LongTransaction => self.long_transaction(&db).await,
            Operation::Transaction => {
                let write = transaction(async {
                    calls::write(id, async { Row { id, version: 0 } }).await;
                    db.update(id).await
                });
                self.write(&View::ALL, write).await;
            }
            Operation::Put => self.write(PLAIN_AND_DERIVED, calls::put_plain(&db, id)).await,
            Operation::EvictKey => {
                let row = db.update(id).await;
                let confirmed = self.cache.evict(format!("plain:{id}")).await.is_ok();
                self.acknowledge(PLAIN_AND_DERIVED, row, confirmed);
            }
            Operation::EvictApart => {
                let row = db.update(id).await;
                let evict = |view| self.cache.evict(format!("{view}:{id}"));
                let (plain, derived) = tokio::join!(biased; evict("plain"), evict("derived"));
                self.acknowledge(PLAIN_AND_DERIVED, row, plain.is_ok() && derived.is_ok());
            }
            // It would make every failover empty the cache, and so leave the warm ones untested.
            Operation::ClearTemplate if self.conditions == Conditions::Defaults => {}
            Operation::ClearTemplate => {
                let row = db.update(id).await;
                let confirmed = self.cache.clear_template("plain:<id>").await.is_ok();
                self.acknowledge(PLAIN_AND_DERIVED, row, confirmed);
            }
            Operation::EvictTag => {
                let (row, tag) = (db.update(id).await, format!("group:{}", calls::group(id)));
                let confirmed = self.cache.evict_tag(tag).await.is_ok();
                self.acknowledge(&[View::Tagged], row, confirmed);
            }
        }
    }

    fn row_to_read(&mut self) -> usize {
        let rows = if self.random.random_ratio(1, 3) { ROWS } else { HOT_ROWS };
        self.random.random_range(0..rows)
    }

    fn row_to_write(&mut self) -> usize {
        if self.random.random_ratio(4, 5) {
            return self.random.random_range(0..HOT_ROWS);
        }
        let turn = UNIX_EPOCH.elapsed().unwrap().as_millis() / TURN.as_millis();
        HOT_ROWS + usize::try_from(turn).unwrap() % (ROWS - HOT_ROWS)
    }

    fn session(&mut self) -> Session {
        let is_slow = self.random.random_ratio(1, 5);
        let latency = if is_slow { self.random.random_range(1..20) } else { 0 };
        Session {
            ledger: self.ledger.clone(),
            latency: Duration::from_millis(latency),
            fails: self.random.random_ratio(1, 50),
        }
    }

    async fn read(&mut self, db: &Session, view: View, id: usize) {
        let floor = self.ledger.floor(view, id);
        let found = match view {
            View::Plain => calls::plain(db, id).await,
            View::Tagged => calls::tagged(db, id).await,
            View::Logical => calls::logical(db, id).await,
            View::Derived => calls::derived(db, id).await,
        };
        match found {
            Ok(row) => self.check(view, id, floor, row),
            Err(_) => assert!(db.fails, "a call returned another call's error"),
        }
    }

    async fn read_batch(&mut self, db: &Session) {
        let ids = [(); 4].map(|()| self.row_to_read());
        let floors = ids.map(|id| self.ledger.floor(View::Plain, id));
        let Ok(rows) = calls::batch(db, &ids).await else {
            return assert!(db.fails, "a batch returned another call's error");
        };
        for (id, floor) in ids.into_iter().zip(floors) {
            self.check(View::Plain, id, floor, rows.get(&id).copied());
        }
    }

    async fn cancel_read(&mut self, mut db: Session, view: View, id: usize) {
        db.latency = MOMENT;
        let patience = Duration::from_millis(self.random.random_range(0..3));
        timeout(patience, self.read(&db, view, id)).await.ok();
    }

    fn check(&mut self, view: View, id: usize, floor: u64, found: Option<Row>) {
        self.report.reads += 1;
        let allowed = floor..=self.ledger.version(id);
        if !found.is_some_and(|row| row.id == id && allowed.contains(&row.version)) {
            let (process, disturbance) = (self.process, self.ledger.disturbances.get());
            let read = format!("process {process}: {view:?} {id} got {found:?}, not {allowed:?}");
            self.report.violations.push(Violation { disturbance, read });
        }
    }

    async fn write(&mut self, views: &'static [View], write: impl Future<Output = Row>) {
        let outset = self.outset();
        let row = write.await;
        self.acknowledge(views, row, self.all_confirmed_since(&outset));
    }

    async fn slow_write(&mut self, db: &Session, id: usize) {
        let outset = self.outset();
        let statement = async {
            let row = db.update(id).await;
            // Until a write ends, nothing tells whether Redis got its mark.
            if self.conditions == Conditions::Delays {
                self.rely_on_mark(&outset, row, PAST_A_LEASE).await;
            }
            row
        };
        let row = calls::write(id, statement).await;
        self.acknowledge(&View::ALL, row, self.all_confirmed_since(&outset));
    }

    async fn long_transaction(&mut self, db: &Session) {
        let (outset, ids) = (self.outset(), [(); 3].map(|()| self.row_to_write()));
        let commit_fails = self.random.random();
        let outcome = transaction(async {
            for &id in ids.iter().cycle().take(60) {
                calls::write_through(&mut Connection, id).await;
                tokio::task::yield_now().await;
            }
            let rows = join_all(ids.map(|id| db.update(id))).await;
            if commit_fails { Err(rows) } else { Ok(rows) }
        });
        let (Ok(rows) | Err(rows)) = outcome.await;
        for row in rows {
            self.acknowledge(&View::ALL, row, self.all_confirmed_since(&outset));
        }
    }

    async fn cancel_write(&mut self, db: &Session, id: usize) {
        let outset = self.outset();
        let (sent, in_flight) = tokio::sync::oneshot::channel();
        let statement = async {
            sent.send(()).unwrap();
            std::future::pending().await
        };
        tokio::select! {
            _ = calls::write(id, statement) => unreachable!("the statement never ends"),
            _ = in_flight => {}
        }
        let row = db.update(id).await;
        self.rely_on_mark(&outset, row, PAST_A_LEASE).await;
    }

    /// Requires a commit to be visible after `delay` though no eviction follows it, unless its mark
    /// may not have been in Redis when it happened.
    async fn rely_on_mark(&mut self, outset: &Outset, row: Row, delay: Duration) {
        let in_time = outset.began.elapsed() + MOMENT < self.conditions.lock_ttl();
        let lost = outset.losses % 2 == 1 || outset.losses != self.ledger.losses.get();
        if !delay.is_zero() {
            sleep(delay).await;
        }
        if in_time && !lost && self.all_confirmed_since(outset) {
            self.acknowledge(&View::ALL, row, true);
        } else {
            self.report.unmarked_commits += 1;
        }
    }

    fn acknowledge(&mut self, views: &'static [View], row: Row, confirmed: bool) {
        let outages = &self.ledger.processes[self.process].shared_outages;
        let audience = if confirmed {
            self.report.confirmed_writes += 1;
            Audience::Everyone
        } else if outages.get() % 2 == 1 {
            self.report.writes_in_outages += 1;
            Audience::Everyone
        } else {
            self.report.cut_off_writes += 1;
            self.queued.push((views, row));
            Audience::ThisProcess
        };
        self.ledger.raise_floors(views, row.id, row.version, audience);
    }

    fn end_excuses(&mut self) {
        if !self.queued.is_empty() && self.cache.stats().queued_evictions == 0 {
            for (views, row) in self.queued.drain(..) {
                self.ledger.raise_floors(views, row.id, row.version, Audience::Everyone);
            }
        }
    }

    fn outset(&self) -> Outset {
        Outset {
            began: Instant::now(),
            unconfirmed: self.cache.stats().unconfirmed_evictions,
            losses: self.ledger.losses.get(),
        }
    }

    /// An annotated write keeps its own result, so only the count tells that Redis missed it.
    fn all_confirmed_since(&self, outset: &Outset) -> bool {
        self.cache.stats().unconfirmed_evictions == outset.unconfirmed
    }
}
