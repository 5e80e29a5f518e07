//! Every form of expansion must compile without a warning in edition 2021, with no prelude and no
//! dependency but `cache-runtime`.

#![no_implicit_prelude]
#![deny(warnings, missing_docs, unused_qualifications, unused_results)]
#![allow(clippy::missing_errors_doc, reason = "these functions are never run")]

use ::cache_runtime::{cached, evict, key, put, Bloom, Cache, Key};
use ::std::collections::BTreeMap;
use ::std::iter::Iterator;
use ::std::option::Option::Some;
use ::std::result::Result::{self, Err, Ok};
use ::std::time::Duration;
use ::std::vec::Vec;

static PRICES: Bloom = Bloom::new("prices", 1_000, 0.01);

/// Why there is no price.
pub enum Error {
    /// The item is unknown.
    NotFound(u32),
    /// Try again.
    Busy,
}

/// A price list.
#[derive(Clone)]
pub struct Prices {
    db: BTreeMap<u32, u64>,
    shop: u32,
    cache: Cache,
}

impl Prices {
    /// One key, with most options.
    #[cached(
        key = "<self.shop>:price:<item>",
        ttl = |cents| Duration::from_secs(*cents),
        not_found = Error::NotFound(item),
        stale_if = |error| ::std::matches!(error, Error::Busy),
        store_if = |cents| *cents > 0,
        tags = ["prices:<self.shop>"],
        bloom = PRICES,
        skip(self.db),
        cache = self.cache,
    )]
    pub async fn price(&self, item: u32) -> Result<u64, Error> {
        match self.db.get(&item) {
            Some(cents) => Ok(*cents),
            _ => Err(Error::NotFound(item)),
        }
    }

    /// A background refresh.
    #[cached(key = "<self.shop>:total", skip(self.db), ttl = "1m", strategy = "logical")]
    pub async fn total(&self) -> u64 {
        self.db.values().sum()
    }

    /// A batch.
    #[cached(key = "<self.shop>:price:<item>", each(item in items), skip(self.db), ttl = 30)]
    pub async fn prices(&self, items: &[u32]) -> BTreeMap<u32, u64> {
        let priced = |item: &u32| Some((*item, *self.db.get(item)?));
        items.iter().filter_map(priced).collect()
    }

    /// A batch with a background refresh.
    #[cached(
        key = "<self.shop>:row:<item>",
        each(item in items, by = |row| row.0),
        skip(self.db),
        ttl = 30,
        strategy = "logical",
    )]
    pub async fn rows(&self, items: &[u32]) -> Vec<(u32, u64)> {
        items.iter().map(|item| (*item, self.db[item])).collect()
    }

    /// A put under an eviction.
    #[put(key = "<self.shop>:price:<item>", ttl = 30, bloom = PRICES)]
    #[evict(key = "<self.shop>:total")]
    pub async fn set(&mut self, item: u32, cents: u64) -> u64 {
        let _ = self.db.insert(item, cents);
        cents
    }

    /// Keys from the arguments and from the result.
    #[evict(key = "<self.shop>:price:<item>", each(item in result), bloom = PRICES)]
    pub async fn clear(&mut self) -> Vec<u32> {
        ::std::mem::take(&mut self.db).into_keys().collect()
    }

    /// The key of a price.
    #[must_use]
    pub fn key(&self, item: u32) -> Key {
        key!("<self.shop>:price:<item>")
    }
}
