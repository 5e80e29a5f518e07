//! A miss returns once its store is on the wire, unless the caller depends on the reply.

use std::time::Duration;

use cache_runtime::{cached, refresh};
use cache_tests::shops::{LONG, SHOP, first_is_short, held, outlive_short, shop, stored};
use cache_tests::{Db, Failure, Linked, Shop, eventually, patient, soon, start, stays_pending};

#[cached(
    key = "shop:<id>",
    shared,
    strategy = "logical",
    refresh = "inline",
    stale = "1h",
    ttl = |shop| first_is_short(shop.as_ref())
)]
async fn refreshed_inline(db: &Db, id: u64) -> Result<Option<Shop>, Failure> {
    db.load(id).await
}

#[cached(key = "shop:<id>", shared, ttl = LONG, store_if = |_| false)]
async fn never_stored(db: &Db, id: u64) -> Result<Option<Shop>, Failure> {
    db.load(id).await
}

/// Loads shop 1, and keeps back everything from the end of its body on.
async fn miss_with_its_store_held(link: &Linked) {
    let (query, call) = held(&link.db.loads, &link.proxied, shop(link.db, 1)).await;
    link.proxy.go_silent();
    query.release();
    assert_eq!(soon(call).await, Ok(link.db.row(1)));
}

#[tokio::test]
async fn a_miss_returns_before_the_reply_and_is_then_stored_and_copied() {
    let link = Linked::start().await;
    let bytes = link.proxied.stats().local_bytes;
    miss_with_its_store_held(&link).await;
    assert_eq!(link.proxied.stats().loads_in_progress, 0);

    link.proxy.restore();
    assert_eq!(stored(&link.proxied, 1).await, link.db.row(1));
    assert!(link.proxied.stats().local_bytes > bytes);
}

#[tokio::test]
async fn another_process_waits_for_a_store_that_is_on_its_way() {
    let link = Linked::start().await;
    miss_with_its_store_held(&link).await;
    let mut there = Box::pin(link.direct.scope(shop(link.db, 1)));
    assert!(stays_pending(&mut there).await);

    link.proxy.restore();
    assert_eq!((soon(there).await, link.db.loads.count()), (Ok(link.db.row(1)), 1));
}

#[tokio::test]
async fn a_write_that_overtakes_the_store_leaves_no_old_value() {
    let link = Linked::start().await;
    miss_with_its_store_held(&link).await;
    let new = link.db.commit(1);
    link.direct.evict("shop:1").await.unwrap();

    link.proxy.restore();
    assert_eq!(stored(&link.proxied, 1).await, None);
    assert_eq!(link.proxied.scope(shop(link.db, 1)).await, Ok(Some(new)));
}

#[tokio::test]
async fn no_store_waits_for_the_replies_to_others() {
    let link = Linked::start().await;
    let mut loads = Vec::new();
    for id in 0..100 {
        loads.push(held(&link.db.loads, &link.proxied, shop(link.db, id)).await);
    }
    link.proxy.hold_replies();
    for (query, call) in loads {
        query.release();
        soon(call).await.unwrap();
    }
    eventually(async || stored(&link.direct, 99).await == link.db.row(99)).await;
}

#[tokio::test]
async fn a_value_that_is_not_stored_still_reaches_those_who_came_during_its_load() {
    let link = Linked::start().await;
    let (query, leader) = held(&link.db.loads, &link.proxied, never_stored(link.db, 1)).await;
    let follower = start(&link.proxied, never_stored(link.db, 1));
    eventually(async || link.proxied.stats().template(SHOP).waits == 1).await;
    query.release();
    assert_eq!((follower.await, link.db.loads.count()), (leader.await, 1));
}

#[tokio::test]
async fn a_lost_store_frees_its_lock() {
    let link = Linked::with(patient().lock_ttl(Duration::from_hours(1))).await;

    miss_with_its_store_held(&link).await;
    link.proxy.cut();
    link.proxy.restore();
    eventually(async || link.server.query::<u8>(&["EXISTS", "shop:1"]) == 0).await;
    assert_eq!(link.proxied.stats().template(SHOP).loads, 1);
}

#[tokio::test]
async fn shutdown_waits_for_the_store() {
    let link = Linked::start().await;
    let (query, call) = held(&link.db.loads, &link.proxied, shop(link.db, 1)).await;
    // The store then takes a second round trip, which only this runtime can send.
    link.server.run(&["SCRIPT", "FLUSH"]);
    query.release();
    call.await.unwrap();
    link.proxied.shutdown().await.unwrap();
    assert!(link.server.query::<usize>(&["STRLEN", "shop:1"]) > 32);
}

#[tokio::test]
async fn pre_warming_awaits_the_reply() {
    let link = Linked::start().await;
    let (query, mut call) = held(&link.db.loads, &link.proxied, refresh(shop(link.db, 1))).await;
    link.proxy.hold_replies();
    query.release();
    assert!(stays_pending(&mut call).await);
}

/// Or the caller's next call could be served the old value again.
#[tokio::test]
async fn an_inline_refresh_awaits_the_reply() {
    let link = Linked::start().await;
    link.proxied.scope(refreshed_inline(link.db, 1)).await.unwrap();
    outlive_short().await;
    let (query, mut call) = held(&link.db.loads, &link.proxied, refreshed_inline(link.db, 1)).await;
    link.proxy.hold_replies();
    query.release();
    assert!(stays_pending(&mut call).await);
}
