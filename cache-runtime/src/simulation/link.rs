//! A process's way to the simulated Redis. It is the [`Store`] of that process's cache.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, JoinSet, yield_now};
use tokio::time::timeout_at;

use super::dice::{one_in, shuffle};
use super::history::{Moment, Recorder, Span, Trouble, TroubleKind, append};
use super::scenario::{Defect, Direction, Network};
use super::schema::Millis;
use super::server::{Client, Message, Server};
use super::wire::{FarEnd, Wire, pause};
use crate::base::throttle::Throttle;
use crate::base::time::{Instant, StoreTime, WINDOW};
use crate::format::raw_key::RawKey;
use crate::format::stamp::Kind;
use crate::store::{
    Action, Answer, Change, FilterAction, Lease, Listener, MarkAction, Mode, Outcome, PendingReply,
    Reply, Step, Steps, Store, StoreError,
};

/// A loop that only waits for a link without latency would keep the paused clock from moving.
const MOST_REQUESTS_AT_ONCE: u32 = 2000;

pub(super) struct Link {
    route: Arc<Route>,
    connection: Mutex<Option<Connection>>,
}

/// What outlasts a connection.
pub(super) struct Route {
    pub(super) process: usize,
    pub(super) network: Network,
    pub(super) timeout: Duration,
    pub(super) server: Arc<Server>,
    pub(super) listener: Arc<dyn Listener>,
    pub(super) recorder: Recorder,
    /// Each key whose steps fail, and until when.
    pub(super) refusals: Mutex<Vec<(RawKey, Instant)>>,
}

/// To drop it closes the client's end.
struct Connection {
    client: Arc<ClientEnd>,
    replies: Client,
    server_task: AbortHandle,
    _client_tasks: JoinSet<()>,
}

struct ClientEnd {
    route: Arc<Route>,
    commands: Arc<Wire<Steps>>,
    unanswered: Mutex<VecDeque<Request>>,
    lease: Arc<Lease>,
}

struct Request {
    keys: Vec<RawKey>,
    sent: (Instant, Moment),
    reply: oneshot::Sender<Vec<Outcome>>,
}

impl Link {
    pub(super) fn new(route: Route) -> Self {
        let link = Self { route: Arc::new(route), connection: Mutex::default() };
        link.connect();
        link
    }

    pub(super) fn connect(&self) {
        let route = &self.route;
        let (commands, from_client) = Wire::new(route.network.latency);
        let (replies, from_server) = Wire::new(route.network.latency);
        let (unanswered, lease) = (Mutex::default(), Arc::new(Lease::new()));
        let client = Arc::new(ClientEnd { route: route.clone(), commands, unanswered, lease });
        let mut client_tasks = JoinSet::new();
        client_tasks.spawn(client.clone().receive(from_server));
        client_tasks.spawn(client.clone().send_heartbeats());
        let server_task = tokio::spawn(route.clone().serve(from_client, replies.clone()));
        *self.connection.lock() = Some(Connection {
            client,
            replies,
            server_task: server_task.abort_handle(),
            _client_tasks: client_tasks,
        });
    }

    /// Returns false if there was no connection. The caller connects again after `lasts`.
    pub(super) fn disconnect(&self, lasts: Millis, loses_commands: bool) -> bool {
        let connection = self.connection.lock().take();
        self.route.record_from_now(TroubleKind::Disconnected, lasts);
        let Some(Connection { client, server_task, .. }) = &connection else { return false };
        if loses_commands {
            server_task.abort();
        }
        let backlog = if loses_commands { 0 } else { client.commands.backlog() };
        for request in client.unanswered.lock().drain(..) {
            self.route.record_failure(&request.keys, request.sent.1, backlog);
        }
        client.lease.end();
        self.route.listener.all_changed();
        true
    }

    pub(super) fn stall(&self, direction: Direction, lasts: Millis) {
        if let Some(Connection { client, replies, .. }) = &*self.connection.lock() {
            match direction {
                Direction::ToRedis => client.commands.stall(lasts),
                Direction::FromRedis => replies.stall(lasts),
            }
            self.route.record_from_now(TroubleKind::Stalled, lasts);
        }
    }

    pub(super) fn refuse(&self, key: RawKey, lasts: Millis) {
        self.route.record_from_now(TroubleKind::Refused(key.clone()), lasts);
        self.route.refusals.lock().push((key, Instant::now() + Duration::from_millis(lasts)));
    }
}

impl Store for Link {
    fn run(&self, mut steps: Steps) -> PendingReply {
        let (route, count, sent) = (&self.route, steps.len(), Instant::now());
        if steps.is_empty() {
            return ready(Reply::new([].into_iter().collect(), sent)).boxed();
        }
        let Some(client) = self.connection.lock().as_ref().map(|it| it.client.clone()) else {
            route.record_failure(steps.iter().map(|step| &step.key), route.recorder.now(), 0);
            return ready(Reply::unsent(count, &StoreError::timed_out())).boxed();
        };
        let watch = |step: &mut Step| {
            step.track &= route.network.tracks;
            step.track.then(|| route.listener.watch(&step.key))
        };
        let watches: Vec<_> = steps.iter_mut().map(watch).collect();
        let (lease, reply) = (client.lease.clone(), client.send(steps));
        let answered = move |outcomes: Vec<Outcome>| {
            let answers = outcomes.into_iter().zip(watches);
            let answers = answers.map(|(outcome, watch)| Answer { outcome, watch }).collect();
            Reply { lease: Some(lease), ..Reply::new(answers, sent) }
        };
        let reply = timeout_at(sent + route.timeout, reply).map(move |reply| match reply {
            Ok(Ok(outcomes)) => answered(outcomes),
            _ => Reply::failed(count, &StoreError::timed_out()),
        });
        reply.boxed()
    }

    fn submit(&self, steps: Steps) -> BoxFuture<'static, PendingReply> {
        ready(self.run(steps)).boxed()
    }

    fn scan(&self) -> BoxStream<'_, Result<Vec<RawKey>, StoreError>> {
        self.route.server.keyspace.scan()
    }

    fn now(&self) -> StoreTime {
        self.route.server.keyspace.now()
    }

    fn mode(&self) -> Mode {
        match *self.connection.lock() {
            Some(_) if self.route.network.tracks => Mode::Tracking,
            Some(_) => Mode::Polling,
            None => Mode::Unavailable,
        }
    }

    fn wait_out_window(&self, confirmed: Instant) -> BoxFuture<'static, ()> {
        if self.route.server.defect == Some(Defect::NoWindow) {
            return ready(()).boxed();
        }
        tokio::time::sleep_until(confirmed + WINDOW).boxed()
    }
}

impl ClientEnd {
    fn send(&self, steps: Steps) -> oneshot::Receiver<Vec<Outcome>> {
        let (reply, receiver) = oneshot::channel();
        let keys = steps.iter().map(|step| step.key.clone()).collect();
        let sent = (Instant::now(), self.route.recorder.now());
        self.unanswered.lock().push_back(Request { keys, sent, reply });
        self.commands.send(steps);
        receiver
    }

    async fn send_heartbeats(self: Arc<Self>) {
        loop {
            self.lease.heartbeat_wanted().await;
            drop(self.send(Steps::new()));
            // A call may need a heartbeat that is sent later than now. On a link without latency
            // it would ask for ever, and the paused clock would never move.
            pause(1).await;
        }
    }

    async fn receive(self: Arc<Self>, mut messages: FarEnd<Message>) {
        while let Some(message) = messages.receive().await {
            match message {
                Message::Push(key) => self.route.listener.changed(&key),
                Message::Reply(outcomes) => {
                    let request = self.unanswered.lock().pop_front();
                    let Request { keys, sent, reply } = request.expect("a reply has a request");
                    if sent.0.elapsed() >= self.route.timeout {
                        self.route.record_failure(&keys, sent.1, 0);
                        self.route.recorder.count("reply after its timeout", 1);
                    }
                    self.lease.renew(sent.0);
                    _ = reply.send(outcomes);
                }
            }
        }
    }
}

impl Route {
    /// Redis's end of a connection. The steps of a request are independent, so they may run in any
    /// order, with other clients' steps between them.
    async fn serve(self: Arc<Self>, mut requests: FarEnd<Steps>, client: Client) {
        let spinning = Throttle::new(MOST_REQUESTS_AT_ONCE, Duration::from_millis(1));
        while let Some(steps) = requests.receive().await {
            if !spinning.admits() {
                let report = format!("process {} asks Redis in an endless loop", self.process);
                self.recorder.history().leftovers.push(report);
                return;
            }
            let mut outcomes = vec![Outcome::Absent; steps.len()];
            let mut steps: Vec<_> = steps.into_iter().enumerate().collect();
            if one_in(4) {
                shuffle(&mut steps);
            }
            for (index, step) in steps {
                outcomes[index] = self.answer(step, &client);
                if one_in(8) {
                    yield_now().await;
                }
            }
            client.send(Message::Reply(outcomes));
        }
    }

    fn answer(&self, step: Step, client: &Client) -> Outcome {
        let (key, action, now) = (step.key.clone(), name_of(&step.action), Instant::now());
        let outcome = if self.refusals.lock().iter().any(|(it, until)| *it == key && now < *until) {
            self.record_failure([&key], self.recorder.now(), self.network.latency);
            Outcome::Failed(StoreError::timed_out())
        } else {
            self.server.answer(step, client)
        };
        let (process, key, answer) = (self.process, key.escape_ascii(), name_of_outcome(&outcome));
        self.recorder.trace(format_args!("process {process}: {action} {key}: {answer}"));
        self.recorder.count(action, 1);
        self.recorder.count(answer, 1);
        outcome
    }

    fn record_from_now(&self, kind: TroubleKind, lasts: Millis) {
        let from = self.recorder.now();
        self.record(kind, Span { from, to: from.plus(lasts) });
    }

    /// `backlog` is how much longer the steps may still be on their way.
    fn record_failure<'k>(
        &self,
        keys: impl IntoIterator<Item = &'k RawKey>,
        sent: Moment,
        backlog: Millis,
    ) {
        let span = Span { from: sent, to: self.recorder.now().plus(backlog) };
        keys.into_iter().for_each(|key| self.record(TroubleKind::StepFailed(key.clone()), span));
    }

    fn record(&self, kind: TroubleKind, span: Span) {
        let trouble = Trouble { process: self.process, kind, span };
        append(&mut self.recorder.history().troubles, trouble);
    }
}

fn name_of(action: &Action) -> &'static str {
    match action {
        Action::Get => "get",
        Action::Claim { .. } => "claim",
        Action::Swap { change: Change::Set { .. }, .. } => "set",
        Action::Swap { change: Change::Patch { .. }, .. } => "patch",
        Action::Swap { change: Change::Delete, .. } => "delete",
        Action::Mark { action: MarkAction::Join(_), .. } => "join mark",
        Action::Mark { action: MarkAction::Renew(_), .. } => "renew mark",
        Action::Mark { action: MarkAction::Leave, .. } => "leave mark",
        Action::Mark { action: MarkAction::Hold(_), .. } => "hold mark",
        Action::Mark { action: MarkAction::Put { .. }, .. } => "put",
        Action::Filter(FilterAction::Test(_)) => "test filter",
        Action::Filter(FilterAction::Insert(_)) => "insert into filter",
        Action::Filter(FilterAction::Doubt) => "doubt filter",
        Action::Filter(FilterAction::Upload { .. }) => "upload filter",
        Action::Filter(FilterAction::Publish { .. }) => "publish filter",
    }
}

fn name_of_outcome(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Found(bytes) => match Kind::of(bytes) {
            Some(Kind::Lock) => "found a lock",
            Some(Kind::Mark) => "found a mark",
            Some(Kind::Value) => "found a value",
            _ => "found",
        },
        Outcome::Applied => "applied",
        Outcome::JoinedAs(_) => "joined another's slot",
        Outcome::Rejected => "rejected",
        Outcome::Failed(_) => "refused",
        _ => "absent",
    }
}
