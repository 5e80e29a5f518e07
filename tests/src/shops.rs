//! The annotated functions and the steps that most tests share.
//!
//! Lives and waits are longer than any test, so nothing passes because time ran out.

use std::any::Any;
use std::collections::HashMap;
use std::time::Duration;

use cache_runtime::{Cache, cached, evict, put};
use tokio::time::sleep;

use crate::{Db, Failure, Found, Gate, Hold, Shop, Site, Task, eventually, soon, start};

pub const SHOP: &str = "shop:<id>";
pub const SHORT: Duration = Duration::from_millis(50);
pub const LONG: Duration = Duration::from_mins(10);
/// Ample for a push to arrive on loopback.
pub const PUSH_TIME: Duration = Duration::from_millis(10);

pub type Saved = Result<Shop, Failure>;
pub type Many = Result<HashMap<u64, Shop>, Failure>;

#[cached(key = "shop:<id>", shared, ttl = LONG, wait = LONG)]
pub async fn shop(db: &Db, id: u64) -> Found {
    db.load(id).await
}

#[cached(key = "shop:<id>", shared, ttl = LONG, local = false)]
pub async fn remote_shop(db: &Db, id: u64) -> Found {
    db.load(id).await
}

#[cached(key = "shop:<id>", shared, each(id in ids), ttl = LONG, wait = LONG)]
pub async fn shops(db: &Db, ids: &[u64]) -> Many {
    db.load_many(ids).await
}

#[evict(key = "shop:<id>")]
pub async fn save_shop(db: &Db, id: u64) -> Saved {
    db.save(id).await
}

#[put(key = "shop:<id>", shared, ttl = LONG)]
pub async fn put_shop(db: &Db, id: u64) -> Saved {
    db.save(id).await
}

/// Shops 0 to 99 are in city 0, and so on.
#[cached(key = "listed:<id>", shared, tags = ["city:<city>"], with(city = id / 100), ttl = LONG, wait = LONG)]
pub async fn listed_shop(db: &Db, id: u64) -> Found {
    db.load(id).await
}

/// A row's first version expires quickly and later ones do not, so one sleep gives one expiry.
pub fn first_is_short(shop: Option<&Shop>) -> Duration {
    match shop {
        Some(Shop { version: 1, .. }) => SHORT,
        _ => LONG,
    }
}

/// Sleeps until every value stored for [`SHORT`] has expired.
pub async fn outlive_short() {
    sleep(2 * SHORT).await;
}

/// Starts `call`, and returns once its body is held at `gate`.
pub async fn held<T: Send + 'static>(
    gate: &Gate,
    cache: &Cache,
    call: impl Future<Output = T> + Send + 'static,
) -> (Hold, Task<T>) {
    let hold = gate.hold_next();
    let task = start(cache, call);
    hold.reached().await;
    (hold, task)
}

/// Repeats `call` until a local copy answers it.
pub async fn until_local<F: Future>(cache: &Cache, call: impl Fn() -> F) {
    let local_hits = || -> u64 {
        let templates = cache.stats().templates;
        templates.values().map(|counts| counts.local_hits).sum()
    };
    let before = local_hits();
    eventually(async || {
        cache.scope(call()).await;
        local_hits() > before
    })
    .await;
}

/// Has `call` cached, in the process too where the site allows that.
pub async fn warm<F: Future>(site: &Site, cache: &Cache, call: impl Fn() -> F) {
    if site.has_local_tier() {
        until_local(cache, call).await;
    } else {
        cache.scope(call()).await;
    }
}

/// The entry of `shop(id)`, if it holds a row.
pub async fn stored(cache: &Cache, id: u64) -> Option<Shop> {
    let entry = cache.peek::<Option<Shop>>(format!("shop:{id}")).await;
    entry.unwrap().flatten()
}

/// Reads shop 1 before and after a commit that nothing follows with an eviction.
pub async fn sees_a_late_commit(db: &Db, caches: [&Cache; 2]) {
    for cache in caches {
        soon(cache.scope(shop(db, 1))).await.unwrap();
    }
    db.commit(1);
    for cache in caches {
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
    }
}

pub fn ids(ids: impl IntoIterator<Item = u64>) -> &'static [u64] {
    Vec::from_iter(ids).leak()
}

pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap()
}
