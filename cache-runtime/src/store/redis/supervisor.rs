//! The cache's own thread. Connections die with the runtime that opened them, so the one that
//! everything can fall back on is opened, watched and reopened here.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::connection::{Connection, Driver};
use super::link::Link;
use super::queue::Queue;
use super::routes::{Routes, Up};
use super::{Endpoint, Shared};
use crate::Error;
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
/// They time the windows of writes, and resolve names. A write that queues for one is done within a
/// window, as its deadline is fixed.
const WAITING_THREADS: usize = 16;

#[allow(clippy::large_enum_variant, reason = "a cache has one, and features decide the sizes")]
pub(crate) enum Deployment {
    Server(Endpoint),
    #[cfg(feature = "sentinel")]
    Sentinel(super::Sentinels),
    #[cfg(feature = "cluster")]
    Cluster(Box<redis::cluster::ClusterClient>),
}

/// A new connection to a deployment.
struct Reached<'a> {
    connection: Connection,
    driver: Driver,
    /// Where lanes connect. A cluster has none.
    endpoint: Option<Endpoint>,
    /// Ends when a failover has happened that the connection itself would not show.
    failover: BoxFuture<'a, StoreError>,
}

impl Deployment {
    async fn reach<'a>(&'a self, shared: &'a Shared) -> Result<Reached<'a>, StoreError> {
        let on_server = async |endpoint: Endpoint, mut failover: BoxFuture<'a, StoreError>| {
            let connect = shared.within_connect_timeout(async {
                let (connection, mut driver) = Connection::open(&endpoint, shared).await?;
                Ok((driver.during(connection.unless_in_cluster()).await?, driver))
            });
            let (connection, driver) = tokio::select! {
                connected = connect => connected?,
                fault = &mut failover => return Err(fault),
            };
            Ok(Reached { connection, driver, endpoint: Some(endpoint), failover })
        };
        match self {
            Self::Server(endpoint) => on_server(endpoint.clone(), future::pending().boxed()).await,
            #[cfg(feature = "sentinel")]
            Self::Sentinel(sentinels) => {
                let patience = super::connection::patience(shared.timeout);
                let primary = sentinels.primary(patience).await?;
                let endpoint = sentinels.endpoint(&primary);
                on_server(endpoint, sentinels.failover(primary, patience).boxed()).await
            }
            #[cfg(feature = "cluster")]
            Self::Cluster(client) => {
                // Each step has its own timeout, and a silent node uses up several.
                let (nodes, layout) = super::cluster::Nodes::open(client, shared.timeout).await?;
                Ok(Reached {
                    connection: Connection::Cluster(nodes.clone()),
                    // Its client runs tasks of its own.
                    driver: Driver::new(future::pending()),
                    endpoint: None,
                    failover: nodes.failover(layout).boxed(),
                })
            }
        }
    }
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
            _ = shared.home_runtime.set(runtime.handle().id());
            _ = report.send(Ok(runtime.handle().clone()));
            runtime.block_on(async {
                let stopped = async {
                    _ = stop.await;
                    tokio::time::sleep(shared.timeout.min(Duration::from_millis(100))).await;
                };
                // The supervisor ends by itself once its queue is sent, unless it is connecting.
                tokio::select! { () = supervise(&deployment, &shared) => {}, () = stopped => {} }
            });
            runtime.shutdown_background();
        }
        Err(error) => _ = report.send(Err(error)),
    };
    std::thread::Builder::new()
        .name("cache-runtime".into())
        .spawn(thread)
        .map_err(Error::Thread)?;
    started.recv().expect("the thread reports before it does anything else").map_err(Error::Thread)
}

async fn supervise(deployment: &Deployment, shared: &Shared) {
    let mut backoff = RECONNECT.build();
    let mut log = Log::new();
    loop {
        let (fault, was_stable) = match connect(deployment, shared).await {
            Ok((reached, link, queue)) => {
                let opened = Instant::now();
                log.connected(&reached.connection);
                let Some(fault) = serve(reached, link, queue, shared).await else {
                    return;
                };
                log.lost(&fault);
                (fault, opened.elapsed() > STABLE_AFTER)
            }
            Err(fault) => {
                log.failed(&fault);
                (fault, false)
            }
        };
        if !shared.set_routes(Routes::Down(fault)) {
            return;
        }
        if was_stable {
            backoff = RECONNECT.build();
        } else {
            tokio::time::sleep(backoff.next().unwrap_or_default()).await;
        }
    }
}

async fn connect<'a>(
    deployment: &'a Deployment,
    shared: &'a Shared,
) -> Result<(Reached<'a>, Link, Queue), StoreError> {
    let mut reached = deployment.reach(shared).await?;
    let (link, queue) = Link::new();
    reached.driver.during(queue.greet(&reached.connection, shared)).await?;
    Ok((reached, link, queue))
}

/// Returns why the connection was given up, or `None` once the cache is gone.
async fn serve(
    mut reached: Reached<'_>,
    link: Link,
    queue: Queue,
    shared: &Shared,
) -> Option<StoreError> {
    // Copies that outlasted the outage have missed its pushes.
    shared.listener.all_changed();
    let up = Up::new(link, reached.connection.clone(), reached.endpoint);
    if !shared.set_routes(Routes::Up(Box::new(up))) {
        return None;
    }
    let fault = tokio::select! {
        served = reached.driver.during(queue.serve(&reached.connection, shared, || {})) => served.err()?,
        fault = reached.failover => fault,
    };
    if !shared.keeps_copies_in_outage {
        shared.listener.all_changed();
    }
    Some(fault)
}

/// Makes an outage one error, and connections that are replaced at once an occasional warning.
struct Log {
    is_outage: bool,
    /// Why the last connection ended, until the next attempt shows how bad that is.
    loss: Option<StoreError>,
    replacements: Throttle,
}

impl Log {
    fn new() -> Self {
        Self { is_outage: false, loss: None, replacements: Throttle::for_logs() }
    }

    fn connected(&mut self, connection: &Connection) {
        self.is_outage = false;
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
        if !std::mem::replace(&mut self.is_outage, true) {
            tracing::error!(%cause, "Redis is unavailable; calls run uncached until it is back");
        }
    }
}
