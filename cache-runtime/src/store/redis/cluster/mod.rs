//! Redis Cluster, on the `redis` crate's own client, which follows redirections and closed
//! connections. A node that only falls silent gives it neither, so that is watched for here.

mod breakers;
mod connect;
mod layout;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::aio::ConnectionLike;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{
    MultipleNodeRoutingInfo, ResponsePolicy, RoutingInfo, SingleNodeRoutingInfo,
};
use redis::{Cmd, ConnectionInfo, RedisError, RedisResult, Value};
use tokio::sync::Notify;

use self::breakers::Breakers;
use self::layout::Layout;
use super::connection::{CommandResult, NoReply, decode};
use super::connector::Multiplexed;
use super::{Config, error, node_timeout};
use crate::base::error::Error;
use crate::base::store_error::StoreErrorKind;
use crate::base::time::Instant;
use crate::store::StoreError;

/// While commands go unanswered, the layout is fetched this often.
const RECHECK: Duration = Duration::from_millis(250);

pub(crate) fn client(nodes: &[ConnectionInfo], timeout: Duration) -> Result<ClusterClient, Error> {
    // Enough retries to follow a moving slot, and too few to keep calls waiting for a dead node.
    let builder = ClusterClient::builder(connect::seeds(nodes)?)
        .connection_timeout(node_timeout(timeout))
        .response_timeout(timeout)
        .retries(4)
        .min_retry_wait(2)
        .max_retry_wait(10);
    builder.build().map_err(|error| Error::Url(error.to_string()))
}

/// The connections to a cluster's nodes.
#[derive(Clone)]
pub(super) struct Nodes {
    connection: ClusterConnection<Multiplexed>,
    timeout: Duration,
    breakers: Arc<Breakers>,
    /// Hears when the client's idea of the layout may be out of date.
    doubt: Arc<Notify>,
}

impl Nodes {
    pub(super) async fn open(
        client: &ClusterClient,
        config: &Config,
    ) -> Result<(Self, Layout), StoreError> {
        let connection = connect::open(client, config).await;
        let mut nodes = Self {
            connection: connection.map_err(|cause| error::from_client(&cause))?,
            timeout: config.timeout,
            breakers: Arc::default(),
            doubt: Arc::default(),
        };
        let layout = nodes.layout().await?;
        nodes.breakers = Arc::new(Breakers::new(&layout));
        Ok((nodes, layout))
    }

    pub(super) async fn send(&self, commands: &[Cmd]) -> Vec<CommandResult> {
        join_all(commands.iter().map(|command| self.send_one(command))).await
    }

    async fn send_one(&self, command: &Cmd) -> CommandResult {
        let (breaker, sent) = (self.breakers.of(command), Instant::now());
        if breaker.is_some_and(|breaker| !breaker.admits(sent)) {
            self.doubt.notify_one();
            return Err(NoReply::Node(unreachable("a node of the cluster is not answering")));
        }
        let mut connection = self.connection.clone();
        let reply = self.timed(connection.req_packed_command(command)).await;
        match (breaker, &reply) {
            (Some(breaker), Ok(_)) => breaker.answered(),
            (Some(breaker), Err(_)) => breaker.failed(sent),
            (None, _) => {}
        }
        reply
    }

    pub(super) async fn send_to(&self, route: RoutingInfo, command: Cmd) -> CommandResult {
        let mut connection = self.connection.clone();
        self.timed(connection.route_command(command, route)).await
    }

    /// Succeeds if any primary answers, so that losing one does not look like losing all.
    pub(super) async fn ping(&self) -> CommandResult {
        self.send_to(any_primary(), redis::cmd("PING")).await
    }

    pub(super) async fn layout(&self) -> Result<Layout, StoreError> {
        let command = redis::cmd("CLUSTER").arg("SLOTS").take();
        let ranges: Vec<_> = decode(self.send_to(any_primary(), command).await)?;
        Layout::parse(&ranges).ok_or_else(error::unexpected_reply)
    }

    /// A route to each primary of `layout`.
    pub(super) async fn primaries(
        &self,
        layout: &Layout,
        prefix: &[u8],
    ) -> Result<Vec<RoutingInfo>, StoreError> {
        let everywhere = RoutingInfo::MultiNode((MultipleNodeRoutingInfo::AllMasters, None));
        let replies: Vec<(String, Value)> =
            decode(self.send_to(everywhere, redis::cmd("PING")).await)?;
        let route = |(address, _): (String, Value)| {
            let (host, port) = address.rsplit_once(':')?;
            Some(RoutingInfo::SingleNode(SingleNodeRoutingInfo::ByAddress {
                host: host.to_owned(),
                port: port.parse().ok()?,
            }))
        };
        let routes: Vec<_> = replies.into_iter().filter_map(route).collect();
        if routes.len() < layout.primaries().len() {
            // The client passes over a node that it has no connection to, and makes one only when
            // a command is redirected there. Sooner or later a random key is.
            let key = [prefix, &rand::random::<[u8; 2]>()].concat();
            _ = self.send_one(&Cmd::exists(key)).await;
            return Err(unreachable("a primary of the cluster cannot be reached"));
        }
        Ok(routes)
    }

    /// Ends when a node is not answering and the primaries are no longer those of `layout`.
    pub(super) async fn failover(self, layout: Layout) -> StoreError {
        loop {
            self.doubt.notified().await;
            let current = self.layout().await;
            if current.is_ok_and(|current| current.primaries() != layout.primaries()) {
                return unreachable("the cluster has replaced a node");
            }
            tokio::time::sleep(RECHECK).await;
        }
    }

    async fn timed(&self, request: impl Future<Output = RedisResult<Value>>) -> CommandResult {
        if let Ok(reply) = tokio::time::timeout(self.timeout, request).await {
            return reply.or_else(refusal);
        }
        self.doubt.notify_one();
        Err(NoReply::TimedOut)
    }
}

fn any_primary() -> RoutingInfo {
    let first_answer = Some(ResponsePolicy::OneSucceeded);
    RoutingInfo::MultiNode((MultipleNodeRoutingInfo::AllMasters, first_answer))
}

fn unreachable(message: impl Into<Arc<str>>) -> StoreError {
    StoreError::new(StoreErrorKind::Unreachable, message)
}

/// This client reports some of the server's refusals as errors.
fn refusal(cause: RedisError) -> CommandResult {
    let error = error::from_client(&cause);
    // The same code with another text means only that one slot has no node.
    if cause.code() == Some("CLUSTERDOWN") && error.to_string().contains("cluster is down") {
        return Err(NoReply::Broken(error));
    }
    if let Some((node, _)) = cause.redirect_node() {
        return Err(NoReply::Node(unreachable(format!("{node}: the node cannot be reached"))));
    }
    let refusal = cause.into_server_errors().and_then(|errors| errors.first().cloned());
    refusal.map(|(_, refusal)| Value::ServerError(refusal)).ok_or(NoReply::Node(error))
}
