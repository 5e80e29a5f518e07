//! Keeps locks and write marks alive while their bodies run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use futures_util::FutureExt;
use parking_lot::Mutex;
use slab::Slab;

use super::chore::{Chore, Next};
use crate::engine::Engine;
use crate::entry::Stamp;
use crate::lock::Lock;
use crate::name::Name;
use crate::store::{MarkStep, Op, Outcome};
use crate::time::Instant;

#[derive(Clone, Copy)]
pub(crate) enum Held {
    Lock(Lock),
    Mark { writer: Stamp },
}

struct Holding {
    key: Name,
    held: Held,
    since: Instant,
    renewed: Instant,
    limit: Duration,
}

/// It must be given back to [`Renewals::stop`].
pub(crate) struct Renewal(usize);

#[derive(Default)]
pub(crate) struct Renewals {
    holdings: CachePadded<Mutex<Slab<Holding>>>,
    /// Keeps the chore on its timer between brief holdings, as waking it costs each a system call.
    has_started_any: AtomicBool,
    chore: Chore,
}

impl Renewals {
    pub(crate) fn start(
        engine: &Arc<Engine>,
        key: &Name,
        held: Held,
        since: Instant,
        limit: Duration,
    ) -> Renewal {
        let mut holdings = engine.renewals.holdings.lock();
        let was_idle = holdings.is_empty();
        let renewal = Renewal(holdings.insert(Holding {
            key: key.clone(),
            held,
            since,
            renewed: since,
            limit,
        }));
        drop(holdings);
        if was_idle {
            engine.renewals.has_started_any.store(true, Ordering::Relaxed);
            engine.renewals.chore.poke(engine, |engine| engine.renewals.renew_due(engine).boxed());
        }
        renewal
    }

    #[expect(clippy::needless_pass_by_value, reason = "its place is reused, so it stops only once")]
    pub(crate) fn stop(&self, renewal: Renewal) {
        self.holdings.lock().remove(renewal.0);
    }

    /// Steps that free every lock. Marks stay, as their commits may be still to come.
    pub(crate) fn releases(&self) -> Vec<Op> {
        let release = |(_, holding): (usize, &Holding)| match holding.held {
            Held::Lock(lock) => Some(lock.release().op(&holding.key)),
            Held::Mark { .. } => None,
        };
        self.holdings.lock().iter().filter_map(release).collect()
    }

    async fn renew_due(&self, engine: &Engine) -> Next {
        let ttl = engine.settings.lock_ttl;
        let (now, store_now) = (Instant::now(), engine.store.now());
        let mut ops = Vec::new();
        {
            let mut holdings = self.holdings.lock();
            if !self.has_started_any.swap(false, Ordering::Relaxed) && holdings.is_empty() {
                holdings.shrink_to_fit();
                return Next::WhenPoked;
            }
            for (_, holding) in holdings.iter_mut() {
                if now - holding.renewed >= ttl / 4 && now - holding.since < holding.limit {
                    holding.renewed = now;
                    ops.push(match holding.held {
                        Held::Lock(lock) => lock.renew(&holding.key, store_now, ttl),
                        Held::Mark { writer } => {
                            Op::mark(&holding.key, writer, MarkStep::Renew(ttl))
                        }
                    });
                }
            }
        }
        let keys: Vec<_> = ops.iter().map(|op| op.key.clone()).collect();
        for (key, outcome) in keys.iter().zip(engine.store.run(ops.into()).await.outcomes()) {
            if outcome == Outcome::Rejected {
                // The lock was evicted or has lapsed, so its load is of no use to later callers.
                engine.flights.depose(key);
            }
        }
        Next::After(ttl / 8)
    }
}
