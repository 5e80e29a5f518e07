//! `cache-runtime`, with default settings, through its attributes.

use std::sync::Arc;

use anyhow::{Result, bail};
use cache_runtime::{Cache, cached, evict};
use futures_util::future::BoxFuture;
use peers::{
    Change, Commit, Contender, Counter, Database, Id, Keys, Local, Reader, RolledBack, Row, Search,
    Setup, Shape, ShopId, TTL, Topology, Version, Written,
};

use crate::support::SERVICE;

/// A loop over one annotated function.
pub type Calls = for<'a> fn(&'a Database, &'a [Id]) -> BoxFuture<'a, Version>;

/// A function, with the cache and the database behind it.
#[derive(Clone)]
pub struct Ours {
    pub cache: Cache,
    /// A process's first cache is installed, as an application's is. Others are entered by `scope`.
    installed: bool,
    db: Database,
    calls: Calls,
}

impl Ours {
    pub async fn connect(setup: &Setup, db: Database) -> Result<Arc<Self>> {
        let mut builder = Cache::builder();
        if let Local::Limited(limit) = setup.local {
            builder = builder.local_bytes(limit.bytes);
        }
        let cache = match &setup.topology {
            Topology::Server => builder.redis(&setup.url),
            Topology::ClusterNode => builder.cluster([&setup.url]),
            Topology::Primary { sentinel } => builder.sentinel([sentinel], SERVICE),
        };
        Self::on(cache?, setup, db).await
    }

    /// [`Self::connect`], in front of a database of its own.
    pub async fn alone(setup: &Setup) -> Result<Arc<Self>> {
        Self::connect(setup, Database::new(setup)).await
    }

    pub async fn on(cache: Cache, setup: &Setup, db: Database) -> Result<Arc<Self>> {
        cache.ready().await?;
        let installed = cache.install().is_ok();
        let calls = calls_for(setup)?;
        Ok(Arc::new(Self { cache, installed, db, calls }))
    }

    /// Another function on the same cache and database.
    pub fn calling(&self, calls: Calls) -> Arc<Self> {
        Arc::new(Self { calls, ..self.clone() })
    }

    fn enter<'a, T: 'a>(&'a self, work: BoxFuture<'a, T>) -> BoxFuture<'a, T> {
        if self.installed { work } else { Box::pin(self.cache.scope(work)) }
    }
}

impl Reader for Ours {
    fn read<'a>(&'a self, ids: &'a [Id]) -> BoxFuture<'a, Version> {
        self.enter((self.calls)(&self.db, ids))
    }

    fn database(&self) -> &Database {
        &self.db
    }
}

impl Contender for Ours {
    fn write(&self, change: Change) -> BoxFuture<'_, Written> {
        self.enter(match change.page {
            None => Box::pin(save_shop(&self.db, change)),
            Some(page) => Box::pin(save_listed_shop(&self.db, change, page)),
        })
    }
}

/// The [`Calls`] of a function that takes the database and an id, or an argument made from the id.
macro_rules! calls {
    ($function:path) => {
        $crate::ours::calls!($function, std::convert::identity)
    };
    ($function:path, $argument:path) => {
        |db, ids| peers::read_each(ids, move |id| $function(db, $argument(id)))
    };
}
pub(crate) use calls;

fn calls_for(setup: &Setup) -> Result<Calls> {
    let local = setup.local != Local::Off;
    Ok(match (setup.shape, setup.keys, local) {
        (Shape::Row, Keys::Integer, true) => calls!(shop),
        (Shape::Row, Keys::Integer, false) => calls!(remote_shop),
        (Shape::Row, Keys::Newtype, true) => calls!(shop_by_id, ShopId),
        (Shape::Row, Keys::Text, true) => calls!(shop_named, Keys::text),
        (Shape::Row, Keys::Compound, true) => calls!(best_match, Keys::search),
        (Shape::SharedRow, Keys::Integer, true) => calls!(shared_shop),
        (Shape::Counter, Keys::Integer, true) => calls!(counter),
        (Shape::List(_) | Shape::RowsAndPages { .. }, Keys::Integer, true) => calls!(list),
        _ => bail!("no function is written for this setup"),
    })
}

#[evict(key = "item:<change.row>")]
async fn save_shop(db: &Database, change: Change) -> Result<Commit, RolledBack> {
    db.update(change).await
}

#[evict(key = "list:<change.row>", key = "list:<page>")]
async fn save_listed_shop(db: &Database, change: Change, page: Id) -> Result<Commit, RolledBack> {
    db.update(change).await
}

#[cached(key = "item:<id>", shared, ttl = TTL)]
async fn shop(db: &Database, id: Id) -> Row {
    db.load(id).await
}

#[cached(key = "item:<id>", shared, ttl = TTL, local = false)]
async fn remote_shop(db: &Database, id: Id) -> Row {
    db.load(id).await
}

#[cached(key = "typed:<id>", ttl = TTL)]
async fn shop_by_id(db: &Database, id: ShopId) -> Row {
    db.load(id.0).await
}

#[cached(key = "named:<name>", ttl = TTL)]
async fn shop_named(db: &Database, name: &str) -> Row {
    db.load(Keys::id_in(name)).await
}

#[cached(key = "search:<search>", ttl = TTL)]
async fn best_match(db: &Database, search: &Search) -> Row {
    db.load(search.page).await
}

#[cached(key = "item:<id>", shared, ttl = TTL)]
async fn shared_shop(db: &Database, id: Id) -> Arc<Row> {
    db.load(id).await
}

#[cached(key = "sold:<id>", ttl = TTL)]
async fn counter(db: &Database, id: Id) -> Counter {
    db.load(id).await
}

#[cached(key = "list:<id>", ttl = TTL)]
async fn list(db: &Database, id: Id) -> Vec<Row> {
    db.load(id).await
}
