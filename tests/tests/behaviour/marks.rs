//! The mark that holds a key while it is written, so that no ending leaves a stale entry.

use std::time::Duration;

use cache_runtime::Cache;
use cache_tests::shops::{PUSH_TIME, held, save_shop, sees_a_late_commit, shop, stored};
use cache_tests::{Db, Site, eventually, on_every_store, on_redis, patient, soon, start};
use futures_util::future::join_all;
use tokio::time::sleep;

on_every_store!(
    readers_of_a_marked_key_store_nothing,
    a_caller_after_a_write_does_not_take_a_load_made_under_its_mark,
    a_mark_stays_until_its_last_writer_ends,
    a_mark_holds_any_number_of_writers,
    a_cancelled_write_may_commit_later,
    a_panicking_write_may_commit_later,
    an_abandoned_mark_lapses,
    a_write_that_outlasts_lock_ttl_keeps_its_mark,
);
on_redis!(a_write_whose_mark_was_lost_evicts_again);

async fn readers_of_a_marked_key_store_nothing(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    there.scope(shop(db, 1)).await.unwrap();
    let committed = db.after_commit.hold_next();
    let (statement, _writer) = held(&db.before_commit, &here, save_shop(db, 1)).await;
    sleep(PUSH_TIME).await;
    assert_eq!(soon(there.scope(shop(db, 1))).await, Ok(db.row(1)));
    statement.release();
    committed.reached().await;
    assert_eq!(soon(there.scope(shop(db, 1))).await, Ok(db.row(1)));
    assert_eq!(stored(&there, 1).await, None);
}

async fn a_caller_after_a_write_does_not_take_a_load_made_under_its_mark(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (statement, writer) = held(&db.before_commit, &there, save_shop(db, 1)).await;
    let (load, _reader) = held(&db.loads, &here, shop(db, 1)).await;
    statement.release();
    writer.await.unwrap();
    let late = start(&here, shop(db, 1));
    sleep(PUSH_TIME).await;
    load.release();
    assert_eq!(soon(late).await, Ok(db.row(1)));
    assert_eq!(there.scope(shop(db, 1)).await, Ok(db.row(1)));
}

async fn a_mark_stays_until_its_last_writer_ends(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (statement, slow_writer) = held(&db.before_commit, &here, save_shop(db, 1)).await;
    soon(there.scope(save_shop(db, 1))).await.unwrap();
    there.evict("shop:1").await.unwrap();
    there.scope(shop(db, 1)).await.unwrap();
    assert_eq!(stored(&there, 1).await, None);

    statement.release();
    slow_writer.await.unwrap();
    assert_eq!(there.scope(shop(db, 1)).await, Ok(db.row(1)));
    assert_eq!(stored(&there, 1).await, db.row(1));
}

async fn a_mark_holds_any_number_of_writers(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let mut writes = Vec::new();
    for _ in 0..10 {
        writes.push(held(&db.before_commit, &here, save_shop(db, 1)).await);
    }
    for (statement, writer) in writes {
        there.scope(shop(db, 1)).await.unwrap();
        assert_eq!(stored(&there, 1).await, None);
        statement.release();
        writer.await.unwrap();
    }
    there.scope(shop(db, 1)).await.unwrap();
    assert_eq!(stored(&there, 1).await, db.row(1));
}

async fn a_cancelled_write_may_commit_later(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (_statement, writer) = held(&db.before_commit, &here, save_shop(db, 1)).await;
    writer.cancel().await;
    sees_a_late_commit(db, [&here, &there]).await;
}

async fn a_panicking_write_may_commit_later(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (statement, writer) = held(&db.before_commit, &here, save_shop(db, 1)).await;
    statement.panic();
    assert!(writer.panicked().await);
    sees_a_late_commit(db, [&here, &there]).await;
}

async fn an_abandoned_mark_lapses(site: &Site) {
    let lock_ttl = Duration::from_millis(200);
    let here = site.cache_from(patient().lock_ttl(lock_ttl)).await;
    let (db, there) = (Db::leaked(), site.cache().await);
    let (_committed, writer) = held(&db.after_commit, &here, save_shop(db, 1)).await;
    writer.cancel().await;
    eventually(async || {
        assert_eq!(there.scope(shop(db, 1)).await, Ok(db.row(1)));
        stored(&there, 1).await.is_some()
    })
    .await;
}

async fn a_write_that_outlasts_lock_ttl_keeps_its_mark(site: &Site) {
    let lock_ttl = Duration::from_secs(2);
    let here = site.cache_from(patient().lock_ttl(lock_ttl)).await;
    let (db, there) = (Db::leaked(), site.cache().await);
    let (_statement, _writer) = held(&db.before_commit, &here, save_shop(db, 1)).await;
    sleep(lock_ttl + lock_ttl / 10).await;
    sees_a_late_commit(db, [&here, &there]).await;
}

async fn a_write_whose_mark_was_lost_evicts_again(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (statement, writer) = held(&db.before_commit, &here, save_shop(db, 1)).await;
    assert!(site.query::<bool>("DEL", "shop:1", &[]));
    let old = there.scope(shop(db, 1)).await.unwrap();
    assert_eq!(stored(&there, 1).await, old);
    statement.release();
    writer.await.unwrap();
    assert_eq!(there.scope(shop(db, 1)).await, Ok(db.row(1)));
}

/// Readers wait 50 ms for a mark, which a real clock on a busy machine cannot promise to beat.
#[tokio::test(start_paused = true)]
async fn a_short_write_causes_one_load_of_a_hot_key() {
    let (db, cache) = (Db::leaked(), Cache::memory());
    let (statement, writer) = held(&db.before_commit, &cache, save_shop(db, 1)).await;
    let readers = join_all((0..100).map(|_| start(&cache, shop(db, 1))));
    sleep(Duration::from_millis(20)).await;
    statement.release();
    let saved = writer.await.unwrap();
    for found in readers.await {
        assert_eq!(found, Ok(Some(saved)));
    }
    assert_eq!(db.loads.count(), 1);
}
