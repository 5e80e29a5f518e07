//! A stand-in database that counts its queries.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use cache_runtime::Cache;
use serde::{Deserialize, Serialize};

/// Declares tests that each have a memory cache of their own, and a paused clock.
macro_rules! tests {
    ($(async fn $name:ident($db:ident) $body:block)*) => {$(
        #[tokio::test(start_paused = true)]
        async fn $name() {
            let $db = &$crate::fixtures::Db::default();
            cache_runtime::Cache::memory().scope(Box::pin(async $body)).await;
        }
    )*};
}
pub(crate) use tests;

#[derive(Clone, Default, Debug)]
pub struct Db(Arc<AtomicU32>);

impl Db {
    /// Counts a query, and returns how many there have been.
    pub async fn query(&self) -> u32 {
        tokio::task::yield_now().await;
        self.0.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn queries(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }

    pub async fn shop(&self, id: i64) -> Shop {
        let revision = self.query().await;
        Shop { id, revision }
    }

    /// Two calls must give the same value for one query.
    pub async fn assert_cached<T: PartialEq + Debug>(&self, mut call: impl AsyncFnMut() -> T) -> T {
        let before = self.queries();
        let loaded = call().await;
        assert_eq!(call().await, loaded);
        assert_eq!(self.queries(), before + 1);
        loaded
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shop {
    pub id: i64,
    pub revision: u32,
}

pub fn cache() -> Cache {
    Cache::current().expect("the test runs in a scope")
}

/// Moves the paused clock, once every other task has done what it can.
pub async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}
