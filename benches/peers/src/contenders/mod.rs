//! Each peer, configured at its best. `docs/benchmarks.md` gives the reasons.

mod amalgam;
mod cache_aio;
mod cached;
mod cachekit;
mod connection;
mod hand_written;
mod multi_tier;
mod references;

use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::{Result, bail};
use futures_util::future::{BoxFuture, OptionFuture};

pub use hand_written::connect_mget;

use crate::{
    Change, Contender, Counter, Database, Id, Name, Reader, Row, Setup, Shape, Value, Version,
    Written, read_each,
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
        Shape::List(_) | Shape::RowsAndPages { .. } => {
            Box::pin(connect_for::<Vec<Row>>(name, setup, db))
        }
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
    fn write(&self, change: Change) -> BoxFuture<'_, Written> {
        Box::pin(async move {
            let commit = self.db.update(change).await?;
            let evict = |id| async move { self.peer.evict(id).await.expect("a peer's eviction") };
            tokio::join!(evict(change.row), OptionFuture::from(change.page.map(evict)));
            Ok(commit)
        })
    }
}
