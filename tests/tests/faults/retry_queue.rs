//! Evictions that Redis did not confirm, and `shutdown`.

use cache_runtime::Error;
use cache_tests::deployment::add_user;
use cache_tests::filtered::{self, KNOWN, NEW};
use cache_tests::shops::{
    held, ids, listed_shop, put_shop, save_shop, shop, shops, stored, until_local,
};
use cache_tests::{connected, eventually, patient, soon, start, stays_pending};

use crate::scene::{Scene, assert_current};

/// The most that the queue holds.
const LIMIT: u64 = 100_000;

impl Scene {
    /// Leaves `here` connected, but unable to evict shop 1 or a tag.
    fn deny_keys(&self) {
        add_user(&self.server, "resetkeys ~%heartbeat* ~%leases ~shop:2 ~listed:*");
    }

    fn allow_keys(&self) {
        add_user(&self.server, "allkeys");
    }

    async fn until_delivered(&self) {
        eventually(async || self.here.stats().queued_evictions == 0).await;
    }

    async fn queue(&self, ids: impl Iterator<Item = u64>) {
        let evicted = self.here.evict_all(ids.map(|id| format!("shop:{id}")));
        assert!(matches!(evicted.await, Err(Error::Unconfirmed(_))));
    }
}

#[tokio::test]
async fn writes_made_during_an_outage_reach_other_processes_after_it() {
    let scene = Scene::start().await;
    let Scene { db, here, there, .. } = &scene;
    there.scope(shops(db, &[1, 2])).await.unwrap();
    until_local(there, || listed_shop(db, 3)).await;

    scene.cut_off().await;
    here.scope(save_shop(db, 1)).await.unwrap();
    here.scope(put_shop(db, 2)).await.unwrap();
    db.commit(3);
    here.evict_tag("city:0").await.unwrap_err();
    assert_eq!(here.stats().queued_evictions, 3);
    assert_eq!(here.stats().unconfirmed_evictions, 3);

    scene.proxy.restore();
    scene.until_delivered().await;
    assert_eq!(there.scope(shops(db, &[1, 2])).await, Ok(db.rows(&[1, 2])));
    assert_eq!(there.scope(listed_shop(db, 3)).await, Ok(db.row(3)));
}

#[tokio::test]
async fn the_writer_trusts_every_key_but_those_whose_eviction_is_pending() {
    let scene = Scene::start().await;
    let Scene { db, here, .. } = &scene;
    here.scope(shops(db, &[1, 2])).await.unwrap();
    until_local(here, || listed_shop(db, 3)).await;

    scene.deny_keys();
    here.scope(save_shop(db, 1)).await.unwrap();
    db.commit(3);
    here.evict_tag("city:0").await.unwrap_err();
    assert_current(here, db, 1).await;
    assert_eq!(here.scope(listed_shop(db, 3)).await, Ok(db.row(3)));
    let loads = db.loads.count();
    assert_current(here, db, 2).await;
    assert_eq!(db.loads.count(), loads);

    // Redis has the old row, and can be read again before the queue's next try.
    scene.allow_keys();
    assert_eq!(stored(here, 1).await, None);
    assert_current(here, db, 1).await;
    assert_eq!(here.scope(listed_shop(db, 3)).await, Ok(db.row(3)));
    until_local(here, || shop(db, 1)).await;
    assert_current(here, db, 1).await;
}

#[tokio::test]
async fn a_write_that_loses_redis_halfway_frees_its_key_afterwards() {
    let scene = Scene::start().await;
    let Scene { db, here, there, .. } = &scene;
    let (hold, writing) = held(&db.before_commit, here, save_shop(db, 1)).await;
    scene.cut_off().await;
    hold.release();
    writing.await.unwrap();
    assert_current(there, db, 1).await;

    scene.proxy.restore();
    until_local(there, || shop(db, 1)).await;
    assert_current(there, db, 1).await;
}

#[tokio::test]
async fn a_load_that_loses_redis_halfway_frees_its_lock_afterwards() {
    let scene = Scene::start().await;
    let Scene { db, here, there, .. } = &scene;
    let (hold, loading) = held(&db.loads, here, shop(db, 1)).await;
    scene.cut_off().await;
    hold.release();
    assert_eq!(loading.await, Ok(db.row(1)));
    scene.proxy.restore();
    soon(assert_current(there, db, 1)).await;
}

#[tokio::test]
async fn rows_inserted_during_an_outage_reach_the_filter() {
    let scene = Scene::start().await;
    let Scene { db, here, there, .. } = &scene;
    filtered::rebuild(there, KNOWN).await;
    scene.cut_off().await;
    here.scope(filtered::insert_shops(db, ids(NEW))).await.unwrap();
    assert_eq!(here.stats().queued_evictions, 2 * NEW.count());
    scene.proxy.restore();
    scene.until_delivered().await;
    filtered::assert_visible(there, db, NEW).await;
    assert!(filtered::rejects(there).await);
}

#[tokio::test]
async fn a_long_queue_evicts_its_keys_and_no_others() {
    let scene = Scene::start().await;
    let Scene { db, there, server, .. } = &scene;
    there.scope(shops(db, ids(0..3000))).await.unwrap();
    scene.cut_off().await;
    for _ in 0..2 {
        scene.queue(1..10_000).await;
    }
    assert_eq!(scene.here.stats().queued_evictions, 9999);
    scene.proxy.restore();
    scene.until_delivered().await;
    assert_eq!(server.query::<Vec<String>>(&["KEYS", "shop:*"]), ["shop:0"]);
}

#[tokio::test]
async fn an_overflow_evicts_every_entry_under_the_prefix_and_nothing_else() {
    let scene = Scene::with(patient().prefix("b:")).await;
    let Scene { db, here, there, server, .. } = &scene;
    let neighbour = connected(patient().prefix("a:").redis(server.url()).unwrap()).await;
    neighbour.scope(shop(db, 1)).await.unwrap();
    server.run(&["SET", "b:session", "foreign"]);
    server.run(&["SET", "b:empty", ""]);
    server.run(&["LPUSH", "b:jobs", "foreign"]);
    filtered::rebuild(there, KNOWN).await;
    there.scope(shops(db, ids(0..3000))).await.unwrap();
    until_local(there, || shop(db, 1)).await;
    let (hold, loading) = held(&db.loads, there, shop(db, 5000)).await;

    scene.cut_off().await;
    here.scope(save_shop(db, 1)).await.unwrap();
    here.scope(save_shop(db, 5000)).await.unwrap();
    scene.queue(LIMIT..2 * LIMIT).await;
    assert_eq!(here.stats().queued_evictions, 1);

    scene.proxy.restore();
    scene.until_delivered().await;
    hold.release();
    loading.await.unwrap();
    for id in [1, 2999, 5000] {
        assert_eq!(stored(there, id).await, None);
    }
    assert!(stored(&neighbour, 1).await.is_some() && !filtered::rejects(there).await);
    assert_eq!(server.query::<u8>(&["EXISTS", "b:session", "b:empty", "b:jobs"]), 3);
    assert_current(there, db, 1).await;
    until_local(here, || shop(db, 1)).await;
}

#[tokio::test]
async fn shutdown_sends_the_queue_or_says_that_it_could_not() {
    let scene = Scene::start().await;
    let Scene { db, here, there, .. } = &scene;
    until_local(there, || shop(db, 1)).await;
    scene.deny_keys();
    here.scope(save_shop(db, 1)).await.unwrap();
    assert!(matches!(here.shutdown().await, Err(Error::Unconfirmed(_))));
    scene.allow_keys();
    here.shutdown().await.unwrap();
    assert_eq!(here.stats().queued_evictions, 0);
    assert_current(there, db, 1).await;
}

#[tokio::test]
async fn shutdown_during_an_outage_fails_only_if_something_is_queued() {
    let scene = Scene::start().await;
    scene.cut_off().await;
    soon(scene.here.shutdown()).await.unwrap();
    scene.queue(1..2).await;
    soon(scene.here.shutdown()).await.unwrap_err();
}

#[tokio::test]
async fn shutdown_frees_locks_and_leaves_the_marks_of_running_writes() {
    let Scene { db, here, there, .. } = &Scene::start().await;
    let (_load, _) = held(&db.loads, here, shop(db, 1)).await;
    let (_write, _) = held(&db.before_commit, here, save_shop(db, 2)).await;
    let mut waiting = start(there, shop(db, 1));
    assert!(stays_pending(&mut waiting).await);

    here.shutdown().await.unwrap();
    assert_eq!(soon(waiting).await, Ok(db.row(1)));
    assert_current(there, db, 2).await;
    assert_eq!(stored(there, 2).await, None);
}

#[tokio::test]
async fn a_write_that_is_cancelled_during_an_outage_is_counted_and_delivered() {
    let scene = Scene::start().await;
    let Scene { db, here, there, .. } = &scene;
    until_local(there, || shop(db, 1)).await;
    scene.cut_off().await;
    let (_committed, writer) = held(&db.after_commit, here, save_shop(db, 1)).await;
    writer.cancel().await;
    assert_eq!((here.stats().queued_evictions, here.stats().unconfirmed_evictions), (1, 1));

    scene.proxy.restore();
    scene.until_delivered().await;
    assert_current(there, db, 1).await;
}
