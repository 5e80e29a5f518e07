//! What each option of a single `#[cached]` call does.

use std::sync::Arc;
use std::time::Duration;

use cache_runtime::{Cache, cached};

use crate::fixtures::{Db, Shop, cache, pass, tests};

struct User {
    id: u8,
}

#[cached(
    key = "feed:<viewer>:<topic>",
    with(viewer = user.map(|user| user.id), topic = topic.to_lowercase()),
    skip(trace),
    ttl = 30
)]
async fn feed(db: &Db, user: Option<&User>, topic: String, trace: u8) -> (String, u8) {
    db.query().await;
    (topic, trace + user.map_or(0, |user| user.id))
}

#[derive(Debug, PartialEq)]
enum Error {
    NotFound,
    Missing { table: String, id: i64 },
    Busy,
}

#[cached(
    key = "row:<id>",
    shared,
    not_found = Error::NotFound,
    ttl = |shop| shop.id.unsigned_abs(),
    store_if = |shop| shop.id != 13,
    jitter = 0
)]
async fn row(db: &Db, id: i64) -> Result<Shop, Error> {
    let shop = db.shop(id).await;
    match id {
        0 => Err(Error::NotFound),
        ..0 => Err(Error::Busy),
        _ => Ok(shop),
    }
}

#[cached(key = "row:<id>", shared, ttl = 30)]
async fn optional_row(db: &Db, id: i64) -> Option<Shop> {
    Some(db.shop(id).await)
}

#[cached(key = "<table>:<id>", not_found = Error::Missing { table, id }, ttl = 30)]
async fn any_row(db: &Db, table: String, id: i64) -> Result<Shop, Error> {
    db.query().await;
    let id = id.abs();
    Err(Error::Missing { table, id })
}

#[cached(key = "even:<n>", ttl = 30, store_if = |n| n % 2 == 0)]
async fn even(db: &Db, n: u8) -> u8 {
    db.query().await;
    n
}

#[cached(
    key = "fragile",
    skip(failure),
    ttl = 30,
    stale = "1m",
    stale_if = |error| *error == Error::Busy
)]
async fn fragile(db: &Db, failure: Option<Error>) -> Result<u32, Error> {
    let count = db.query().await;
    failure.map_or(Ok(count), Err)
}

const VERSION: u64 = 2;

#[cached(key = "versioned", shared, ttl = 30)]
async fn unversioned(db: &Db) -> u32 {
    db.query().await
}

#[cached(key = "versioned", shared, ttl = 30, version = 2)]
async fn second(db: &Db) -> u32 {
    db.query().await
}

#[cached(key = "versioned", shared, ttl = 30, version = VERSION)]
async fn second_again(db: &Db) -> u32 {
    db.query().await
}

struct Service {
    db: Db,
    cache: Cache,
    patience: Duration,
}

impl Service {
    fn new(db: &Db) -> Self {
        Self { db: db.clone(), cache: Cache::memory(), patience: Duration::from_secs(10) }
    }

    #[cached(key = "own", shared, ttl = self.patience, wait = self.patience, jitter = 0, cache = self.cache)]
    async fn borrowed(&self) -> u32 {
        self.db.query().await
    }

    #[cached(key = "own", shared, ttl = 30, cache = self.cache)]
    async fn owned(self: Arc<Self>) -> u32 {
        self.db.query().await
    }
}

#[cached(key = "own", shared, ttl = 30, cache = cache)]
async fn with_cache(db: &Db, cache: &Cache) -> u32 {
    db.query().await
}

const TEN: u64 = 10;

#[cached(key = "seconds", ttl = 10, jitter = 0)]
async fn in_seconds(db: &Db) -> u32 {
    db.query().await
}

#[cached(key = "text", ttl = "9s 1000ms", jitter = "0s")]
async fn in_words(db: &Db) -> u32 {
    db.query().await
}

#[cached(key = "constant", ttl = TEN, jitter = Duration::ZERO)]
async fn by_constant(db: &Db) -> u32 {
    db.query().await
}

#[cached(key = "argument", skip(life), ttl = life, jitter = 0)]
async fn by_argument(db: &Db, life: Duration) -> u32 {
    db.query().await
}

#[cached(key = "value:<seconds>", ttl = |value| Duration::from_secs(*value), jitter = 0)]
async fn by_value(db: &Db, seconds: u64) -> u64 {
    db.query().await;
    seconds
}

#[cached(key = "empty", ttl = 100, empty_ttl = 10, jitter = 0)]
async fn empty(db: &Db) -> Vec<u8> {
    db.query().await;
    Vec::new()
}

#[cached(key = "remote", ttl = 30, local = false)]
async fn remote(db: &Db) -> u32 {
    db.query().await
}

async fn assert_lives_ten_seconds<T>(db: &Db, call: impl AsyncFn() -> T) {
    let before = db.queries();
    for (seconds, queries) in [(0, 1), (9, 1), (2, 2)] {
        pass(seconds).await;
        call().await;
        assert_eq!(db.queries() - before, queries);
    }
}

tests! {
    async fn with_defines_the_key_and_leaves_the_arguments_alone(db) {
        let user = Some(&User { id: 1 });
        assert_eq!(feed(db, user, "Rust".into(), 10).await, ("Rust".into(), 11));
        assert_eq!(feed(db, user, "RUST".into(), 20).await, ("Rust".into(), 11));
        assert_eq!(feed(db, None, "RUST".into(), 20).await, ("RUST".into(), 20));
    }

    async fn not_found_is_stored_as_empty_and_rebuilt(db) {
        assert_eq!(db.assert_cached(async || row(db, 0).await).await, Err(Error::NotFound));
        assert_eq!(optional_row(db, 0).await, None);
        assert_eq!([row(db, -1).await, row(db, -1).await], [Err(Error::Busy), Err(Error::Busy)]);
        assert_eq!(db.queries(), 3);
    }

    async fn not_found_compares_what_the_error_holds(db) {
        let missing = || Err(Error::Missing { table: "a".into(), id: 7 });
        assert_eq!(db.assert_cached(async || any_row(db, "a".into(), 7).await).await, missing());
        for queries in [2, 3] {
            assert_eq!(any_row(db, "a".into(), -7).await, missing());
            assert_eq!(db.queries(), queries);
        }
    }

    async fn closures_see_the_row_under_not_found(db) {
        assert_lives_ten_seconds(db, async || row(db, 10).await).await;
        assert_ne!(row(db, 13).await, row(db, 13).await);
    }

    async fn store_if_keeps_only_values_that_pass(db) {
        db.assert_cached(async || even(db, 2).await).await;
        assert_eq!([even(db, 3).await, even(db, 3).await], [3, 3]);
        assert_eq!(db.queries(), 3);
    }

    async fn stale_if_serves_the_expired_value_for_its_errors_only(db) {
        assert_eq!(fragile(db, None).await, Ok(1));
        pass(31).await;
        assert_eq!(fragile(db, Some(Error::NotFound)).await, Err(Error::NotFound));
        assert_eq!(fragile(db, Some(Error::Busy)).await, Ok(1));
        pass(61).await;
        assert_eq!(fragile(db, Some(Error::Busy)).await, Err(Error::Busy));
    }

    async fn another_version_is_a_miss(db) {
        assert_eq!(unversioned(db).await, 1);
        assert_eq!(second(db).await, 2);
        assert_eq!(second_again(db).await, 2);
        assert_eq!(unversioned(db).await, 3);
    }

    async fn cache_chooses_the_cache(db) {
        let service = Arc::new(Service::new(db));
        assert_eq!(service.borrowed().await, 1);
        assert_eq!(service.clone().owned().await, 1);
        assert_eq!(with_cache(db, &service.cache).await, 1);
        assert_eq!(with_cache(db, &cache()).await, 2);
    }

    async fn every_form_of_duration_is_understood(db) {
        let service = Service::new(db);
        assert_lives_ten_seconds(db, async || in_seconds(db).await).await;
        assert_lives_ten_seconds(db, async || in_words(db).await).await;
        assert_lives_ten_seconds(db, async || by_constant(db).await).await;
        assert_lives_ten_seconds(db, async || by_argument(db, service.patience).await).await;
        assert_lives_ten_seconds(db, async || service.borrowed().await).await;
        assert_lives_ten_seconds(db, async || by_value(db, 10).await).await;
        assert_lives_ten_seconds(db, async || empty(db).await).await;
    }

    async fn a_derived_ttl_of_zero_stores_nothing(db) {
        assert_eq!([by_value(db, 0).await, by_value(db, 0).await], [0, 0]);
        assert_eq!(db.queries(), 2);
    }

    async fn local_false_keeps_no_copy(db) {
        db.assert_cached(async || remote(db).await).await;
        remote(db).await;
        let stats = cache().stats().template("remote");
        assert_eq!((stats.local_hits, stats.redis_hits), (0, 2));
    }
}
