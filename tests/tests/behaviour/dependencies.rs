//! Values that are built on other cached values.

use std::collections::HashMap;
use std::time::Duration;

use cache_runtime::{bypass, cached, put, refresh, untracked};
use cache_tests::shops::{
    LONG, Many, SHORT, held, ids, listed_shop, outlive_short, put_shop, save_shop, shop, shops,
    warm,
};
use cache_tests::{
    Db, Failure, Found, Gate, Linked, Site, eventually, on_every_store, on_redis, start,
};
use futures_util::future::{BoxFuture, join_all};

on_every_store!(
    a_write_evicts_what_is_built_on_it_and_nothing_else,
    so_does_a_put,
    the_depth_does_not_matter,
    a_hit_passes_on_its_tags_and_dependencies,
    a_waiter_inherits_the_dependencies_of_its_leader,
    every_call_in_a_join_counts,
    a_page_of_rows_is_evicted_by_any_one,
    each_row_of_a_batch_depends_on_the_calls_in_its_body,
    a_background_refresh_collects_its_own,
    an_inner_call_counts_although_it_fails_or_is_bypassed,
    untracked_calls_do_not_count,
    the_outer_entry_outlives_the_inner_ones_expiry_and_refresh,
    clearing_the_inner_template_reaches_the_outer_entry,
    a_write_during_the_load_wins_even_for_a_caller_that_joins_it,
    a_write_that_began_before_the_load_wins,
    callers_share_one_load_and_cold_dependencies_cost_no_second,
    a_put_that_is_built_on_a_cached_call_only_evicts,
    a_reader_that_has_dependencies_reloads_a_put_value,
    a_huge_batch_with_huge_dependencies_is_not_cached,
);
on_redis!(
    a_version_that_redis_dropped_matches_nothing,
    a_write_wins_although_redis_drops_its_version,
    a_write_leaves_one_small_key_that_expires,
);

const BANNER: &str = "banner:<id>";

#[cached(key = "banner:<id>", ttl = LONG, wait = LONG)]
async fn banner(db: &Db, id: u64) -> Found {
    shop(db, id).await
}

/// Passes `gate` after it has read its shop.
#[cached(key = "poster:<id>", ttl = LONG, wait = LONG, skip(gate))]
async fn poster(db: &Db, gate: &Gate, id: u64) -> Found {
    let shop = shop(db, id).await;
    gate.pass().await?;
    shop
}

#[cached(key = "page:<count>", ttl = LONG)]
async fn page(db: &Db, count: u64) -> Many {
    shops(db, ids(0..count)).await
}

fn leaked_gate() -> &'static Gate {
    Box::leak(Box::default())
}

async fn a_write_evicts_what_is_built_on_it_and_nothing_else(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    for id in [1, 2] {
        warm(site, &there, || banner(db, id)).await;
    }
    here.scope(save_shop(db, 1)).await.unwrap();
    for cache in [&there, &here] {
        for id in [1, 2] {
            assert_eq!(cache.scope(banner(db, id)).await, Ok(db.row(id)));
        }
    }
    assert_eq!(there.stats().template(BANNER).loads, 3);

    here.evict("banner:1").await.unwrap();
    there.scope(banner(db, 1)).await.unwrap();
    assert_eq!((there.stats().template(BANNER).loads, db.loads.count()), (4, 3));
}

async fn so_does_a_put(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    warm(site, &there, || banner(db, 1)).await;
    here.scope(put_shop(db, 1)).await.unwrap();
    assert_eq!((there.scope(banner(db, 1)).await, db.loads.count()), (Ok(db.row(1)), 1));
}

#[cached(key = "level:<depth>", ttl = LONG)]
fn level(db: &'static Db, depth: u32) -> BoxFuture<'static, Found> {
    Box::pin(async move { if depth == 0 { shop(db, 1).await } else { level(db, depth - 1).await } })
}

async fn the_depth_does_not_matter(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    // In two parts, so that the upper one is built on a hit in the store.
    here.scope(level(db, 10)).await.unwrap();
    there.scope(level(db, 20)).await.unwrap();
    here.scope(save_shop(db, 1)).await.unwrap();
    assert_eq!(there.scope(level(db, 20)).await, Ok(db.row(1)));
}

async fn a_hit_passes_on_its_tags_and_dependencies(site: &Site) {
    #[cached(key = "middle:<id>", ttl = LONG)]
    async fn middle(db: &Db, id: u64) -> Found {
        listed_shop(db, id).await
    }
    #[cached(key = "top:<id>", ttl = LONG)]
    async fn top(db: &Db, id: u64) -> Found {
        middle(db, id).await
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    warm(site, &there, || middle(db, 1)).await;
    there.scope(top(db, 1)).await.unwrap();
    db.commit(1);
    here.evict_tag("city:0").await.unwrap();
    assert_eq!(there.scope(top(db, 1)).await, Ok(db.row(1)));
}

async fn a_waiter_inherits_the_dependencies_of_its_leader(site: &Site) {
    #[cached(key = "wall:<id>", ttl = LONG)]
    async fn wall(db: &Db, id: u64) -> Found {
        banner(db, id).await
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    let (hold, leader) = held(&db.loads, &cache, banner(db, 1)).await;
    let waiter = start(&cache, wall(db, 1));
    eventually(async || cache.stats().template(BANNER).waits == 1).await;
    hold.release();
    assert_eq!(leader.await, waiter.await);
    cache.scope(save_shop(db, 1)).await.unwrap();
    assert_eq!(cache.scope(wall(db, 1)).await, Ok(db.row(1)));
}

async fn every_call_in_a_join_counts(site: &Site) {
    #[cached(key = "both", ttl = LONG)]
    async fn both(db: &Db) -> Result<Vec<u64>, Failure> {
        let (first, second) = tokio::try_join!(shop(db, 1), banner(db, 2))?;
        Ok([first, second].iter().flatten().map(|shop| shop.version).collect())
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    there.scope(both(db)).await.unwrap();
    for (id, versions) in [(1, [2, 1]), (2, [2, 2])] {
        here.scope(save_shop(db, id)).await.unwrap();
        assert_eq!(there.scope(both(db)).await.unwrap(), versions);
    }
}

async fn a_page_of_rows_is_evicted_by_any_one(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    // Before any write. A first load that follows one by less than a round trip is not stored.
    for count in [100, 1000] {
        there.scope(page(db, count)).await.unwrap();
        let loads = here.stats().template("page:<count>").loads;
        here.scope(page(db, count)).await.unwrap();
        assert_eq!(here.stats().template("page:<count>").loads, loads);
    }
    for count in [100, 1000] {
        for id in [0, count / 2, count - 1] {
            here.scope(save_shop(db, id)).await.unwrap();
            assert_eq!(there.scope(page(db, count)).await, Ok(db.rows(ids(0..count))));
            assert_eq!(db.queries().pop().unwrap(), [id]);
        }
    }
}

#[cached(key = "card:<id>", each(id in ids), ttl = LONG)]
async fn cards(db: &Db, ids: &[u64]) -> Many {
    shops(db, ids).await
}

async fn each_row_of_a_batch_depends_on_the_calls_in_its_body(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    there.scope(cards(db, &[1, 2])).await.unwrap();
    here.scope(save_shop(db, 2)).await.unwrap();
    assert_eq!(there.scope(cards(db, &[1, 2])).await, Ok(db.rows(&[1, 2])));
}

async fn a_huge_batch_with_huge_dependencies_is_not_cached(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    for _ in 0..2 {
        assert_eq!(cache.scope(cards(db, ids(0..400))).await, Ok(db.rows(ids(0..400))));
    }
    let counts = cache.stats().template("card:<id>");
    assert_eq!((counts.loads, counts.refused), (800, 2));
}

async fn a_background_refresh_collects_its_own(site: &Site) {
    /// Shows shop 1 for a short time, and then shop 2.
    #[cached(key = "featured", strategy = "logical", stale = LONG,
             ttl = |shop| if shop.is_some_and(|it| it.id == 1) { SHORT } else { LONG })]
    async fn featured(db: &Db) -> Found {
        shop(db, 1 + u64::from(db.loads.count() > 0)).await
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    there.scope(featured(db)).await.unwrap();
    outlive_short().await;
    eventually(async || there.scope(featured(db)).await == Ok(db.row(2))).await;
    here.scope(save_shop(db, 2)).await.unwrap();
    assert_eq!(there.scope(featured(db)).await, Ok(db.row(2)));
}

async fn an_inner_call_counts_although_it_fails_or_is_bypassed(site: &Site) {
    #[cached(key = "lenient", ttl = LONG)]
    async fn lenient(db: &Db) -> u64 {
        banner(db, 1).await.ok().flatten().map_or(0, |shop| shop.version)
    }
    #[cached(key = "direct", ttl = LONG)]
    async fn direct(db: &Db) -> Found {
        bypass(banner(db, 1)).await
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    db.loads.set_failing(true);
    assert_eq!(cache.scope(lenient(db)).await, 0);
    db.loads.set_failing(false);
    assert_eq!(cache.scope(lenient(db)).await, 0);
    cache.scope(direct(db)).await.unwrap();
    cache.scope(save_shop(db, 1)).await.unwrap();
    assert_eq!(cache.scope(lenient(db)).await, 2);
    assert_eq!(cache.scope(direct(db)).await, Ok(db.row(1)));
}

async fn untracked_calls_do_not_count(site: &Site) {
    #[cached(key = "roughly", ttl = LONG)]
    async fn roughly(db: &Db) -> Found {
        untracked(banner(db, 1)).await
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    let first = cache.scope(roughly(db)).await;
    cache.scope(save_shop(db, 1)).await.unwrap();
    assert_eq!(cache.scope(roughly(db)).await, first);
    assert_eq!(cache.scope(banner(db, 1)).await, Ok(db.row(1)));
}

async fn the_outer_entry_outlives_the_inner_ones_expiry_and_refresh(site: &Site) {
    #[cached(key = "brief:<id>", each(id in ids), ttl = SHORT)]
    async fn brief(db: &Db, ids: &[u64]) -> Many {
        db.load_many(ids).await
    }
    #[cached(key = "lasting", ttl = LONG)]
    async fn lasting(db: &Db) -> Many {
        brief(db, ids(0..100)).await
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    here.scope(lasting(db)).await.unwrap();
    outlive_short().await;
    here.scope(brief(db, ids(0..50))).await.unwrap();
    here.scope(refresh(brief(db, ids(0..10)))).await.unwrap();
    for cache in [&here, &there] {
        cache.scope(lasting(db)).await.unwrap();
    }
    assert_eq!(db.loads.count(), 3);
}

async fn clearing_the_inner_template_reaches_the_outer_entry(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    warm(site, &there, || page(db, 100)).await;
    db.commit(7);
    here.clear_template("shop:<id>").await.unwrap();
    assert_eq!(there.scope(page(db, 100)).await, Ok(db.rows(ids(0..100))));
}

async fn a_write_during_the_load_wins_even_for_a_caller_that_joins_it(site: &Site) {
    let (db, gate, (here, there)) = (Db::leaked(), leaked_gate(), site.pair().await);
    // The first round finds no versions, and the second those of the entry before.
    for _ in 0..2 {
        let (hold, early) = held(gate, &there, poster(db, gate, 1)).await;
        here.scope(save_shop(db, 1)).await.unwrap();
        let waits = there.stats().template("poster:<id>").waits;
        let late = start(&there, poster(db, gate, 1));
        eventually(async || there.stats().template("poster:<id>").waits > waits).await;
        hold.release();
        assert_ne!(early.await, Ok(db.row(1)));
        assert_eq!(late.await, Ok(db.row(1)));
        assert_eq!(here.scope(poster(db, gate, 1)).await, Ok(db.row(1)));
        here.scope(save_shop(db, 1)).await.unwrap();
    }
}

async fn a_write_that_began_before_the_load_wins(site: &Site) {
    let (db, gate, (here, there)) = (Db::leaked(), leaked_gate(), site.pair().await);
    for (id, ends_first) in [(1, true), (2, false)] {
        let (before_commit, write) = held(&db.before_commit, &here, save_shop(db, id)).await;
        let (loading, read) = held(gate, &there, poster(db, gate, id)).await;
        if ends_first {
            before_commit.release();
            write.await.unwrap();
            loading.release();
            read.await.unwrap();
        } else {
            loading.release();
            read.await.unwrap();
            before_commit.release();
            write.await.unwrap();
        }
        assert_eq!(there.scope(poster(db, gate, id)).await, Ok(db.row(id)));
    }
}

async fn callers_share_one_load_and_cold_dependencies_cost_no_second(site: &Site) {
    let (db, gate, (here, there)) = (Db::leaked(), leaked_gate(), site.default_pair().await);
    for loads in 1..=3 {
        let calls =
            (0..100).map(|n| start(if n % 2 == 0 { &here } else { &there }, poster(db, gate, 1)));
        assert!(join_all(calls).await.iter().all(|found| *found == Ok(db.row(1))));
        assert_eq!(gate.count(), loads);
        here.scope(save_shop(db, 1)).await.unwrap();
    }
}

async fn a_put_that_is_built_on_a_cached_call_only_evicts(site: &Site) {
    #[put(key = "banner:<id>", ttl = LONG)]
    async fn reprint(db: &Db, id: u64) -> Found {
        shop(db, id).await
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    cache.scope(reprint(db, 1)).await.unwrap();
    cache.scope(save_shop(db, 1)).await.unwrap();
    assert_eq!(cache.scope(banner(db, 1)).await, Ok(db.row(1)));
}

async fn a_reader_that_has_dependencies_reloads_a_put_value(site: &Site) {
    #[put(key = "banner:<id>", ttl = LONG)]
    async fn reprint(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    there.scope(banner(db, 2)).await.unwrap();
    here.scope(reprint(db, 1)).await.unwrap();
    here.scope(save_shop(db, 1)).await.unwrap();
    assert_eq!(there.scope(banner(db, 1)).await, Ok(db.row(1)));
}

async fn a_version_that_redis_dropped_matches_nothing(site: &Site) {
    let (db, here) = (Db::leaked(), site.cache().await);
    warm(site, &here, || banner(db, 1)).await;
    db.commit(1);
    for key in ["shop:1", "%key:shop:1"] {
        assert_eq!(site.query::<u8>("DEL", key, &[]), 1);
    }
    eventually(async || here.scope(banner(db, 1)).await == Ok(db.row(1))).await;
}

async fn a_write_wins_although_redis_drops_its_version(site: &Site) {
    let (db, gate, here) = (Db::leaked(), leaked_gate(), site.cache().await);
    let (hold, read) = held(gate, &here, poster(db, gate, 1)).await;
    here.scope(save_shop(db, 1)).await.unwrap();
    assert_eq!(site.query::<u8>("DEL", "%key:shop:1", &[]), 1);
    hold.release();
    read.await.unwrap();
    assert_eq!(here.scope(poster(db, gate, 1)).await, Ok(db.row(1)));
}

async fn a_write_leaves_one_small_key_that_expires(site: &Site) {
    site.cache().await.scope(save_shop(Db::leaked(), 1)).await.unwrap();
    assert_eq!(site.keys("*shop*"), ["%key:shop:1"]);
    assert_eq!(site.query::<Vec<u8>>("GET", "%key:shop:1", &[]).len(), 32);
    assert!((1..=60).contains(&site.query::<i64>("TTL", "%key:shop:1", &[])));
}

/// The commit comes while the mark is held, and the load ends after the hold.
#[tokio::test]
async fn a_hold_that_lapses_during_the_load_wins() {
    for site in [Site::memory(), Site::redis()] {
        let (db, gate, hold_time) = (Db::leaked(), leaked_gate(), Duration::from_millis(200));
        let cache = site.cache_from(cache_tests::patient().lock_ttl(hold_time)).await;
        let (_never, write) = held(&db.before_commit, &cache, save_shop(db, 1)).await;
        write.cancel().await;
        let (loading, read) = held(gate, &cache, poster(db, gate, 1)).await;
        db.commit(1);
        tokio::time::sleep(2 * hold_time).await;
        loading.release();
        read.await.unwrap();
        assert_eq!(cache.scope(poster(db, gate, 1)).await, Ok(db.row(1)));
        warm(&site, &cache, || poster(db, gate, 1)).await;
    }
}

#[tokio::test]
async fn a_hit_in_redis_takes_two_round_trips_whatever_the_depth() {
    let link = Linked::start().await;
    link.proxy.delay_replies(Duration::from_millis(20));
    link.direct.scope(level(link.db, 20)).await.unwrap();
    link.direct.peek::<u8>("unused").await.unwrap();
    for expected in [2, 0] {
        let call = link.proxied.scope(level(link.db, 20));
        assert_eq!(link.proxy.round_trips("level:", call).await.1, expected);
    }
}

#[tokio::test]
async fn an_eviction_that_redis_has_not_confirmed_counts_in_its_own_process() {
    let link = Linked::start().await;
    let db = link.db;
    link.direct.scope(banner(db, 1)).await.unwrap();
    link.direct.peek::<u8>("unused").await.unwrap();
    link.server.run(&["ACL", "SETUSER", "default", "resetkeys", "~banner:*", "~%[hl]*"]);
    // Redis 6.2 refuses read-only keys, so there the old version cannot be read in any case.
    let allow_reads = redis::cmd("ACL").arg(&["SETUSER", "default", "%R~*"]).take();
    _ = allow_reads.exec(&mut link.server.connect().unwrap());
    link.proxied.scope(save_shop(db, 1)).await.unwrap();
    assert_eq!(link.proxied.stats().queued_evictions, 1);
    assert_eq!(link.proxied.scope(banner(db, 1)).await, Ok(db.row(1)));
}

#[tokio::test(start_paused = true)]
async fn a_load_that_outlasts_what_writes_leave_is_stored_at_the_second_try() {
    #[cached(key = "report", ttl = "1h", wait = "1h")]
    async fn report(db: &Db) -> Result<HashMap<u64, u64>, Failure> {
        let shops = shops(db, &[1]).await?;
        tokio::time::sleep(Duration::from_secs(70)).await;
        Ok(shops.into_values().map(|shop| (shop.id, shop.version)).collect())
    }

    let (db, cache) = (Db::leaked(), cache_runtime::Cache::memory());
    let (hold, first) = held(&db.loads, &cache, report(db)).await;
    cache.scope(save_shop(db, 1)).await.unwrap();
    hold.release();
    assert_eq!(first.await.unwrap()[&1], 1);
    for _ in 0..2 {
        assert_eq!(cache.scope(report(db)).await.unwrap()[&1], 2);
    }
    assert_eq!(cache.stats().template("report").loads, 2);
}
