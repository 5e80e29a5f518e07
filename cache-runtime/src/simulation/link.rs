//! A process's way to the simulated Redis. It is the [`Store`] of that process's cache.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture, ready};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, yield_now};
use tokio::time::timeout_at;
use tokio_util::task::AbortOnDropHandle;

use super::dice::{one_in, shuffle};
use super::history::{Moment, Recorder, Span, Trouble, TroubleKind, append};
use super::scenario::{Direction, Network};
use super::schema::Millis;
use super::server::{Client, Message, Response, Server};
use super::wire::{FarEnd, Wire};
use crate::base::throttle::Throttle;
use crate::base::time::{Instant, StoreTime};
use crate::format::generations::ServerId;
use crate::format::notice::ProcessId;
use crate::format::raw_key::{RECORD, RawKey};
use crate::format::stamp::Kind;
use crate::store::{
    self, Action, Answer, Bus, Change, FilterAction, Listener, MarkAction, Mode, Outcome,
    PendingReply, RecordReply, RecordUpdate, Reply, Sent, Signal, Step, Steps, Store, StoreError,
    Trust,
};

/// A loop that only waits for a link without latency would keep the paused clock from moving.
const MOST_REQUESTS_AT_ONCE: u32 = 2000;

#[derive(Clone)]
pub(super) struct Link(Arc<Ends>);

struct Ends {
    route: Arc<Route>,
    connection: Mutex<Option<Connection>>,
    trust: Trust,
    signals: UnboundedSender<Signal>,
    unclaimed_signals: Mutex<Option<UnboundedReceiver<Signal>>>,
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
    subscription: Option<Subscription>,
    server_task: AbortHandle,
    _client_task: AbortOnDropHandle<()>,
}

struct Subscription {
    messages: Arc<Wire<Vec<u8>>>,
    _task: AbortOnDropHandle<()>,
}

struct ClientEnd {
    route: Arc<Route>,
    commands: Arc<Wire<Command>>,
    unanswered: Mutex<VecDeque<Request>>,
}

enum Command {
    Steps(Steps),
    Record(RecordUpdate),
    Identify,
    Publish(ProcessId, Vec<u8>),
}

struct Request {
    keys: Vec<RawKey>,
    sent: (Instant, Moment),
    reply: oneshot::Sender<Response>,
}

impl Link {
    pub(super) fn new(route: Route) -> Self {
        let (signals, unclaimed) = unbounded_channel();
        let link = Self(Arc::new(Ends {
            route: Arc::new(route),
            connection: Mutex::default(),
            trust: Trust::default(),
            signals,
            unclaimed_signals: Mutex::new(Some(unclaimed)),
        }));
        link.connect();
        link
    }

    pub(super) fn connect(&self) {
        let route = &self.0.route;
        let (commands, from_client) = Wire::new(route.network.latency);
        let (replies, from_server) = Wire::new(route.network.latency);
        let client =
            Arc::new(ClientEnd { route: route.clone(), commands, unanswered: Mutex::default() });
        let client_task = tokio::spawn(client.clone().receive(from_server));
        let server_task = tokio::spawn(route.clone().serve(from_client, replies.clone()));
        route.server.connections.lock().push(server_task.abort_handle());
        self.0.trust.doubt(None);
        *self.0.connection.lock() = Some(Connection {
            client,
            replies,
            subscription: None,
            server_task: server_task.abort_handle(),
            _client_task: AbortOnDropHandle::new(client_task),
        });
        self.subscribe();
    }

    pub(super) fn subscribe(&self) {
        let Ends { route, signals, .. } = &*self.0;
        if let Some(Connection { subscription: subscription @ None, .. }) =
            &mut *self.0.connection.lock()
        {
            let ((messages, mut heard), signals) =
                (Wire::new(route.network.latency), signals.clone());
            route.server.subscribers.lock().insert(self.process(), messages.clone());
            _ = signals.send(Signal::Subscribed);
            let task = tokio::spawn(async move {
                while let Some(message) = heard.receive().await {
                    _ = signals.send(Signal::Message(message));
                }
            });
            *subscription = Some(Subscription { messages, _task: AbortOnDropHandle::new(task) });
        }
    }

    /// The caller subscribes again after `lasts`.
    pub(super) fn unsubscribe(&self, lasts: Millis) {
        if let Some(connection) = &mut *self.0.connection.lock() {
            connection.subscription = None;
            _ = self.0.signals.send(Signal::Unsubscribed);
            self.0.route.record_from_now(TroubleKind::Unsubscribed, lasts);
        }
    }

    /// Returns false if there was no connection. The caller connects again after `lasts`.
    pub(super) fn disconnect(&self, lasts: Millis, loses_commands: bool) -> bool {
        let (connection, route) = (self.0.connection.lock().take(), &self.0.route);
        route.record_from_now(TroubleKind::Disconnected, lasts);
        let Some(Connection { client, server_task, .. }) = &connection else { return false };
        if loses_commands {
            server_task.abort();
        }
        let backlog = if loses_commands { 0 } else { client.commands.backlog() };
        for request in client.unanswered.lock().drain(..) {
            route.record_failure(&request.keys, request.sent.1, backlog);
        }
        route.listener.all_changed();
        self.0.trust.doubt(Some(Instant::now()));
        _ = self.0.signals.send(Signal::Unsubscribed);
        true
    }

    pub(super) fn stall(&self, direction: Direction, lasts: Millis) {
        if let Some(Connection { client, replies, subscription, .. }) = &*self.0.connection.lock() {
            match direction {
                Direction::ToRedis => client.commands.stall(lasts),
                Direction::FromRedis => replies.stall(lasts),
                Direction::ToSubscriber => {}
            }
            if let (Direction::FromRedis | Direction::ToSubscriber, Some(it)) =
                (direction, subscription)
            {
                it.messages.stall(lasts);
            }
            self.0.route.record_from_now(TroubleKind::Stalled, lasts);
        }
    }

    pub(super) fn refuse(&self, key: RawKey, lasts: Millis) {
        self.0.route.record_from_now(TroubleKind::Refused(key.clone()), lasts);
        self.0.route.refusals.lock().push((key, Instant::now() + Duration::from_millis(lasts)));
    }

    /// `None` if there is no connection. The future gives `None` if there is no reply in time.
    fn send(
        &self,
        keys: Vec<RawKey>,
        command: Command,
    ) -> Option<BoxFuture<'static, Option<Response>>> {
        let (route, (reply, receiver)) = (&self.0.route, oneshot::channel());
        let sent = (Instant::now(), route.recorder.now());
        let Some(Connection { client, .. }) = &*self.0.connection.lock() else {
            route.record_failure(&keys, sent.1, 0);
            return None;
        };
        client.unanswered.lock().push_back(Request { keys, sent, reply });
        client.commands.send(command);
        Some(timeout_at(sent.0 + route.timeout, receiver).map(|reply| reply.ok()?.ok()).boxed())
    }

    async fn ask(&self, command: Command) -> Option<Response> {
        self.send(vec![RECORD.into()], command)?.await
    }
}

impl Bus for Link {
    fn process(&self) -> ProcessId {
        ProcessId(self.0.route.process as u64)
    }

    fn trust(&self) -> &Trust {
        &self.0.trust
    }

    fn signals(&self) -> Option<UnboundedReceiver<Signal>> {
        self.0.unclaimed_signals.lock().take()
    }

    fn update_record(
        &self,
        update: RecordUpdate,
    ) -> BoxFuture<'_, Result<RecordReply, StoreError>> {
        let read = |response| match response {
            Some(Response::Record(reply)) => Ok(reply),
            _ => Err(StoreError::timed_out()),
        };
        self.ask(Command::Record(update)).map(read).boxed()
    }

    fn send(&self, to: ProcessId, message: Vec<u8>) {
        drop(self.send(Vec::new(), Command::Publish(to, message)));
    }

    /// A subscription here never dies silently.
    fn check_subscription(&self) {}

    fn identify<'a>(
        &'a self,
        _: &'a [ServerId],
        _: u64,
    ) -> BoxFuture<'a, Result<Vec<Option<store::Server>>, StoreError>> {
        let read = |response| match response {
            Some(Response::Identity(server)) => Ok(vec![Some(server)]),
            _ => Err(StoreError::timed_out()),
        };
        self.ask(Command::Identify).map(read).boxed()
    }
}

impl Store for Link {
    fn run(&self, mut steps: Steps) -> PendingReply {
        let (route, count, sent) = (&self.0.route, steps.len(), Instant::now());
        if steps.is_empty() {
            return ready(Reply::new([].into_iter().collect(), sent)).boxed();
        }
        let has_pushes = route.network.tracks;
        let watch = |step: &mut Step| {
            let watch = step.track.then(|| route.listener.watch(&step.key));
            step.track &= has_pushes;
            watch
        };
        let watches: Vec<_> = steps.iter_mut().map(watch).collect();
        let keys = steps.iter().map(|step| step.key.clone()).collect();
        let Some(response) = self.send(keys, Command::Steps(steps)) else {
            return ready(Reply::unsent(count, &StoreError::timed_out())).boxed();
        };
        let read = move |response| {
            let Some(Response::Steps(outcomes)) = response else {
                return Reply::failed(count, &StoreError::timed_out());
            };
            let answers = outcomes.into_iter().zip(watches);
            let answers = answers.map(|(outcome, watch)| Answer { outcome, watch }).collect();
            Reply { has_pushes, ..Reply::new(answers, sent) }
        };
        response.map(read).boxed()
    }

    /// Now and then Redis lacks the script for the marks, which are then sent again.
    fn submit(&self, steps: Steps) -> (Sent, PendingReply) {
        let is_mark = |step: &Step| matches!(step.action, Action::Mark { .. });
        if !(steps.iter().any(is_mark) && one_in(8)) {
            return (ready(()).boxed(), self.run(steps));
        }
        let (link, began) = (self.clone(), self.0.route.recorder.now());
        let refusal = self.send(Vec::new(), Command::Identify);
        let resent = async move {
            if OptionFuture::from(refusal).await.flatten().is_some() {
                return Reply { was_resent: true, ..link.run(steps).await };
            }
            link.0.route.record_failure(steps.iter().map(|step| &step.key), began, 0);
            Reply::failed(steps.len(), &StoreError::timed_out())
        };
        (ready(()).boxed(), resent.boxed())
    }

    fn now(&self) -> StoreTime {
        self.0.route.server.keyspace.now()
    }

    fn mode(&self) -> Mode {
        match *self.0.connection.lock() {
            Some(_) if self.0.route.network.tracks => Mode::Tracking,
            Some(_) => Mode::Polling,
            None => Mode::Unavailable,
        }
    }

    fn bus(&self) -> Option<Arc<dyn Bus>> {
        Some(Arc::new(self.clone()))
    }
}

impl ClientEnd {
    async fn receive(self: Arc<Self>, mut messages: FarEnd<Message>) {
        while let Some(message) = messages.receive().await {
            match message {
                Message::Push(key) => self.route.listener.changed(&key),
                Message::Reply(response) => {
                    let request = self.unanswered.lock().pop_front();
                    let Request { keys, sent, reply } = request.expect("a reply has a request");
                    if sent.0.elapsed() >= self.route.timeout {
                        self.route.record_failure(&keys, sent.1, 0);
                        self.route.recorder.count("reply after its timeout", 1);
                    }
                    _ = reply.send(response);
                }
            }
        }
    }
}

impl Route {
    /// Redis's end of a connection.
    async fn serve(self: Arc<Self>, mut requests: FarEnd<Command>, client: Client) {
        let spinning = Throttle::new(MOST_REQUESTS_AT_ONCE, Duration::from_millis(1));
        while let Some(command) = requests.receive().await {
            if !spinning.admits() {
                let report = format!("process {} asks Redis in an endless loop", self.process);
                self.recorder.history().leftovers.push(report);
                return;
            }
            let response = match command {
                Command::Steps(steps) => Response::Steps(self.run(steps, &client).await),
                Command::Record(update) => self.update_record(&update),
                Command::Identify => Response::Identity(*self.server.identity.lock()),
                Command::Publish(to, message) => {
                    self.server.subscribers.lock().get(&to).inspect(|it| it.send(message));
                    self.recorder.trace(format_args!("process {}: acks {}", self.process, to.0));
                    self.recorder.count("ack", 1);
                    Response::Nothing
                }
            };
            client.send(Message::Reply(response));
        }
    }

    /// The steps of a request are independent, so they may run in any order, with other clients'
    /// steps between them.
    async fn run(&self, steps: Steps, client: &Client) -> Vec<Outcome> {
        let mut outcomes = vec![Outcome::Absent; steps.len()];
        let mut steps: Vec<_> = steps.into_iter().enumerate().collect();
        if one_in(4) {
            shuffle(&mut steps);
        }
        for (index, step) in steps {
            outcomes[index] = self.answer(step, client);
            if one_in(8) {
                yield_now().await;
            }
        }
        outcomes
    }

    fn update_record(&self, update: &RecordUpdate) -> Response {
        if self.refuses(&RECORD.into()) {
            return Response::Nothing;
        }
        let reply = self.server.update_record(update);
        let RecordUpdate { lease, notice, swap, .. } = update;
        let parts =
            [("renewal", lease.is_some()), ("notice", notice.is_some()), ("swap", swap.is_some())];
        let parts: Vec<_> =
            parts.into_iter().filter(|(_, is_in)| *is_in).map(|(part, _)| part).collect();
        for part in &parts {
            self.recorder.count(part, 1);
        }
        let number = reply.record.position.number;
        self.recorder.trace(format_args!("process {}: record {parts:?}: {number}", self.process));
        self.recorder.count("record", 1);
        Response::Record(reply)
    }

    fn refuses(&self, key: &RawKey) -> bool {
        let now = Instant::now();
        let refuses = self.refusals.lock().iter().any(|(it, until)| it == key && now < *until);
        if refuses {
            self.record_failure([key], self.recorder.now(), self.network.latency);
        }
        refuses
    }

    fn answer(&self, step: Step, client: &Client) -> Outcome {
        let (key, action) = (step.key.clone(), name_of(&step.action));
        let outcome = if self.refuses(&key) {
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
        Action::Version { since: None, .. } => "repair version",
        Action::Version { .. } => "check version",
        Action::Swap { change: Change::Set { .. }, .. } => "set",
        Action::Swap { change: Change::Patch { .. }, .. } => "patch",
        Action::Swap { change: Change::Delete, .. } => "delete",
        Action::Mark { action: MarkAction::Join(_), .. } => "join mark",
        Action::Mark { action: MarkAction::Renew(_), .. } => "renew mark",
        Action::Mark { action: MarkAction::Leave, .. } => "leave mark",
        Action::Mark { action: MarkAction::Hold(_), .. } => "hold mark",
        Action::Mark { action: MarkAction::Put { .. }, .. } => "put",
        Action::Filter(FilterAction::Test { .. }) => "test filter",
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
