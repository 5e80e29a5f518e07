//! `cachekit-rs` on Redis, by the steps that `#[cachekit]` expands to but without its key hash.

use std::sync::Arc;

use anyhow::Result;
use cachekit::CacheKit;
use cachekit::backend::redis::RedisBackend;

use super::Peer;
use crate::{Database, Id, Keys, Local, Setup, TTL, Value};

const SUFFIX: &str = ":kit";

pub struct Cachekit {
    cache: CacheKit,
    keys: Keys,
}

impl<V: Value> Peer<V> for Cachekit {
    async fn connect(setup: &Setup) -> Result<Self> {
        let backend = RedisBackend::builder().url(&setup.url).build()?;
        backend.connect().await?;
        let builder =
            CacheKit::builder().backend(Arc::new(backend)).default_ttl(TTL).swr_enabled(false);
        let builder = match setup.local {
            Local::Off => builder.no_l1(),
            local => builder.l1_capacity(local.entries()),
        };
        Ok(Self { cache: builder.build()?, keys: setup.keys })
    }

    async fn get(&self, db: &Database, id: Id) -> Result<V> {
        let key = self.keys.render_apart(id, SUFFIX);
        if let Some(value) = self.cache.get(&key).await? {
            return Ok(value);
        }
        let mut flight = self.cache.single_flight(&key).await;
        while flight.wait_for_fill().await {
            if let Some(value) = self.cache.get(&key).await? {
                flight.release().await;
                return Ok(value);
            }
        }
        let value = db.load(id).await;
        self.cache.set(&key, &value).await?;
        // What the macro calls: it unlocks in the background.
        flight.__release_detached().await;
        Ok(value)
    }

    async fn evict(&self, id: Id) -> Result<()> {
        self.cache.delete(&self.keys.render_apart(id, SUFFIX)).await?;
        Ok(())
    }
}
