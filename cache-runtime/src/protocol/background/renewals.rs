//! Keeps locks and marks alive while their bodies run, and sees that they are freed afterwards.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use slab::Slab;

use super::{Job, Next, Worker};
use crate::base::random::RandomState;
use crate::base::time::Instant;
use crate::format::raw_key::RawKey;
use crate::format::stamp::Stamp;
use crate::protocol::caller::{Caller, PendingWake};
use crate::protocol::flight::Flights;
use crate::protocol::lock::Lock;
use crate::store::{MarkAction, Mode, Outcome, Step, Steps, Store};

/// Other processes wait up to two of these for a lock whose holder is parked.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// Further releases are sent only once. What they fail to free lapses.
const MOST_RELEASES: usize = 100_000;

pub(crate) enum Held {
    Lock { lock: Lock, ttl: Duration, caller: Option<Arc<Caller>> },
    Mark { writer: Stamp },
}

struct Holding {
    key: RawKey,
    held: Held,
    since: Instant,
    due: Instant,
    limit: Duration,
    /// The holder's wake that was pending at the last pass.
    unanswered: Option<PendingWake>,
}

pub(crate) struct Renewals {
    store: Arc<dyn Store>,
    flights: Arc<Flights>,
    lock_ttl: Duration,
    table: CachePadded<Mutex<Table>>,
    worker: Worker,
}

#[derive(Default)]
struct Table {
    holdings: Slab<Holding>,
    /// Steps that the store has not confirmed, with when what they free lapses anyway.
    releases: Vec<(Step, Instant)>,
    /// Keeps the worker on its timer between brief holdings, as waking it costs a system call.
    was_used: bool,
}

/// Renewals end when this is dropped.
pub(crate) struct Renewal {
    renewals: Arc<Renewals>,
    index: usize,
}

impl Renewal {
    pub(super) fn renewals(&self) -> &Arc<Renewals> {
        &self.renewals
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        let holding = self.renewals.table.lock().holdings.remove(self.index);
        // Outside the lock: its caller may own the last waker of a task, and so the task's guards.
        drop(holding);
    }
}

impl Renewals {
    pub(crate) fn new(store: Arc<dyn Store>, flights: Arc<Flights>, lock_ttl: Duration) -> Self {
        Self { store, flights, lock_ttl, table: CachePadded::default(), worker: Worker::default() }
    }

    /// Renews for no longer than `limit`.
    pub(crate) fn start(self: &Arc<Self>, key: &RawKey, held: Held, limit: Duration) -> Renewal {
        let since = Instant::now();
        let due = since + held.pause(self.lock_ttl);
        let holding = Holding { key: key.clone(), held, since, due, limit, unanswered: None };
        Renewal { renewals: self.clone(), index: self.add(|table| table.holdings.insert(holding)) }
    }

    /// Sends releases now, ahead of this process's next claims, and again in case they are lost.
    pub(crate) fn release(self: &Arc<Self>, steps: Steps) {
        self.store.send(steps.clone());
        self.release_later(steps);
    }

    pub(crate) fn release_later(self: &Arc<Self>, steps: impl IntoIterator<Item = Step>) {
        let lapses = Instant::now() + self.lock_ttl;
        self.add(|table| {
            let room = MOST_RELEASES.saturating_sub(table.releases.len());
            table.releases.extend(steps.into_iter().take(room).map(|step| (step, lapses)));
        });
    }

    /// Frees the locks of a parked call, and returns their keys.
    pub(crate) fn release_parked(self: &Arc<Self>, parked: &Arc<Caller>) -> Vec<RawKey> {
        let is_its =
            |caller: Option<&Arc<Caller>>| caller.is_some_and(|it| Arc::ptr_eq(it, parked));
        let steps = self.give_up_locks(is_its);
        let keys = steps.iter().map(|step| step.key.clone()).collect();
        self.release(steps);
        keys
    }

    /// Frees every lock. Marks stay, as their commits may be still to come.
    pub(crate) async fn release_all(self: &Arc<Self>) {
        self.release_later(self.give_up_locks(|_| true));
        self.send_releases().await;
    }

    /// Stops renewing the chosen callers' locks, and returns the steps that free them.
    fn give_up_locks(&self, is_chosen: impl Fn(Option<&Arc<Caller>>) -> bool) -> Steps {
        let give_up = |(_, holding): (usize, &mut Holding)| match &holding.held {
            Held::Lock { lock, caller, .. }
                if is_chosen(caller.as_ref()) && !holding.limit.is_zero() =>
            {
                holding.limit = Duration::ZERO;
                Some(lock.release(&holding.key))
            }
            _ => None,
        };
        self.table.lock().holdings.iter_mut().filter_map(give_up).collect()
    }

    fn add<T>(self: &Arc<Self>, add: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.table.lock();
        let (was_idle, added) = (table.is_empty(), add(&mut table));
        table.was_used = true;
        drop(table);
        if was_idle {
            self.worker.wake(self, &*self.store);
        }
        added
    }

    async fn renew_due(&self) {
        let (now, store_now, ttl) = (Instant::now(), self.store.now(), self.lock_ttl);
        let renew = |(_, holding): (usize, &mut Holding)| {
            let age = now.saturating_duration_since(holding.since);
            (holding.due <= now && age < holding.limit).then(|| {
                let (life, step) = match holding.held {
                    Held::Lock { lock, ttl, .. } => (ttl, lock.renew(&holding.key, store_now, ttl)),
                    // With a fixed life, the renewals of a transaction that keeps adding keys would
                    // grow with the square of its length.
                    Held::Mark { writer } => {
                        let life = ttl.max(age);
                        (life, Step::mark(&holding.key, writer, MarkAction::Renew(life)))
                    }
                };
                holding.due = now + holding.held.pause(life);
                step
            })
        };
        let steps: Steps = self.table.lock().holdings.iter_mut().filter_map(renew).collect();
        let keys: Vec<_> = steps.iter().map(|step| step.key.clone()).collect();
        for (key, outcome) in keys.iter().zip(self.store.run(steps).await.outcomes()) {
            if outcome == Outcome::Rejected {
                // The lock was evicted or has lapsed, so its load is of no use to later callers.
                self.flights.clear_leaders(key);
            }
        }
    }

    async fn send_releases(&self) {
        let mut due = std::mem::take(&mut self.table.lock().releases);
        let now = Instant::now();
        due.retain(|(_, lapses)| now < *lapses);
        if self.store.mode() != Mode::Unavailable {
            let reply = self.store.run(due.iter().map(|(step, _)| step.clone()).collect()).await;
            let mut outcomes = reply.outcomes();
            due.retain(|_| matches!(outcomes.next(), Some(Outcome::Failed(_))));
        }
        self.table.lock().releases.append(&mut due);
    }

    /// A holder that has left a wake unanswered for a whole pass is parked, or its runtime is only
    /// overloaded. To free its lock then would keep every value from being stored when the cache is
    /// needed most. So the verdict comes from a task that queues behind it on that runtime.
    fn check_for_parked(self: &Arc<Self>) {
        let mut suspects: Vec<(Arc<Caller>, PendingWake)> = Vec::new();
        for (_, holding) in &mut self.table.lock().holdings {
            if let Held::Lock { caller: Some(caller), .. } = &holding.held
                && !holding.limit.is_zero()
            {
                holding.unanswered = match (holding.unanswered, caller.pending_wake()) {
                    (Some(last), Some(wake)) if last == wake => {
                        suspects.push((caller.clone(), wake));
                        None
                    }
                    (_, wake) => wake,
                };
            }
        }
        let mut seen = HashSet::with_hasher(RandomState::default());
        suspects.retain(|(caller, _)| seen.insert(Arc::as_ptr(caller)));
        for (caller, wake) in suspects {
            let (Some(runtime), renewals) = (caller.runtime.clone(), Arc::downgrade(self)) else {
                continue;
            };
            runtime.spawn(async move {
                tokio::task::yield_now().await;
                if let Some(renewals) = renewals.upgrade()
                    && caller.pending_wake() == Some(wake)
                {
                    for key in renewals.release_parked(&caller) {
                        renewals.flights.clear_leaders(&key);
                    }
                }
            });
        }
    }
}

impl Job for Renewals {
    async fn pass(self: Arc<Self>) -> Next {
        {
            let mut table = self.table.lock();
            if !std::mem::take(&mut table.was_used) && table.is_empty() {
                *table = Table::default();
                return Next::WhenWoken;
            }
        }
        self.check_for_parked();
        futures_util::future::join(self.renew_due(), self.send_releases()).await;
        Next::After((self.lock_ttl / 8).min(LONGEST_PAUSE))
    }
}

impl Table {
    fn is_empty(&self) -> bool {
        self.holdings.is_empty() && self.releases.is_empty()
    }
}

impl Held {
    /// How much of a life passes before it is renewed. A lock that lapses costs a second load, so it
    /// gets more tries. A mark that lapses is noticed when its write ends, which then evicts again.
    fn pause(&self, mark_life: Duration) -> Duration {
        match self {
            Self::Lock { ttl, .. } => *ttl / 4,
            Self::Mark { .. } => mark_life / 2,
        }
    }
}
