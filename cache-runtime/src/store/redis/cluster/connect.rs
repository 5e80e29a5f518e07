//! Has the cluster client open its connections through the cache's [`Connector`].

use std::cell::RefCell;
use std::io;
use std::time::Duration;

use futures_util::FutureExt;
use redis::cluster::ClusterClient;
use redis::cluster_async::{ClusterConnection, Connect};
use redis::{
    AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisFuture,
    RedisResult,
};

use super::super::connector::{Connector, Multiplexed};
use super::super::{Config, node_timeout};
use crate::base::error::Error;

thread_local! {
    /// `Connect` is handed no state. The client calls it only on the thread that opened it, and
    /// each cache has a thread to itself.
    static CONNECTOR: RefCell<Option<(Connector, Duration)>> = const { RefCell::new(None) };
}

/// The addresses as the client takes them: without TLS, which the connector adds to all or none.
pub(super) fn seeds(nodes: &[ConnectionInfo]) -> Result<Vec<ConnectionInfo>, Error> {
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
    Ok(nodes.iter().map(plain).collect())
}

pub(super) async fn open(
    client: &ClusterClient,
    config: &Config,
) -> RedisResult<ClusterConnection<Multiplexed>> {
    CONNECTOR.set(Some((config.connector.clone(), node_timeout(config.timeout))));
    client.get_async_generic_connection().await
}

impl Connect for Multiplexed {
    fn connect_with_config<'a, T>(node: T, config: AsyncConnectionConfig) -> RedisFuture<'a, Self>
    where
        T: IntoConnectionInfo + Send + 'a,
    {
        async move {
            let connector = CONNECTOR.with_borrow(Clone::clone);
            let (connector, timeout) = connector.expect("`open` has run on this thread");
            let node = node.into_connection_info()?;
            let connecting = tokio::time::timeout(timeout, connector.connect(&node, config));
            connecting.await.map_err(io::Error::from)?
        }
        .boxed()
    }
}
