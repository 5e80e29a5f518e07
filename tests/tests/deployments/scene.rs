//! Cached rows on a topology that a test is about to break, and what must hold afterwards.

use std::ops::Range;

use cache_runtime::Cache;
use cache_tests::deployment::{RECORD, Topology};
use cache_tests::shops::{ids, listed_shop, save_shop, shops};
use cache_tests::{Db, connected, eventually, newly_cached};
use futures_util::future::join_all;

/// These share a tag, and [`Scene::write`] changes them.
const WRITTEN: Range<u64> = 0..100;
/// These share another.
const UNTOUCHED: Range<u64> = 100..200;

pub struct Scene {
    pub db: &'static Db,
    pub topology: Topology,
    /// The shard to break.
    pub shard: usize,
}

impl Scene {
    /// Takes a topology's name. The shard is the one with the record of leases, or for
    /// `cluster-elsewhere` another.
    pub fn start(name: &str) -> Self {
        let (name, offset) = name.strip_suffix("-elsewhere").map_or((name, 0), |name| (name, 1));
        let topology = Topology::start(name);
        let shard = (topology.shard_of(RECORD) + offset) % topology.shards();
        Self { db: Db::leaked(), topology, shard }
    }

    /// One more process, with default settings.
    pub async fn cache(&self) -> Cache {
        connected(self.topology.address().cache(Cache::builder())).await
    }

    /// One more process, which has had a hit for every row.
    pub async fn warm_cache(&self) -> Cache {
        let cache = self.cache().await;
        self.warm(&cache).await;
        cache
    }

    pub async fn warm(&self, cache: &Cache) {
        eventually(async || {
            let loads = self.db.loads.count();
            read(cache, self.db, WRITTEN.start..UNTOUCHED.end).await;
            self.db.loads.count() == loads
        })
        .await;
    }

    pub async fn write(&self, cache: &Cache) {
        join_all(WRITTEN.map(|id| cache.scope(save_shop(self.db, id)))).await;
        // It fails in an outage, and is queued.
        cache.evict_tag("city:0").await.ok();
    }

    pub async fn write_and_clear(&self, cache: &Cache) {
        for id in WRITTEN {
            self.db.commit(id);
        }
        cache.clear_template("shop:<any>").await.unwrap();
        cache.clear_template("city:<any>").await.unwrap();
    }

    /// Leaves the untouched rows alone, so that nothing refills them unnoticed.
    pub async fn assert_current(&self, cache: &Cache) {
        read(cache, self.db, WRITTEN).await;
    }

    /// Checks every read until the caches use the present primaries, and once more then.
    pub async fn assert_current_until_settled(&self, caches: &[&Cache]) {
        eventually(async || {
            let mut is_settled = true;
            for cache in caches {
                is_settled &= self.is_caching(cache).await;
                self.assert_current(cache).await;
            }
            is_settled
        })
        .await;
    }

    /// Whether new rows are stored on the present primaries, and then hit.
    pub async fn is_caching(&self, cache: &Cache) -> bool {
        let rows = newly_cached(cache).await;
        let exists = |key: String| self.topology.primary_of(&key).query(&["EXISTS", &key]);
        rows.is_some_and(|rows| rows.iter().all(|id| exists(format!("shop:{id}"))))
    }

    /// Checks that nothing is stale, and that Redis still has the rows that no write touched.
    pub async fn assert_current_and_warm(&self, caches: &[&Cache]) {
        self.assert_current_until_settled(caches).await;
        let (cache, db) = (self.cache().await, Db::leaked());
        eventually(async || self.is_caching(&cache).await).await;
        read(&cache, db, UNTOUCHED).await;
        assert_eq!(db.queries().concat().len(), 0, "rows went cold");
    }
}

/// Reads rows under their own keys, and some under their tag. None may be stale.
async fn read(cache: &Cache, db: &Db, rows: Range<u64>) {
    let rows = ids(rows);
    let found = cache.scope(shops(db, rows)).await.unwrap();
    let stale = rows.iter().filter(|&id| found.get(id).copied() != db.row(*id));
    assert_eq!(stale.count(), 0, "stale rows");
    for &id in rows.iter().step_by(20) {
        assert_eq!(cache.scope(listed_shop(db, id)).await, Ok(db.row(id)), "a stale tag");
    }
}

/// Ends a process.
pub async fn exit(cache: Cache) {
    cache.shutdown().await.unwrap();
}
