//! Which connection a caller uses.
//!
//! The home connection lives on the cache's own thread and is always there. Reaching it costs two
//! thread wake-ups per round trip, so each runtime that calls also gets a lane: a connection of
//! its own, with its own tracking and lease. Nothing depends on a lane staying alive.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::{self, Handle};

use super::connection::Connection;
use super::link::Link;
use super::pump::Pump;
use super::queue::Queue;
use super::{Endpoint, Shared};
use crate::base::time::Instant;
use crate::store::Lease;
use crate::store::StoreError;

/// Further runtimes use the home connection.
const MAX_LANES: usize = 64;
const LANE_RETRY: Duration = Duration::from_secs(1);

pub(super) enum Routes {
    Connecting,
    Up(Box<Up>),
    /// The breaker is open: calls fail at no cost while the supervisor reconnects.
    Down(StoreError),
    Closed,
}

pub(super) struct Up {
    home: Arc<Link>,
    pub(super) connection: Connection,
    /// Where lanes connect. A cluster has none.
    endpoint: Option<Endpoint>,
    lanes: foldhash::HashMap<runtime::Id, Lane>,
}

struct Lane {
    link: Arc<Link>,
    opened: Instant,
}

impl Lane {
    fn is_spent(&self) -> bool {
        self.link.is_closed() && self.opened.elapsed() > LANE_RETRY
    }
}

impl Routes {
    pub(super) fn up(&self) -> Result<&Up, StoreError> {
        match self {
            Self::Up(up) => Ok(up),
            Self::Down(fault) => Err(fault.clone()),
            Self::Connecting | Self::Closed => Err("not connected yet".into()),
        }
    }
}

impl Up {
    pub(super) fn new(home: Link, connection: Connection, endpoint: Option<Endpoint>) -> Self {
        Self { home: Arc::new(home), connection, endpoint, lanes: foldhash::HashMap::default() }
    }

    fn lane(&self, runtime: runtime::Id) -> Option<&Arc<Link>> {
        let link = &self.lanes.get(&runtime)?.link;
        (link.lease().has_begun() && !link.is_closed()).then_some(link)
    }

    fn wants_lane(&self, runtime: runtime::Id) -> bool {
        let has_room = || self.lanes.len() < MAX_LANES || self.lanes.values().any(Lane::is_spent);
        self.endpoint.is_some() && self.lanes.get(&runtime).map_or_else(has_room, Lane::is_spent)
    }
}

impl Shared {
    /// The best link for this thread.
    pub(super) fn link(self: &Arc<Self>) -> Result<Arc<Link>, StoreError> {
        let runtime = Handle::try_current().ok().map(|handle| handle.id());
        let runtime = runtime.filter(|runtime| Some(runtime) != self.home_runtime.get());
        let routes = self.routes.read();
        let up = routes.up()?;
        if let Some(lane) = runtime.and_then(|runtime| up.lane(runtime)) {
            return Ok(lane.clone());
        }
        let (home, lacking) = (up.home.clone(), runtime.filter(|runtime| up.wants_lane(*runtime)));
        drop(routes);
        if let Some(runtime) = lacking {
            self.open_lane(runtime);
        }
        Ok(home)
    }

    fn open_lane(self: &Arc<Self>, runtime: runtime::Id) {
        let mut routes = self.routes.write();
        if let Routes::Up(up) = &mut *routes
            && up.wants_lane(runtime)
            && let Some(endpoint) = up.endpoint.clone()
        {
            let (link, queue) = Link::new();
            let (home, tracks) = (up.home.lease().clone(), up.connection.tracks());
            let (pump, task) =
                Pump::new(self.clone().drive_lane(endpoint, queue, home, tracks).boxed());
            up.lanes.retain(|_, lane| !lane.is_spent());
            up.lanes.insert(
                runtime,
                Lane { link: Arc::new(link.into_lane(pump, tracks)), opened: Instant::now() },
            );
            drop(routes);
            tokio::spawn(task);
        }
    }

    async fn drive_lane(
        self: Arc<Self>,
        endpoint: Endpoint,
        queue: Queue,
        home: Arc<Lease>,
        tracks: bool,
    ) {
        let lane = async {
            let (connection, mut driver) =
                self.within_connect_timeout(Connection::open(&endpoint, &self)).await?;
            if connection.tracks() != tracks {
                return Err("the server's support for tracking has changed".into());
            }
            driver.during(queue.greet(&connection, &self)).await?;
            driver.during(queue.serve(&connection, &self, || home.want_heartbeat())).await
        };
        // The home connection decides whether this is an outage.
        if let Err::<(), StoreError>(fault) = lane.await {
            tracing::debug!(cause = %fault, "a runtime lost its own connection to Redis");
            home.want_heartbeat();
        }
    }
}
