//! The Redis store of `cached`, by the calls that `#[concurrent_cached]` expands to.

use anyhow::Result;
use cached::{AsyncRedisCache, ConcurrentCachedAsync, SerializeCachedAsync};

use super::Peer;
use crate::keys::Key;
use crate::{Database, Id, Keys, Local, Setup, TTL, Value};

pub struct Cached<V> {
    store: AsyncRedisCache<Key, V>,
    keys: Keys,
}

impl<V: Value> Peer<V> for Cached<V> {
    async fn connect(setup: &Setup) -> Result<Self> {
        let store = AsyncRedisCache::builder("cached")
            .connection_string(&setup.url)
            .ttl(TTL)
            // Its size is fixed, so it cannot take part where the size is given.
            .client_side_caching(matches!(setup.local, Local::Ample | Local::Cold))
            .build()
            .await?;
        Ok(Self { store, keys: setup.keys })
    }

    async fn get(&self, db: &Database, id: Id) -> Result<V> {
        let key = self.keys.render(id);
        if let Some(value) = self.store.async_cache_get(&key).await? {
            return Ok(value);
        }
        let value = db.load(id).await;
        self.store.async_cache_set_ref(&key, &value).await?;
        Ok(value)
    }

    async fn evict(&self, id: Id) -> Result<()> {
        self.store.async_cache_delete(&self.keys.render(id)).await?;
        Ok(())
    }
}
