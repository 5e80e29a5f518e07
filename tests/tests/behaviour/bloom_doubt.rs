//! A filter that may lack a row lets everything through, until `keep_built` has rebuilt it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use cache_runtime::{Cache, Error, evict, transaction};
use cache_tests::filtered::{
    KNOWN, NEW, SHOPS, assert_visible, rebuild, rebuild_through, rejects, scan,
};
use cache_tests::shops::held;
use cache_tests::{
    Db, Failure, Gate, Site, Task, eventually, on_every_store, on_redis, soon, start,
};
use futures_util::StreamExt;
use tokio::time::sleep;

on_every_store!(
    a_cancelled_insert_hides_no_row,
    a_panicking_insert_hides_no_row,
    an_insert_cancelled_inside_a_transaction_hides_no_row,
    an_insert_cancelled_during_a_rebuild_hides_no_row,
    a_rejected_insert_leaves_the_filter_on,
    one_of_several_processes_builds_the_filter,
);
on_redis!(a_filter_that_redis_has_lost_is_built_again);

/// Only the result names the new ids.
#[evict(key = "shop:<id>", each(id in result), bloom = SHOPS)]
async fn open_shops(db: &Db) -> Result<Vec<u64>, Failure> {
    db.before_commit.pass().await?;
    let ids = NEW.map(|id| db.commit(id).id).collect();
    db.after_commit.pass().await?;
    Ok(ids)
}

/// The writer sees the rows at once, and other processes as soon as Redis has heard of the doubt.
async fn assert_visible_everywhere(writer: &Cache, other: &Cache, db: &Db) {
    let middle = NEW.start.midpoint(NEW.end);
    assert_visible(writer, db, NEW.start..middle).await;
    eventually(async || writer.stats().queued_evictions == 0).await;
    assert_visible(other, db, middle..NEW.end).await;
}

async fn a_cancelled_insert_hides_no_row(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    rebuild(&here, KNOWN).await;
    let (_committed, writer) = held(&db.after_commit, &here, open_shops(db)).await;
    writer.cancel().await;
    assert_visible_everywhere(&here, &there, db).await;
}

async fn a_panicking_insert_hides_no_row(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    rebuild(&here, KNOWN).await;
    let (committed, writer) = held(&db.after_commit, &here, open_shops(db)).await;
    committed.panic();
    assert!(writer.panicked().await);
    assert_visible_everywhere(&here, &there, db).await;
}

async fn an_insert_cancelled_inside_a_transaction_hides_no_row(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    rebuild(&here, KNOWN).await;
    let (_committed, writer) = held(&db.after_commit, &here, transaction(open_shops(db))).await;
    writer.cancel().await;
    assert_visible_everywhere(&here, &there, db).await;
}

async fn an_insert_cancelled_during_a_rebuild_hides_no_row(site: &Site) {
    let (db, gate, (here, there)) = (Db::leaked(), Gate::default(), site.default_pair().await);
    let (stream, rebuilding) = held(&gate, &there, rebuild_through(gate.clone())).await;
    let (_committed, writer) = held(&db.after_commit, &here, open_shops(db)).await;
    writer.cancel().await;
    eventually(async || here.stats().queued_evictions == 0).await;
    stream.release();
    rebuilding.await.unwrap();
    assert_visible(&there, db, NEW).await;
}

async fn a_rejected_insert_leaves_the_filter_on(site: &Site) {
    let (db, (here, _)) = (Db::leaked(), site.default_pair().await);
    rebuild(&here, KNOWN).await;
    db.before_commit.set_failing(true);
    here.scope(open_shops(db)).await.unwrap_err();
    assert!(rejects(&here).await);
}

/// Keeps the filter built from the rows of `db`, and counts the scans.
fn keep_built(cache: &Cache, db: &'static Db, scans: &Arc<AtomicUsize>) -> Task<Result<(), Error>> {
    let scans = scans.clone();
    let open = move || {
        scans.fetch_add(1, Ordering::Relaxed);
        let new = if db.row(NEW.start).is_some() { NEW } else { 0..0 };
        scan(KNOWN).chain(scan(new))
    };
    start(cache, SHOPS.keep_built(open))
}

async fn one_of_several_processes_builds_the_filter(site: &Site) {
    let (db, scans, (here, there)) = (Db::leaked(), Arc::default(), site.default_pair().await);
    let keepers = [&here, &there].map(|cache| keep_built(cache, db, &scans));
    eventually(async || rejects(&there).await).await;
    here.shutdown().await.unwrap();
    there.shutdown().await.unwrap();
    for keeper in keepers {
        soon(keeper).await.unwrap();
    }
    assert_eq!(scans.load(Ordering::Relaxed), 1);
}

async fn a_filter_that_redis_has_lost_is_built_again(site: &Site) {
    let (db, scans, (here, _)) = (Db::leaked(), Arc::default(), site.default_pair().await);
    keep_built(&here, db, &scans);
    eventually(async || rejects(&here).await).await;
    for key in site.keys("%bloom:*") {
        site.query::<()>("DEL", &key, &[]);
    }
    eventually(async || rejects(&here).await).await;
    assert_eq!(scans.load(Ordering::Relaxed), 2);
}

#[tokio::test(start_paused = true)]
async fn a_filter_in_doubt_is_rebuilt_once_its_insert_can_no_longer_commit() {
    let (db, scans, cache) = (Db::leaked(), Arc::default(), Cache::memory());
    keep_built(&cache, db, &scans);
    sleep(Duration::from_mins(10)).await;
    let (_statement, writer) = held(&db.before_commit, &cache, open_shops(db)).await;
    writer.cancel().await;
    sleep(Duration::from_secs(50)).await;
    NEW.for_each(|id| _ = db.commit(id));
    sleep(Duration::from_secs(25)).await;
    assert!(rejects(&cache).await);
    assert_visible(&cache, db, NEW).await;
    assert_eq!(scans.load(Ordering::Relaxed), 2);
}

#[tokio::test(start_paused = true)]
async fn steady_cancellations_cause_a_rebuild_every_three_minutes_at_most() {
    let (db, scans, cache) = (Db::leaked(), Arc::default(), Cache::memory());
    keep_built(&cache, db, &scans);
    for _ in 0..180 {
        let (_statement, writer) = held(&db.before_commit, &cache, open_shops(db)).await;
        writer.cancel().await;
        sleep(Duration::from_secs(10)).await;
    }
    assert!((2..=11).contains(&scans.load(Ordering::Relaxed)));
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_between_a_cancelled_insert_and_its_commit_hides_no_row_for_long() {
    let (db, cache) = (Db::leaked(), Cache::memory());
    let (_statement, writer) = held(&db.before_commit, &cache, open_shops(db)).await;
    writer.cancel().await;
    sleep(Duration::from_secs(5)).await;
    rebuild(&cache, KNOWN).await;
    NEW.for_each(|id| _ = db.commit(id));
    sleep(Duration::from_secs(15)).await;
    assert_visible(&cache, db, NEW).await;
}
