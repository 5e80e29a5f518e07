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
use futures_util::stream::BoxStream;
use tokio::runtime::{self, Handle};
use tokio::sync::{SetOnce, oneshot};

pub(crate) use self::address::parse;
use self::clock::Clock;
pub(crate) use self::endpoint::Endpoint;
pub(crate) use self::link::Express;
use self::routes::Routes;
#[cfg(feature = "sentinel")]
pub(crate) use self::sentinel::Sentinels;
pub(crate) use self::supervisor::Deployment;
pub(crate) use self::tls::Tls;
use super::{Fault, Op, Reply, Steps};
use crate::engine::Settings;
use crate::local::Local;
use crate::name::Name;
use crate::read_mostly::ReadMostly;
use crate::throttle::Throttle;
use crate::time::{Instant, StoreTime};
use crate::{Error, Mode};

/// Connecting takes several round trips, and maybe DNS and TLS, so it gets this much more time.
const CONNECT_ALLOWANCE: Duration = Duration::from_secs(1);

/// A quiet socket takes this much at once.
const EXPRESS_BYTES: usize = 32 << 10;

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
    local: Arc<Local>,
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
        settings: &Settings,
        local: Arc<Local>,
    ) -> Result<Self, Error> {
        let shared = Arc::new(Shared {
            prefix: settings.prefix.as_bytes().into(),
            timeout: settings.timeout,
            keeps_copies_in_outage: !settings.outage_grace.is_zero(),
            local,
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

    pub(super) fn run(&self, ops: Steps) -> impl Future<Output = Reply> {
        match self.shared.link() {
            Ok(link) if batch::fits_one_trip(&ops) => link.ask(ops).left_future(),
            _ => self.run_in_pieces(ops).boxed().right_future(),
        }
    }

    async fn run_in_pieces(&self, ops: Steps) -> Reply {
        if !self.shared.first_attempt.initialized() {
            _ = tokio::time::timeout(self.shared.timeout, self.first_attempt()).await;
        }
        let mut whole = Reply::new(smallvec::SmallVec::with_capacity(ops.len()), Instant::now());
        let mut pieces = Vec::new();
        match self.shared.link() {
            Ok(link) => batch::split(ops, |ops| pieces.push(link.clone().ask(ops))),
            Err(fault) => return Reply::unsent(ops.len(), &fault),
        }
        for piece in pieces {
            let piece = piece.await;
            whole.answers.extend(piece.answers);
            whole.lease = whole.lease.or(piece.lease);
        }
        whole
    }

    pub(super) fn send(&self, ops: Steps) {
        if let Ok(link) = self.shared.link() {
            link.tell(ops);
        }
    }

    pub(super) fn express(&self, ops: &[Op]) -> Option<Express> {
        let is_small = batch::fits_one_trip(ops) && batch::weight(ops) <= EXPRESS_BYTES;
        is_small.then(|| self.shared.link().ok()?.express())?
    }

    pub(super) fn scan(&self) -> BoxStream<'_, Result<Vec<Name>, Fault>> {
        scan::scan(&self.shared)
    }

    pub(super) fn now(&self) -> StoreTime {
        self.shared.clock.now()
    }

    pub(super) fn mode(&self) -> Mode {
        match self.shared.routes.read().up() {
            Ok(up) if up.connection.tracks() => Mode::Tracking,
            Ok(_) => Mode::Polling,
            Err(_) => Mode::Unavailable,
        }
    }

    pub(super) async fn first_attempt(&self) {
        self.shared.first_attempt.wait().await;
    }

    pub(super) fn runtime(&self) -> Handle {
        self.runtime.clone()
    }
}

impl Drop for RedisStore {
    fn drop(&mut self) {
        self.shared.set_routes(Routes::Closed);
    }
}

impl Shared {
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
        connect: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let connected = tokio::time::timeout(self.timeout + CONNECT_ALLOWANCE, connect).await;
        connected.unwrap_or_else(|_| Err("timed out while connecting".into()))
    }
}
