//! Processes that are killed or frozen in the middle of a body.

use std::time::Duration;

use cache_runtime::Cache;
use cache_tests::filtered::{KNOWN, NEW, assert_visible, insert_shops, rebuild, rejects};
use cache_tests::shops::{PUSH_TIME, held, ids, outlive_short, save_shop, shop, stored};
use cache_tests::{Db, Server, connected, eventually, patient, soon};
use tokio::time::sleep;

use crate::worker::{Call, Worker, logical_shop};

const LOCK_TTL: Duration = Duration::from_millis(500);
/// For tests that need a live worker to keep its mark, however busy the machine.
const SAFE_LOCK_TTL: Duration = Duration::from_secs(2);

async fn set_up() -> (Server, Cache, &'static Db) {
    Worker::serve_if_child().await;
    let server = Server::start();
    let cache = connected(patient().redis(server.url()).unwrap()).await;
    (server, cache, Db::leaked())
}

/// Reads shop 1 until it is cached again, and checks every read on the way.
async fn stays_current_until_cached(cache: &Cache, db: &Db) {
    eventually(async || {
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
        stored(cache, 1).await.is_some()
    })
    .await;
    assert_eq!(stored(cache, 1).await, db.row(1));
}

#[tokio::test]
async fn a_killed_holder_hands_over_within_lock_ttl() {
    let (server, cache, db) = set_up().await;
    let holder = Worker::held_in(&server, LOCK_TTL, Call::Read(1)).await;
    holder.0.kill().await;
    let life: i64 = server.query(&["PTTL", "shop:1"]);
    assert!(life != -1 && i128::from(life) <= LOCK_TTL.as_millis().cast_signed());
    assert_eq!(soon(cache.scope(shop(db, 1))).await, Ok(db.row(1)));
    assert_eq!(stored(&cache, 1).await, db.row(1));
}

#[tokio::test]
async fn a_killed_refresher_hands_over_while_the_old_value_is_served() {
    let (server, cache, db) = set_up().await;
    let old = cache.scope(logical_shop(db, 1)).await;
    db.commit(1);
    outlive_short().await;
    let refresher = Worker::held_in(&server, LOCK_TTL, Call::ReadLogical(1)).await;
    refresher.0.kill().await;

    let refresh = db.loads.hold_next();
    eventually(async || {
        assert_eq!(cache.scope(logical_shop(db, 1)).await, old);
        db.loads.count() == 2
    })
    .await;
    refresh.release();
    eventually(async || stored(&cache, 1).await == db.row(1)).await;
}

#[tokio::test]
async fn a_holder_that_was_frozen_past_lock_ttl_neither_stores_nor_frees_the_next_lock() {
    let (server, cache, db) = set_up().await;
    let mut frozen = Worker::held_in(&server, LOCK_TTL, Call::Read(1)).await;
    frozen.0.freeze();
    db.commit(1);
    let (load, successor) = held(&db.loads, &cache, shop(db, 1)).await;

    frozen.0.thaw();
    frozen.finish().await;
    assert_eq!(stored(&cache, 1).await, None);
    load.release();
    assert_eq!(successor.await, Ok(db.row(1)));
    assert_eq!(stored(&cache, 1).await, db.row(1));
}

#[tokio::test]
async fn a_writer_killed_between_its_commit_and_its_eviction_leaves_nothing_stale() {
    let (server, cache, db) = set_up().await;
    cache.scope(shop(db, 1)).await.unwrap();
    let writer = Worker::held_in(&server, SAFE_LOCK_TTL, Call::Save(1)).await;
    sleep(PUSH_TIME).await;
    cache.scope(shop(db, 1)).await.unwrap();
    db.commit(1);
    writer.0.kill().await;
    stays_current_until_cached(&cache, db).await;
}

#[tokio::test]
async fn a_killed_writer_leaves_nothing_stale_though_a_second_came_and_went() {
    let (server, cache, db) = set_up().await;
    let writer = Worker::held_in(&server, SAFE_LOCK_TTL, Call::Put(1)).await;
    cache.scope(save_shop(db, 1)).await.unwrap();
    cache.scope(shop(db, 1)).await.unwrap();
    db.commit(1);
    writer.0.kill().await;
    stays_current_until_cached(&cache, db).await;
}

#[tokio::test]
async fn a_killed_writers_mark_lapses_without_ending_a_second_writers() {
    let (server, cache, db) = set_up().await;
    let (statement, second) = held(&db.before_commit, &cache, save_shop(db, 1)).await;
    let writer = Worker::held_in(&server, LOCK_TTL, Call::Save(1)).await;
    db.commit(1);
    writer.0.kill().await;

    sleep(LOCK_TTL + PUSH_TIME).await;
    assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
    assert_eq!(stored(&cache, 1).await, None);
    statement.release();
    second.await.unwrap();
    stays_current_until_cached(&cache, db).await;
}

#[tokio::test]
async fn a_put_that_was_frozen_past_its_mark_does_not_store() {
    let (server, cache, db) = set_up().await;
    let mut frozen = Worker::held_in(&server, LOCK_TTL, Call::Put(1)).await;
    frozen.0.freeze();
    db.commit(1);
    cache.scope(save_shop(db, 1)).await.unwrap();
    stays_current_until_cached(&cache, db).await;

    frozen.0.thaw();
    frozen.finish().await;
    sleep(PUSH_TIME).await;
    assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
}

#[tokio::test]
async fn a_killed_first_build_hides_no_row_and_blocks_no_later_one() {
    let (server, cache, db) = set_up().await;
    let builder = Worker::held_in(&server, LOCK_TTL, Call::Rebuild).await;
    builder.0.kill().await;
    assert_visible(&cache, db, KNOWN).await;
    soon(rebuild(&cache, KNOWN)).await;
    assert!(rejects(&cache).await);
}

#[tokio::test]
async fn a_killed_rebuild_leaves_the_old_filter_with_the_rows_inserted_meanwhile() {
    let (server, cache, db) = set_up().await;
    rebuild(&cache, KNOWN).await;
    let builder = Worker::held_in(&server, LOCK_TTL, Call::Rebuild).await;
    cache.scope(insert_shops(db, ids(NEW))).await.unwrap();
    builder.0.kill().await;

    eventually(async || server.query::<Vec<String>>(&["KEYS", "%bloom:*"]).len() == 1).await;
    assert_visible(&cache, db, NEW).await;
    assert_visible(&cache, db, KNOWN).await;
    assert!(rejects(&cache).await);
}
