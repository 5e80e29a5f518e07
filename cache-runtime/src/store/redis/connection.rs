//! One connection to a server or a cluster, and what it can do.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, ProtocolVersion, PushInfo, PushKind,
    RedisError, RedisResult, Value,
};
use tokio::sync::Notify;

use super::Shared;
use super::script::Script;
use crate::store::Fault;

#[derive(Clone)]
pub(super) enum Connection {
    Server {
        connection: MultiplexedConnection,
        tracks: bool,
        /// Hears when the connection closes, but only under RESP3.
        closed: Arc<Notify>,
    },
    #[cfg(feature = "cluster")]
    Cluster(super::cluster::Nodes),
}

/// Why a command got no reply at all.
#[derive(Clone)]
pub(super) enum NoReply {
    TimedOut,
    /// The connection is of no more use.
    Broken(Fault),
    /// One node of a cluster is in trouble, which its client deals with.
    #[cfg(feature = "cluster")]
    Node(Fault),
}

impl NoReply {
    pub(super) fn fault(&self) -> Fault {
        match self {
            Self::TimedOut => "no reply within the timeout".into(),
            Self::Broken(fault) => fault.clone(),
            #[cfg(feature = "cluster")]
            Self::Node(fault) => fault.clone(),
        }
    }
}

impl Connection {
    /// Connects with tracking if the server has it. The connection lives on the current runtime.
    pub(super) async fn open(client: &Client, shared: &Shared) -> Result<Self, Fault> {
        let attempts = async {
            if let Ok(connection) = Self::open_resp3(client, shared).await {
                return Ok(connection);
            }
            let config = untimed();
            let plain = speaking(ProtocolVersion::RESP2, client)?
                .get_multiplexed_async_connection_with_config(&config)
                .await?;
            // The server may only just have come up, and RESP2 would then last for no reason.
            let again = Self::open_resp3(client, shared).await;
            Ok(again.unwrap_or(Self::Server {
                connection: plain,
                tracks: false,
                closed: Arc::default(),
            }))
        };
        attempts.await.map_err(|error| describe(&error, client))
    }

    async fn open_resp3(client: &Client, shared: &Shared) -> RedisResult<Self> {
        let closed = Arc::new(Notify::new());
        let (local, prefix, on_close) =
            (shared.local.clone(), shared.prefix.clone(), closed.clone());
        // This runs inline and in wire order, which the lease depends on.
        let config = untimed().set_push_sender(move |push: PushInfo| {
            match (push.kind, push.data.first()) {
                (PushKind::Invalidate, Some(Value::Array(keys))) => {
                    for key in keys {
                        if let Value::BulkString(key) = key {
                            local.changed(key.strip_prefix(&*prefix).unwrap_or(key));
                        }
                    }
                }
                (PushKind::Invalidate, _) => local.clear(),
                (PushKind::Disconnection, _) => on_close.notify_one(),
                _ => {}
            }
            Ok::<(), ()>(())
        });
        let mut connection = speaking(ProtocolVersion::RESP3, client)?
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        // Not NOLOOP: that also hides the keys that our own commands push out of a full Redis.
        let mut setup = redis::pipe();
        setup.cmd("CLIENT").arg(&["TRACKING", "ON", "OPTIN"]);
        setup.cmd("CLIENT").arg(&["CACHING", "YES"]);
        for load in Script::load_all() {
            setup.add_command(load);
        }
        let replies = connection.req_packed_commands(&setup, 0, setup.len()).await?;
        let tracks = replies.starts_with(&[Value::Okay, Value::Okay]);
        Ok(Self::Server { connection, tracks, closed })
    }

    /// A cluster's node would refuse most keys, and every command that names several. A server
    /// that does not track gets no such commands, and may be a proxy that takes every key.
    pub(super) async fn unless_in_cluster(mut self) -> Result<Self, Fault> {
        if let Self::Server { connection, tracks: true, .. } = &mut self
            && let Ok(hello) =
                redis::cmd("HELLO").arg(3).query_async::<HashMap<String, Value>>(connection).await
            && hello.get("mode") == Some(&Value::BulkString(b"cluster".into()))
        {
            return Err("the server is part of a cluster; end the builder with `cluster`".into());
        }
        Ok(self)
    }

    pub(super) fn tracks(&self) -> bool {
        matches!(self, Self::Server { tracks: true, .. })
    }

    pub(super) fn is_cluster(&self) -> bool {
        !matches!(self, Self::Server { .. })
    }

    /// Under RESP2 this never ends, and the next command finds out.
    pub(super) async fn closed(&self) {
        match self {
            Self::Server { closed, .. } => closed.notified().await,
            #[cfg(feature = "cluster")]
            Self::Cluster(_) => std::future::pending().await,
        }
    }

    /// One reply per command. The server's refusals are replies too.
    pub(super) async fn send(
        &mut self,
        commands: Vec<Cmd>,
        timeout: Duration,
    ) -> Vec<Result<Value, NoReply>> {
        match self {
            Self::Server { connection, .. } => {
                let count = commands.len();
                let mut pipeline = redis::Pipeline::with_capacity(count);
                for command in commands {
                    pipeline.add_command(command);
                }
                let replies = connection.req_packed_commands(&pipeline, 0, count);
                match tokio::time::timeout(timeout, replies).await {
                    Ok(Ok(replies)) => replies.into_iter().map(Ok).collect(),
                    Ok(Err(error)) => vec![Err(NoReply::Broken(error.to_string().into())); count],
                    Err(_) => vec![Err(NoReply::TimedOut); count],
                }
            }
            #[cfg(feature = "cluster")]
            Self::Cluster(nodes) => nodes.send(commands).await,
        }
    }

    pub(super) async fn send_one(
        &mut self,
        command: Cmd,
        timeout: Duration,
    ) -> Result<Value, NoReply> {
        let mut replies = self.send(vec![command], timeout).await;
        replies.pop().expect("every command is answered")
    }

    /// A `DEL` of an unused key: unlike a `PING`, a demoted primary refuses it.
    pub(super) async fn heartbeat(
        &mut self,
        key: &[u8],
        timeout: Duration,
    ) -> Result<Value, NoReply> {
        match self {
            Self::Server { .. } => self.send_one(Cmd::del(key), timeout).await,
            #[cfg(feature = "cluster")]
            Self::Cluster(nodes) => nodes.ping().await,
        }
    }
}

pub(super) fn decode<T: FromRedisValue>(reply: Result<Value, NoReply>) -> Result<T, Fault> {
    let reply = reply.map_err(|no_reply| no_reply.fault())?;
    let reply = reply.extract_error().map_err(|error| error.to_string())?;
    Ok(redis::from_redis_value(reply).map_err(|error| error.to_string())?)
}

/// How long to wait for one of several servers before doing without it. A short `timeout` suits
/// commands, but would leave no time for DNS and TLS.
#[cfg(any(feature = "sentinel", feature = "cluster"))]
pub(super) fn patience(timeout: Duration) -> Duration {
    timeout.max(Duration::from_millis(250))
}

/// The callers keep their own deadlines.
pub(super) fn untimed() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None)
}

fn speaking(protocol: ProtocolVersion, client: &Client) -> RedisResult<Client> {
    let info = client.get_connection_info().clone();
    let settings = info.redis_settings().clone().set_protocol(protocol).set_skip_set_lib_name();
    Client::open(info.set_redis_settings(settings))
}

/// A server that does not know a command echoes its arguments, a password among them.
pub(super) fn describe(error: &RedisError, client: &Client) -> Fault {
    let refusals = error.clone().into_server_errors();
    let first = refusals.as_deref().and_then(<[_]>::first);
    let text = first.map_or_else(|| error.to_string(), |(_, refusal)| refusal.to_string());
    let cause = text.split(", with args beginning").next().unwrap_or(&text);
    format!("{}: {cause}", client.get_connection_info().addr()).into()
}
