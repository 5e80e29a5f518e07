//! The cache's own thread, which opens the connection and replaces it when it fails. A connection
//! dies with the runtime that opened it, and a caller's runtime may end, block or sit idle.

use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redis::ConnectionInfo;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::connection::Connection;
use super::dispatcher::{Dispatcher, is_about_commands};
use super::subscriber::{Subscriber, Subscription};
use super::{Shared, error, identity, multiplexer};
use crate::base::error::Error;
use crate::base::store_error::StoreErrorKind;
use crate::base::throttle::Throttle;
use crate::base::time::Instant;
use crate::store::{Signal, StoreError};

const RECONNECT: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_millis(200))
    .with_jitter()
    .without_max_times();
/// A connection that lasted this long is replaced at once. One that did not is a failed attempt.
const STABLE_AFTER: Duration = Duration::from_secs(1);
/// How long the thread outlives its cache, at most, to send what is queued.
const LINGER: Duration = Duration::from_millis(100);
#[allow(clippy::large_enum_variant, reason = "a cache has one, and features decide the sizes")]
pub(crate) enum Deployment {
    Server(ConnectionInfo),
    #[cfg(feature = "sentinel")]
    Sentinel(super::Sentinels),
    #[cfg(feature = "cluster")]
    Cluster(super::cluster::Seeds),
}

/// A connection that has not been proved yet.
struct Opened<'a> {
    connection: Connection,
    /// Where its notices can be heard.
    servers: Vec<ConnectionInfo>,
    /// Ends when a failover has happened that the connection itself would not show.
    failover: BoxFuture<'a, StoreError>,
}

/// A proved connection, and all that ends with it.
struct Session<'a> {
    dispatcher: Dispatcher<'a>,
    subscriber: Subscriber<'a>,
    subscription: Result<Subscription, StoreError>,
    failover: BoxFuture<'a, StoreError>,
}

impl Deployment {
    pub(super) fn database(&self) -> i64 {
        match self {
            Self::Server(server) => server.redis_settings().db(),
            #[cfg(feature = "sentinel")]
            Self::Sentinel(sentinels) => sentinels.database(),
            #[cfg(feature = "cluster")]
            Self::Cluster(_) => 0,
        }
    }

    async fn connect<'a>(&'a self, shared: &'a Shared) -> Result<Session<'a>, StoreError> {
        let Opened { connection, servers, failover } = self.open(shared).await?;
        let subscriber = Subscriber { shared, connection: connection.clone(), servers };
        let subscribing = subscriber.subscribe().map(Ok);
        let (dispatcher, subscription) =
            tokio::try_join!(Dispatcher::new(connection, shared), subscribing)?;
        Ok(Session { dispatcher, subscriber, subscription, failover })
    }

    async fn open<'a>(&'a self, shared: &'a Shared) -> Result<Opened<'a>, StoreError> {
        match self {
            Self::Server(server) => {
                let connection = open(server, shared).await?;
                let failover = identity::move_of(server, connection.clone(), shared).boxed();
                Ok(Opened { connection, servers: vec![server.clone()], failover })
            }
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
                Ok(Opened { connection, servers: vec![server], failover })
            }
            #[cfg(feature = "cluster")]
            Self::Cluster(seeds) => {
                // Each step has its own timeout, and a silent node uses up several.
                let nodes = super::cluster::Nodes::open(seeds, shared).await?;
                let servers = nodes.subscribable(seeds, &shared.record_key());
                let failover = nodes.clone().failover(seeds, &shared.config).boxed();
                Ok(Opened { connection: Connection::Cluster(nodes), servers, failover })
            }
        }
    }
}

async fn open(server: &ConnectionInfo, shared: &Shared) -> Result<Connection, StoreError> {
    let opening = Connection::open(server, &shared.config, &shared.listener);
    let opened = tokio::time::timeout(shared.config.connect_timeout(), opening).await;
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
    runtime.enable_all().thread_name("cache-dns");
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
    loop {
        let (error, was_stable) = match deployment.connect(shared).await {
            Ok(session) => {
                let opened = Instant::now();
                log.connected(&session);
                let Err(error) = serve(session, shared).await else { return };
                log.lost(&error);
                (error, opened.elapsed() > STABLE_AFTER)
            }
            Err(error) => {
                log.failed(&error);
                (error, false)
            }
        };
        shared.set_connection(Err(error));
        shared.channels.signal(Signal::Unsubscribed);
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
async fn serve(session: Session<'_>, shared: &Shared) -> Result<(), StoreError> {
    let Session { dispatcher, subscriber, subscription, failover } = session;
    // Copies that outlasted the outage have missed its pushes.
    shared.listener.all_changed();
    shared.set_connection(Ok(dispatcher.connection.clone()));
    let served = tokio::select! {
        served = multiplexer::serve(shared, &dispatcher) => served,
        never = subscriber.listen(subscription.ok()) => match never {},
        error = failover => Err(error),
    };
    dispatcher.connection.give_up(served.clone().err().unwrap_or_else(error::closed));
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
    refused_notices: Throttle,
}

impl Log {
    fn new() -> Self {
        let [replacements, refused_notices] = [Throttle::for_logs(), Throttle::for_logs()];
        Self { outage: None, loss: None, replacements, refused_notices }
    }

    fn connected(&mut self, Session { dispatcher, subscription, .. }: &Session<'_>) {
        self.outage = None;
        let (tracking, notices) = (dispatcher.connection.tracks(), subscription.is_ok());
        if let Err(cause) = subscription
            && self.refused_notices.admits()
        {
            tracing::warn!(
                %cause,
                "local copies are off, as they need PUBLISH and SUBSCRIBE on the channels that start with the prefix"
            );
        }
        match self.loss.take() {
            None => tracing::info!(tracking, notices, "connected to Redis"),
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
