//! Rows that a task has changed through a connection, and may yet roll back.

use std::time::Duration;

use cache_runtime::{Cache, evict, transaction};
use cache_tests::connection::{Connection, total, update_shop};
use cache_tests::shops::{held, shop, stored};
use cache_tests::{Db, Failure, Found, Site, on_every_store, soon, start};
use tokio::time::sleep;

on_every_store!(
    they_are_not_stored,
    they_are_not_stored_after_a_write_that_failed,
    they_are_not_stored_from_inside_a_write,
    they_are_not_shared_with_a_caller_that_comes_meanwhile,
    they_are_not_hidden_by_a_cached_row,
    other_tasks_and_calls_through_a_pool_are_still_cached,
);

/// Reads in a task that has written nothing.
async fn total_elsewhere(cache: &Cache, db: &'static Db, id: u64) -> Found {
    start(cache, async move { total(&mut Connection::to(db), id).await }).await
}

async fn read_own_write_and_roll_back(db: &'static Db, id: u64) {
    let mut conn = Connection::to(db);
    update_shop(&mut conn, id).await.unwrap();
    assert_eq!(total(&mut conn, id).await.unwrap().unwrap().version, 2);
    conn.roll_back();
}

async fn they_are_not_stored(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    start(&here, read_own_write_and_roll_back(db, 1)).await;
    start(&here, transaction(read_own_write_and_roll_back(db, 2))).await;
    // Under `block_on`, and so in no task.
    here.scope(read_own_write_and_roll_back(db, 3)).await;
    for id in 1..=3 {
        for cache in [&here, &there] {
            assert_eq!(total_elsewhere(cache, db, id).await, Ok(db.row(id)));
        }
    }
}

async fn they_are_not_stored_after_a_write_that_failed(site: &Site) {
    #[evict(key = "shop:<id>")]
    async fn update_and_fail(conn: &mut Connection, id: u64) -> Result<(), Failure> {
        conn.update(id);
        Err(Failure)
    }

    let (db, (here, _)) = (Db::leaked(), site.default_pair().await);
    let mut conn = Connection::to(db);
    here.scope(update_and_fail(&mut conn, 1)).await.unwrap_err();
    here.scope(total(&mut conn, 1)).await.unwrap();
    assert_eq!(total_elsewhere(&here, db, 1).await, Ok(db.row(1)));
}

async fn they_are_not_stored_from_inside_a_write(site: &Site) {
    #[evict(key = "shop:<id>")]
    async fn try_in_own_transaction(db: &'static Db, id: u64) {
        let mut conn = Connection::to(db);
        conn.update(id);
        total(&mut conn, id).await.unwrap();
        conn.roll_back();
    }

    let (db, (here, _)) = (Db::leaked(), site.default_pair().await);
    start(&here, try_in_own_transaction(db, 1)).await;
    assert_eq!(total_elsewhere(&here, db, 1).await, Ok(db.row(1)));
}

async fn they_are_not_shared_with_a_caller_that_comes_meanwhile(site: &Site) {
    let (db, (here, _)) = (Db::leaked(), site.default_pair().await);
    let (query, writer) = held(&db.loads, &here, read_own_write_and_roll_back(db, 1)).await;
    assert_eq!(soon(total_elsewhere(&here, db, 1)).await, Ok(db.row(1)));
    query.release();
    writer.await;
}

async fn they_are_not_hidden_by_a_cached_row(site: &Site) {
    let (db, (here, _)) = (Db::leaked(), site.default_pair().await);
    total_elsewhere(&here, db, 1).await.unwrap();
    start(&here, read_own_write_and_roll_back(db, 1)).await;
}

async fn other_tasks_and_calls_through_a_pool_are_still_cached(site: &Site) {
    let (db, (here, _)) = (Db::leaked(), site.default_pair().await);
    here.scope(update_shop(&mut Connection::to(db), 1)).await.unwrap();
    here.scope(shop(db, 200)).await.unwrap();
    assert_eq!(stored(&here, 200).await, db.row(200));
    for _ in 0..2 {
        total_elsewhere(&here, db, 300).await.unwrap();
    }
    assert_eq!(db.queries(), [[200], [300]]);
}

#[tokio::test(start_paused = true)]
async fn the_task_is_cached_again_after_a_minute() {
    let (db, cache) = (Db::leaked(), Cache::memory());
    let mut conn = Connection::to(db);
    cache.scope(update_shop(&mut conn, 1)).await.unwrap();
    conn.commit();
    for (seconds, loads) in [(59, 2), (2, 3)] {
        sleep(Duration::from_secs(seconds)).await;
        for _ in 0..2 {
            cache.scope(total(&mut conn, 1)).await.unwrap();
        }
        assert_eq!(db.loads.count(), loads);
    }
}
