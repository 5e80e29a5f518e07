//! Caching a closure: [`Cache::entry`], and the types that it passes through.

mod batch;
mod options;
mod rules;
mod single;

use std::time::Duration;

pub use self::batch::Many;
pub use self::rules::{NoRules, Rules};
pub use self::single::One;
use crate::api::{Bloom, Cache};
use crate::call::{Access, Lifetime};
use crate::format::key::Key;

/// The options of `#[cached]` as a builder, for code that is not a function of its own.
///
/// It ends in a method that reads: [`or_load`](Entry::or_load), one of its variants, or
/// [`get`](Entry::get). `K` says which keys it is for, and `R` holds the options that look at the
/// value. Neither needs to be named.
#[must_use = "an entry does nothing until it is read"]
pub struct Entry<'a, K = One, R = NoRules> {
    keys: K,
    rules: R,
    options: Options<'a>,
}

/// What does not depend on the type of the value.
struct Options<'a> {
    cache: &'a Cache,
    tags: Vec<Key>,
    ttl: Duration,
    lifetime: Lifetime,
    wait: Option<Duration>,
    keeps_copies: bool,
    access: Access,
    bloom: Option<&'static Bloom>,
    version: u64,
}

impl Cache {
    /// Caches a closure under `key`, with the promises of `#[cached]`.
    ///
    /// It shares entries with other call sites, and with a function of the same template. A key from
    /// [`key!`](crate::key) is counted under its template in [`stats`](Self::stats), and any other
    /// under `<key>`.
    ///
    /// Nothing checks that the key holds everything that the closure reads.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use cache_runtime::{Cache, key};
    ///
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// let (cache, id) = (Cache::memory(), 7);
    /// let entry = || cache.entry(key!("shop:<id>:name"), Duration::from_secs(30)).tag("shops");
    ///
    /// let name = entry().or_load(|| async { std::io::Result::Ok(format!("Shop {id}")) }).await?;
    /// assert_eq!(entry().get::<String>().await, Some(name));
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn entry(&self, key: impl Into<Key>, ttl: Duration) -> Entry<'_> {
        Entry::new(self, One::new(key.into()), ttl)
    }

    /// The batch form of [`entry`](Self::entry): one entry for each id, and one load for all that miss.
    ///
    /// ```
    /// use std::collections::HashMap;
    /// use std::time::Duration;
    ///
    /// use cache_runtime::{Cache, key};
    ///
    /// async fn query(numbers: Vec<u32>) -> std::io::Result<HashMap<u32, u32>> {
    ///     Ok(numbers.into_iter().map(|n| (n, n * n)).collect())
    /// }
    ///
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// let cache = Cache::memory();
    /// let entries = cache.entries([2, 3], |n| key!("square:<n>"), Duration::from_secs(30));
    /// assert_eq!(entries.or_load(query).await?[&3], 9);
    /// # Ok(()) }
    /// ```
    pub fn entries<Id, F: Fn(&Id) -> Key>(
        &self,
        ids: impl IntoIterator<Item = Id>,
        key: F,
        ttl: Duration,
    ) -> Entry<'_, Many<'_, Id, F>> {
        Entry::new(self, Many::new(ids.into_iter().collect(), key), ttl)
    }
}

impl<'a, K> Entry<'a, K> {
    #[inline]
    fn new(cache: &'a Cache, keys: K, ttl: Duration) -> Self {
        let options = Options {
            cache,
            tags: Vec::new(),
            ttl,
            lifetime: Lifetime::default(),
            wait: None,
            keeps_copies: true,
            access: Access::Pool,
            bloom: None,
            version: 0,
        };
        Self { keys, rules: NoRules, options }
    }
}
