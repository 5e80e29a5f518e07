//! Lists the keys under the prefix, on every primary.

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use redis::Cmd;

use super::Shared;
use super::connection::{CommandResult, Connection, decode};
use crate::format::raw_key::RawKey;
use crate::store::StoreError;

type Pages<'a> = BoxStream<'a, Result<Vec<RawKey>, StoreError>>;

pub(super) fn scan(shared: &Shared) -> Pages<'_> {
    let all_pages = async move {
        match shared.connection()? {
            connection @ Connection::Server { .. } => Ok(pages(shared, move |command| {
                let connection = connection.clone();
                async move { connection.send_one(command, &shared.progress).await }
            })),
            #[cfg(feature = "cluster")]
            Connection::Cluster(nodes) => cluster_pages(shared, nodes).await,
        }
    };
    all_pages.boxed().try_flatten_stream().boxed()
}

#[cfg(feature = "cluster")]
async fn cluster_pages(
    shared: &Shared,
    nodes: super::cluster::Nodes,
) -> Result<Pages<'_>, StoreError> {
    use crate::base::store_error::StoreErrorKind;

    let layout = nodes.layout().await?;
    let on_primary = |route: redis::cluster_routing::RoutingInfo| {
        let nodes = nodes.clone();
        pages(shared, move |command| {
            let (nodes, route) = (nodes.clone(), route.clone());
            async move { nodes.send_to(route, command).await }
        })
    };
    let primaries = nodes.primaries(&layout, &shared.config.prefix).await?;
    let primaries: Vec<_> = primaries.into_iter().map(on_primary).collect();
    // A slot that moved may have taken its keys to a node that was already listed.
    let unmoved = async move {
        let is_unmoved = nodes.layout().await? == layout;
        let moved = || StoreError::new(StoreErrorKind::Busy, "slots have moved");
        is_unmoved.then(Vec::new).ok_or_else(moved)
    };
    Ok(stream::iter(primaries).flatten().chain(unmoved.into_stream()).boxed())
}

fn pages<'a, F>(shared: &'a Shared, send: impl Fn(Cmd) -> F + Send + 'a) -> Pages<'a>
where
    F: Future<Output = CommandResult> + Send + 'a,
{
    let escaped = shared.config.prefix.iter().flat_map(|byte| [b'\\', *byte]);
    let pattern: Vec<u8> = escaped.chain([b'*']).collect();
    let next_page = move |cursor: Option<u64>| {
        let reply = cursor.map(|cursor| {
            let mut command = redis::cmd("SCAN");
            command.arg((cursor, "MATCH", &pattern, "COUNT", 1000));
            send(command)
        });
        async move {
            let Some(reply) = reply else { return Ok(None) };
            let (cursor, keys): (u64, Vec<Vec<u8>>) = decode(reply.await)?;
            let names = keys
                .iter()
                .filter_map(|key| key.strip_prefix(&*shared.config.prefix))
                .map(RawKey::from);
            Ok(Some((names.collect(), (cursor != 0).then_some(cursor))))
        }
    };
    stream::try_unfold(Some(0), next_page).boxed()
}
