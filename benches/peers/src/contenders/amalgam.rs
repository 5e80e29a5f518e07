//! `amalgam-cache` with Redis as its second level, backplane and locker.

use std::convert::Infallible;
use std::sync::Arc;

use amalgam::provider::{
    PostcardSerializer, RedisBackplane, RedisDistributedCache, RedisDistributedLocker,
};
use amalgam::{Cache, EntryOptions};
use anyhow::Result;

use super::Peer;
use crate::{Database, Id, Keys, Local, Setup, TTL, Value};

pub struct Amalgam<V: Value> {
    cache: Cache<V>,
    keys: Keys,
    /// `get_or_set` takes its lock before it reads Redis, so hits from there go by `try_get`.
    expects_redis_hits: bool,
}

impl<V: Value> Peer<V> for Amalgam<V> {
    async fn connect(setup: &Setup) -> Result<Self> {
        let skip_local = setup.local == Local::Off;
        let options = EntryOptions::new(TTL).with_skip_memory(skip_local, skip_local);
        let mut builder = Cache::builder()
            .distributed(Arc::new(RedisDistributedCache::connect(&setup.url).await?))
            .backplane(Arc::new(RedisBackplane::connect(&setup.url).await?))
            .distributed_locker(Arc::new(RedisDistributedLocker::connect(&setup.url).await?))
            .serializer(Arc::new(PostcardSerializer))
            .disable_tagging(true)
            .default_options(options);
        if let Local::Limited(limit) = setup.local {
            builder = builder.max_capacity(limit.entries as u64);
        }
        Ok(Self {
            cache: builder.try_build_ready().await?,
            keys: setup.keys,
            expects_redis_hits: setup.local != Local::Ample,
        })
    }

    async fn get(&self, db: &Database, id: Id) -> Result<V> {
        let key = self.keys.render(id);
        if self.expects_redis_hits
            && let Some(value) = self.cache.try_get(key.as_str()).await?
        {
            return Ok(value);
        }
        let db = db.clone();
        let load = move |_| async move { Ok::<V, Infallible>(db.load(id).await) };
        Ok(self.cache.get_or_set(key.as_str(), load).await?)
    }

    async fn evict(&self, id: Id) -> Result<()> {
        Ok(self.cache.remove(self.keys.render(id).as_str()).await?)
    }
}
