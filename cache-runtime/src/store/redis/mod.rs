//! The store's steps on Redis: `routes` → `link` → `queue` → `batch` → `exchange` → `command` →
//! `connection` → `endpoint`.

mod address;
mod batch;
mod burst;
mod clock;
#[cfg(feature = "cluster")]
pub(crate) mod cluster;
mod command;
mod connection;
mod endpoint;
mod exchange;
mod link;
mod pump;
mod queue;
mod routes;
mod scan;
mod script;
#[cfg(feature = "sentinel")]
mod sentinel;
mod supervisor;
mod tls;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use futures_util::stream::BoxStream;
use tokio::runtime::{self, Handle};
use tokio::sync::{SetOnce, oneshot};

pub(crate) use self::address::parse;
use self::clock::Clock;
pub(crate) use self::endpoint::Endpoint;
use self::routes::Routes;
#[cfg(feature = "sentinel")]
pub(crate) use self::sentinel::Sentinels;
pub(crate) use self::supervisor::Deployment;
pub(crate) use self::tls::Tls;
use super::{Listener, Mode, PendingReply, Reply, Steps, Store, StoreError};
use crate::base::error::Error;
use crate::base::read_mostly::ReadMostly;
use crate::base::throttle::Throttle;
use crate::base::time::{Instant, StoreTime, WINDOW};
use crate::format::raw_key::RawKey;

/// Connecting takes several round trips, and maybe DNS and TLS, so it gets this much more time.
const CONNECT_ALLOWANCE: Duration = Duration::from_secs(1);

/// A quiet socket takes this much at once.
const EXPRESS_BYTES: usize = 32 << 10;

pub(crate) struct Config {
    pub(crate) prefix: Arc<[u8]>,
    pub(crate) timeout: Duration,
    /// Whether the listener hears of a lost connection only when it has been replaced.
    pub(crate) keeps_copies_in_outage: bool,
}

pub(crate) struct RedisStore {
    shared: Arc<Shared>,
    runtime: Handle,
    _stop: oneshot::Sender<()>,
}

/// What callers, the supervisor and the connections all need.
struct Shared {
    prefix: Arc<[u8]>,
    timeout: Duration,
    keeps_copies_in_outage: bool,
    listener: Arc<dyn Listener>,
    clock: Clock,
    routes: ReadMostly<Routes>,
    first_attempt: SetOnce<()>,
    home_runtime: OnceLock<runtime::Id>,
    refusal_log: Throttle,
    full_log: Throttle,
}

impl RedisStore {
    pub(crate) fn start(
        deployment: Deployment,
        Config { prefix, timeout, keeps_copies_in_outage }: Config,
        listener: Arc<dyn Listener>,
    ) -> Result<Self, Error> {
        let shared = Arc::new(Shared {
            prefix,
            timeout,
            keeps_copies_in_outage,
            listener,
            clock: Clock::new(),
            routes: ReadMostly::new(Routes::Connecting),
            first_attempt: SetOnce::new(),
            home_runtime: OnceLock::new(),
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
            return ready(Reply::new(smallvec::SmallVec::new(), Instant::now())).boxed();
        }
        if self.shared.first_attempt.initialized() {
            return self.shared.run(steps);
        }
        let shared = self.shared.clone();
        async move {
            _ = tokio::time::timeout(shared.timeout, shared.first_attempt.wait()).await;
            shared.run(steps).await
        }
        .boxed()
    }

    fn submit(&self, steps: Steps) -> BoxFuture<'static, PendingReply> {
        let is_small = batch::fits_one_trip(&steps) && batch::weight(&steps) <= EXPRESS_BYTES;
        let Some(express) = is_small.then(|| self.shared.link().ok()?.express()).flatten() else {
            return self.run(steps).map(|reply| ready(reply).boxed()).boxed();
        };
        let (count, (answer, reply)) = (steps.len(), oneshot::channel());
        express.send(steps, move |reply| _ = answer.send(reply));
        let lost = move |_| Reply::failed(count, &"the connection stopped answering".into());
        ready(reply.map(move |reply| reply.unwrap_or_else(lost)).boxed()).boxed()
    }

    fn scan(&self) -> BoxStream<'_, Result<Vec<RawKey>, StoreError>> {
        scan::scan(&self.shared)
    }

    fn now(&self) -> StoreTime {
        self.shared.clock.now()
    }

    fn mode(&self) -> Mode {
        match self.shared.routes.read().up() {
            Ok(up) if up.connection.tracks() => Mode::Tracking,
            Ok(_) => Mode::Polling,
            Err(_) => Mode::Unavailable,
        }
    }

    fn first_attempt(&self) -> BoxFuture<'_, ()> {
        self.shared.first_attempt.wait().map(drop).boxed()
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
        self.shared.set_routes(Routes::Closed);
    }
}

impl Shared {
    fn run(self: &Arc<Self>, steps: Steps) -> PendingReply {
        let mut whole = Reply::new(smallvec::SmallVec::with_capacity(steps.len()), Instant::now());
        let mut pieces = Vec::new();
        match self.link() {
            Ok(link) if batch::fits_one_trip(&steps) => return link.ask(steps).boxed(),
            Ok(link) => batch::split(steps, |steps| pieces.push(link.clone().ask(steps))),
            Err(fault) => return ready(Reply::unsent(steps.len(), &fault)).boxed(),
        }
        async move {
            for piece in pieces {
                let piece = piece.await;
                whole.answers.extend(piece.answers);
                whole.lease = whole.lease.or(piece.lease);
            }
            whole
        }
        .boxed()
    }

    /// Drops the old routes, which closes their connections. Returns false once the cache is gone.
    fn set_routes(&self, new: Routes) -> bool {
        let mut routes = self.routes.write();
        let is_open = !matches!(*routes, Routes::Closed);
        if is_open {
            *routes = new;
            _ = self.first_attempt.set(());
        }
        is_open
    }

    async fn within_connect_timeout<T>(
        &self,
        connect: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let connected = tokio::time::timeout(self.timeout + CONNECT_ALLOWANCE, connect).await;
        connected.unwrap_or_else(|_| Err("timed out while connecting".into()))
    }
}
