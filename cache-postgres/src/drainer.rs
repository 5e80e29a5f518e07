//! The task that drains the outbox: read, evict, delete.
//!
//! Evictions can be repeated and reordered, so drainers need no leader and no order among them. A
//! change is deleted only after Redis has confirmed its evictions.

use std::sync::Arc;
use std::time::Duration;

use cache_runtime::external::{Evictions, Source};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use crate::error::Error;
use crate::outbox::{Locking, Outbox, Position, Survey};
use crate::rules::Rules;
use crate::status::Status;
use crate::table::Declaration;

const BATCH_CHANGES: usize = 1000;
/// Ends a batch early, if its rows have many keys each.
const BATCH_EVICTIONS: usize = 10_000;
const MOST_COUNTED: usize = 100_000;
/// How often the triggers, the tables and the cache's identity are looked at.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// After so long, a change is evicted although another drainer has locked it.
const OVERDUE: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_millis(500);
const LOG_INTERVAL: Duration = Duration::from_mins(1);
/// Whoever deletes a change whose id is a multiple of this vacuums. Autovacuum comes once a
/// minute at best, by when a busy outbox is large.
const VACUUM_EVERY: i64 = 50_000;

/// A caller of `sync`.
pub(crate) type Waiter = oneshot::Sender<Result<(), Error>>;

pub(crate) struct Drainer {
    source: Source,
    outbox: Outbox,
    declaration: Declaration,
    status: Arc<Mutex<Status>>,
    /// From the last check, with the time at which the next is due.
    rules: Option<(Arc<Rules>, Instant)>,
    /// This cache's identity, once the database has had it.
    identity: Option<String>,
    /// Until then the feed is left to another cache, so that the two do not fight at full speed.
    yields_until: Instant,
    is_vacuum_due: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    /// This process's share of the work.
    Poll,
    /// Every commit so far.
    Sync,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    CaughtUp,
    MoreWaiting,
}

/// Why a pass ended early.
enum Interruption {
    /// A migration, a change to a table or another cache has overtaken the rules that it had.
    Outdated,
    Failed(Error),
}

/// The changes that one round of evictions has covered.
struct Batch {
    last: Option<Position>,
    is_full: bool,
}

impl Drainer {
    pub(crate) fn new(
        source: Source,
        outbox: Outbox,
        declaration: Declaration,
        status: Arc<Mutex<Status>>,
    ) -> Self {
        Self {
            source,
            outbox,
            declaration,
            status,
            rules: None,
            identity: None,
            yields_until: Instant::now(),
            is_vacuum_due: false,
        }
    }

    /// Never returns. Syncs run here, so callers share passes, and one that hangs up cancels nothing.
    pub(crate) async fn run(mut self, mut syncs: mpsc::Receiver<Waiter>, interval: Duration) {
        let (mut next_poll, mut next_log) = (Instant::now() + interval, Instant::now());
        let mut backoff = interval;
        loop {
            let mut waiters = Vec::new();
            tokio::select! {
                biased;
                1.. = syncs.recv_many(&mut waiters, usize::MAX) => {}
                () = sleep_until(next_poll) => {}
            }
            let began = Instant::now();
            let progress =
                self.pass(if waiters.is_empty() { Goal::Poll } else { Goal::Sync }).await;
            let result = self.status.lock().end_pass(progress.clone().err());
            for waiter in waiters {
                _ = waiter.send(result.clone());
            }
            if let Err(error) = result
                && next_log <= began
            {
                tracing::error!(feed = self.outbox.schema.name(), cause = %error, "changes in PostgreSQL are not being evicted");
                next_log = began + LOG_INTERVAL;
            }
            (next_poll, backoff) = match progress {
                Ok(Progress::MoreWaiting) => (began, interval),
                Ok(Progress::CaughtUp) => (began + interval, interval),
                Err(_) => (Instant::now() + backoff, (2 * backoff).min(LONGEST_BACKOFF)),
            };
            if progress.is_ok_and(|it| it == Progress::CaughtUp)
                && std::mem::take(&mut self.is_vacuum_due)
            {
                self.source.spawn(self.outbox.vacuum());
            }
        }
    }

    async fn pass(&mut self, goal: Goal) -> Result<Progress, Error> {
        // The connection may have died since the last poll, which a caller should not pay for.
        let mut may_reconnect = goal == Goal::Sync;
        loop {
            match self.try_pass(goal).await {
                Ok(progress) => return Ok(progress),
                Err(Interruption::Outdated) => self.rules = None,
                Err(Interruption::Failed(Error::Database(_))) if may_reconnect => {
                    may_reconnect = false;
                }
                Err(Interruption::Failed(error)) => return Err(error),
            }
        }
    }

    async fn try_pass(&mut self, goal: Goal) -> Result<Progress, Interruption> {
        let began = Instant::now();
        let (rules, survey) = self.survey(goal, began).await?;
        if survey.count > 0 && goal == Goal::Poll {
            if self.evict_batch(&rules, survey.start(), Locking::SkipLocked).await?.is_full {
                return Ok(Progress::MoreWaiting);
            }
            let stats = self.status.lock().stats();
            if stats.is_trusted && stats.lag < OVERDUE {
                return Ok(Progress::CaughtUp);
            }
        }
        // Without locks: the drainer that holds some of these may be frozen.
        let mut next = (survey.count > 0).then(|| survey.start());
        while let Some(after) = next {
            let batch = self.evict_batch(&rules, after, Locking::None).await?;
            next = batch.last.filter(|last| batch.is_full && last.xid < survey.horizon);
        }
        self.status.lock().caught_up(began);
        Ok(Progress::CaughtUp)
    }

    async fn survey(
        &mut self,
        goal: Goal,
        now: Instant,
    ) -> Result<(Arc<Rules>, Survey), Interruption> {
        let (rules, next_check, is_check) = match self.rules.take().filter(|(_, due)| now < *due) {
            Some((rules, due)) => (rules, due, false),
            None => (Arc::new(self.check().await?), now + CHECK_INTERVAL, true),
        };
        let most = if is_check { MOST_COUNTED } else { BATCH_CHANGES };
        // A check that finds the triggers mended counts only with the survey that notices the gap.
        let survey = self.outbox.survey(most, is_check || goal == Goal::Sync).await?;
        if survey.revision != rules.revision {
            return Err(Interruption::Outdated);
        }
        self.rules = Some((rules.clone(), next_check));

        let mut status = self.status.lock();
        if is_check || survey.count < most {
            status.set_backlog(survey.count);
        }
        let age = Duration::try_from_secs_f64(survey.age).ok().filter(|_| survey.count < most);
        if let Some(oldest) = age.and_then(|age| now.checked_sub(age)) {
            status.saw_oldest(oldest);
        }
        drop(status);
        Ok((rules, survey))
    }

    /// Compares the database with the declaration, and makes sure that the feed is this cache's.
    async fn check(&mut self) -> Result<Rules, Interruption> {
        let inspection = self.outbox.inspect(&self.declaration).await?;
        self.status.lock().set_mismatch(inspection.mismatch);

        let owner = &inspection.feed.cache;
        let identity = match self.source.identity(self.outbox.schema.name()).await {
            Ok(identity) => identity,
            Err(error) => (self.identity.clone())
                .filter(|_| self.identity == *owner)
                .ok_or_else(|| Error::from(error))?,
        };
        let previous = self.identity.take();
        if owner.as_ref() == Some(&identity) {
            self.identity = Some(identity);
            return Ok(Rules::of(inspection.feed)?);
        }
        // This is the feed's first start, or Redis has lost the identity, or there are two caches.
        self.status.lock().distrust();
        if owner.is_some() && previous.as_ref() == Some(&identity) {
            self.yields_until = Instant::now() + CHECK_INTERVAL;
        }
        if Instant::now() < self.yields_until {
            return Err(Error::OtherCache.into());
        }
        self.outbox.take_over(&identity).await?;
        self.identity = Some(identity);
        Err(Interruption::Outdated)
    }

    async fn evict_batch(
        &mut self,
        rules: &Rules,
        after: Position,
        locking: Locking,
    ) -> Result<Batch, Interruption> {
        let (mut evictions, mut taken, mut is_outdated) = (Evictions::default(), Vec::new(), false);
        let read = self.outbox.read(after, BATCH_CHANGES, locking, |change, revision| {
            is_outdated |= revision != rules.revision;
            if evictions.count() < BATCH_EVICTIONS {
                rules.apply(&change, &mut evictions);
                taken.push(Position { xid: change.xid, id: change.id });
            }
        });
        read.await?;
        let is_full = taken.len() == BATCH_CHANGES || evictions.count() >= BATCH_EVICTIONS;
        let clears = evictions.clears();
        let evicted = if is_outdated {
            Err(Interruption::Outdated)
        } else {
            self.source.apply(evictions).await.map_err(|error| Error::from(error).into())
        };
        // After a failure this deletes nothing, and only frees the locks.
        self.outbox.remove(if evicted.is_ok() { &taken } else { &[] }, locking).await?;
        evicted?;
        self.status.lock().count(taken.len(), clears);
        self.is_vacuum_due |= taken.iter().any(|position| position.id % VACUUM_EVERY == 0);
        Ok(Batch { last: taken.last().copied(), is_full })
    }
}

/// The cache or the runtime has ended, or the task has panicked.
impl Drop for Drainer {
    fn drop(&mut self) {
        self.status.lock().stop();
    }
}

impl From<Error> for Interruption {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
