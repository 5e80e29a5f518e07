//! Running one test on the memory store and on each way of deploying Redis.

use std::env;
use std::sync::OnceLock;
use std::time::Duration;

use cache_runtime::{Builder, Cache};
use redis::FromRedisValue;

use crate::deployment::Deployment;
use crate::shops::{PUSH_TIME, ids, shops};
use crate::{ABSENT, Db, PATIENCE, eventually};

/// Longer than any test, so that a test which waits for a lock to be freed hangs unless it is.
const LOCK_TTL: Duration = Duration::from_mins(10);

/// A builder for tests whose subject is neither timeouts nor locks that lapse.
pub fn patient() -> Builder {
    Cache::builder().timeout(PATIENCE).lock_ttl(LOCK_TTL)
}

/// Where the entries of one test live, under a prefix of its own.
pub struct Site {
    store: Store,
    prefix: String,
}

enum Store {
    Memory(OnceLock<Cache>),
    Redis(Box<Deployment>),
}

impl Site {
    pub fn memory() -> Self {
        Self::new(Store::Memory(OnceLock::new()))
    }

    /// Starts the deployment named by `TEST_DEPLOYMENT`, or else a single plain server.
    pub fn redis() -> Self {
        let name = env::var("TEST_DEPLOYMENT");
        let deployment = Deployment::start(name.as_deref().unwrap_or("plain"));
        Self::new(Store::Redis(Box::new(deployment)))
    }

    fn new(store: Store) -> Self {
        let prefix = format!("test-{:08x}:", rand::random::<u32>());
        Self { store, prefix }
    }

    /// A connected cache that stands for one more process.
    pub async fn cache(&self) -> Cache {
        self.cache_from(patient()).await
    }

    /// Two caches that stand for two processes.
    pub async fn pair(&self) -> (Cache, Cache) {
        (self.cache().await, self.cache().await)
    }

    /// Two caches with default settings.
    pub async fn default_pair(&self) -> (Cache, Cache) {
        (self.cache_from(Cache::builder()).await, self.cache_from(Cache::builder()).await)
    }

    /// Like [`Self::cache`], with other settings. The memory store has one process, so there
    /// every call returns the cache that the first call built.
    pub async fn cache_from(&self, builder: Builder) -> Cache {
        let builder = builder.prefix(&self.prefix);
        let cache = match &self.store {
            Store::Memory(cache) => cache.get_or_init(|| builder.memory()).clone(),
            Store::Redis(deployment) => deployment.cache(builder),
        };
        connected(cache).await
    }

    /// Whether hits can come from copies in the process.
    pub fn has_local_tier(&self) -> bool {
        match &self.store {
            Store::Memory(_) => true,
            Store::Redis(deployment) => !matches!(**deployment, Deployment::Twemproxy(_)),
        }
    }

    /// Sends `command` for `key`, given without the prefix, as some other Redis client would.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &str, key: &str, arguments: &[&str]) -> T {
        let key = format!("{}{key}", self.prefix);
        self.deployment().query(&[&[command, &key], arguments].concat())
    }

    /// Deletes `key` as some other client would, and waits for as long as its copies may last.
    pub async fn delete(&self, key: &str) {
        assert!(self.query::<bool>("DEL", key, &[]), "{key} is not in Redis");
        let is_polled = matches!(self.deployment(), Deployment::Polling(_));
        tokio::time::sleep(if is_polled { Duration::from_secs(1) } else { PUSH_TIME }).await;
    }

    /// The keys in Redis that match `pattern`, both without the prefix.
    pub fn keys(&self, pattern: &str) -> Vec<String> {
        let keys = self.deployment().keys(&format!("{}{pattern}", self.prefix));
        let bare = keys.iter().map(|key| key[self.prefix.len()..].to_owned());
        bare.collect()
    }

    #[track_caller]
    fn deployment(&self) -> &Deployment {
        match &self.store {
            Store::Memory(_) => panic!("the memory store takes no commands"),
            Store::Redis(deployment) => deployment,
        }
    }

    /// Runs `test` on a runtime of one thread, where tasks take turns in a known order.
    pub fn run(self, test: impl AsyncFnOnce(&Self)) {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build().unwrap();
        let limited = async { tokio::time::timeout(4 * PATIENCE, test(&self)).await };
        runtime.block_on(limited).expect("the test hung");
    }
}

/// Returns `cache` once it has reached its store.
pub async fn connected(cache: Cache) -> Cache {
    eventually(async || cache.ready().await.is_ok()).await;
    cache
}

/// Some rows that nobody had asked for, if they were stored and then hit. They are enough to reach
/// every node of a cluster.
pub async fn newly_cached(cache: &Cache) -> Option<&'static [u64]> {
    let first = rand::random_range(1000..ABSENT - 20);
    let (db, rows) = (Db::default(), ids(first..first + 20));
    for _ in 0..2 {
        cache.scope(shops(&db, rows)).await.unwrap();
    }
    (db.loads.count() == 1).then_some(rows)
}

/// Turns each `async fn name(site: &Site)` into the tests `name::memory` and `name::redis`.
#[macro_export]
macro_rules! on_every_store {
    ($($test:ident),+ $(,)?) => {
        $($crate::on_sites!($test: memory, redis);)+
    };
}

/// Turns each `async fn name(site: &Site)` into the test `name::redis`.
#[macro_export]
macro_rules! on_redis {
    ($($test:ident),+ $(,)?) => {
        $($crate::on_sites!($test: redis);)+
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! on_sites {
    ($test:ident: $($site:ident),+) => {
        mod $test {
            $(
                #[test]
                fn $site() {
                    $crate::Site::$site().run(super::$test);
                }
            )+
        }
    };
}
