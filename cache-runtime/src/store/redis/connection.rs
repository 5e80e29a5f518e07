//! One connection to a server or a cluster.

use std::collections::HashMap;
use std::sync::Arc;

use redis::aio::{AsyncPushSender, MultiplexedConnection};
use redis::{
    AsyncConnectionConfig, Cmd, ConnectionInfo, FromRedisValue, Pipeline, ProtocolVersion,
    PushInfo, PushKind, RedisResult, Value,
};
use tokio::sync::SetOnce;

use super::connector::{Connector, Multiplexed};
use super::progress::Progress;
use super::script::Script;
use super::{Config, Shared, error};
use crate::base::store_error::StoreErrorKind;
use crate::base::time::Instant;
use crate::store::{Listener, StoreError};

/// More than the multiplexer ever has in flight, so handing the client a command never waits.
const CLIENT_BUFFER: usize = 1 << 16;

/// The server's refusals are replies too.
pub(super) type CommandResult = Result<Value, NoReply>;

/// Its socket is read by a task on the runtime that opened it, until the last clone is dropped.
#[derive(Clone)]
pub(super) enum Connection {
    Server {
        connection: Multiplexed,
        tracks: bool,
        /// Why it is of no more use.
        closed: Arc<SetOnce<StoreError>>,
    },
    #[cfg(feature = "cluster")]
    Cluster(super::cluster::Nodes),
}

/// Why a command got no reply at all.
#[derive(Clone)]
pub(super) enum NoReply {
    TimedOut,
    /// The connection is of no more use.
    Broken(StoreError),
    /// One node of a cluster is in trouble, which its client deals with.
    #[cfg(feature = "cluster")]
    Node(StoreError),
}

impl NoReply {
    pub(super) fn error(&self) -> StoreError {
        match self {
            Self::TimedOut => StoreError::timed_out(),
            Self::Broken(error) => error.clone(),
            #[cfg(feature = "cluster")]
            Self::Node(error) => error.clone(),
        }
    }
}

impl Connection {
    /// Connects with tracking if the server has it.
    pub(super) async fn open(
        server: &ConnectionInfo,
        config: &Config,
        listener: &Arc<dyn Listener>,
    ) -> Result<Self, StoreError> {
        let resp3 = || Self::open_resp3(server, config, listener.clone());
        if let Ok(connection) = resp3().await {
            return connection.unless_in_cluster().await;
        }
        let resp2 = handshake(&config.connector, server, ProtocolVersion::RESP2, untimed()).await;
        let connection =
            resp2.map_err(|cause| error::about(server.addr(), &error::from_client(&cause)))?;
        // The server may only just have come up, and RESP2 would then last for no reason.
        match resp3().await {
            Ok(connection) => connection.unless_in_cluster().await,
            Err(_) => Ok(Self::Server { connection, tracks: false, closed: Arc::default() }),
        }
    }

    async fn open_resp3(
        server: &ConnectionInfo,
        Config { prefix, connector, .. }: &Config,
        listener: Arc<dyn Listener>,
    ) -> RedisResult<Self> {
        let closed = Arc::new(SetOnce::new());
        let (on_close, prefix) = (closed.clone(), prefix.clone());
        let config = untimed()
            .set_push_sender(on_push(prefix, listener, move || _ = on_close.set(error::closed())));
        let mut connection = handshake(connector, server, ProtocolVersion::RESP3, config).await?;
        let setup = [track_on(), track_next()].into_iter().chain(Script::load_all());
        let replies = pipeline(&mut connection, setup).await?;
        let tracks = replies.starts_with(&[Value::Okay, Value::Okay]);
        Ok(Self::Server { connection, tracks, closed })
    }

    /// A cluster's node would refuse most keys. A server that does not track may be a proxy that
    /// takes every key, whatever it calls itself.
    async fn unless_in_cluster(mut self) -> Result<Self, StoreError> {
        if let Self::Server { connection, tracks: true, .. } = &mut self
            && let Ok(hello) =
                redis::cmd("HELLO").arg(3).query_async::<HashMap<String, Value>>(connection).await
            && hello.get("mode") == Some(&Value::BulkString(b"cluster".into()))
        {
            let advice = "the server is part of a cluster; end the builder with `cluster`";
            return Err(StoreError::new(StoreErrorKind::Unsupported, advice));
        }
        Ok(self)
    }

    pub(super) fn tracks(&self) -> bool {
        match self {
            Self::Server { tracks, .. } => *tracks,
            #[cfg(feature = "cluster")]
            Self::Cluster(nodes) => nodes.tracks,
        }
    }

    /// Such a server is no proxy for others.
    pub(super) fn is_tracking_server(&self) -> bool {
        matches!(self, Self::Server { tracks: true, .. })
    }

    pub(super) fn is_cluster(&self) -> bool {
        !matches!(self, Self::Server { .. })
    }

    /// An unused key, on which the server can be tried.
    pub(super) fn probe_key(&self, shared: &Shared) -> Vec<u8> {
        match self {
            Self::Server { .. } => shared.heartbeat_key(),
            #[cfg(feature = "cluster")]
            Self::Cluster(nodes) => nodes.probe_key.to_vec(),
        }
    }

    /// Ends when the connection is given up, or the server closes it. Without RESP3 only the next
    /// command shows the latter.
    pub(super) async fn closed(&self) -> StoreError {
        match self {
            Self::Server { closed, .. } => closed.wait().await.clone(),
            #[cfg(feature = "cluster")]
            Self::Cluster(_) => std::future::pending().await,
        }
    }

    pub(super) fn give_up(&self, cause: StoreError) {
        match self {
            Self::Server { closed, .. } => _ = closed.set(cause),
            #[cfg(feature = "cluster")]
            Self::Cluster(_) => {}
        }
    }

    /// One result per command, for a wait that began at `since`.
    pub(super) async fn send(
        &self,
        commands: Vec<Cmd>,
        progress: &Progress,
        since: Instant,
    ) -> Vec<CommandResult> {
        let results = match self {
            Self::Server { connection, .. } => {
                let count = commands.len();
                match progress.bound(since, pipeline(&mut connection.clone(), commands)).await {
                    Some(Ok(replies)) => replies.into_iter().map(Ok).collect(),
                    Some(Err(cause)) => {
                        vec![Err(NoReply::Broken(error::from_client(&cause))); count]
                    }
                    None => vec![Err(NoReply::TimedOut); count],
                }
            }
            // Each command has a timeout of its own, as one node's replies say nothing of another.
            #[cfg(feature = "cluster")]
            Self::Cluster(nodes) => nodes.send(&commands).await,
        };
        if results.iter().any(Result::is_ok) {
            progress.record();
        }
        results
    }

    pub(super) async fn send_one(&self, command: Cmd, progress: &Progress) -> CommandResult {
        // Replies on the next connection count as progress, so a wait on this one would not time out.
        let mut results = tokio::select! {
            biased;
            results = self.send(vec![command], progress, Instant::now()) => results,
            cause = self.closed() => return Err(NoReply::Broken(cause)),
        };
        results.pop().unwrap_or_else(|| Err(NoReply::Broken(error::unexpected_reply())))
    }

    /// On a cluster it goes to the node that has `key`.
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub(super) async fn send_beside(
        &self,
        key: &[u8],
        command: Cmd,
        progress: &Progress,
    ) -> CommandResult {
        match self {
            Self::Server { .. } => self.send_one(command, progress).await,
            #[cfg(feature = "cluster")]
            Self::Cluster(nodes) => nodes.send_beside(key, command).await,
        }
    }

    /// A `DEL` of an unused key: unlike a `PING`, a demoted primary refuses it.
    pub(super) async fn heartbeat(&self, key: &[u8], progress: &Progress) -> CommandResult {
        match self {
            Self::Server { .. } => self.send_one(Cmd::del(key), progress).await,
            #[cfg(feature = "cluster")]
            Self::Cluster(nodes) => nodes.ping().await,
        }
    }
}

/// Passes a connection's pushes to the listener.
pub(super) fn on_push(
    prefix: Arc<[u8]>,
    listener: Arc<dyn Listener>,
    on_close: impl Fn() + Send + Sync + 'static,
) -> impl AsyncPushSender {
    move |push: PushInfo| {
        match (push.kind, push.data.first()) {
            (PushKind::Invalidate, Some(Value::Array(keys))) => {
                for key in keys {
                    if let Value::BulkString(key) = key {
                        listener.changed(key.strip_prefix(&*prefix).unwrap_or(key));
                    }
                }
            }
            (PushKind::Invalidate, _) => listener.all_changed(),
            (PushKind::Disconnection, _) => on_close(),
            _ => {}
        }
        Ok::<(), ()>(())
    }
}

/// Not `NOLOOP`: that also hides the keys that our own commands push out of a full Redis.
pub(super) fn track_on() -> Cmd {
    redis::cmd("CLIENT").arg(&["TRACKING", "ON", "OPTIN"]).take()
}

/// Has the server track the keys that the next command reads.
pub(super) fn track_next() -> Cmd {
    redis::cmd("CLIENT").arg("CACHING").arg("YES").take()
}

pub(super) fn decode<T: FromRedisValue>(result: CommandResult) -> Result<T, StoreError> {
    match result.map_err(|no_reply| no_reply.error())? {
        Value::ServerError(refusal) => Err(error::from_server(&refusal)),
        reply => redis::from_redis_value(reply).map_err(|_| error::unexpected_reply()),
    }
}

/// The callers keep their own deadlines.
pub(super) fn untimed() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None)
}

pub(super) async fn handshake(
    connector: &Connector,
    server: &ConnectionInfo,
    protocol: ProtocolVersion,
    config: AsyncConnectionConfig,
) -> RedisResult<Multiplexed> {
    let settings = server.redis_settings().clone().set_protocol(protocol).set_skip_set_lib_name();
    let server = server.clone().set_redis_settings(settings);
    connector.connect(&server, config.set_pipeline_buffer_size(CLIENT_BUFFER)).await
}

async fn pipeline(
    connection: &mut MultiplexedConnection,
    commands: impl IntoIterator<Item = Cmd>,
) -> RedisResult<Vec<Value>> {
    let mut pipeline = Pipeline::new();
    for command in commands {
        pipeline.add_command(command);
    }
    connection.send_packed_commands(&pipeline, 0, pipeline.len()).await
}
