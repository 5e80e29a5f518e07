//! One connection to a server or a cluster, and what it can do.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use futures_util::{FutureExt, TryFutureExt};
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, ConnectionAddr, FromRedisValue, ProtocolVersion, PushInfo,
    PushKind, RedisError, Value,
};
use smallvec::{SmallVec, smallvec};

use super::script::Script;
use super::{Endpoint, Shared};
use crate::store::StoreError;

pub(super) type Commands = SmallVec<[Cmd; 1]>;
pub(super) type Replies = SmallVec<[Result<Value, NoReply>; 1]>;

#[derive(Clone)]
pub(super) enum Connection {
    Server {
        connection: MultiplexedConnection,
        tracks: bool,
    },
    #[cfg(feature = "cluster")]
    Cluster(super::cluster::Nodes),
}

/// Reads and writes a connection's socket. Commands get replies only while it runs.
pub(super) struct Driver(MaybeDone<BoxFuture<'static, ()>>);

impl Driver {
    pub(super) fn new(driver: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(maybe_done(driver.boxed()))
    }

    pub(super) async fn during<T>(
        &mut self,
        work: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        tokio::select! {
            biased;
            // First, so that after a pause the replies that have come are seen before the timeouts.
            () = &mut self.0 => Err("the connection was closed".into()),
            output = work => output,
        }
    }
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
    pub(super) fn fault(&self) -> StoreError {
        match self {
            Self::TimedOut => StoreError::timed_out(),
            Self::Broken(fault) => fault.clone(),
            #[cfg(feature = "cluster")]
            Self::Node(fault) => fault.clone(),
        }
    }
}

impl Connection {
    /// Connects with tracking if the server has it. Its socket lives on the current runtime.
    pub(super) async fn open(
        endpoint: &Endpoint,
        shared: &Shared,
    ) -> Result<(Self, Driver), StoreError> {
        if let Ok(opened) = Self::open_resp3(endpoint, shared).await {
            return Ok(opened);
        }
        let (connection, driver) = handshake(endpoint, ProtocolVersion::RESP2, untimed()).await?;
        // The server may only just have come up, and RESP2 would then last for no reason.
        let again = Self::open_resp3(endpoint, shared).await;
        Ok(again.unwrap_or((Self::Server { connection, tracks: false }, driver)))
    }

    async fn open_resp3(
        endpoint: &Endpoint,
        shared: &Shared,
    ) -> Result<(Self, Driver), StoreError> {
        let (listener, prefix) = (shared.listener.clone(), shared.prefix.clone());
        // This runs inline and in wire order, which the lease depends on.
        let config = untimed().set_push_sender(move |push: PushInfo| {
            match (push.kind, push.data.first()) {
                (PushKind::Invalidate, Some(Value::Array(keys))) => {
                    for key in keys {
                        if let Value::BulkString(key) = key {
                            listener.changed(key.strip_prefix(&*prefix).unwrap_or(key));
                        }
                    }
                }
                (PushKind::Invalidate, _) => listener.all_changed(),
                _ => {}
            }
            Ok::<(), ()>(())
        });
        let (mut connection, mut driver) =
            handshake(endpoint, ProtocolVersion::RESP3, config).await?;
        // Not NOLOOP: that also hides the keys that our own commands push out of a full Redis.
        let mut setup = redis::pipe();
        setup.cmd("CLIENT").arg(&["TRACKING", "ON", "OPTIN"]);
        setup.cmd("CLIENT").arg(&["CACHING", "YES"]);
        for load in Script::load_all() {
            setup.add_command(load);
        }
        let replies = connection.send_packed_commands(&setup, 0, setup.len());
        let replies =
            driver.during(replies.map_err(|error| describe(&error, endpoint.info.addr()))).await?;
        let tracks = replies.starts_with(&[Value::Okay, Value::Okay]);
        Ok((Self::Server { connection, tracks }, driver))
    }

    /// A cluster's node would refuse most keys, and every command that names several. A server
    /// that does not track gets no such commands, and may be a proxy that takes every key.
    pub(super) async fn unless_in_cluster(mut self) -> Result<Self, StoreError> {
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

    /// One reply per command. The server's refusals are replies too.
    pub(super) async fn send(&mut self, commands: Commands, timeout: Duration) -> Replies {
        match self {
            Self::Server { connection, .. } => {
                let count = commands.len();
                let replies = async {
                    if let [command] = &commands[..] {
                        return Ok(smallvec![Ok(connection.send_packed_command(command).await?)]);
                    }
                    let mut pipeline = redis::Pipeline::with_capacity(count);
                    for command in commands {
                        pipeline.add_command(command);
                    }
                    let replies = connection.send_packed_commands(&pipeline, 0, count).await?;
                    Ok::<_, RedisError>(replies.into_iter().map(Ok).collect())
                };
                match tokio::time::timeout(timeout, replies).await {
                    Ok(Ok(replies)) => replies,
                    Ok(Err(error)) => {
                        smallvec![Err(NoReply::Broken(error.to_string().into())); count]
                    }
                    Err(_) => smallvec![Err(NoReply::TimedOut); count],
                }
            }
            #[cfg(feature = "cluster")]
            Self::Cluster(nodes) => nodes.send(&commands).await.into(),
        }
    }

    pub(super) async fn send_one(
        &mut self,
        command: Cmd,
        timeout: Duration,
    ) -> Result<Value, NoReply> {
        let mut replies = self.send(smallvec![command], timeout).await;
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

pub(super) fn decode<T: FromRedisValue>(reply: Result<Value, NoReply>) -> Result<T, StoreError> {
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

async fn handshake(
    endpoint: &Endpoint,
    protocol: ProtocolVersion,
    config: AsyncConnectionConfig,
) -> Result<(MultiplexedConnection, Driver), StoreError> {
    let settings =
        endpoint.info.redis_settings().clone().set_protocol(protocol).set_skip_set_lib_name();
    let opened = async {
        MultiplexedConnection::new_with_config(&settings, endpoint.dial().await?, config).await
    };
    let (connection, driver) =
        opened.await.map_err(|error| describe(&error, endpoint.info.addr()))?;
    Ok((connection, Driver::new(driver)))
}

/// A server that does not know a command echoes its arguments, a password among them.
pub(super) fn describe(error: &RedisError, address: &ConnectionAddr) -> StoreError {
    let refusals = error.clone().into_server_errors();
    let first = refusals.as_deref().and_then(<[_]>::first);
    let text = first.map_or_else(|| error.to_string(), |(_, refusal)| refusal.to_string());
    let cause = text.split(", with args beginning").next().unwrap_or(&text);
    format!("{address}: {cause}").into()
}
