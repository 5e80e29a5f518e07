//! This process among the others that share its store.
//!
//! A process that serves copies holds a lease, which the record lists. A write posts a numbered
//! notice, and returns once each listed holder has answered it or that holder's lease has ended.
//! The record also has the generations, by which whole templates are cleared.
//!
//! `keeper` is the one task that renews and posts. `holder` is its state as a reader, `rounds` its
//! state as a writer, and `history` what it keeps for a failover.

mod history;
mod holder;
mod keeper;
mod pace;
mod rounds;
mod snapshot;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, ready};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::history::{History, Reach};
use self::keeper::{Keeper, Request};
use self::snapshot::Snapshot;
use crate::base::store_error::StoreErrorKind;
use crate::base::time::Instant;
use crate::format::generations::Generations;
use crate::format::notice::Names;
use crate::format::raw_key::{RECORD, RawKey};
use crate::format::record::Record;
use crate::local::Local;
use crate::store::{
    Action, Bus, GenerationsSwap, Mode, Outcome, RecordReply, RecordUpdate, Reply, Sent, Step,
    Steps, Store, StoreError,
};

/// The longest lease, and so the longest that a holder can delay a write. It is not a setting,
/// because a writer that cannot read the record must know it.
pub(crate) const LEASE: Duration = Duration::from_millis(250);

/// Resolves once no other process serves what a notice names. It fails if the notice may not have
/// been posted, but only after the leases from before that outage have ended.
pub(crate) type Acks = Shared<BoxFuture<'static, Result<(), StoreError>>>;

pub(crate) struct Fleet {
    store: Arc<dyn Store>,
    local: Arc<Local>,
    timeout: Duration,
    snapshot: Arc<Snapshot>,
    /// `None` on the memory store, which has one process.
    others: Option<Others>,
}

struct Others {
    bus: Arc<dyn Bus>,
    /// To drop it has the keeper give the lease up, and end.
    keeper: mpsc::UnboundedSender<Request>,
    history: Arc<Mutex<History>>,
    record_key: RawKey,
}

/// Whether the last of some steps reads the record, as no lease vouches for the generations.
#[derive(Clone, Copy)]
pub(crate) struct ReadsRecord(bool);

/// Whether the record gets a new id and birth time with a change to its generations.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rebirth {
    Yes,
    No,
}

impl Fleet {
    pub(crate) fn start(
        store: Arc<dyn Store>,
        local: Arc<Local>,
        timeout: Duration,
        keeps_copies: bool,
    ) -> Self {
        let snapshot = Arc::new(Snapshot::new(local.clone()));
        let others = store.bus().zip(store.runtime()).map(|(bus, runtime)| {
            let (history, (keeper, requests)) = (Arc::default(), mpsc::unbounded_channel());
            let parts = (local.clone(), snapshot.clone(), Arc::clone(&history));
            let task = Keeper::new(bus.clone(), parts, keeps_copies);
            runtime.spawn(task.run(store.clone(), requests, timeout));
            Others { bus, keeper, history, record_key: RECORD.into() }
        });
        if others.is_none() {
            snapshot.change(|_| ());
            local.lease.extend_forever();
        }
        Self { store, local, timeout, snapshot, others }
    }

    /// Tells the other processes to drop these copies. The caller has dropped its own.
    pub(crate) fn post(&self, names: Names) -> Acks {
        self.post_behind(ready(()).boxed(), names)
    }

    /// The same, with a notice that reaches the store after these steps.
    pub(crate) fn post_behind(&self, steps: Sent, names: Names) -> Acks {
        let Some(acks) = self.ask(|done| Request::Post(steps, names, done)) else {
            return ready(Ok(())).boxed().shared();
        };
        // The keeper would say the same, but a write in an outage should cost no wait at all.
        let has_lasted = |began: Instant| began.elapsed() > LEASE;
        if self.local.lease.outage_began().is_some_and(has_lasted)
            && self.store.mode() == Mode::Unavailable
        {
            let down = StoreError::new(StoreErrorKind::Unreachable, "there is no connection");
            return ready(Err(down)).boxed().shared();
        }
        acks.boxed().shared()
    }

    /// Reads the record, which is created if it is missing, and takes up its generations.
    pub(crate) async fn sync(&self) -> Result<Option<RecordReply>, StoreError> {
        match self.ask(Request::Sync) {
            Some(record) => record.await.map(Some),
            None => Ok(None),
        }
    }

    /// Until the next cached call, no write waits for this process.
    pub(crate) async fn give_up_lease(&self) {
        if let Some(left) = self.ask(Request::Leave) {
            _ = left.await;
        }
    }

    /// Runs a reader's steps. Their answers may be judged only by the generations that come with
    /// them, and are all failures if there are none.
    pub(crate) async fn read(&self, mut steps: Steps) -> (Reply, Option<Arc<Generations>>) {
        let count = steps.len();
        if let Err(error) = self.await_trust().await {
            return (Reply::unsent(count, &error), None);
        }
        let reads_record = self.add_record_step(&mut steps);
        let mut reply = self.store.run(steps).await;
        if reply.is_unsent {
            reply.answers.truncate(count);
            return (reply, None);
        }
        let mut generations = self.generations_for(&mut reply, reads_record);
        if generations.is_none() && self.trusts(reply.sent) && reply.error().is_none() {
            generations = Box::pin(self.sync()).await.ok().and_then(|_| self.snapshot.get());
        }
        match generations {
            Some(_) => (reply, generations),
            None => (Reply::failed(count, &reply.error().unwrap_or_else(paused)), None),
        }
    }

    pub(crate) fn add_record_step(&self, steps: &mut Steps) -> ReadsRecord {
        let others = self.others.as_ref().filter(|_| !self.local.lease.covers(Instant::now()));
        steps.extend(others.map(|others| Step::new(&others.record_key, Action::Get)));
        ReadsRecord(others.is_some())
    }

    /// Generations that are no older than the reply's steps, if the reply may be believed. Takes the
    /// record's answer out of it.
    pub(crate) fn generations_for(
        &self,
        reply: &mut Reply,
        ReadsRecord(reads_record): ReadsRecord,
    ) -> Option<Arc<Generations>> {
        let record = reads_record.then(|| reply.answers.pop()).flatten();
        let is_current = self.local.lease.covers(reply.sent)
            || match record.map(|answer| answer.outcome) {
                Some(Outcome::Found(bytes)) => {
                    Record::parse(&bytes).is_some_and(|it| self.snapshot.is(&it.generations))
                }
                Some(Outcome::Failed(_)) => self.snapshot.were_current_until_outage(),
                _ => false,
            };
        (is_current && self.trusts(reply.sent)).then(|| self.snapshot.get())?
    }

    /// Whether it is known, without asking the store, that reads of an entry skip the cache.
    pub(crate) fn is_off<'a>(
        &self,
        names: impl Iterator<Item = &'a RawKey> + Clone,
        began: Instant,
    ) -> bool {
        self.snapshot.has_switches()
            && self.local.lease.covers(began)
            && self.snapshot.get().is_some_and(|it| it.is_off(names, self.store.now()))
    }

    /// As last seen, which may be long ago.
    pub(crate) fn last_generations(&self) -> Option<Arc<Generations>> {
        self.snapshot.get()
    }

    /// Changes the generations for every process, by the time it returns.
    pub(crate) async fn change<T>(
        &self,
        change: impl Fn(&mut Generations) -> T,
    ) -> Result<T, StoreError> {
        let output = self.swap(Rebirth::No, change).await?;
        self.post(Names::Everything).await?;
        Ok(output)
    }

    /// Changes the generations in the record. Other processes see that at their next renewal.
    pub(crate) async fn swap<T>(
        &self,
        rebirth: Rebirth,
        change: impl Fn(&mut Generations) -> T,
    ) -> Result<T, StoreError> {
        let (Some(Others { bus, .. }), Some(reply)) = (&self.others, self.sync().await?) else {
            return Ok(self.snapshot.change(change));
        };
        let mut expected = reply.record.generations;
        loop {
            let mut generations = Generations::parse(&expected);
            let (output, new) = (change(&mut generations), generations.to_bytes());
            if new == expected {
                return Ok(output);
            }
            let is_rebirth = rebirth == Rebirth::Yes;
            let swap = Some(GenerationsSwap { expected, new: new.clone(), is_rebirth });
            let update = RecordUpdate { swap, ..self.snapshot.empty_update() };
            expected = bus.update_record(update).await?.record.generations;
            if expected == new {
                return Ok(output);
            }
        }
    }

    /// Fails while reads skip the cache after an outage. It waits only for a new connection that
    /// follows no trouble.
    pub(crate) async fn await_trust(&self) -> Result<(), StoreError> {
        if self.trusts(Instant::now()) {
            return Ok(());
        }
        if let Some(Others { bus, .. }) = &self.others
            && bus.trust().is_settling()
        {
            _ = Box::pin(tokio::time::timeout(self.timeout, bus.trust().settling())).await;
        }
        self.trusts(Instant::now()).then_some(()).ok_or_else(paused)
    }

    pub(crate) fn trusts(&self, sent: Instant) -> bool {
        self.others.as_ref().is_none_or(|others| others.bus.trust().covers(sent))
    }

    pub(crate) fn history(&self) -> Option<&Mutex<History>> {
        self.others.as_ref().map(|others| &*others.history)
    }

    /// Sends the request at once, whether or not the future is polled.
    fn ask<T: Send + 'static, R>(
        &self,
        request: R,
    ) -> Option<impl Future<Output = Result<T, StoreError>> + use<T, R>>
    where
        R: FnOnce(oneshot::Sender<Result<T, StoreError>>) -> Request,
    {
        let (sender, receiver) = oneshot::channel();
        _ = self.others.as_ref()?.keeper.send(request(sender));
        let ended = || StoreError::new(StoreErrorKind::Unreachable, "the cache's thread has ended");
        Some(receiver.map(move |reply| reply.unwrap_or_else(|_| Err(ended()))))
    }
}

fn paused() -> StoreError {
    let message = "reads skip the cache until every process has caught up after an outage";
    StoreError::new(StoreErrorKind::Busy, message)
}
