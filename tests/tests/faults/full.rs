//! A Redis that has reached `maxmemory`.

use cache_runtime::{Error, Mode};
use cache_tests::filtered::{self, KNOWN, NEW};
use cache_tests::shops::{
    held, ids, listed_shop, put_shop, save_shop, shop, shops, stored, until_local,
};
use cache_tests::{Logs, Server, soon};
use futures_util::future::join_all;

use crate::scene::{Scene, alone, assert_current};

fn fill(server: &Server) {
    server.run(&["CONFIG", "SET", "maxmemory", "1"]);
}

fn make_room(server: &Server) {
    server.run(&["CONFIG", "SET", "maxmemory", "0"]);
}

#[test]
fn hits_go_on_while_misses_are_not_stored() {
    alone(async {
        let Scene { db, here, there, server, .. } = &Scene::start().await;
        there.scope(shops(db, &[1, 2, 3])).await.unwrap();
        there.scope(listed_shop(db, 1)).await.unwrap();
        let (logs, loads) = (Logs::capture(), db.loads.count());
        fill(server);
        until_local(here, || shop(db, 1)).await;
        assert_eq!(here.scope(listed_shop(db, 1)).await, Ok(db.row(1)));
        assert_eq!(db.loads.count(), loads);

        for _ in 0..10 {
            assert_current(here, db, 4).await;
            assert_eq!(here.scope(listed_shop(db, 200)).await, Ok(db.row(200)));
            let mixed = [2, 5, 3, 6];
            assert_eq!(here.scope(shops(db, &mixed)).await, Ok(db.rows(&mixed)));
            assert_eq!(db.queries().last().unwrap(), &[5, 6]);
        }
        assert_eq!(here.stats().mode, Mode::Tracking);
        let unready = here.ready().await;
        assert!(
            matches!(unready, Err(Error::Unavailable(cause)) if cause.to_string().contains("maxmemory"))
        );
        let events = logs.warnings("");
        assert!(matches!(&events[..], [event] if event.contains("full")), "{events:#?}");

        make_room(server);
        here.ready().await.unwrap();
        assert_current(here, db, 4).await;
        assert_eq!(stored(here, 4).await, db.row(4));
    });
}

#[tokio::test]
async fn every_kind_of_write_still_evicts() {
    let Scene { db, here, there, server, .. } = &Scene::start().await;
    let rows = [1, 2, 3];
    there.scope(shops(db, &rows)).await.unwrap();
    until_local(there, || listed_shop(db, 1)).await;
    filtered::rebuild(there, KNOWN).await;
    fill(server);

    here.scope(save_shop(db, 1)).await.unwrap();
    here.scope(put_shop(db, 2)).await.unwrap();
    db.commit(3);
    here.evict("shop:3").await.unwrap();
    here.evict_tag("city:0").await.unwrap();
    here.scope(filtered::insert_shops(db, ids(NEW))).await.unwrap();

    assert_eq!(here.stats().unconfirmed_evictions, 0);
    assert_eq!(there.scope(shops(db, &rows)).await, Ok(db.rows(&rows)));
    assert_eq!(there.scope(listed_shop(db, 1)).await, Ok(db.row(1)));
    filtered::assert_visible(there, db, NEW).await;
}

#[tokio::test]
async fn a_load_during_which_redis_fills_up_leaves_no_lock() {
    let Scene { db, here, there, server, .. } = &Scene::start().await;
    let (hold, loading) = held(&db.loads, here, shop(db, 1)).await;
    fill(server);
    hold.release();
    assert_eq!(loading.await, Ok(db.row(1)));
    soon(assert_current(there, db, 1)).await;
}

#[tokio::test]
async fn a_failed_rebuild_keeps_the_old_filter() {
    let Scene { db, here, server, .. } = &Scene::start().await;
    filtered::rebuild(here, KNOWN).await;
    fill(server);
    let rebuild = filtered::SHOPS.rebuild(|| filtered::scan(0..1));
    soon(here.scope(rebuild)).await.unwrap_err();
    filtered::assert_visible(here, db, KNOWN).await;
    assert!(filtered::rejects(here).await);
}

/// Redis stops tracking a key that it drops, so a later eviction of that key pushes nothing.
#[tokio::test]
async fn under_allkeys_lru_no_copy_outlives_its_entry() {
    let Scene { db, here, there, server, .. } = &Scene::start().await;
    let memory: redis::InfoDict = server.query(&["INFO", "memory"]);
    let limit = memory.get::<u64>("used_memory").unwrap() + (400 << 10);
    server.run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    server.run(&["CONFIG", "SET", "maxmemory", &limit.to_string()]);

    let watched = ids(0..50);
    for round in 1..=10 {
        assert_eq!(here.scope(shops(db, watched)).await, Ok(db.rows(watched)));
        assert_eq!(here.scope(listed_shop(db, 1)).await, Ok(db.row(1)));
        // The reader's own commands push its keys out.
        for part in 0..5 {
            let first = round * 1000 + part * 200;
            here.scope(shops(db, ids(first..first + 200))).await.unwrap();
        }
        join_all(watched.iter().map(|id| there.scope(save_shop(db, *id)))).await;
        there.evict_tag("city:0").await.unwrap();
        assert_eq!(here.scope(shops(db, watched)).await, Ok(db.rows(watched)));
    }
    let stats: redis::InfoDict = server.query(&["INFO", "stats"]);
    assert!(stats.get::<u64>("evicted_keys") > Some(1000));
    assert_eq!(there.stats().unconfirmed_evictions, 0);
}

#[tokio::test]
async fn under_allkeys_lru_locks_marks_tags_and_filters_may_all_vanish() {
    let Scene { db, here, there, server, .. } = &Scene::start().await;
    filtered::rebuild(here, KNOWN).await;
    until_local(here, || listed_shop(db, 3)).await;
    let (load, loading) = held(&db.loads, here, shop(db, 1)).await;
    let (write, writing) = held(&db.before_commit, there, save_shop(db, 2)).await;

    server.run(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    fill(server);
    cache_tests::eventually(async || server.query::<u64>(&["DBSIZE"]) == 0).await;
    make_room(server);

    assert_current(here, db, 2).await;
    write.release();
    writing.await.unwrap();
    there.scope(save_shop(db, 1)).await.unwrap();
    load.release();
    loading.await.unwrap();
    db.commit(3);
    there.evict_tag("city:0").await.unwrap();
    there.scope(filtered::insert_shops(db, ids(NEW))).await.unwrap();

    assert_eq!(here.scope(shops(db, &[1, 2])).await, Ok(db.rows(&[1, 2])));
    assert_eq!(here.scope(listed_shop(db, 3)).await, Ok(db.row(3)));
    filtered::assert_visible(here, db, NEW).await;
}
