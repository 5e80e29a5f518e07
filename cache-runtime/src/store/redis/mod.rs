//! The store's steps on Redis, over one connection that lives on the cache's own thread.
//!
//! Callers put steps in the `queue`. The `multiplexer` takes them out, a round trip at a time, and
//! the `dispatcher` sends each as `command`s on the `connection` and answers the callers. The
//! `supervisor` opens that connection, has the `probe` prove it, and replaces it when it fails.

mod address;
mod clock;
#[cfg(feature = "cluster")]
pub(crate) mod cluster;
mod command;
mod connection;
mod connector;
mod dispatcher;
mod error;
mod multiplexer;
mod probe;
mod progress;
mod queue;
mod scan;
mod script;
#[cfg(feature = "sentinel")]
mod sentinel;
mod supervisor;
#[cfg(feature = "tls")]
mod tls;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use futures_util::stream::BoxStream;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::runtime::Handle;
use tokio::sync::{SetOnce, oneshot};

pub(crate) use self::address::parse;
use self::clock::Clock;
use self::connection::Connection;
pub(crate) use self::connector::{Connector, Security};
use self::progress::Progress;
use self::queue::Queue;
#[cfg(feature = "sentinel")]
pub(crate) use self::sentinel::Sentinels;
pub(crate) use self::supervisor::Deployment;
use super::{Listener, Mode, PendingReply, Reply, Steps, Store, StoreError};
use crate::base::error::Error;
use crate::base::store_error::StoreErrorKind;
use crate::base::throttle::Throttle;
use crate::base::time::{Instant, StoreTime, WINDOW};
use crate::format::raw_key::{HEARTBEAT, RawKey};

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
    /// The proved connection, or why there is none.
    connection: Mutex<Result<Connection, StoreError>>,
    first_attempt: SetOnce<()>,
    refusal_log: Throttle,
    full_log: Throttle,
}

impl RedisStore {
    pub(crate) fn start(
        deployment: Deployment,
        config: Config,
        listener: Arc<dyn Listener>,
    ) -> Result<Self, Error> {
        let unconnected = StoreError::new(StoreErrorKind::Unreachable, "not connected yet");
        let shared = Arc::new(Shared {
            progress: Progress::new(config.timeout),
            config,
            listener,
            queue: Queue::default(),
            clock: Clock::new(),
            connection: Mutex::new(Err(unconnected)),
            first_attempt: SetOnce::new(),
            refusal_log: Throttle::for_logs(),
            full_log: Throttle::for_logs(),
        });
        let (stop, stopped) = oneshot::channel();
        let runtime = supervisor::start(deployment, shared.clone(), stopped)?;
        Ok(Self { shared, runtime, _stop: stop })
    }
}

impl Store for RedisStore {
    fn run(&self, steps: Steps) -> PendingReply {
        if steps.is_empty() {
            return ready(Reply::new(SmallVec::new(), Instant::now())).boxed();
        }
        self.shared.queue.push(steps, None)
    }

    fn submit(&self, steps: Steps) -> BoxFuture<'static, PendingReply> {
        let (unwritten, written) = oneshot::channel();
        let reply = self.shared.queue.push(steps, Some(&Arc::new(unwritten)));
        written.map(|_| reply).boxed()
    }

    fn scan(&self) -> BoxStream<'_, Result<Vec<RawKey>, StoreError>> {
        scan::scan(&self.shared)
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

    fn wait_out_window(&self, confirmed: Instant) -> BoxFuture<'static, ()> {
        // Tokio's timer would add up to 2 ms.
        let wait = move || std::thread::sleep(WINDOW.saturating_sub(confirmed.elapsed()));
        self.runtime.spawn_blocking(wait).map(drop).boxed()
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
        match &connection {
            Ok(_) => self.queue.resume(),
            Err(error) => self.queue.suspend(error),
        }
        *self.connection.lock() = connection;
        _ = self.first_attempt.set(());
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
