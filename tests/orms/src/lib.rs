//! The attributes on data layers in the styles that real services use, run against `SQLite`.
//!
//! The tests change rows behind the cache's back: an old answer shows a hit, a new one a load.

#![cfg(test)]

mod with_diesel;
mod with_sea_orm;
mod with_sqlx;

use cache_runtime::Cache;

/// Runs `test` with a cache of its own. Spawning it proves that every future in it is `Send`.
async fn with_cache(test: impl Future<Output = ()> + Send + 'static) {
    let scoped = async move { Cache::memory().scope(test).await };
    tokio::spawn(scoped).await.unwrap();
}
