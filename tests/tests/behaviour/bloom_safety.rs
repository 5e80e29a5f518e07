//! A Bloom filter never hides a row that it was told of.

use cache_runtime::{Bloom, Error, transaction};
use cache_tests::filtered::{
    KNOWN, NEW, SHOPS, assert_visible, insert_shops, rebuild, rebuild_through, rejects, scan,
};
use cache_tests::shops::{held, ids};
use cache_tests::{
    Db, Failure, Gate, Linked, Site, connected, eventually, on_every_store, on_redis, soon, start,
    stays_pending,
};
use futures_util::StreamExt;

on_every_store!(
    before_the_first_build,
    during_the_first_build,
    when_it_is_inserted_during_a_rebuild,
    when_its_write_began_before_a_rebuild_and_committed_after,
    when_its_transaction_commits_after_a_rebuild,
    when_its_write_is_cancelled_after_the_commit,
    when_its_write_fails_after_the_commit,
    after_a_rebuild_whose_stream_failed,
    after_a_rebuild_was_cancelled,
    when_two_rebuilds_overlap,
    when_another_build_declares_another_size,
);
on_redis!(
    after_redis_dropped_the_filter,
    after_redis_dropped_a_half_built_filter,
    when_the_filter_is_garbage,
);

const FILTER: &str = "%bloom:{shops}";

async fn before_the_first_build(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    cache.scope(insert_shops(db, ids(NEW))).await.unwrap();
    assert_visible(&cache, db, KNOWN).await;
    assert!(!rejects(&cache).await);
}

async fn during_the_first_build(site: &Site) {
    let (db, gate, (here, there)) = (Db::leaked(), Gate::default(), site.pair().await);
    let (_stream, _rebuild) = held(&gate, &here, rebuild_through(gate.clone())).await;
    there.scope(insert_shops(db, ids(NEW))).await.unwrap();
    assert_visible(&there, db, KNOWN).await;
}

async fn when_it_is_inserted_during_a_rebuild(site: &Site) {
    let (db, gate, (here, there)) = (Db::leaked(), Gate::default(), site.pair().await);
    rebuild(&here, KNOWN).await;
    let (stream, rebuilding) = held(&gate, &here, rebuild_through(gate.clone())).await;
    there.scope(insert_shops(db, ids(NEW))).await.unwrap();
    let middle = NEW.start.midpoint(NEW.end);
    assert!(rejects(&there).await);
    assert_visible(&there, db, NEW.start..middle).await;

    stream.release();
    rebuilding.await.unwrap();
    assert_visible(&there, db, middle..NEW.end).await;
    assert_visible(&there, db, KNOWN).await;
    assert!(rejects(&there).await);
}

async fn when_its_write_began_before_a_rebuild_and_committed_after(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (statement, writer) = held(&db.before_commit, &there, insert_shops(db, ids(NEW))).await;
    rebuild(&here, KNOWN).await;
    statement.release();
    writer.await.unwrap();
    assert_visible(&here, db, NEW).await;
}

async fn when_its_transaction_commits_after_a_rebuild(site: &Site) {
    let (db, gate, (here, there)) = (Db::leaked(), Gate::default(), site.pair().await);
    let commit = gate.clone();
    let write = transaction(async move {
        insert_shops(db, ids(NEW)).await?;
        commit.pass().await
    });
    let (commit, writer) = held(&gate, &there, write).await;
    rebuild(&here, KNOWN).await;
    commit.release();
    writer.await.unwrap();
    assert_visible(&here, db, NEW).await;
}

async fn when_its_write_is_cancelled_after_the_commit(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    rebuild(&here, KNOWN).await;
    let (_committed, writer) = held(&db.after_commit, &there, insert_shops(db, ids(NEW))).await;
    writer.cancel().await;
    assert_visible(&here, db, NEW).await;
}

async fn when_its_write_fails_after_the_commit(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    rebuild(&here, KNOWN).await;
    db.after_commit.set_failing(true);
    assert_eq!(there.scope(insert_shops(db, ids(NEW))).await, Err(Failure));
    assert_visible(&here, db, NEW).await;
}

async fn after_a_rebuild_whose_stream_failed(site: &Site) {
    let (db, gate, cache) = (Db::leaked(), Gate::default(), site.cache().await);
    rebuild(&cache, KNOWN).await;
    gate.set_failing(true);
    let failed = cache.scope(rebuild_through(gate)).await;
    assert!(matches!(failed, Err(Error::Stream(_))), "{failed:?}");
    assert_visible(&cache, db, KNOWN).await;
    assert!(rejects(&cache).await);
    soon(rebuild(&cache, KNOWN)).await;
}

async fn after_a_rebuild_was_cancelled(site: &Site) {
    let (db, gate, (here, there)) = (Db::leaked(), Gate::default(), site.pair().await);
    let (_stream, rebuilding) = held(&gate, &here, rebuild_through(gate.clone())).await;
    rebuilding.cancel().await;
    assert_visible(&there, db, KNOWN).await;
    soon(rebuild(&there, KNOWN)).await;
}

/// The older stream knows nothing of the rows that the newer one has.
async fn when_two_rebuilds_overlap(site: &Site) {
    let (db, gate, (here, there)) = (Db::leaked(), Gate::default(), site.pair().await);
    let (stream, older) = held(&gate, &here, rebuild_through(gate.clone())).await;
    there.scope(insert_shops(db, ids(NEW))).await.unwrap();
    let mut newer = start(&there, SHOPS.rebuild(|| scan(KNOWN).chain(scan(NEW))));
    assert!(stays_pending(&mut newer).await);
    stream.release();
    older.await.unwrap();
    soon(newer).await.unwrap();
    assert_visible(&here, db, NEW).await;
    assert_visible(&here, db, KNOWN).await;
    assert!(rejects(&here).await);
}

async fn when_another_build_declares_another_size(site: &Site) {
    static SMALLER: Bloom = Bloom::new("shops", 1000, 0.001);

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    there.scope(SMALLER.rebuild(|| scan(KNOWN))).await.unwrap();
    here.scope(insert_shops(db, ids(NEW))).await.unwrap();
    assert_visible(&here, db, KNOWN).await;
    assert_visible(&here, db, NEW).await;
    assert!(rejects(&here).await);
}

async fn after_redis_dropped_the_filter(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    rebuild(&cache, KNOWN).await;
    assert!(rejects(&cache).await);
    assert!(site.query::<bool>("DEL", FILTER, &[]));
    // These must not start a filter that holds them alone.
    cache.scope(insert_shops(db, ids(NEW))).await.unwrap();
    assert_visible(&cache, db, KNOWN).await;
}

async fn after_redis_dropped_a_half_built_filter(site: &Site) {
    let (db, gate, cache) = (Db::leaked(), Gate::default(), site.cache().await);
    let (stream, rebuilding) = held(&gate, &cache, rebuild_through(gate.clone())).await;
    cache.scope(insert_shops(db, ids(NEW))).await.unwrap();
    assert!(site.query::<bool>("DEL", &format!("{FILTER}:next"), &[]));
    stream.release();
    let interrupted = rebuilding.await;
    assert!(matches!(interrupted, Err(Error::RebuildInterrupted)));
    assert_visible(&cache, db, NEW).await;
}

async fn when_the_filter_is_garbage(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    site.query::<()>("SET", FILTER, &[&"\0".repeat(1000)]);
    assert_visible(&cache, db, KNOWN).await;
    rebuild(&cache, KNOWN).await;
    assert!(rejects(&cache).await);
}

#[tokio::test]
async fn after_a_flush() {
    let link = Linked::start().await;
    rebuild(&link.direct, KNOWN).await;
    assert!(rejects(&link.proxied).await);
    link.server.run(&["FLUSHALL"]);
    let inserted = link.direct.scope(insert_shops(link.db, ids(NEW)));
    inserted.await.unwrap();
    assert_visible(&link.proxied, link.db, KNOWN).await;
    assert_visible(&link.proxied, link.db, NEW).await;
}

#[tokio::test]
async fn when_it_was_inserted_while_redis_was_unreachable() {
    let link = Linked::start().await;
    let (db, new) = (link.db, NEW.start..NEW.start + 100);
    rebuild(&link.direct, KNOWN).await;
    let bits = || link.server.query::<u64>(&["BITCOUNT", FILTER]);
    let bits_before = bits();

    link.proxy.refuse();
    for id in new.clone() {
        db.commit(id);
        let unconfirmed = link.proxied.scope(SHOPS.insert(id)).await;
        assert!(matches!(unconfirmed, Err(Error::Unconfirmed(_))));
    }
    assert_visible(&link.proxied, db, new.clone()).await;

    link.proxy.restore();
    connected(link.proxied.clone()).await;
    assert_visible(&link.proxied, db, new.start..new.start + 50).await;
    eventually(async || bits() > bits_before).await;
    assert_visible(&link.direct, db, new).await;
    assert!(rejects(&link.direct).await);
}
