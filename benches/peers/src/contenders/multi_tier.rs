//! `multi-tier-cache` with moka, Redis and its invalidation channel.

use std::sync::Arc;

use anyhow::Result;
use multi_tier_cache::serialization::BincodeSerializer;
use multi_tier_cache::{
    CacheManager, CacheSerializer, CacheStrategy, CacheTier, InvalidationConfig, L1Cache, L2Cache,
    MokaCacheConfig,
};

use super::Peer;
use crate::{Database, Id, Keys, Local, Setup, TTL, Value};

const SUFFIX: &str = ":tiers";

pub struct MultiTier {
    manager: CacheManager,
    keys: Keys,
}

impl<V: Value> Peer<V> for MultiTier {
    async fn connect(setup: &Setup) -> Result<Self> {
        let redis = Arc::new(L2Cache::with_url(&setup.url).await?);
        let mut manager = if setup.local == Local::Off {
            CacheManager::new_with_tiers(vec![CacheTier::new(redis, 2, false, 1, 1.0)], None)?
        } else {
            let local = Arc::new(L1Cache::new(MokaCacheConfig {
                max_capacity: setup.local.entries() as u64,
                time_to_live: TTL,
                time_to_idle: TTL,
            })?);
            let channel = InvalidationConfig::default();
            CacheManager::new_with_invalidation(local, redis, &setup.url, channel).await?
        };
        manager.set_serializer(CacheSerializer::Bincode(BincodeSerializer));
        Ok(Self { manager, keys: setup.keys })
    }

    async fn get(&self, db: &Database, id: Id) -> Result<V> {
        let key = self.keys.render_apart(id, SUFFIX);
        let load = || async { Ok(db.load(id).await) };
        Ok(self.manager.get_or_compute_typed(&key, CacheStrategy::Custom(TTL), load).await?)
    }

    async fn evict(&self, id: Id) -> Result<()> {
        Ok(self.manager.invalidate(&self.keys.render_apart(id, SUFFIX)).await?)
    }
}
