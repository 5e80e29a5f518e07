//! Arguments that serialize alike, but that `Hash` or `Debug` can tell apart.

use std::collections::{HashMap, HashSet};
use std::fmt;

use cache_runtime::{cached, evict, put};
use serde::{Serialize, Serializer};

use crate::fixtures::{Db, tests};

/// Declares a reader of `$type`, and checks that it loads for each value and hits on a repeat.
macro_rules! assert_apart {
    ($db:ident, $key:literal, $type:ty, $values:expr) => {{
        #[cached(key = $key, ttl = 30)]
        async fn read(db: &Db, value: &$type) -> u32 {
            let _ = value;
            db.query().await
        }
        for value in $values {
            $db.assert_cached(async || read($db, &value).await).await;
        }
    }};
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
struct Filter {
    city: u8,
    #[serde(skip)]
    tenant: u8,
}

const FILTERS: [Filter; 2] = [Filter { city: 1, tenant: 1 }, Filter { city: 1, tenant: 2 }];

/// Only its `Hash` shows what it holds.
#[derive(Hash)]
struct Password(&'static str);

impl Serialize for Password {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str("***")
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
enum ShownOwner {
    User(u32),
    Team(u32),
}

#[derive(Hash, Serialize)]
#[serde(untagged)]
enum HashedOwner {
    User(u32),
    Team(u32),
}

#[derive(Debug)]
struct Rounded(u32);

impl Serialize for Rounded {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u32(self.0 / 10 * 10)
    }
}

#[derive(Debug, Serialize)]
struct Search {
    cities: HashSet<u32>,
    limits: HashMap<String, u32>,
}

#[cached(key = "searched:<search>", ttl = 30)]
async fn searched(db: &Db, search: Search) -> u32 {
    db.query().await
}

#[cached(key = "filtered:<filter>", ttl = 30)]
async fn tenant(db: &Db, filter: Filter) -> u8 {
    db.query().await;
    filter.tenant
}

#[cached(key = "filtered:<filter>", each(filter in filters), ttl = 30)]
async fn tenants(filters: &[Filter]) -> HashMap<Filter, u8> {
    filters.iter().map(|filter| (*filter, filter.tenant)).collect()
}

#[put(key = "filtered:<filter>", ttl = 30)]
async fn replace(filter: &Filter) -> u8 {
    filter.tenant * 10
}

#[derive(Serialize)]
struct City {
    city: u8,
}

#[evict(key = "filtered:<city>")]
async fn evict_city(city: City) {}

#[derive(Debug, Hash, Serialize)]
struct ShopId(u32);

#[cached(key = "by-id:<id>", ttl = 30)]
async fn is_stored(id: ShopId) -> bool {
    false
}

#[put(key = "by-id:<id>", ttl = 30)]
async fn store(id: i64) -> bool {
    true
}

tests! {
    async fn what_serde_drops_or_masks_keeps_values_apart(db) {
        assert_apart!(db, "skipped:<value>", Filter, FILTERS);
        assert_apart!(db, "nested:<value>", Vec<Option<Filter>>, FILTERS.map(|f| vec![Some(f)]));
        assert_apart!(db, "masked:<value:hash>", Password, [Password("a"), Password("b")]);
        assert_apart!(db, "rounded:<value>", Rounded, [10, 11, 12].map(Rounded));
        assert_apart!(db, "owner:<value>", ShownOwner, [ShownOwner::User(7), ShownOwner::Team(7)]);
        assert_apart!(db, "by:<value>", HashedOwner, [HashedOwner::User(7), HashedOwner::Team(7)]);
    }

    async fn batches_and_puts_keep_them_apart_too(db) {
        let [first, second] = FILTERS;
        assert_eq!(tenants(&FILTERS).await, HashMap::from([(first, 1), (second, 2)]));
        replace(&first).await;
        assert_eq!(tenant(db, first).await, 10);
        assert_eq!(tenant(db, second).await, 2);
    }

    async fn an_eviction_needs_only_what_serializes(db) {
        tenant(db, FILTERS[0]).await;
        evict_city(City { city: 1 }).await;
        db.assert_cached(async || tenant(db, FILTERS[0]).await).await;
    }

    async fn equal_hash_sets_and_maps_still_share_an_entry(db) {
        let search = || Search {
            cities: (0..40).collect(),
            limits: (0..40).map(|n| (format!("{{{n}, "), n)).collect(),
        };
        db.assert_cached(async || searched(db, search()).await).await;
    }

    async fn a_newtype_shares_its_entry_with_what_it_holds(_db) {
        store(7).await;
        assert!(is_stored(ShopId(7)).await);
    }
}
