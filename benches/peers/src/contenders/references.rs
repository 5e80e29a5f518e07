//! Floors to compare with: a cache that never leaves the process, and no cache work at all.

use std::hint::black_box;

use anyhow::Result;
use futures_util::future::BoxFuture;

use super::Peer;
use crate::{Change, Contender, Database, Id, Keys, Reader, Setup, TTL, Value, Version, Written};

pub struct Moka<V> {
    cache: moka::future::Cache<String, V>,
    keys: Keys,
}

impl<V: Value> Peer<V> for Moka<V> {
    async fn connect(setup: &Setup) -> Result<Self> {
        let cache = moka::future::Cache::builder()
            .max_capacity(setup.local.entries() as u64)
            .time_to_live(TTL)
            .build();
        Ok(Self { cache, keys: setup.keys })
    }

    async fn get(&self, db: &Database, id: Id) -> Result<V> {
        let key = self.keys.render(id);
        Ok(self.cache.get_with_by_ref(key.as_str(), db.load(id)).await)
    }

    async fn evict(&self, id: Id) -> Result<()> {
        self.cache.invalidate(self.keys.render(id).as_str()).await;
        Ok(())
    }
}

/// Clones one value, whatever the id.
pub struct BareClone<V> {
    value: V,
    db: Database,
}

impl<V: Value> BareClone<V> {
    pub async fn new(db: Database) -> Self {
        Self { value: db.load(0).await, db }
    }
}

impl<V: Value> Reader for BareClone<V> {
    fn read<'a>(&'a self, ids: &'a [Id]) -> BoxFuture<'a, Version> {
        Box::pin(async move {
            for _ in ids {
                black_box(&black_box(&self.value).clone());
            }
            self.value.identity().1
        })
    }

    fn database(&self) -> &Database {
        &self.db
    }
}

impl<V: Value> Contender for BareClone<V> {
    fn write(&self, change: Change) -> BoxFuture<'_, Written> {
        Box::pin(self.db.update(change))
    }
}
