//! Each peer, configured at its best. `docs/benchmarks.md` gives the reasons.

mod amalgam;
mod cache_aio;
mod cached;
mod cachekit;
mod hand_written;
mod multi_tier;
mod references;

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::{Result, bail};
use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::caching::CacheConfig;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, IntoConnectionInfo, ProtocolVersion};

pub use hand_written::connect_mget;

use crate::{
    Contender, Counter, Database, Id, Name, Reader, Row, Setup, Shape, Value, Version, read_each,
};

/// Cache-aside by one library.
trait Peer<V: Value>: Sized + Send + Sync + 'static {
    fn connect(setup: &Setup) -> impl Future<Output = Result<Self>> + Send;

    fn get(&self, db: &Database, id: Id) -> impl Future<Output = Result<V>> + Send;

    fn evict(&self, id: Id) -> impl Future<Output = Result<()>> + Send;
}

/// Connects the peer or reference called `name`.
///
/// The future is boxed so that the peers' generic code is compiled here and not by the caller.
pub fn connect(
    name: Name,
    setup: &Setup,
    db: Database,
) -> BoxFuture<'_, Result<Arc<dyn Contender>>> {
    match setup.shape {
        Shape::Row => Box::pin(connect_for::<Row>(name, setup, db)),
        Shape::SharedRow => Box::pin(connect_for::<Arc<Row>>(name, setup, db)),
        Shape::Counter => Box::pin(connect_for::<Counter>(name, setup, db)),
        Shape::List(_) => Box::pin(connect_for::<Vec<Row>>(name, setup, db)),
    }
}

async fn connect_for<V: Value>(
    name: Name,
    setup: &Setup,
    db: Database,
) -> Result<Arc<dyn Contender>> {
    match name {
        Name::Ours => bail!("{} is not a peer", name.label()),
        Name::HandWritten => enter::<V, hand_written::HandWritten>(setup, db).await,
        Name::Cached => enter::<V, cached::Cached<V>>(setup, db).await,
        Name::CacheAio => enter::<V, cache_aio::CacheAio>(setup, db).await,
        Name::Amalgam => enter::<V, amalgam::Amalgam<V>>(setup, db).await,
        Name::MultiTier => enter::<V, multi_tier::MultiTier>(setup, db).await,
        Name::Cachekit => enter::<V, cachekit::Cachekit>(setup, db).await,
        Name::Moka => enter::<V, references::Moka<V>>(setup, db).await,
        Name::Clone => Ok(Arc::new(references::BareClone::<V>::new(db).await)),
    }
}

async fn enter<V: Value, P: Peer<V>>(setup: &Setup, db: Database) -> Result<Arc<dyn Contender>> {
    let peer = P::connect(setup).await?;
    Ok(Arc::new(Entrant { peer, db, value: PhantomData }))
}

struct Entrant<P, V> {
    peer: P,
    db: Database,
    value: PhantomData<V>,
}

impl<V: Value, P: Peer<V>> Reader for Entrant<P, V> {
    fn read<'a>(&'a self, ids: &'a [Id]) -> BoxFuture<'a, Version> {
        read_each(ids, move |id| async move {
            self.peer.get(&self.db, id).await.expect("a peer's read")
        })
    }

    fn database(&self) -> &Database {
        &self.db
    }
}

impl<V: Value, P: Peer<V>> Contender for Entrant<P, V> {
    fn write(&self, id: Id) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            self.db.update();
            self.peer.evict(id).await.expect("a peer's eviction");
        })
    }
}

/// Opens a connection that sends at once, sets no timer per command, and queues every caller.
async fn open(url: &str, cache: Option<CacheConfig>) -> Result<MultiplexedConnection> {
    let mut info =
        url.into_connection_info()?.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let mut config =
        AsyncConnectionConfig::new().set_response_timeout(None).set_pipeline_buffer_size(1024);
    if let Some(cache) = cache {
        let settings = info.redis_settings().clone();
        info = info.set_redis_settings(settings.set_protocol(ProtocolVersion::RESP3));
        config = config.set_cache_config(cache);
    }
    let client = redis::Client::open(info)?;
    Ok(client.get_multiplexed_async_connection_with_config(&config).await?)
}
