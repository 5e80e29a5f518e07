//! The store's steps on Redis: `routes` → `link` → `queue` → `exchange` → `command` → `connection`.

mod address;
mod batch;
mod clock;
#[cfg(feature = "cluster")]
pub(crate) mod cluster;
mod command;
mod connection;
mod exchange;
mod link;
mod queue;
mod routes;
mod scan;
mod script;
#[cfg(feature = "sentinel")]
mod sentinel;
mod supervisor;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::stream::BoxStream;
use tokio::runtime::{self, Handle};
use tokio::sync::{SetOnce, oneshot};

pub(crate) use self::address::{Tls, parse};
use self::clock::Clock;
use self::routes::Routes;
#[cfg(feature = "sentinel")]
pub(crate) use self::sentinel::Sentinels;
pub(crate) use self::supervisor::Deployment;
use super::{Answer, Fault, Op, Outcome, Reply};
use crate::engine::Settings;
use crate::local::Local;
use crate::name::Name;
use crate::read_mostly::ReadMostly;
use crate::throttle::Throttle;
use crate::time::{Instant, StoreTime};
use crate::{Error, Mode};

/// Connecting takes several round trips, and maybe DNS and TLS, so it gets this much more time.
const CONNECT_ALLOWANCE: Duration = Duration::from_secs(1);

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

    pub(super) async fn run(&self, mut ops: Vec<Op>) -> Reply {
        if !self.shared.first_attempt.initialized() {
            _ = Box::pin(tokio::time::timeout(self.shared.timeout, self.first_attempt())).await;
        }
        let (steps, sent) = (ops.len(), Instant::now());
        let routed = self.shared.route(|link, tracks| {
            let unanswered = |op: &mut Op| {
                op.limit_to(tracks);
                let watch = op.track.then(|| self.shared.local.watches.watch(&op.key));
                Answer { outcome: Outcome::Absent, watch }
            };
            let answers: Vec<_> = ops.iter_mut().map(unanswered).collect();
            let lease = ops.iter().any(|op| op.track).then(|| link.lease().clone());
            (Reply { lease, ..Reply::new(answers, sent) }, link.ask(ops))
        });
        let (mut reply, trip) = match routed {
            Ok(routed) => routed,
            Err(fault) => return Reply::unsent(steps, &fault),
        };
        for (outcome, answer) in
            trip.outcomes(&self.shared).await.into_iter().zip(&mut reply.answers)
        {
            answer.outcome = outcome;
        }
        reply
    }

    pub(super) fn send(&self, ops: Vec<Op>) {
        _ = self.shared.route(|link, _| link.tell(ops));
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
