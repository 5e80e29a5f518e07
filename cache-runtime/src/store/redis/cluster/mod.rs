//! Redis Cluster, on the `redis` crate's own client, which follows redirections and closed
//! connections. A node that only falls silent gives it neither, so that is watched for here.

mod breakers;
mod connect;
mod layout;
mod primaries;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::join_all;
use redis::aio::ConnectionLike;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{
    MultipleNodeRoutingInfo, ResponsePolicy, Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr,
};
use redis::{Arg, Cmd, Pipeline, RedisError, RedisResult, Value};
use tokio::sync::Notify;

use self::breakers::Breakers;
pub(crate) use self::connect::Seeds;
use self::layout::Layout;
use super::connection::{CommandResult, NoReply, decode, track_on};
use super::connector::Multiplexed;
use super::{Shared, error};
use crate::base::store_error::StoreErrorKind;
use crate::base::time::Instant;
use crate::store::{Listener, StoreError, Trust};

/// The connections to a cluster's nodes.
#[derive(Clone)]
pub(super) struct Nodes {
    connection: ClusterConnection<Multiplexed>,
    pub(super) tracks: bool,
    /// An unused key on a primary that was up when they were opened.
    pub(super) probe_key: Arc<[u8]>,
    breakers: Arc<Breakers>,
    state: Arc<State>,
}

struct State {
    timeout: Duration,
    prefix: Arc<[u8]>,
    listener: Arc<dyn Listener>,
    trust: Arc<Trust>,
    /// Hears when the client's idea of the layout may be out of date.
    layout_doubted: Notify,
    /// Whether a command has been sent since the layout was last checked.
    is_used: AtomicBool,
}

impl Nodes {
    pub(super) async fn open(seeds: &Seeds, shared: &Shared) -> Result<Self, StoreError> {
        let (connection, has_pushes) =
            seeds.open(shared).await.map_err(|it| error::from_client(&it))?;
        let state = Arc::new(State {
            timeout: shared.config.timeout,
            prefix: shared.config.prefix.clone(),
            listener: shared.listener.clone(),
            trust: shared.trust.clone(),
            layout_doubted: Notify::new(),
            is_used: AtomicBool::new(false),
        });
        let (probe_key, breakers) = Default::default();
        let mut nodes = Self { connection, tracks: false, probe_key, breakers, state };
        nodes.breakers = Arc::new(Breakers::new(nodes.layout().await?));
        nodes.probe_key = nodes.find_served_key(shared.heartbeat_key()).await.into();
        nodes.tracks = has_pushes
            && nodes
                .send_beside(&nodes.probe_key, track_on())
                .await
                .is_ok_and(|reply| reply == Value::Okay);
        Ok(nodes)
    }

    /// A command that is to be tracked travels with those that ask for that.
    pub(super) async fn send(&self, commands: &[Cmd]) -> Vec<CommandResult> {
        let is_preamble = |command: &Cmd| matches!(word(command, 0), b"CLIENT" | b"EXISTS");
        let groups = commands.chunk_by(|earlier, _| is_preamble(earlier)).map(async |group| {
            let (command, preamble) = group.split_last().expect("a group is not empty");
            let reply = self.guarded(key_of(command), self.send_tracked(preamble, command)).await;
            std::iter::repeat_n(Ok(Value::Okay), preamble.len()).chain([reply])
        });
        join_all(groups).await.into_iter().flatten().collect()
    }

    /// Sends a command without keys to the node that has `key`.
    pub(super) async fn send_beside(&self, key: &[u8], command: Cmd) -> CommandResult {
        self.guarded(key, self.send_to(RoutingInfo::SingleNode(route_to(key)), command)).await
    }

    async fn guarded(
        &self,
        key: &[u8],
        reply: impl Future<Output = CommandResult>,
    ) -> CommandResult {
        let (breaker, sent) = (self.breakers.of(key), Instant::now());
        self.state.is_used.store(true, Ordering::Relaxed);
        if breaker.is_some_and(breakers::Breaker::is_open) {
            return Err(NoReply::Node(unreachable("a node of the cluster is not answering")));
        }
        let reply = reply.await;
        match (breaker, &reply) {
            (Some(breaker), Ok(_)) => {
                // Another process's eviction may have timed out too, and the node may have run this
                // command first. The doubt comes before the reply is judged.
                if let Some(failing_since) = breaker.answered() {
                    self.state.trust.doubt(Some(failing_since));
                }
            }
            (Some(breaker), Err(_)) => {
                breaker.failed(sent);
                self.state.layout_doubted.notify_one();
            }
            (None, _) => {}
        }
        reply
    }

    async fn send_tracked(&self, preamble: &[Cmd], command: &Cmd) -> CommandResult {
        if preamble.is_empty() {
            return self.send_one(command).await;
        }
        let (key, mut pipeline) = (key_of(command), Pipeline::new());
        for command in preamble.iter().chain([command]) {
            pipeline.add_command(command.clone());
        }
        let (count, mut connection) = (pipeline.len(), self.connection.clone());
        let replies = connection.route_pipeline(pipeline, 0, count, route_to(key));
        let Value::Array(mut replies) = self.timed(replies.map_ok(Value::Array)).await? else {
            // The client has met a refusal in place of the replies.
            return Err(NoReply::Node(unreachable("the node cannot be reached")));
        };
        match replies.pop() {
            // The client follows only a lone command, whose read is then not tracked.
            Some(Value::ServerError(refusal))
                if matches!(refusal.code(), "MOVED" | "ASK" | "TRYAGAIN") =>
            {
                self.state.listener.changed(key.strip_prefix(&*self.state.prefix).unwrap_or(key));
                self.send_one(command).await
            }
            Some(Value::ServerError(refusal)) => self::refusal(refusal.into()),
            Some(reply) if replies.first() == Some(&Value::Okay) => Ok(reply),
            _ => {
                self.state.trust.doubt(None);
                Err(NoReply::Node(unreachable("the node has not been identified yet")))
            }
        }
    }

    async fn send_one(&self, command: &Cmd) -> CommandResult {
        self.timed(self.connection.clone().req_packed_command(command)).await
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

    async fn timed(&self, request: impl Future<Output = RedisResult<Value>>) -> CommandResult {
        if let Ok(reply) = tokio::time::timeout(self.state.timeout, request).await {
            return reply.or_else(refusal);
        }
        self.state.layout_doubted.notify_one();
        Err(NoReply::TimedOut)
    }
}

fn word(command: &Cmd, index: usize) -> &[u8] {
    if let Some(Arg::Simple(word)) = command.args_iter().nth(index) { word } else { &[] }
}

fn key_of(command: &Cmd) -> &[u8] {
    word(command, if word(command, 0).starts_with(b"EVAL") { 3 } else { 1 })
}

fn route_to(key: &[u8]) -> SingleNodeRoutingInfo {
    SingleNodeRoutingInfo::SpecificNode(Route::with_key(key, SlotAddr::Master))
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
    // A primary says this for two seconds after a restart, while the others serve. If this process
    // gave them up too, it could not evict what other processes go on reading there.
    // The same code with another text means only that one slot has no node.
    if cause.code() == Some("CLUSTERDOWN") && error.to_string().contains("cluster is down") {
        return Err(NoReply::Node(error));
    }
    if let Some((node, _)) = cause.redirect_node() {
        return Err(NoReply::Node(unreachable(format!("{node}: the node cannot be reached"))));
    }
    let refusal = cause.into_server_errors().and_then(|errors| errors.first().cloned());
    refusal.map(|(_, refusal)| Value::ServerError(refusal)).ok_or(NoReply::Node(error))
}
