//! Lists the keys under the prefix, on every primary.

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use redis::aio::ConnectionLike;
use redis::{Cmd, RedisResult, Value};

use super::Shared;
use super::connection::{Connection, NoReply};
use crate::name::Name;
use crate::store::Fault;

type Pages<'a> = BoxStream<'a, Result<Vec<Name>, Fault>>;

pub(super) fn scan(shared: &Shared) -> Pages<'_> {
    let connection = shared.routes.read().up().map(|up| up.connection.clone());
    let nodes = async move {
        Ok(match connection? {
            Connection::Server { connection, .. } => pages(shared, move |command| {
                let mut connection = connection.clone();
                async move { connection.req_packed_command(&command).await }
            }),
            #[cfg(feature = "cluster")]
            Connection::Cluster(mut connection) => {
                let primaries = super::cluster::primaries(&mut connection).await?;
                let on_node = move |node: redis::cluster_routing::RoutingInfo| {
                    let connection = connection.clone();
                    pages(shared, move |command| {
                        let (mut connection, node) = (connection.clone(), node.clone());
                        async move { connection.route_command(command, node).await }
                    })
                };
                stream::iter(primaries).flat_map(on_node).boxed()
            }
        })
    };
    nodes.boxed().try_flatten_stream().into_stream().boxed()
}

fn pages<'a, F>(shared: &'a Shared, send: impl Fn(Cmd) -> F + Send + 'a) -> Pages<'a>
where
    F: Future<Output = RedisResult<Value>> + Send + 'a,
{
    let pattern: Vec<u8> = shared
        .prefix
        .iter()
        .flat_map(|byte| [b'\\', *byte])
        .chain([b'*'])
        .collect();
    let next_page = move |cursor: Option<u64>| {
        let reply = cursor.map(|cursor| {
            send(
                redis::cmd("SCAN")
                    .arg(cursor)
                    .arg("MATCH")
                    .arg(&pattern)
                    .arg("COUNT")
                    .arg(1000)
                    .take(),
            )
        });
        async move {
            let Some(reply) = reply else { return Ok(None) };
            let reply = tokio::time::timeout(shared.timeout, reply)
                .await
                .map_err(|_| NoReply::TimedOut.fault())?;
            let (cursor, keys): (u64, Vec<Vec<u8>>) = reply
                .and_then(|reply| Ok(redis::from_redis_value(reply.extract_error()?)?))
                .map_err(|error| error.to_string())?;
            let names = keys
                .iter()
                .filter_map(|key| key.strip_prefix(&*shared.prefix))
                .map(Name::from);
            Ok(Some((
                names.collect(),
                Some(cursor).filter(|cursor| *cursor != 0),
            )))
        }
    };
    stream::try_unfold(Some(0), next_page).boxed()
}
