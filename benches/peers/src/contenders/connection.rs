//! The `redis` crate's connection to one server or to a cluster.

use anyhow::Result;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::caching::CacheConfig;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Cmd, IntoConnectionInfo, Pipeline, ProtocolVersion, RedisFuture, Value,
};

use crate::{Setup, Topology};

#[derive(Clone)]
pub enum Connection {
    Server(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Connection {
    /// Opens a connection that sends at once, sets no timer per command, and queues every caller.
    pub async fn open(setup: &Setup, cache: Option<CacheConfig>) -> Result<Self> {
        let tcp = TcpSettings::default().set_nodelay(true);
        if setup.topology == Topology::ClusterNode {
            let mut builder = ClusterClient::builder([setup.url.as_str()]).tcp_settings(tcp);
            if let Some(cache) = cache {
                builder = builder.use_protocol(ProtocolVersion::RESP3).cache_config(cache);
            }
            return Ok(Self::Cluster(builder.build()?.get_async_connection().await?));
        }
        let mut info = setup.url.as_str().into_connection_info()?.set_tcp_settings(tcp);
        let mut config =
            AsyncConnectionConfig::new().set_response_timeout(None).set_pipeline_buffer_size(1024);
        if let Some(cache) = cache {
            let settings = info.redis_settings().clone();
            info = info.set_redis_settings(settings.set_protocol(ProtocolVersion::RESP3));
            config = config.set_cache_config(cache);
        }
        let client = redis::Client::open(info)?;
        Ok(Self::Server(client.get_multiplexed_async_connection_with_config(&config).await?))
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match self {
            Self::Server(server) => server.req_packed_command(command),
            Self::Cluster(cluster) => cluster.req_packed_command(command),
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        match self {
            Self::Server(server) => server.req_packed_commands(pipeline, offset, count),
            Self::Cluster(cluster) => cluster.req_packed_commands(pipeline, offset, count),
        }
    }

    fn get_db(&self) -> i64 {
        0
    }
}
