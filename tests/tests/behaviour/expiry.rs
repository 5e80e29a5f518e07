//! How long values live: `ttl`, `jitter` and `empty_ttl`.
//!
//! The memory store follows tokio's paused clock, which makes lives exact. Redis is asked for them.

use std::ops::RangeInclusive;
use std::time::Duration;

use cache_runtime::{Cache, cached};
use cache_tests::shops::{LONG, SHORT, outlive_short};
use cache_tests::{ABSENT, Db, Failure, Found, Shop, Site, on_every_store, on_redis};
use tokio::time::{Instant, advance};

on_every_store!(
    an_expired_value_is_loaded_again_in_every_process,
    an_empty_value_is_cached,
    an_empty_value_expires_before_ttl,
    a_life_of_zero_stores_nothing,
);
on_redis!(redis_expires_entries_when_they_are_due);

const SAMPLE: u64 = 100;

#[cached(key = "exact:<id>", ttl = 1000, jitter = 0)]
async fn exact(db: &Db, id: u64) -> Found {
    db.load(id).await
}

#[cached(key = "jittered:<id>", ttl = 1000, jitter = 500)]
async fn jittered(db: &Db, id: u64) -> Found {
    db.load(id).await
}

#[cached(key = "plain:<id>", ttl = 1000)]
async fn plain(db: &Db, id: u64) -> Found {
    db.load(id).await
}

#[cached(key = "brief:<id>", ttl = 20, jitter = 0)]
async fn brief(db: &Db, id: u64) -> Found {
    db.load(id).await
}

#[cached(key = "list:<id>", ttl = 1000, empty_ttl = 200, jitter = 0)]
async fn list(db: &Db, id: u64) -> Result<Vec<Shop>, Failure> {
    Ok(Vec::from_iter(db.load(id).await?))
}

async fn an_expired_value_is_loaded_again_in_every_process(site: &Site) {
    #[cached(key = "shop:<id>", shared, ttl = SHORT)]
    async fn shop(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    for cache in [&here, &here, &there, &there] {
        cache.scope(shop(db, 1)).await.unwrap();
    }
    db.commit(1);
    outlive_short().await;
    for cache in [&there, &here] {
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
    }
}

async fn an_empty_value_is_cached(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    for cache in [&here, &here, &there] {
        assert_eq!(cache.scope(plain(db, ABSENT)).await, Ok(None));
        assert_eq!(cache.scope(list(db, ABSENT)).await, Ok(Vec::new()));
    }
    assert_eq!(db.loads.count(), 2);
}

async fn an_empty_value_expires_before_ttl(site: &Site) {
    #[cached(key = "shop:<id>", shared, ttl = LONG, empty_ttl = SHORT)]
    async fn shop(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    for _ in 0..2 {
        cache.scope(shop(db, 1)).await.unwrap();
        cache.scope(shop(db, ABSENT)).await.unwrap();
        outlive_short().await;
    }
    assert_eq!(db.queries(), [[1], [ABSENT], [ABSENT]]);
}

async fn a_life_of_zero_stores_nothing(site: &Site) {
    #[cached(key = "no-empties:<id>", ttl = LONG, empty_ttl = 0, wait = LONG)]
    async fn no_empties(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    #[cached(key = "fleeting:<id>", ttl = |_| Duration::ZERO, jitter = 500, wait = LONG)]
    async fn fleeting(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    for cache in [&here, &here, &there] {
        assert_eq!(cache.scope(no_empties(db, ABSENT)).await, Ok(None));
        assert_eq!(cache.scope(fleeting(db, 1)).await, Ok(db.row(1)));
    }
    assert_eq!(db.loads.count(), 6);
}

async fn redis_expires_entries_when_they_are_due(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    let began = Instant::now();
    for id in 0..SAMPLE {
        cache.scope(jittered(db, id)).await.unwrap();
        cache.scope(plain(db, id)).await.unwrap();
    }
    cache.scope(exact(db, 1)).await.unwrap();
    cache.scope(exact(db, ABSENT)).await.unwrap();

    let lives = |pattern: &str, due: RangeInclusive<u64>| {
        let keys = site.keys(pattern);
        let lives: Vec<u64> = keys.iter().map(|key| site.query("TTL", key, &[])).collect();
        let due = due.start().saturating_sub(began.elapsed().as_secs() + 1)..=*due.end();
        assert!(lives.iter().all(|life| due.contains(life)), "{lives:?}");
        lives.iter().max().unwrap() - lives.iter().min().unwrap()
    };
    assert!(lives("jittered:*", 1000..=1500) > 250);
    assert!(lives("plain:*", 900..=1000) > 50);
    lives("exact:1", 1000..=1000);
    lives(&format!("exact:{ABSENT}"), 60..=60);
}

/// Stores an entry per id on the memory store, then reads each every second of the paused clock.
/// Returns the first and the last second at which one of them had to be loaded again.
async fn expiries<T>(
    ids: impl Iterator<Item = u64>,
    read: impl AsyncFn(&Db, u64) -> T,
) -> (u64, u64) {
    let (db, cache) = (Db::leaked(), Cache::memory());
    let mut live: Vec<_> = ids.collect();
    for &id in &live {
        cache.scope(read(db, id)).await;
    }
    // Reads fall between whole seconds, clear of the instant of an expiry.
    advance(Duration::from_millis(500)).await;
    let mut seconds = Vec::new();
    for second in 0..2000 {
        for id in std::mem::take(&mut live) {
            let loads = db.loads.count();
            cache.scope(read(db, id)).await;
            if db.loads.count() == loads {
                live.push(id);
            } else {
                seconds.push(second);
            }
        }
        advance(Duration::from_secs(1)).await;
    }
    assert_eq!(live, [0; 0], "these never expired");
    (seconds[0], seconds[seconds.len() - 1])
}

#[tokio::test(start_paused = true)]
async fn without_jitter_values_live_exactly_ttl() {
    assert_eq!(expiries(0..3, exact).await, (1000, 1000));
}

#[tokio::test(start_paused = true)]
async fn jitter_is_added_to_ttl() {
    let (first, last) = expiries(0..40, jittered).await;
    assert!((1000..1250).contains(&first), "{first}");
    assert!((1250..=1500).contains(&last), "{last}");
}

#[tokio::test(start_paused = true)]
async fn by_default_up_to_a_tenth_of_ttl_is_subtracted() {
    let (first, last) = expiries(0..40, plain).await;
    assert!((900..950).contains(&first), "{first}");
    assert!((950..=1000).contains(&last), "{last}");
}

#[tokio::test(start_paused = true)]
async fn by_default_empties_live_for_ttl_but_at_most_a_minute() {
    assert_eq!(expiries(ABSENT..=ABSENT, brief).await, (20, 20));
    assert_eq!(expiries(ABSENT..=ABSENT, exact).await, (60, 60));
    let (_, last) = expiries(ABSENT..ABSENT + 40, jittered).await;
    assert!(last <= 60, "{last}");
}

#[tokio::test(start_paused = true)]
async fn an_empty_collection_lives_for_empty_ttl() {
    assert_eq!(expiries([ABSENT, 1].into_iter(), list).await, (200, 1000));
}

#[tokio::test(start_paused = true)]
async fn by_default_an_expired_value_is_kept_for_ten_times_ttl() {
    #[cached(key = "shop:<id>", shared, ttl = 10, jitter = 0, stale_if = |_| true)]
    async fn shop(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    let (db, cache) = (Db::leaked(), Cache::memory());
    let old = cache.scope(shop(db, 1)).await;
    db.loads.set_failing(true);
    advance(Duration::from_secs(109)).await;
    assert_eq!(cache.scope(shop(db, 1)).await, old);
    advance(Duration::from_secs(2)).await;
    assert_eq!(cache.scope(shop(db, 1)).await, Err(Failure));
}
