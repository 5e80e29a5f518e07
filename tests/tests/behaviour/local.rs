//! Decoded copies in the process.

use std::time::{Duration, Instant};

use cache_runtime::cached;
use cache_tests::shops::{LONG, PUSH_TIME, ids, shop, shops, until_local};
use cache_tests::{Db, Found, Linked, Site, eventually, on_every_store, on_redis, patient};
use tokio::time::sleep;

on_every_store!(
    local_false_keeps_no_copy,
    copies_stay_within_local_bytes,
    a_copy_expires_with_its_entry,
    a_value_over_max_value_bytes_stays_in_the_process,
);
on_redis!(a_plain_del_evicts_copies_too);

async fn local_false_keeps_no_copy(site: &Site) {
    #[cached(key = "remote:<id>", ttl = LONG, local = false)]
    async fn remote(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    for _ in 0..10 {
        assert_eq!(cache.scope(remote(db, 1)).await, Ok(db.row(1)));
    }
    let stats = cache.stats();
    let counts = stats.template("remote:<id>");
    assert_eq!((counts.local_hits, counts.redis_hits), (0, 9));
    assert_eq!(stats.local_bytes, 0);
}

async fn copies_stay_within_local_bytes(site: &Site) {
    const LIMIT: usize = 256 << 10;

    let cache = site.cache_from(patient().local_bytes(LIMIT)).await;
    let (db, all) = (Db::leaked(), ids(0..2000));
    for _ in 0..2 {
        assert_eq!(cache.scope(shops(db, all)).await, Ok(db.rows(all)));
    }
    let used = usize::try_from(cache.stats().local_bytes).unwrap();
    assert!(used <= LIMIT, "{used}");
    assert_eq!(used > 0, site.has_local_tier());
}

/// The copy is made late in the entry's life, so it must not get a whole `ttl` of its own.
async fn a_copy_expires_with_its_entry(site: &Site) {
    const TTL: Duration = Duration::from_millis(400);

    #[cached(key = "shop:<id>", shared, ttl = TTL, jitter = 0, stale_if = |_| true)]
    async fn shop(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    here.scope(shop(db, 1)).await.unwrap();
    db.commit(1);
    sleep(TTL / 2).await;
    for _ in 0..3 {
        there.scope(shop(db, 1)).await.unwrap();
    }
    sleep(TTL / 2 + PUSH_TIME).await;
    assert_eq!(there.scope(shop(db, 1)).await, Ok(db.row(1)));
}

async fn a_value_over_max_value_bytes_stays_in_the_process(site: &Site) {
    #[cached(key = "text:<length>", ttl = LONG, wait = LONG)]
    async fn text(db: &Db, length: usize) -> String {
        db.load(1).await.unwrap();
        "x".repeat(length)
    }

    let cache = site.cache_from(patient().max_value_bytes(1000)).await;
    let db = Db::leaked();
    for length in [2000, 2000, 500, 500] {
        assert_eq!(cache.scope(text(db, length)).await.len(), length);
    }
    assert_eq!(db.loads.count(), 2);
    assert_eq!(cache.stats().template("text:<length>").refused, 1);
    assert_eq!(cache.peek::<String>("text:2000").await.unwrap(), None);
}

async fn a_plain_del_evicts_copies_too(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    for _ in 0..3 {
        cache.scope(shop(db, 1)).await.unwrap();
    }
    db.commit(1);
    site.delete("shop:1").await;
    assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
}

#[tokio::test]
async fn a_flush_evicts_copies_too() {
    let link = Linked::start().await;
    until_local(&link.direct, || shop(link.db, 1)).await;
    link.db.commit(1);
    link.server.run(&["FLUSHALL"]);
    sleep(PUSH_TIME).await;
    let found = link.direct.scope(shop(link.db, 1)).await;
    assert_eq!(found, Ok(link.db.row(1)));
}

#[tokio::test]
async fn local_hits_send_only_renewals_and_an_idle_cache_sends_nothing() {
    let link = Linked::start().await;
    until_local(&link.proxied, || shop(link.db, 1)).await;

    let began = Instant::now();
    link.server.reset_commands();
    let hits = link.proxied.scope(async {
        for _ in 0..5000 {
            shop(link.db, 1).await.unwrap();
        }
    });
    assert_eq!(link.proxy.round_trips("shop:", hits).await.1, 0);
    let scripts = link.server.commands().remove("evalsha").unwrap_or_default();
    assert!(u128::from(scripts) <= began.elapsed().as_millis() / 50 + 3);

    eventually(async || {
        link.server.reset_commands();
        sleep(Duration::from_millis(600)).await;
        link.server.commands().is_empty()
    })
    .await;
}
