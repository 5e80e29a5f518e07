//! The store's steps on Redis, over a connection that lives on the cache's own thread.
//!
//! Callers put steps in the `queue`. The `multiplexer` takes them out, a round trip at a time, and
//! the `dispatcher` sends each as `command`s on the `connection` and answers the callers. The
//! `supervisor` opens that connection, has the `probe` prove it, and replaces it when it fails.
//! The `bus` updates the record over it, and the `subscriber` hears notices on a second one.

mod address;
mod bus;
mod clock;
#[cfg(feature = "cluster")]
pub(crate) mod cluster;
mod command;
mod connection;
mod connector;
mod dispatcher;
mod error;
mod identity;
mod multiplexer;
mod probe;
mod progress;
mod queue;
mod script;
#[cfg(feature = "sentinel")]
mod sentinel;
mod subscriber;
mod supervisor;
mod survey;
#[cfg(feature = "tls")]
mod tls;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::runtime::Handle;
use tokio::sync::{Notify, SetOnce, oneshot};

pub(crate) use self::address::parse;
use self::bus::RedisBus;
use self::clock::Clock;
use self::connection::{Connection, decode};
pub(crate) use self::connector::{Connector, Security};
use self::progress::Progress;
use self::queue::Queue;
#[cfg(feature = "sentinel")]
pub(crate) use self::sentinel::Sentinels;
use self::subscriber::Channels;
pub(crate) use self::supervisor::Deployment;
pub(crate) use self::survey::{KeyFacts, PAGE, Survey};
use super::{Bus, Listener, Mode, PendingReply, Reply, Sent, Steps, Store, StoreError, Trust};
use crate::base::error::Error;
use crate::base::store_error::StoreErrorKind;
use crate::base::throttle::Throttle;
use crate::base::time::{Instant, StoreTime};
use crate::format::notice::ProcessId;
use crate::format::raw_key::{HEARTBEAT, RECORD};

/// Connecting takes several round trips, and maybe DNS and TLS, so it gets this much more time.
const CONNECT_ALLOWANCE: Duration = Duration::from_secs(1);

pub(crate) struct Config {
    pub(crate) prefix: Arc<[u8]>,
    pub(crate) timeout: Duration,
    pub(crate) connector: Connector,
    /// Whether the listener hears of a lost connection only when it has been replaced.
    pub(crate) keeps_copies_in_outage: bool,
}

/// Dropping it ends the thread, once that has sent what is queued.
pub(crate) struct RedisStore {
    shared: Arc<Shared>,
    bus: Arc<RedisBus>,
    runtime: Handle,
    _stop: oneshot::Sender<()>,
}

/// What callers share with the cache's thread.
struct Shared {
    config: Config,
    listener: Arc<dyn Listener>,
    queue: Queue,
    progress: Progress,
    clock: Clock,
    channels: Channels,
    trust: Arc<Trust>,
    /// An update of the record has failed, for which the connection may be to blame.
    heartbeat_wanted: Notify,
    /// The proved connection, or why there is none.
    connection: Mutex<Result<Connection, StoreError>>,
    first_attempt: SetOnce<()>,
    refusal_log: Throttle,
    full_log: Throttle,
}

impl Config {
    fn connect_timeout(&self) -> Duration {
        self.timeout + CONNECT_ALLOWANCE
    }
}

impl RedisStore {
    pub(crate) fn start(
        deployment: Deployment,
        config: Config,
        listener: Arc<dyn Listener>,
    ) -> Result<Self, Error> {
        let unconnected = StoreError::new(StoreErrorKind::Unreachable, "not connected yet");
        let (channels, signals) = Channels::new(&config.prefix, deployment.database());
        let shared = Arc::new(Shared {
            progress: Progress::new(config.timeout),
            config,
            listener,
            queue: Queue::default(),
            clock: Clock::new(),
            channels,
            trust: Arc::default(),
            heartbeat_wanted: Notify::new(),
            connection: Mutex::new(Err(unconnected)),
            first_attempt: SetOnce::new(),
            refusal_log: Throttle::for_logs(),
            full_log: Throttle::for_logs(),
        });
        let (stop, stopped) = oneshot::channel();
        let runtime = supervisor::start(deployment, shared.clone(), stopped)?;
        let bus = Arc::new(RedisBus { shared: shared.clone(), signals: Mutex::new(Some(signals)) });
        Ok(Self { shared, bus, runtime, _stop: stop })
    }
}

impl Store for RedisStore {
    fn run(&self, steps: Steps) -> PendingReply {
        if steps.is_empty() {
            return ready(Reply::new(SmallVec::new(), Instant::now())).boxed();
        }
        self.shared.queue.push(steps, None)
    }

    fn submit(&self, steps: Steps) -> (Sent, PendingReply) {
        let (unwritten, written) = oneshot::channel();
        let reply = self.shared.queue.push(steps, Some(&Arc::new(unwritten)));
        (written.map(drop).boxed(), reply)
    }

    fn survey(&self) -> Option<Survey<'_>> {
        Some(Survey(&self.shared))
    }

    fn now(&self) -> StoreTime {
        self.shared.clock.now()
    }

    fn mode(&self) -> Mode {
        match &*self.shared.connection.lock() {
            Ok(connection) if connection.tracks() => Mode::Tracking,
            Ok(_) => Mode::Polling,
            Err(_) => Mode::Unavailable,
        }
    }

    fn first_attempt(&self) -> BoxFuture<'_, ()> {
        self.shared.first_attempt.wait().map(drop).boxed()
    }

    fn check(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        async { probe::probe(&self.shared.connection()?, &self.shared).await.map(drop) }.boxed()
    }

    /// The cache's own thread, which busy callers cannot starve.
    fn runtime(&self) -> Option<Handle> {
        Some(self.runtime.clone())
    }

    fn bus(&self) -> Option<Arc<dyn Bus>> {
        Some(self.bus.clone())
    }
}

impl Drop for RedisStore {
    fn drop(&mut self) {
        self.shared.queue.close();
    }
}

impl Shared {
    fn connection(&self) -> Result<Connection, StoreError> {
        self.connection.lock().clone()
    }

    /// Without a connection, calls fail at no cost while the supervisor reconnects.
    fn set_connection(&self, connection: Result<Connection, StoreError>) {
        self.trust.doubt(connection.is_err().then(Instant::now));
        match &connection {
            Ok(_) => self.queue.resume(),
            Err(error) => self.queue.suspend(error),
        }
        *self.connection.lock() = connection;
        _ = self.first_attempt.set(());
    }

    /// Through the record's node, where the processes subscribe.
    async fn publish(
        &self,
        connection: &Connection,
        to: ProcessId,
        message: &[u8],
    ) -> Result<(), StoreError> {
        let command = redis::Cmd::publish(self.channels.of(to), message);
        decode(connection.send_beside(&self.record_key(), command, &self.progress).await)
    }

    fn record_key(&self) -> Vec<u8> {
        [&self.config.prefix, RECORD].concat()
    }

    fn heartbeat_key(&self) -> Vec<u8> {
        [&self.config.prefix, HEARTBEAT].concat()
    }
}

/// How long to wait for one of several servers before doing without it. A short `timeout` suits
/// commands, but would leave no time for DNS and TLS.
#[cfg(any(feature = "sentinel", feature = "cluster"))]
fn node_timeout(timeout: Duration) -> Duration {
    timeout.max(Duration::from_millis(250))
}
