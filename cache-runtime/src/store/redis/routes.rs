//! Which connection a caller uses.
//!
//! The home connection lives on the cache's own thread and is always there. Reaching it costs two
//! thread wake-ups per round trip, so each runtime that calls also gets a lane: a connection of
//! its own, with its own tracking and lease. Nothing depends on a lane staying alive.

use std::sync::Arc;
use std::time::Duration;

use redis::Client;
use tokio::runtime::{self, Handle};

use super::Shared;
use super::connection::Connection;
use super::link::Link;
use super::queue::Queue;
use crate::local::Lease;
use crate::store::Fault;
use crate::time::Instant;

/// Further runtimes use the home connection.
const MAX_LANES: usize = 64;
const LANE_RETRY: Duration = Duration::from_secs(1);

pub(super) enum Routes {
    Connecting,
    Up(Box<Up>),
    /// The breaker is open: calls fail at no cost while the supervisor reconnects.
    Down(Fault),
    Closed,
}

pub(super) struct Up {
    pub(super) home: Link,
    pub(super) connection: Connection,
    /// Opens lanes. A cluster has none.
    client: Option<Client>,
    lanes: foldhash::HashMap<runtime::Id, Lane>,
}

struct Lane {
    link: Link,
    opened: Instant,
}

impl Lane {
    fn is_spent(&self) -> bool {
        self.link.is_closed() && self.opened.elapsed() > LANE_RETRY
    }
}

impl Routes {
    pub(super) fn up(&self) -> Result<&Up, Fault> {
        match self {
            Self::Up(up) => Ok(up),
            Self::Down(fault) => Err(fault.clone()),
            Self::Connecting | Self::Closed => Err("not connected yet".into()),
        }
    }
}

impl Up {
    pub(super) fn new(home: Link, connection: Connection, client: Option<Client>) -> Self {
        Self { home, connection, client, lanes: foldhash::HashMap::default() }
    }

    fn link(&self, runtime: Option<runtime::Id>) -> &Link {
        let lane = runtime.and_then(|runtime| self.lanes.get(&runtime)).map(|lane| &lane.link);
        lane.filter(|link| link.lease().has_begun() && !link.is_closed()).unwrap_or(&self.home)
    }

    fn wants_lane(&self, runtime: runtime::Id) -> bool {
        let has_room = || self.lanes.len() < MAX_LANES || self.lanes.values().any(Lane::is_spent);
        self.client.is_some() && self.lanes.get(&runtime).map_or_else(has_room, Lane::is_spent)
    }
}

impl Shared {
    /// Calls `send` with the best link for this thread, and whether it tracks.
    pub(super) fn route<T>(
        self: &Arc<Self>,
        send: impl FnOnce(&Link, bool) -> T,
    ) -> Result<T, Fault> {
        let runtime = Handle::try_current().ok().map(|handle| handle.id());
        let runtime = runtime.filter(|runtime| Some(runtime) != self.home_runtime.get());
        let routes = self.routes.read();
        let up = routes.up()?;
        let output = send(up.link(runtime), up.connection.tracks());
        let lacking = runtime.filter(|runtime| up.wants_lane(*runtime));
        drop(routes);
        if let Some(runtime) = lacking {
            self.open_lane(runtime);
        }
        Ok(output)
    }

    fn open_lane(self: &Arc<Self>, runtime: runtime::Id) {
        let mut routes = self.routes.write();
        if let Routes::Up(up) = &mut *routes
            && up.wants_lane(runtime)
            && let Some(client) = up.client.clone()
        {
            let (link, queue) = Link::new(Some(runtime));
            up.lanes.retain(|_, lane| !lane.is_spent());
            up.lanes.insert(runtime, Lane { link, opened: Instant::now() });
            let driver = self.clone().drive_lane(
                client,
                queue,
                up.home.lease().clone(),
                up.connection.tracks(),
            );
            drop(routes);
            tokio::spawn(driver);
        }
    }

    async fn drive_lane(
        self: Arc<Self>,
        client: Client,
        queue: Queue,
        home: Arc<Lease>,
        tracks: bool,
    ) {
        let lane = async {
            let connection = self.within_connect_timeout(Connection::open(&client, &self)).await?;
            if connection.tracks() != tracks {
                return Err("the server's support for tracking has changed".into());
            }
            queue.greet(&connection, &self).await?;
            queue.serve(&connection, &self, || home.want_heartbeat()).await
        };
        // The home connection decides whether this is an outage.
        if let Err::<(), Fault>(fault) = lane.await {
            tracing::debug!(cause = %fault, "a runtime lost its own connection to Redis");
            home.want_heartbeat();
        }
    }
}
