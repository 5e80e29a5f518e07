//! Groups of entries that are evicted at once.

use cache_runtime::{cached, evict};
use cache_tests::shops::{
    LONG, PUSH_TIME, SHORT, Saved, held, listed_shop, outlive_short, until_local,
};
use cache_tests::{Db, Found, Site, on_every_store, on_redis, soon, start, stays_pending};
use futures_util::future::join_all;
use tokio::time::sleep;

on_every_store!(
    evicting_a_tag_evicts_its_entries_and_no_others,
    any_one_of_an_entrys_tags_evicts_it,
    a_tag_and_a_key_of_the_same_name_are_apart,
    an_entry_without_the_readers_tag_is_a_miss,
    callers_of_a_tagged_key_share_one_load,
    a_tag_evicted_during_a_load_wins_even_for_a_caller_that_joins_it,
    nothing_is_kept_from_a_load_under_a_marked_tag,
    an_expired_value_is_not_served_once_its_tag_is_evicted,
);
on_redis!(a_tag_that_redis_dropped_matches_nothing, a_tag_expires_but_not_before_its_entries);

#[evict(tags = ["city:<city>"], with(city = id / 100))]
async fn save_in_city(db: &Db, id: u64) -> Saved {
    db.save(id).await
}

async fn evicting_a_tag_evicts_its_entries_and_no_others(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    for id in [1, 2, 101] {
        there.scope(listed_shop(db, id)).await.unwrap();
    }
    if site.has_local_tier() {
        until_local(&there, || listed_shop(db, 1)).await;
    }
    here.scope(save_in_city(db, 1)).await.unwrap();
    for cache in [&there, &here] {
        for id in [1, 2, 101] {
            assert_eq!(cache.scope(listed_shop(db, id)).await, Ok(db.row(id)));
        }
    }
    assert_eq!(db.queries()[3..], [[1], [2]]);
}

async fn any_one_of_an_entrys_tags_evicts_it(site: &Site) {
    #[cached(key = "shop:<id>", shared, tags = ["shops", "owner:<id>"], ttl = LONG)]
    async fn shop(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    there.scope(shop(db, 1)).await.unwrap();
    for tag in ["shops", "owner:1"] {
        db.commit(1);
        here.evict_tag(tag).await.unwrap();
        assert_eq!(there.scope(shop(db, 1)).await, Ok(db.row(1)));
    }
}

async fn a_tag_and_a_key_of_the_same_name_are_apart(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    cache.scope(listed_shop(db, 1)).await.unwrap();
    cache.evict("city:0").await.unwrap();
    cache.evict_tag("listed:1").await.unwrap();
    cache.scope(listed_shop(db, 1)).await.unwrap();
    assert_eq!(db.loads.count(), 1);
}

async fn an_entry_without_the_readers_tag_is_a_miss(site: &Site) {
    #[cached(key = "listed:<id>", shared, ttl = LONG)]
    async fn untagged(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    for _ in 0..3 {
        cache.scope(untagged(db, 1)).await.unwrap();
    }
    db.commit(1);
    cache.evict_tag("city:0").await.unwrap();
    assert_eq!(cache.scope(listed_shop(db, 1)).await, Ok(db.row(1)));
}

async fn callers_of_a_tagged_key_share_one_load(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    for loads in 1..=2 {
        let load = db.loads.hold_next();
        let caches = [&here, &there].into_iter().cycle().take(50);
        let mut callers = join_all(caches.map(|cache| start(cache, listed_shop(db, 1))));
        assert!(stays_pending(&mut callers).await);
        load.release();
        for found in soon(callers).await {
            assert_eq!(found, Ok(db.row(1)));
        }
        assert_eq!(db.loads.count(), loads);
        here.scope(save_in_city(db, 1)).await.unwrap();
    }
}

async fn a_tag_evicted_during_a_load_wins_even_for_a_caller_that_joins_it(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (load, _holder) = held(&db.loads, &here, listed_shop(db, 1)).await;
    db.commit(1);
    there.evict_tag("city:0").await.unwrap();
    let late = join_all([&here, &there].map(|cache| start(cache, listed_shop(db, 1))));
    sleep(PUSH_TIME).await;
    load.release();
    assert_eq!(soon(late).await, [Ok(db.row(1)), Ok(db.row(1))]);
    assert_eq!(here.scope(listed_shop(db, 1)).await, Ok(db.row(1)));
}

async fn nothing_is_kept_from_a_load_under_a_marked_tag(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (_statement, writer) = held(&db.before_commit, &here, save_in_city(db, 1)).await;
    writer.cancel().await;
    soon(there.scope(listed_shop(db, 1))).await.unwrap();
    db.commit(1);
    assert_eq!(there.scope(listed_shop(db, 1)).await, Ok(db.row(1)));
}

async fn an_expired_value_is_not_served_once_its_tag_is_evicted(site: &Site) {
    #[cached(key = "shop:<id>", shared, strategy = "logical", tags = ["shops"], ttl = SHORT, stale = LONG)]
    async fn shop(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    here.scope(shop(db, 1)).await.unwrap();
    outlive_short().await;
    db.commit(1);
    there.evict_tag("shops").await.unwrap();
    assert_eq!(here.scope(shop(db, 1)).await, Ok(db.row(1)));
}

async fn a_tag_that_redis_dropped_matches_nothing(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    for id in [1, 2] {
        cache.scope(listed_shop(db, id)).await.unwrap();
        db.commit(id);
    }
    site.delete("%tag:city:0").await;
    // The first read gives the tag a new version, which must not revive the second entry.
    for id in [1, 2] {
        assert_eq!(cache.scope(listed_shop(db, id)).await, Ok(db.row(id)));
    }
}

async fn a_tag_expires_but_not_before_its_entries(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    cache.scope(listed_shop(db, 1)).await.unwrap();
    let expiry = |key| site.query::<i64>("PTTL", key, &[]);
    assert!(expiry("%tag:city:0") >= expiry("listed:1"));

    cache.evict_tag("never-used").await.unwrap();
    assert_ne!(expiry("%tag:never-used"), -1);
}
