//! What this process owes the store: evictions, Bloom inserts and releases that were not
//! confirmed, or whose callers are gone. Until it is paid, the keys concerned are read uncached.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::FutureExt;
use parking_lot::Mutex;

use super::chore::{Chore, Next};
use super::sweep::sweep;
use crate::Mode;
use crate::bloom::Insert;
use crate::engine::Engine;
use crate::entry::Stamp;
use crate::lock::Release;
use crate::name::Name;
use crate::store::{Fault, MarkStep, Op, Outcome};
use crate::throttle::Throttle;
use crate::time::{Instant, WINDOW};

/// Past this many keys and inserts, the backlog forgets them and owes a sweep instead.
const LIMIT: usize = 100_000;
const RETRY: Duration = Duration::from_millis(50);
/// A lock lapses by itself, so its release is not worth more.
const RELEASE_ATTEMPTS: u8 = 5;

/// The terms on which a write's keys and inserts are owed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Debt {
    pub(crate) writer: Stamp,
    /// The commit may come as late as this, so marks last and inserts are repeated until then.
    pub(crate) settles: Instant,
}

impl Debt {
    fn and(self, earlier: Option<Self>) -> Self {
        Self {
            settles: earlier.map_or(self.settles, |earlier| earlier.settles.max(self.settles)),
            ..self
        }
    }
}

#[derive(Default)]
struct Owed {
    evictions: HashMap<Name, Debt>,
    /// With whether each has been sent once.
    inserts: HashMap<Insert, (Debt, bool)>,
    releases: Vec<(Name, Release, u8)>,
    sweep: Option<Debt>,
}

pub(crate) struct Backlog {
    owed: Mutex<Owed>,
    /// Spares reads the lock while nothing that concerns them is owed.
    concerns_reads: AtomicBool,
    unconfirmed: AtomicU64,
    /// Two deliveries of one debt would share its writer, and one could lift the other's mark.
    delivering: tokio::sync::Mutex<()>,
    chore: Chore,
    log: Throttle,
    #[cfg(feature = "metrics")]
    gauge: std::sync::OnceLock<metrics::Gauge>,
}

impl Default for Backlog {
    fn default() -> Self {
        Self {
            owed: Mutex::default(),
            concerns_reads: AtomicBool::new(false),
            unconfirmed: AtomicU64::new(0),
            delivering: tokio::sync::Mutex::default(),
            chore: Chore::default(),
            log: Throttle::for_logs(),
            #[cfg(feature = "metrics")]
            gauge: std::sync::OnceLock::new(),
        }
    }
}

impl Backlog {
    pub(crate) fn owe(
        engine: &Arc<Engine>,
        debt: Debt,
        keys: &[Name],
        inserts: Vec<Insert>,
        fault: Option<&Fault>,
    ) {
        let this = &engine.backlog;
        if let Some(fault) = fault {
            this.unconfirmed
                .fetch_add(keys.len() as u64, Ordering::Relaxed);
            if this.log.admits() {
                tracing::error!(cause = %fault, "Redis did not confirm an eviction; it is queued and will be sent again");
            }
        }
        let overflowed = this.change(|owed| {
            for key in keys {
                owed.evictions
                    .insert(key.clone(), debt.and(owed.evictions.get(key).copied()));
            }
            for insert in inserts {
                let earlier = owed.inserts.get(&insert).map(|(debt, _)| *debt);
                owed.inserts.insert(insert, (debt.and(earlier), false));
            }
            let overflowed = owed.evictions.len() + owed.inserts.len() > LIMIT;
            if overflowed {
                let forgotten = std::mem::take(&mut owed.evictions).into_values();
                let forgotten = forgotten.chain(
                    std::mem::take(&mut owed.inserts)
                        .into_values()
                        .map(|(debt, _)| debt),
                );
                owed.sweep = Some(
                    forgotten
                        .chain(owed.sweep)
                        .fold(debt, |sum, other| sum.and(Some(other))),
                );
            }
            overflowed
        });
        // After the change, so that a read either sees the debt or has its watch fired.
        if overflowed {
            tracing::error!(
                "over {LIMIT} evictions are queued; every entry will be evicted instead"
            );
            engine.local.clear();
        }
        for key in keys {
            engine.local.changed(key);
        }
        Self::poke(engine);
    }

    /// Sends releases at once, behind this caller's other steps, and again in case they are lost.
    pub(crate) fn release(engine: &Arc<Engine>, releases: Vec<(Name, Release)>) {
        if releases.is_empty() {
            return;
        }
        engine.store.send(
            releases
                .iter()
                .map(|(key, release)| release.clone().op(key))
                .collect(),
        );
        engine.backlog.change(|owed| {
            let room = LIMIT.saturating_sub(owed.releases.len());
            owed.releases.extend(
                releases
                    .into_iter()
                    .take(room)
                    .map(|(key, release)| (key, release, RELEASE_ATTEMPTS)),
            );
        });
        Self::poke(engine);
    }

    pub(crate) fn owes_eviction(&self, key: &Name, tags: &[Name]) -> bool {
        self.concerns(|owed| {
            std::iter::once(key)
                .chain(tags)
                .any(|name| owed.evictions.contains_key(name))
        })
    }

    pub(crate) fn owes_insert(&self, insert: Insert) -> bool {
        self.concerns(|owed| owed.inserts.contains_key(&insert))
    }

    pub(crate) fn len(&self) -> usize {
        self.owed.lock().len()
    }

    pub(crate) fn unconfirmed(&self) -> u64 {
        self.unconfirmed.load(Ordering::Relaxed)
    }

    /// Tries once to pay everything.
    pub(crate) async fn deliver(&self, engine: &Engine) -> Result<(), Fault> {
        let _alone = self.delivering.lock().await;
        let (evicted, inserted, ()) = tokio::join!(
            self.deliver_evictions(engine),
            self.deliver_inserts(engine),
            self.deliver_releases(engine)
        );
        evicted.and(inserted)?;
        let sweep_debt = self.owed.lock().sweep;
        if let Some(debt) = sweep_debt {
            tokio::time::sleep_until(debt.settles).await;
            sweep(&engine.store).await?;
            tokio::time::sleep(WINDOW).await;
            self.change(|owed| owed.sweep.take_if(|owed| *owed == debt));
        }
        Ok(())
    }

    async fn deliver_evictions(&self, engine: &Engine) -> Result<(), Fault> {
        let due: Vec<_> = self
            .owed
            .lock()
            .evictions
            .iter()
            .map(|(key, debt)| (key.clone(), *debt))
            .collect();
        if due.is_empty() {
            return Ok(());
        }
        let now = Instant::now();
        let join = |(key, debt): &(Name, Debt)| {
            let life = if debt.settles > now {
                debt.settles - now + WINDOW
            } else {
                engine.settings.lock_ttl
            };
            Op::mark(key, debt.writer, MarkStep::Join(life))
        };
        let reply = engine.store.run(due.iter().map(join).collect()).await;
        let fault = reply.fault();
        let paid: Vec<_> = due
            .into_iter()
            .zip(reply.outcomes())
            .filter(|(_, outcome)| *outcome == Outcome::Applied)
            .map(|(paid, _)| paid)
            .collect();
        tokio::time::sleep(WINDOW).await;
        let settled = paid.iter().filter(|(_, debt)| debt.settles <= now);
        engine
            .store
            .run(
                settled
                    .map(|(key, debt)| Op::mark(key, debt.writer, MarkStep::Leave))
                    .collect(),
            )
            .await;
        self.change(|owed| {
            for (key, debt) in paid {
                if owed.evictions.get(&key) == Some(&debt) {
                    owed.evictions.remove(&key);
                }
            }
        });
        fault.map_or(Ok(()), Err)
    }

    async fn deliver_inserts(&self, engine: &Engine) -> Result<(), Fault> {
        let now = Instant::now();
        let is_due = |(_, (debt, sent)): &(&Insert, &(Debt, bool))| !sent || debt.settles <= now;
        let (due, debts): (Vec<_>, Vec<_>) = self
            .owed
            .lock()
            .inserts
            .iter()
            .filter(is_due)
            .map(|(insert, (debt, _))| (*insert, *debt))
            .unzip();
        engine
            .store
            .run(Insert::ops(&due))
            .await
            .fault()
            .map_or(Ok(()), Err)?;
        self.change(|owed| {
            for (insert, debt) in due.into_iter().zip(debts) {
                match owed.inserts.get_mut(&insert) {
                    Some((owed, sent)) if *owed == debt && now < debt.settles => *sent = true,
                    Some((same, _)) if *same == debt => _ = owed.inserts.remove(&insert),
                    _ => {}
                }
            }
        });
        Ok(())
    }

    async fn deliver_releases(&self, engine: &Engine) {
        let due = std::mem::take(&mut self.owed.lock().releases);
        let reply = engine
            .store
            .run(
                due.iter()
                    .map(|(key, release, _)| release.clone().op(key))
                    .collect(),
            )
            .await;
        let again = due.into_iter().zip(reply.outcomes()).filter_map(
            |((key, release, attempts), outcome)| {
                (matches!(outcome, Outcome::Failed(_)) && attempts > 1).then_some((
                    key,
                    release,
                    attempts - 1,
                ))
            },
        );
        self.owed.lock().releases.extend(again);
    }

    fn poke(engine: &Arc<Engine>) {
        engine
            .backlog
            .chore
            .poke(engine, |engine| engine.backlog.pass(engine).boxed());
    }

    async fn pass(&self, engine: &Engine) -> Next {
        if engine.store.mode() == Mode::Unavailable || self.deliver(engine).await.is_err() {
            return Next::After(RETRY);
        }
        let mut owed = self.owed.lock();
        if owed.len() == 0 && owed.inserts.is_empty() && owed.releases.is_empty() {
            *owed = Owed::default();
            Next::WhenPoked
        } else {
            Next::WhenPokedOrAfter(RETRY)
        }
    }

    fn concerns(&self, test: impl FnOnce(&Owed) -> bool) -> bool {
        self.concerns_reads.load(Ordering::SeqCst) && {
            let owed = self.owed.lock();
            owed.sweep.is_some() || test(&owed)
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Owed) -> T) -> T {
        let mut owed = self.owed.lock();
        #[cfg(feature = "metrics")]
        let before = owed.len();
        let result = change(&mut owed);
        self.concerns_reads
            .store(owed.len() > 0 || !owed.inserts.is_empty(), Ordering::SeqCst);
        #[cfg(feature = "metrics")]
        #[expect(clippy::cast_precision_loss, reason = "the limit is far below 2^52")]
        self.gauge
            .get_or_init(|| metrics::gauge!("cache_queued_evictions"))
            .increment(owed.len() as f64 - before as f64);
        result
    }
}

impl Owed {
    /// A sweep stands for the evictions that it replaced.
    fn len(&self) -> usize {
        self.evictions.len() + self.sweep.map_or(0, |_| LIMIT)
    }
}
