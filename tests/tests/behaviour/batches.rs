//! `each`: one entry per id, and one query for the ids that missed.

use cache_runtime::cached;
use cache_tests::shops::{
    LONG, Many, SHORT, first_is_short, held, ids, listed_shop, outlive_short, shop, shops,
};
use cache_tests::{ABSENT, Db, Failure, Linked, Shop, Site, eventually, on_every_store, soon};

on_every_store!(
    the_body_gets_only_the_ids_that_missed,
    a_batch_and_the_single_function_share_entries,
    ids_that_the_body_leaves_out_are_stored_as_empty,
    duplicate_ids_load_once,
    an_empty_list_loads_nothing,
    by_returns_rows_in_the_order_asked,
    rows_that_do_not_map_to_the_ids_are_returned_but_not_stored,
    each_id_has_its_own_tags,
    expired_rows_are_served_while_one_query_refreshes_them,
    an_inline_batch_refreshes_expired_rows_with_the_cold_ones,
    a_batch_inside_the_load_of_one_of_its_keys_does_not_deadlock,
);

async fn the_body_gets_only_the_ids_that_missed(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    here.scope(shops(db, &[1, 3])).await.unwrap();
    let all = &[1, 2, 3, 4];
    for cache in [&there, &there, &here] {
        assert_eq!(cache.scope(shops(db, all)).await, Ok(db.rows(all)));
    }
    assert_eq!(db.queries(), [[1, 3], [2, 4]]);
}

async fn a_batch_and_the_single_function_share_entries(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    cache.scope(shop(db, 1)).await.unwrap();
    assert_eq!(cache.scope(shops(db, &[1, 2])).await, Ok(db.rows(&[1, 2])));
    assert_eq!(cache.scope(shop(db, 2)).await, Ok(db.row(2)));
    assert_eq!(db.queries(), [[1], [2]]);
}

async fn ids_that_the_body_leaves_out_are_stored_as_empty(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    for cache in [&here, &there] {
        let found = cache.scope(shops(db, &[1, ABSENT])).await;
        assert_eq!(found, Ok(db.rows(&[1])));
        assert_eq!(cache.scope(shop(db, ABSENT)).await, Ok(None));
    }
    assert_eq!(db.loads.count(), 1);
}

async fn duplicate_ids_load_once(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    let found = soon(cache.scope(shops(db, &[2, 1, 2, 2, 1]))).await;
    assert_eq!(found, Ok(db.rows(&[1, 2])));
    assert_eq!(db.queries(), [[2, 1]]);
}

async fn an_empty_list_loads_nothing(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    assert_eq!(cache.scope(shops(db, &[])).await, Ok([].into()));
    assert_eq!(db.loads.count(), 0);
}

async fn by_returns_rows_in_the_order_asked(site: &Site) {
    #[cached(key = "shop:<id>", shared, each(id in ids, by = |shop| shop.id), ttl = LONG)]
    async fn ordered(db: &Db, ids: &[u64]) -> Result<Vec<Shop>, Failure> {
        Ok(db.load_many(ids).await?.into_values().collect())
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    cache.scope(shop(db, 5)).await.unwrap();
    for _ in 0..2 {
        let rows = cache.scope(ordered(db, &[9, 5, ABSENT, 2, 7])).await;
        let order: Vec<_> = rows.unwrap().iter().map(|shop| shop.id).collect();
        assert_eq!(order, [9, 5, 2, 7]);
    }
    assert_eq!(db.loads.count(), 2);
}

async fn rows_that_do_not_map_to_the_ids_are_returned_but_not_stored(site: &Site) {
    #[cached(key = "shop:<id>", shared, each(id in ids, by = |shop| shop.id), skip(extra), ttl = LONG)]
    async fn with_extra(db: &Db, ids: &[u64], extra: u64) -> Vec<Shop> {
        ids.iter().chain([&extra]).filter_map(|id| db.row(*id)).collect()
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    for extra in [2, 3] {
        let rows = soon(cache.scope(with_extra(db, &[1, 2], extra))).await;
        assert_eq!(rows.iter().map(|shop| shop.id).collect::<Vec<_>>(), [1, 2, extra]);
    }
    soon(cache.scope(shops(db, &[1, 2]))).await.unwrap();
    assert_eq!(db.queries(), [[1, 2]]);
}

async fn each_id_has_its_own_tags(site: &Site) {
    #[cached(
        key = "listed:<id>",
        shared,
        each(id in ids),
        tags = ["city:<city>"],
        with(city = id / 100),
        ttl = LONG
    )]
    async fn listed_shops(db: &Db, ids: &[u64]) -> Many {
        db.load_many(ids).await
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let all = &[1, 101, 2, 102];
    there.scope(listed_shops(db, all)).await.unwrap();
    db.commit(101);
    here.evict_tag("city:1").await.unwrap();
    assert_eq!(there.scope(listed_shops(db, all)).await, Ok(db.rows(all)));
    assert_eq!(here.scope(listed_shop(db, 101)).await, Ok(db.row(101)));
    assert_eq!(db.queries()[1..], [[101, 102]]);
}

async fn expired_rows_are_served_while_one_query_refreshes_them(site: &Site) {
    #[cached(
        key = "shop:<id>",
        shared,
        each(id in ids),
        strategy = "logical",
        ttl = |shop| first_is_short(Some(shop)),
        stale = LONG
    )]
    async fn shops(db: &Db, ids: &[u64]) -> Many {
        db.load_many(ids).await
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let all = &[1, 2, 3];
    db.commit(3);
    let old = here.scope(shops(db, all)).await;
    db.commit(1);
    db.commit(2);
    outlive_short().await;

    let (refresh, caller) = held(&db.loads, &here, shops(db, all)).await;
    assert_eq!(soon(caller).await, old);
    assert_eq!(soon(there.scope(shops(db, all))).await, old);
    refresh.release();
    eventually(async || there.scope(shops(db, all)).await == Ok(db.rows(all))).await;
    assert_eq!(db.queries()[1..], [[1, 2]]);
}

async fn an_inline_batch_refreshes_expired_rows_with_the_cold_ones(site: &Site) {
    #[cached(
        key = "shop:<id>",
        shared,
        each(id in ids),
        strategy = "logical",
        refresh = "inline",
        ttl = SHORT,
        stale = LONG
    )]
    async fn shops(db: &Db, ids: &[u64]) -> Many {
        db.load_many(ids).await
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    cache.scope(shops(db, &[1])).await.unwrap();
    db.commit(1);
    outlive_short().await;
    assert_eq!(cache.scope(shops(db, &[1, 2])).await, Ok(db.rows(&[1, 2])));
}

async fn a_batch_inside_the_load_of_one_of_its_keys_does_not_deadlock(site: &Site) {
    #[cached(key = "shop:<id>", shared, ttl = LONG, wait = LONG)]
    async fn with_neighbour(db: &Db, id: u64) -> Option<Shop> {
        shops(db, &[id, id + 1]).await.unwrap().remove(&id)
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    assert_eq!(soon(cache.scope(with_neighbour(db, 1))).await, db.row(1));
    assert_eq!(cache.scope(shops(db, &[1, 2])).await, Ok(db.rows(&[1, 2])));
    assert_eq!(db.loads.count(), 1);
}

/// With the usual life, the renewals of so many locks would fall behind.
#[tokio::test]
async fn a_huge_batch_takes_its_locks_for_longer() {
    let (db, server) = (Db::leaked(), cache_tests::Server::start());
    let builder = cache_tests::patient().lock_ttl(std::time::Duration::from_millis(100));
    let cache = cache_tests::connected(builder.redis(server.url()).unwrap()).await;
    let query = db.loads.hold_next();
    let _batch = cache_tests::start(&cache, shops(db, ids(0..30_000)));
    query.reached().await;
    assert!(server.query::<u64>(&["PTTL", "shop:29999"]) > 100);
}

#[tokio::test]
async fn a_hundred_thousand_ids_load_in_one_query_and_reach_redis_in_chunks() {
    let link = Linked::start().await;
    let (db, all) = (link.db, ids(0..100_000));
    let expected = Ok(db.rows(all));
    assert!(link.direct.scope(shops(db, all)).await == expected);
    assert!(link.proxied.scope(shops(db, all)).await == expected);
    assert_eq!(db.loads.count(), 1);

    let commands = link.server.commands();
    let scripts: u64 = ["eval", "evalsha"].iter().filter_map(|&name| commands.get(name)).sum();
    assert!((200..3000).contains(&scripts), "{commands:?}");
}
