//! Redis Cluster, on the `redis` crate's own client, which follows slots and failovers.

use std::time::Duration;

use futures_util::future::join_all;
use redis::aio::ConnectionLike;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{MultipleNodeRoutingInfo, RoutingInfo, SingleNodeRoutingInfo};
use redis::io::tcp::TcpSettings;
use redis::{Cmd, ConnectionInfo, RedisError, Value};

use super::Tls;
use super::connection::{Connection, NoReply};
use crate::Error;
use crate::store::Fault;

#[cfg_attr(not(feature = "tls"), expect(unused_variables))]
pub(crate) fn client(
    nodes: &[ConnectionInfo],
    timeout: Duration,
    tls: &Tls,
) -> Result<ClusterClient, Error> {
    // Enough retries to follow a moving slot, and too few to keep calls waiting for a dead node.
    let builder = ClusterClient::builder(nodes.iter().cloned())
        .tcp_settings(TcpSettings::default().set_nodelay(true))
        .connection_timeout(timeout)
        .response_timeout(timeout)
        .retries(4)
        .min_retry_wait(2)
        .max_retry_wait(10);
    #[cfg(feature = "tls")]
    let builder = match tls.certificates_for(&nodes[0]) {
        Some(certificates) => builder.certs(certificates),
        None => builder,
    };
    builder
        .build()
        .map_err(|error| Error::Url(error.to_string()))
}

pub(super) async fn open(client: &ClusterClient) -> Result<Connection, Fault> {
    Ok(Connection::Cluster(
        client
            .get_async_connection()
            .await
            .map_err(|error| error.to_string())?,
    ))
}

pub(super) async fn send(
    connection: &ClusterConnection,
    commands: Vec<Cmd>,
    timeout: Duration,
) -> Vec<Result<Value, NoReply>> {
    let send_one = |command: Cmd| {
        let mut connection = connection.clone();
        async move {
            match tokio::time::timeout(timeout, connection.req_packed_command(&command)).await {
                Ok(reply) => reply.or_else(refusal),
                Err(_) => Err(NoReply::TimedOut),
            }
        }
    };
    join_all(commands.into_iter().map(send_one)).await
}

/// This client reports some of the server's refusals as errors.
fn refusal(error: RedisError) -> Result<Value, NoReply> {
    let fault = error.to_string().into();
    let refusal = error
        .into_server_errors()
        .and_then(|errors| errors.first().cloned());
    refusal
        .map(|(_, refusal)| Value::ServerError(refusal))
        .ok_or(NoReply::Node(fault))
}

pub(super) async fn primaries(
    connection: &mut ClusterConnection,
) -> Result<Vec<RoutingInfo>, Fault> {
    let everywhere = RoutingInfo::MultiNode((MultipleNodeRoutingInfo::AllMasters, None));
    let replies = connection
        .route_command(redis::cmd("PING"), everywhere)
        .await;
    let replies: Vec<(String, Value)> = replies
        .and_then(|replies| Ok(redis::from_redis_value(replies)?))
        .map_err(|error| error.to_string())?;
    let route = |(address, _): (String, Value)| {
        let (host, port) = address.rsplit_once(':')?;
        let node = SingleNodeRoutingInfo::ByAddress {
            host: host.to_owned(),
            port: port.parse().ok()?,
        };
        Some(RoutingInfo::SingleNode(node))
    };
    replies
        .into_iter()
        .map(route)
        .collect::<Option<_>>()
        .ok_or_else(|| "a node has no address".into())
}
