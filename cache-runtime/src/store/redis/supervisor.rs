//! The cache's own thread, which opens the connection and replaces it when it fails. A connection
//! dies with the runtime that opened it, and a caller's runtime may end, block or sit idle.

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use redis::ConnectionInfo;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::connection::Connection;
use super::dispatcher::{Dispatcher, is_about_commands};
use super::{Shared, error, multiplexer};
use crate::base::error::Error;
use crate::base::store_error::StoreErrorKind;
use crate::base::throttle::Throttle;
use crate::base::time::Instant;
use crate::store::StoreError;

const RECONNECT: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_millis(200))
    .with_jitter()
    .without_max_times();
/// A connection that lasted this long is replaced at once. One that did not is a failed attempt.
const STABLE_AFTER: Duration = Duration::from_secs(1);
/// Connecting takes several round trips, and maybe DNS and TLS, so it gets this much more time.
const CONNECT_ALLOWANCE: Duration = Duration::from_secs(1);
/// How long the thread outlives its cache, at most, to send what is queued.
const LINGER: Duration = Duration::from_millis(100);
/// They time the windows of writes, and resolve names. A write that queues for one is done within a
/// window, as its deadline is fixed.
const WAITING_THREADS: usize = 16;

#[allow(clippy::large_enum_variant, reason = "a cache has one, and features decide the sizes")]
pub(crate) enum Deployment {
    Server(ConnectionInfo),
    #[cfg(feature = "sentinel")]
    Sentinel(super::Sentinels),
    #[cfg(feature = "cluster")]
    Cluster(Box<redis::cluster::ClusterClient>),
}

/// Ends when a failover has happened that the connection itself would not show.
type Failover<'a> = BoxFuture<'a, StoreError>;

impl Deployment {
    async fn connect(&self, shared: &Shared) -> Result<(Connection, Failover<'_>), StoreError> {
        match self {
            Self::Server(server) => Ok((open(server, shared).await?, future::pending().boxed())),
            #[cfg(feature = "sentinel")]
            Self::Sentinel(sentinels) => {
                let timeout = super::node_timeout(shared.config.timeout);
                let primary = sentinels.primary(timeout).await?;
                let server = sentinels.server(&primary);
                let mut failover = sentinels.failover(primary, timeout).boxed();
                let connection = tokio::select! {
                    connection = open(&server, shared) => connection?,
                    error = &mut failover => return Err(error),
                };
                Ok((connection, failover))
            }
            #[cfg(feature = "cluster")]
            Self::Cluster(client) => {
                // Each step has its own timeout, and a silent node uses up several.
                let (nodes, layout) = super::cluster::Nodes::open(client, &shared.config).await?;
                Ok((Connection::Cluster(nodes.clone()), nodes.failover(layout).boxed()))
            }
        }
    }
}

async fn open(server: &ConnectionInfo, shared: &Shared) -> Result<Connection, StoreError> {
    let opening = Connection::open(server, &shared.config, &shared.listener);
    let opened = tokio::time::timeout(shared.config.timeout + CONNECT_ALLOWANCE, opening).await;
    opened.unwrap_or_else(|_| {
        Err(StoreError::new(StoreErrorKind::TimedOut, "timed out while connecting"))
    })
}

/// Starts the thread, which ends soon after `stop` is dropped.
pub(super) fn start(
    deployment: Deployment,
    shared: Arc<Shared>,
    stop: oneshot::Receiver<()>,
) -> Result<Handle, Error> {
    let (report, started) = mpsc::channel();
    let logs = tracing::dispatcher::get_default(|current| {
        (!current.is::<tracing::subscriber::NoSubscriber>()).then(|| current.clone())
    });
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().thread_name("cache-wait").max_blocking_threads(WAITING_THREADS);
    let thread = move || match runtime.build() {
        Ok(runtime) => {
            // A subscriber that is not the global one, as in a test, should hear this thread too.
            let _logs = logs.as_ref().map(tracing::dispatcher::set_default);
            _ = report.send(Ok(runtime.handle().clone()));
            runtime.block_on(run(&deployment, &shared, stop));
            runtime.shutdown_background();
        }
        Err(error) => _ = report.send(Err(error)),
    };
    thread::Builder::new().name("cache-runtime".into()).spawn(thread).map_err(Error::Thread)?;
    started.recv().unwrap_or_else(|error| Err(io::Error::other(error))).map_err(Error::Thread)
}

async fn run(deployment: &Deployment, shared: &Shared, stop: oneshot::Receiver<()>) {
    /// However the thread ends, even by a panic, no caller is left waiting for it.
    struct Disconnect<'a>(&'a Shared);

    impl Drop for Disconnect<'_> {
        fn drop(&mut self) {
            self.0.set_connection(Err(error::closed()));
        }
    }

    let _disconnect = Disconnect(shared);
    let stopped = async {
        _ = stop.await;
        tokio::time::sleep(LINGER).await;
    };
    tokio::select! {
        biased;
        // First, so that replies which have come count as progress before anything expires.
        () = supervise(deployment, shared) => {}
        never = shared.queue.expire(&shared.progress) => match never {},
        () = stopped => {}
    }
}

/// Ends once the queue is closed.
async fn supervise(deployment: &Deployment, shared: &Shared) {
    let mut backoff = RECONNECT.build();
    let mut log = Log::new();
    let connect = async || {
        let (connection, failover) = deployment.connect(shared).await?;
        Ok((Dispatcher::new(connection, shared).await?, failover))
    };
    loop {
        let (error, was_stable) = match connect().await {
            Ok((dispatcher, failover)) => {
                let opened = Instant::now();
                log.connected(&dispatcher.connection);
                let Err(error) = serve(dispatcher, failover, shared).await else { return };
                log.lost(&error);
                (error, opened.elapsed() > STABLE_AFTER)
            }
            Err(error) => {
                log.failed(&error);
                (error, false)
            }
        };
        shared.set_connection(Err(error));
        if shared.queue.is_closed() {
            return;
        } else if was_stable {
            backoff = RECONNECT.build();
        } else {
            tokio::time::sleep(backoff.next().unwrap_or_default()).await;
        }
    }
}

/// Fails with the reason why the connection was given up.
async fn serve(
    dispatcher: Dispatcher<'_>,
    failover: Failover<'_>,
    shared: &Shared,
) -> Result<(), StoreError> {
    // Copies that outlasted the outage have missed its pushes.
    shared.listener.all_changed();
    shared.set_connection(Ok(dispatcher.connection.clone()));
    let served = tokio::select! {
        served = multiplexer::serve(shared, &dispatcher) => served,
        error = failover => Err(error),
    };
    if !shared.config.keeps_copies_in_outage {
        shared.listener.all_changed();
    }
    served
}

/// Makes an outage one error, and connections that are replaced at once an occasional warning.
struct Log {
    /// The cause that was last reported, during an outage.
    outage: Option<StoreErrorKind>,
    /// Why the last connection ended, until the next attempt shows how bad that is.
    loss: Option<StoreError>,
    replacements: Throttle,
}

impl Log {
    fn new() -> Self {
        Self { outage: None, loss: None, replacements: Throttle::for_logs() }
    }

    fn connected(&mut self, connection: &Connection) {
        self.outage = None;
        match self.loss.take() {
            None => tracing::info!(local_tier = connection.tracks(), "connected to Redis"),
            Some(cause) if self.replacements.admits() => {
                tracing::warn!(%cause, "the connection to Redis had to be replaced");
            }
            Some(_) => {}
        }
    }

    fn lost(&mut self, cause: &StoreError) {
        self.loss = Some(cause.clone());
    }

    fn failed(&mut self, cause: &StoreError) {
        self.loss = None;
        // A server that was down may come up with a fault that no waiting will end.
        let kind = cause.kind();
        let needs_operator = kind == StoreErrorKind::Authentication || is_about_commands(kind);
        if self.outage.is_none_or(|reported| needs_operator && reported != kind) {
            self.outage = Some(kind);
            tracing::error!(%cause, "Redis is unavailable; calls run uncached until it is back");
        }
    }
}
