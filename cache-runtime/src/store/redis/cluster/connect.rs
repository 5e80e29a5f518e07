//! Opens the cluster client, and has it open its connections through the cache's [`Connector`].

use std::cell::RefCell;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use redis::cluster::{ClusterClient, ClusterClientBuilder};
use redis::cluster_async::{ClusterConnection, Connect};
use redis::{
    AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion,
    RedisFuture, RedisResult,
};

use super::super::connection::on_push;
use super::super::connector::{Connector, Multiplexed};
use super::super::{Shared, node_timeout};
use crate::base::error::Error;
use crate::base::time::Instant;
use crate::store::Trust;

thread_local! {
    /// `Connect` is handed no state. The client calls it only on the thread that opened it, and
    /// each cache has a thread to itself.
    static CONNECTOR: RefCell<Option<(Connector, Duration, Arc<Trust>)>> = const { RefCell::new(None) };
}

/// The addresses as the client takes them: without TLS, which the connector adds to all or none.
pub(crate) struct Seeds(pub(super) Vec<ConnectionInfo>);

impl Seeds {
    pub(crate) fn new(nodes: &[ConnectionInfo]) -> Result<Self, Error> {
        let insecure = |node: &ConnectionInfo| match node.addr() {
            ConnectionAddr::TcpTls { insecure, .. } => Some(*insecure),
            _ => None,
        };
        if nodes.iter().any(|node| insecure(node) != insecure(&nodes[0])) {
            return Err(Error::Url("the nodes' URLs differ in whether or how they use TLS".into()));
        }
        let plain = |node: &ConnectionInfo| match node.addr().clone() {
            ConnectionAddr::TcpTls { host, port, .. } => {
                node.clone().set_addr(ConnectionAddr::Tcp(host, port))
            }
            _ => node.clone(),
        };
        let seeds = Self(nodes.iter().map(plain).collect());
        seeds.client().build().map_err(|error| Error::Url(error.to_string()))?;
        Ok(seeds)
    }

    /// Returns whether it speaks RESP3 too.
    pub(super) async fn open(
        &self,
        shared: &Shared,
    ) -> RedisResult<(ClusterConnection<Multiplexed>, bool)> {
        let Shared { config, listener, trust, .. } = shared;
        CONNECTOR.set(Some((
            config.connector.clone(),
            node_timeout(config.timeout),
            trust.clone(),
        )));
        let open = async |protocol| {
            let trust = trust.clone();
            let on_close = move || trust.doubt(Some(Instant::now()));
            let client = (self.client().use_protocol(protocol))
                .push_sender(on_push(config.prefix.clone(), listener.clone(), on_close))
                .connection_timeout(node_timeout(config.timeout))
                .response_timeout(config.timeout);
            let connection = client.build()?.get_async_generic_connection().await?;
            RedisResult::Ok((connection, protocol == ProtocolVersion::RESP3))
        };
        if let Ok(opened) = open(ProtocolVersion::RESP3).await {
            return Ok(opened);
        }
        // The nodes may only just have come up, and RESP2 would then last for no reason.
        let without_pushes = open(ProtocolVersion::RESP2).await?;
        open(ProtocolVersion::RESP3).await.or(Ok(without_pushes))
    }

    fn client(&self) -> ClusterClientBuilder {
        let without_protocol = |seed: &ConnectionInfo| {
            let settings = seed.redis_settings().clone().set_protocol(ProtocolVersion::default());
            seed.clone().set_redis_settings(settings)
        };
        // Enough retries to follow a moving slot, and too few to keep calls waiting for a dead node.
        let builder = ClusterClient::builder(self.0.iter().map(without_protocol));
        builder.retries(4).min_retry_wait(2).max_retry_wait(10)
    }
}

impl Connect for Multiplexed {
    fn connect_with_config<'a, T>(node: T, config: AsyncConnectionConfig) -> RedisFuture<'a, Self>
    where
        T: IntoConnectionInfo + Send + 'a,
    {
        async move {
            let connector = CONNECTOR.with_borrow(Clone::clone);
            let (connector, timeout, trust) = connector.expect("`open` has run on this thread");
            let node = node.into_connection_info()?;
            let connecting = tokio::time::timeout(timeout, connector.connect(&node, config));
            let connection = connecting.await.map_err(io::Error::from)??;
            // The node may have restarted since it was identified.
            trust.doubt(None);
            Ok(connection)
        }
        .boxed()
    }
}
