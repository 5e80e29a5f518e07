//! The task that speaks for this process in the record. It runs on the cache's own thread, so busy
//! callers delay no other process. It has one update in flight, which renews and posts at once.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep_until, timeout};

use super::LEASE;
use super::history::History;
use super::holder::{Continuity, Holder, LeaseRenewal};
use super::pace::{Pace, Turn};
use super::rounds::{Response, Rounds, Writer};
use super::snapshot::Snapshot;
use crate::base::time::Instant;
use crate::format::notice::{Message, Name, Names, Notice};
use crate::format::record::Position;
use crate::local::Local;
use crate::store::{
    Bus, Doubt, Listener, RecordReply, RecordUpdate, Sent, Signal, Store, StoreError,
};

/// The pause after an update has failed, unless a caller is waiting.
const RETRY: Duration = Duration::from_millis(50);

type RecordSender = oneshot::Sender<Result<RecordReply, StoreError>>;

pub(super) enum Request {
    /// Posted once the steps have been sent.
    Post(Sent, Names, Writer),
    /// Answered from an update that is sent after the request.
    Sync(RecordSender),
    Leave(RecordSender),
}

pub(super) struct Keeper {
    bus: Arc<dyn Bus>,
    local: Arc<Local>,
    snapshot: Arc<Snapshot>,
    history: Arc<Mutex<History>>,
    holder: Holder,
    /// The posts whose steps have not been sent yet.
    held_back: FuturesUnordered<BoxFuture<'static, (Names, Writer)>>,
    rounds: Rounds,
    pace: Pace,
    keeps_copies: bool,
    /// `None` until the store has tried.
    is_subscribed: Option<bool>,
    readers: Vec<RecordSender>,
    is_leaving: bool,
    /// The generations may have changed, or the last update has failed.
    sync_at: Option<Instant>,
    failing_since: Option<Instant>,
    /// After a reconnection the record may not list every holder, so writes wait until then.
    unlisted_until: Instant,
}

/// What an update in flight is for.
struct InFlight {
    at: Instant,
    /// The position that had been applied by then.
    applied: Option<Position>,
    renewal: Option<LeaseRenewal>,
    is_published: bool,
    readers: Vec<RecordSender>,
}

impl Keeper {
    pub(super) fn new(
        bus: Arc<dyn Bus>,
        (local, snapshot, history): (Arc<Local>, Arc<Snapshot>, Arc<Mutex<History>>),
        keeps_copies: bool,
    ) -> Self {
        local.lease.set_available(keeps_copies);
        Self {
            bus,
            holder: Holder::new(local.clone()),
            local,
            snapshot,
            history,
            held_back: FuturesUnordered::new(),
            rounds: Rounds::default(),
            pace: Pace::new(),
            keeps_copies,
            is_subscribed: None,
            readers: Vec::new(),
            is_leaving: false,
            sync_at: None,
            failing_since: None,
            unlisted_until: Instant::now(),
        }
    }

    /// Ends when `requests` does. It keeps `store` open until the lease has been given up.
    pub(super) async fn run(
        mut self,
        store: Arc<dyn Store>,
        mut requests: mpsc::UnboundedReceiver<Request>,
        patience: Duration,
    ) {
        let (bus, local) = (self.bus.clone(), self.local.clone());
        let (Some(mut signals), mut doubt) = (bus.signals(), Doubt::default()) else { return };
        let deliver = |update| {
            let (store, bus) = (&store, &bus);
            async move {
                _ = timeout(patience, store.first_attempt()).await;
                bus.update_record(update).await
            }
        };
        let (mut replies, mut sent) = (FuturesUnordered::new(), None);
        loop {
            while let Some(Some((names, writer))) = self.held_back.next().now_or_never() {
                self.rounds.add(&names, writer);
            }
            let now = Instant::now();
            if sent.is_none() && self.update_due(now).is_some_and(|due| due <= now) {
                let (update, purpose) = self.prepare(now);
                replies.push(deliver(update));
                sent = Some(purpose);
            }
            let update_due = self.update_due(now).filter(|_| sent.is_none());
            let deadlines = [self.rounds.finish(now), self.holder.notices_due(), update_due];
            let deadline = deadlines.into_iter().flatten().min();
            tokio::select! {
                biased;
                latest = bus.trust().doubt_after(doubt) => {
                    doubt = latest;
                    self.meet_doubt(latest);
                }
                Some(reply) = replies.next() => sent.take().map_or((), |it| self.conclude(it, &reply)),
                Some(signal) = signals.recv() => self.hear(signal),
                Some((names, writer)) = self.held_back.next() => self.rounds.add(&names, writer),
                request = requests.recv() => {
                    let Some(request) = request else { break };
                    self.take(request);
                    std::iter::from_fn(|| requests.try_recv().ok()).for_each(|it| self.take(it));
                }
                () = local.lease.used() => {}
                () = sleep_until(deadline.unwrap_or(now)), if deadline.is_some() => {
                    if let Some(position) = self.holder.skip_lost_notices(Instant::now()) {
                        self.history.lock().skip_to(position);
                        bus.check_subscription();
                    }
                }
            }
        }
        replies.next().await;
        self.is_leaving = true;
        let (update, _) = self.prepare(Instant::now());
        if update.notice.is_some() {
            _ = deliver(update).await;
        }
    }

    fn take(&mut self, request: Request) {
        match request {
            Request::Post(steps, names, writer) => {
                let number = self.holder.applied().map_or(0, |applied| applied.number) + 1;
                self.history.lock().add(&names, number, true);
                self.held_back.push(steps.map(|()| (names, writer)).boxed());
            }
            Request::Sync(reader) => self.readers.push(reader),
            Request::Leave(reader) => {
                self.is_leaving = true;
                self.readers.push(reader);
            }
        }
    }

    fn update_due(&self, now: Instant) -> Option<Instant> {
        let post = self.rounds.has_next().then(|| match self.pace.turn(now) {
            Turn::At(at) => at,
            Turn::Unpublished => now,
        });
        let renewal = self.renewal_due(now).filter(|_| self.failing_since.is_none());
        let reader = (self.is_leaving || !self.readers.is_empty()).then_some(now);
        [post, renewal, reader, self.sync_at].into_iter().flatten().min()
    }

    /// Without the notices, every write in the fleet would wait for this process's lease to end.
    fn renewal_due(&self, now: Instant) -> Option<Instant> {
        self.holder
            .renewal_due(now)
            .filter(|_| self.keeps_copies && self.is_subscribed == Some(true))
    }

    fn prepare(&mut self, now: Instant) -> (RecordUpdate, InFlight) {
        let (mut update, mut renewal) = (self.snapshot.empty_update(), None);
        let mut turn = self.pace.turn(now);
        if std::mem::take(&mut self.is_leaving) {
            if let Some(lease) = self.holder.give_up(now) {
                update.lease = Some((lease, Duration::ZERO));
                self.rounds.add(&Names::from_iter([Name::Departure(lease)]), oneshot::channel().0);
            }
            turn = Turn::At(now);
        } else if self.renewal_due(now).is_some_and(|due| due < now + LEASE / 2) {
            renewal = Some(self.holder.renew(now));
            update.lease = renewal.map(|renewal| renewal.lease);
        }
        update.notice = match turn {
            Turn::At(at) if at > now => None,
            Turn::At(_) => {
                self.rounds.begin_posting().map(|it| Notice::body(self.bus.process(), &it))
            }
            Turn::Unpublished => self.rounds.begin_posting().map(|_| Vec::new()),
        };
        self.sync_at = None;
        let sent = InFlight {
            at: now,
            applied: self.holder.applied(),
            renewal,
            is_published: update.notice.as_ref().is_some_and(|body| !body.is_empty()),
            readers: std::mem::take(&mut self.readers),
        };
        (update, sent)
    }

    fn conclude(&mut self, sent: InFlight, reply: &Result<RecordReply, StoreError>) {
        let now = Instant::now();
        self.holder.end_update(now);
        match reply {
            Ok(reply) => self.take_reply(&sent, reply, now),
            Err(error) => {
                if self.failing_since.is_none() {
                    self.bus.trust().doubt(Some(now));
                }
                let began = *self.failing_since.get_or_insert(sent.at);
                self.local.lease.begin_outage(began);
                self.rounds.failed(error.clone(), began);
                self.sync_at = Some(now + RETRY);
            }
        }
        self.report_availability();
        for reader in sent.readers {
            _ = reader.send(reply.clone());
        }
    }

    fn take_reply(&mut self, sent: &InFlight, reply: &RecordReply, now: Instant) {
        let (position, trust) = (reply.record.position, self.bus.trust());
        // Behind a proxy, this is the only sign that the server has been replaced.
        let has_gone_back = sent.applied.is_some_and(|applied| {
            applied.record == position.record && applied.number > position.number
        });
        let trouble_began = self.failing_since.take().or(has_gone_back.then_some(now));
        if trouble_began.is_some() && trust.is_settled() {
            self.history.lock().begin_outage();
            trust.doubt(trouble_began);
        }
        if has_gone_back {
            self.holder.start_again(position, now);
            self.unlisted_until = now + LEASE;
        }
        self.local.lease.end_outage();
        if !trust.is_settled() {
            // Their evictions may have been lost, or still be queued in another process.
            self.local.all_changed();
        }

        self.snapshot.take_up(&reply.record.generations);
        if self.sync_at.is_none() {
            self.snapshot.set_current(self.is_subscribed == Some(true));
        }
        if self.holder.take_reply(reply, sent.renewal, sent.at) == Continuity::Gap {
            self.history.lock().skip_to(position);
        }
        if sent.is_published {
            let is_held = |(id, end): &&_| *id != self.holder.id() && reply.now < *end;
            let holders = reply.record.leases.iter().filter(is_held).count();
            self.pace.published(sent.at, holders, reply.listeners);
        }
        self.rounds.posted(reply, self.holder.id(), self.unlisted_until);
    }

    fn meet_doubt(&mut self, doubt: Doubt) {
        if let Some(began) = doubt.trouble_began {
            self.history.lock().begin_outage();
            self.local.lease.begin_outage(began);
            let now = Instant::now();
            self.holder.stop_serving(now);
            self.failing_since.get_or_insert(began);
            (self.sync_at, self.unlisted_until) = (Some(now), now + LEASE);
            self.report_availability();
        }
    }

    fn hear(&mut self, signal: Signal) {
        match signal {
            Signal::Message(bytes) => match Message::parse(&bytes) {
                Some(Message::Notice(notice)) => self.apply(&notice),
                Some(Message::Ack(ack)) => self.rounds.hear(Response::Acked(ack)),
                None => {}
            },
            Signal::Subscribed => self.set_subscribed(true),
            Signal::Unsubscribed => self.set_subscribed(false),
        }
    }

    fn apply(&mut self, notice: &Notice) {
        let (now, is_own) = (Instant::now(), notice.writer == self.bus.process());
        self.pace.count_notice(now);
        let continuity = self.holder.apply(notice, is_own);
        if !is_own && let Some(ack) = self.holder.ack(notice) {
            self.bus.send(notice.writer, ack.to_bytes());
            self.is_leaving |= self.holder.holds_too_long(now);
        }
        for name in notice.names.iter() {
            if let Name::Departure(lease) = name {
                self.rounds.hear(Response::GivenUp(lease));
            }
        }
        let is_unnamed = notice.names == Names::Everything && !is_own;
        if continuity == Continuity::Gap || is_unnamed {
            self.snapshot.set_outdated();
            self.sync_at = Some(now);
        }
        let mut history = self.history.lock();
        if continuity == Continuity::Gap {
            history.skip_to(notice.position);
        }
        if !is_own {
            history.add(&notice.names, notice.position.number, false);
        }
    }

    fn set_subscribed(&mut self, is_subscribed: bool) {
        self.is_subscribed = Some(is_subscribed);
        if !is_subscribed {
            self.snapshot.stop_hearing();
        } else if self.bus.trust().is_settled() {
            self.sync_at = Some(Instant::now());
        }
        self.history.lock().set_subscribed(is_subscribed);
        self.report_availability();
    }

    fn report_availability(&self) {
        let can_renew = self.is_subscribed != Some(false) && self.failing_since.is_none();
        self.local.lease.set_available(self.keeps_copies && can_renew);
    }
}
