//! What an operator asks of the servers. No call of the cache needs these commands.

use futures_util::future::try_join_all;
use futures_util::stream::{self, Stream};
use futures_util::{StreamExt, TryFutureExt};
use redis::{Cmd, FromRedisValue, Value};

use super::connection::{Connection, decode};
use super::{Shared, error};
use crate::base::time::Instant;
use crate::format::raw_key::RawKey;
use crate::store::StoreError;

/// About so many keys are looked at for one page, whether or not they match.
pub(crate) const PAGE: u64 = 1000;

#[derive(Clone, Copy)]
pub(crate) struct Survey<'a>(pub(super) &'a Shared);

/// What can be known of a key without reading all of it.
pub(crate) struct KeyFacts {
    /// The first two bytes and the length, if it is a string.
    pub(crate) string: Option<(Vec<u8>, u64)>,
    /// In milliseconds. `None` if it never expires.
    pub(crate) life: Option<u64>,
}

/// A server that holds keys.
#[derive(Clone)]
enum Primary {
    Only(Connection),
    #[cfg(feature = "cluster")]
    Node(super::cluster::Nodes, redis::cluster_routing::RoutingInfo),
}

impl<'a> Survey<'a> {
    /// The keys that match `glob` after the prefix, a page at a time. One may come twice, and one whose
    /// slot moves meanwhile may be missed.
    pub(crate) fn scan(
        self,
        glob: &str,
    ) -> impl Stream<Item = Result<Vec<RawKey>, StoreError>> + use<'a> {
        let escaped = self.0.config.prefix.iter().flat_map(|byte| [b'\\', *byte]);
        let pattern: Vec<u8> = escaped.chain(glob.bytes()).collect();
        let pages_of_all = move |primaries| {
            stream::iter(primaries).flat_map(move |primary| self.pages(primary, pattern.clone()))
        };
        self.primaries().map_ok(pages_of_all).try_flatten_stream()
    }

    /// `None` for a key that is absent.
    pub(crate) async fn describe(
        self,
        keys: &[RawKey],
    ) -> Result<Vec<Option<KeyFacts>>, StoreError> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let commands = keys.iter().flat_map(|key| {
            let key = [&self.0.config.prefix[..], key].concat();
            [Cmd::pttl(&key), Cmd::getrange(&key, 0, 1), Cmd::strlen(&key)]
        });
        let connection = self.0.connection()?;
        let replies = connection.send(commands.collect(), &self.0.progress, Instant::now()).await;
        let facts = |[life, head, length]: &[_; 3]| {
            let life: i64 = decode(Clone::clone(life))?;
            let string = match head {
                Ok(Value::ServerError(refusal)) if refusal.code() == "WRONGTYPE" => None,
                _ => Some((decode(head.clone())?, decode(length.clone())?)),
            };
            // Redis answers -2 for no key, and -1 for no expiry.
            Ok((life != -2).then(|| KeyFacts { string, life: life.try_into().ok() }))
        };
        replies.as_chunks().0.iter().map(facts).collect()
    }

    /// Each primary's reply, with its address if there are several.
    pub(crate) async fn ask_each<T: FromRedisValue>(
        self,
        command: &str,
    ) -> Result<Vec<(Option<String>, T)>, StoreError> {
        let ask = async |primary: Primary| {
            Ok((primary.address(), self.ask(&primary, redis::cmd(command)).await?))
        };
        try_join_all(self.primaries().await?.into_iter().map(ask)).await
    }

    fn pages(
        self,
        primary: Primary,
        pattern: Vec<u8>,
    ) -> impl Stream<Item = Result<Vec<RawKey>, StoreError>> + use<'a> {
        stream::try_unfold(Some(0), move |cursor: Option<u64>| {
            let command = cursor
                .map(|at| redis::cmd("SCAN").arg((at, "MATCH", &pattern, "COUNT", PAGE)).take());
            let primary = primary.clone();
            async move {
                let Some(command) = command else { return Ok(None) };
                let reply = self.ask(&primary, command).await;
                let (cursor, keys): (u64, Vec<Vec<u8>>) =
                    reply.map_err(|cause| error::about("SCAN, which a proxy may lack", &cause))?;
                let names = keys.iter().filter_map(|key| key.strip_prefix(&*self.0.config.prefix));
                Ok(Some((names.map(RawKey::from).collect(), (cursor != 0).then_some(cursor))))
            }
        })
    }

    #[cfg_attr(not(feature = "cluster"), expect(clippy::unused_async))]
    async fn primaries(self) -> Result<Vec<Primary>, StoreError> {
        match self.0.connection()? {
            connection @ Connection::Server { .. } => Ok(vec![Primary::Only(connection)]),
            #[cfg(feature = "cluster")]
            Connection::Cluster(nodes) => {
                let routes = nodes.primaries(&nodes.layout().await?, &self.0.config.prefix).await?;
                Ok(routes.into_iter().map(|route| Primary::Node(nodes.clone(), route)).collect())
            }
        }
    }

    async fn ask<T: FromRedisValue>(
        self,
        primary: &Primary,
        command: Cmd,
    ) -> Result<T, StoreError> {
        decode(match primary {
            Primary::Only(connection) => connection.send_one(command, &self.0.progress).await,
            #[cfg(feature = "cluster")]
            Primary::Node(nodes, route) => nodes.send_to(route.clone(), command).await,
        })
    }
}

impl Primary {
    fn address(&self) -> Option<String> {
        #[cfg(feature = "cluster")]
        use redis::cluster_routing::{RoutingInfo::SingleNode, SingleNodeRoutingInfo::ByAddress};
        match self {
            Self::Only(_) => None,
            #[cfg(feature = "cluster")]
            Self::Node(_, route) => match route {
                SingleNode(ByAddress { host, port }) => Some(format!("{host}:{port}")),
                _ => None,
            },
        }
    }
}
