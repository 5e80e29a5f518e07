//! The public face of a Bloom filter.

use std::fmt;

use futures_util::Stream;
use serde::Serialize;

use super::Cache;
use crate::base::error::Error;
use crate::format::filter::Layout;
use crate::format::key::Member;
use crate::protocol::filter::{self, Filter};

/// A Bloom filter of the ids that exist, kept in the current cache's store.
///
/// A function with `bloom = FILTER` returns its empty value, without a load, for an id that the
/// filter rules out. Until [`keep_built`](Self::keep_built) or [`rebuild`](Self::rebuild) has built
/// it, and whenever it is missing, in doubt or unreachable, it rules out nothing.
///
/// ```
/// use cache_runtime::{Bloom, Cache, cached};
/// use futures_util::stream;
///
/// static SHOPS: Bloom = Bloom::new("shops", 1_000_000, 0.01);
///
/// #[cached(key = "shop:<id>", ttl = 30, bloom = SHOPS)]
/// async fn shop(id: i64) -> Option<String> {
///     (id <= 3).then(|| format!("Shop {id}"))
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), cache_runtime::Error> {
/// # Cache::memory().install()?;
/// SHOPS.rebuild(|| stream::iter([1, 2, 3].map(Ok::<i64, std::io::Error>))).await?;
/// assert!(shop(2).await.is_some());
/// assert!(shop(404).await.is_none());
/// # Ok(()) }
/// ```
pub struct Bloom(pub(crate) Filter);

impl Bloom {
    /// A filter that lets through about `error_rate` of the absent ids while it holds up to
    /// `capacity`. It takes about 1.2 bytes an id at a rate of 0.01.
    ///
    /// # Panics
    /// At compile time, in a `static`: if the name is empty or starts with `}`, the capacity is
    /// zero, the rate is not between 1e-12 and 1, or the filter would exceed 256 MiB.
    #[must_use]
    pub const fn new(name: &'static str, capacity: u64, error_rate: f64) -> Self {
        assert!(
            !matches!(name.as_bytes(), [] | [b'}', ..]),
            "a Bloom filter needs a name, which cannot start with a closing brace"
        );
        Self(Filter { name, capacity, layout: Layout::sized(capacity, error_rate) })
    }

    /// Builds the filter from the ids in the stream that `open` returns, and again whenever it is
    /// missing or in doubt. Spawn it in every process: one of them does the work, at most once in
    /// three minutes. It logs a rebuild that fails, and runs until the cache is shut down or dropped.
    ///
    /// ```
    /// # use cache_runtime::{Bloom, Cache};
    /// # use futures_util::{Stream, stream};
    /// # struct Pool;
    /// # fn shop_ids(_: &Pool) -> impl Stream<Item = std::io::Result<i64>> { stream::empty() }
    /// static SHOPS: Bloom = Bloom::new("shops", 1_000_000, 0.01);
    ///
    /// # #[tokio::main] async fn main() { let db = Pool; Cache::memory().install().unwrap();
    /// tokio::spawn(async move { SHOPS.keep_built(|| shop_ids(&db)).await });
    /// # }
    /// ```
    ///
    /// # Errors
    /// If there is no current cache.
    pub async fn keep_built<S, Id, E>(&self, open: impl FnMut() -> S) -> Result<(), Error>
    where
        S: Stream<Item = Result<Id, E>>,
        Id: Serialize,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let engine = Cache::current().ok_or(Error::NotInstalled)?.engine().cloned();
        if let Some(engine) = engine {
            engine.tasks.until_stopped(filter::keep_built(&engine, &self.0, open)).await;
        }
        Ok(())
    }

    /// Replaces the filter with one of all the ids in the stream, and returns their number.
    ///
    /// `open` is called once the rebuild is registered, so no row falls between the stream and the
    /// concurrent inserts. The old filter serves meanwhile. Rebuilds of one filter take turns.
    ///
    /// # Errors
    /// If there is no current cache, or the stream or Redis fails. The old filter stays.
    pub async fn rebuild<S, Id, E>(&self, open: impl FnOnce() -> S) -> Result<u64, Error>
    where
        S: Stream<Item = Result<Id, E>>,
        Id: Serialize,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        match Cache::current().ok_or(Error::NotInstalled)?.engine() {
            Some(engine) => filter::rebuild(engine, &self.0, open).await,
            None => Ok(0),
        }
    }

    /// Adds an id. Call it after the row's commit, or use `bloom = …` on the write.
    ///
    /// # Errors
    /// If there is no current cache, the id cannot be serialized, or Redis has not confirmed the
    /// insert, which then stays queued.
    pub async fn insert(&self, id: impl Serialize) -> Result<(), Error> {
        let members = Member::spellings(&id).ok_or(Error::BadId)?.into_iter();
        let inserts = members.map(|member| self.0.update(Some(member))).collect();
        Cache::current().ok_or(Error::NotInstalled)?.apply(inserts).await
    }
}

impl fmt::Debug for Bloom {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Bloom")
            .field("name", &self.0.name)
            .field("capacity", &self.0.capacity)
            .finish_non_exhaustive()
    }
}
