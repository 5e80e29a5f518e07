//! The cache's own thread. Connections die with the runtime that opened them, so the one that
//! everything can fall back on is opened, watched and reopened here.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use redis::Client;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::Shared;
use super::connection::Connection;
use super::link::{Link, Queue};
use super::routes::{Routes, Up};
use crate::Error;
use crate::store::Fault;

const RECONNECT: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_millis(200))
    .with_jitter()
    .without_max_times();

pub(crate) enum Deployment {
    Server(Client),
    #[cfg(feature = "sentinel")]
    Sentinel(super::Sentinels),
    #[cfg(feature = "cluster")]
    Cluster(Box<redis::cluster::ClusterClient>),
}

impl Deployment {
    async fn connect(&self, shared: &Shared) -> Result<(Connection, Option<Client>), Fault> {
        #[cfg_attr(
            not(any(feature = "sentinel", feature = "cluster")),
            expect(clippy::infallible_destructuring_match)
        )]
        let client = match self {
            Self::Server(client) => client,
            #[cfg(feature = "sentinel")]
            Self::Sentinel(sentinels) => &sentinels.primary(shared.timeout).await?,
            #[cfg(feature = "cluster")]
            Self::Cluster(client) => {
                return Ok((
                    shared
                        .within_connect_timeout(super::cluster::open(client))
                        .await?,
                    None,
                ));
            }
        };
        let connection = shared
            .within_connect_timeout(Connection::open(client, shared))
            .await?;
        Ok((connection, Some(client.clone())))
    }

    /// Ends when another server has taken the place of `primary`.
    #[cfg_attr(not(feature = "sentinel"), expect(unused_variables))]
    async fn failover(&self, primary: Option<&Client>, shared: &Shared) -> Fault {
        #[cfg(feature = "sentinel")]
        if let (Self::Sentinel(sentinels), Some(primary)) = (self, primary) {
            sentinels.replacement_of(primary, shared.timeout).await;
            return "Sentinel has named another primary".into();
        }
        std::future::pending().await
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
    let thread = move || match tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
    {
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
    started
        .recv()
        .expect("the thread reports before it does anything else")
        .map_err(Error::Thread)
}

async fn supervise(deployment: &Deployment, shared: &Shared) {
    let mut backoff = RECONNECT.build();
    let mut is_outage = false;
    loop {
        let fault = match connect(deployment, shared).await {
            Ok((link, queue, connection, client)) => {
                // Copies that outlasted the outage have missed its pushes.
                shared.local.clear();
                if !shared.set_routes(Routes::Up(Box::new(Up::new(
                    link,
                    connection.clone(),
                    client.clone(),
                )))) {
                    return;
                }
                tracing::info!(local_tier = connection.tracks(), "connected to Redis");
                (backoff, is_outage) = (RECONNECT.build(), false);
                tokio::select! {
                    served = queue.serve(&connection, shared, || {}) => match served {
                        Ok(()) => return,
                        Err(fault) => fault,
                    },
                    fault = deployment.failover(client.as_ref(), shared) => fault,
                }
            }
            Err(fault) => fault,
        };
        if !std::mem::replace(&mut is_outage, true) {
            tracing::error!(cause = %fault, "Redis is unavailable; calls run uncached until it is back");
            if !shared.keeps_copies_in_outage {
                shared.local.clear();
            }
        }
        if !shared.set_routes(Routes::Down(fault)) {
            return;
        }
        tokio::time::sleep(backoff.next().unwrap_or_default()).await;
    }
}

async fn connect(
    deployment: &Deployment,
    shared: &Shared,
) -> Result<(Link, Queue, Connection, Option<Client>), Fault> {
    let (connection, client) = deployment.connect(shared).await?;
    let (link, queue) = Link::new(None);
    queue.greet(&connection, shared).await?;
    Ok((link, queue, connection, client))
}
