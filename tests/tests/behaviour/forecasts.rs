//! After a run of hits or misses a lookup guesses what it will find. A wrong guess changes no result.

use cache_tests::Linked;
use cache_tests::shops::{PAST_THE_WINDOW, SHOP, remote_shop, shop, stored, until_local};
use tokio::time::sleep;

const GUESSES_A_GAP: u64 = 20;
const GUESSES_AN_ENTRY: u64 = 300;
const IS_A_SCAN: u64 = 1100;
/// Outside every run.
const ODD_ONE: u64 = 5000;

async fn after_misses(count: u64) -> Linked {
    let link = Linked::start().await;
    for id in 0..count {
        link.proxied.scope(shop(link.db, id)).await.unwrap();
    }
    link
}

async fn after_hits() -> Linked {
    let link = Linked::start().await;
    for _ in 0..GUESSES_AN_ENTRY {
        link.proxied.scope(remote_shop(link.db, 1)).await.unwrap();
    }
    link
}

#[tokio::test]
async fn a_value_among_misses_is_a_hit_and_is_still_evicted() {
    let link = after_misses(GUESSES_A_GAP).await;
    let (db, read) = (link.db, || link.proxied.scope(shop(link.db, ODD_ONE)));
    link.direct.scope(shop(db, ODD_ONE)).await.unwrap();
    let loads = db.loads.count();
    assert_eq!((read().await, db.loads.count()), (Ok(db.row(ODD_ONE)), loads));

    let new = db.commit(ODD_ONE);
    link.direct.evict("shop:5000").await.unwrap();
    assert_eq!(read().await, Ok(Some(new)));
}

#[tokio::test]
async fn a_value_among_misses_is_a_hit_on_a_full_redis() {
    let link = after_misses(GUESSES_A_GAP).await;
    link.direct.scope(shop(link.db, ODD_ONE)).await.unwrap();
    link.server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    let loads = link.db.loads.count();
    link.proxied.scope(shop(link.db, ODD_ONE)).await.unwrap();
    assert_eq!(link.db.loads.count(), loads);
}

#[tokio::test]
async fn another_type_among_misses_is_replaced() {
    let link = after_misses(GUESSES_A_GAP).await;
    link.server.run(&["RPUSH", "shop:5000", "foreign"]);
    link.proxied.scope(shop(link.db, ODD_ONE)).await.unwrap();
    assert_eq!(stored(&link.proxied, ODD_ONE).await, link.db.row(ODD_ONE));
}

#[tokio::test]
async fn a_scan_keeps_no_copies_until_a_value_is_read_again() {
    let link = after_misses(IS_A_SCAN).await;
    let (cache, db) = (&link.proxied, link.db);
    let bytes = cache.stats().local_bytes;
    cache.scope(shop(db, ODD_ONE)).await.unwrap();
    assert!(cache.stats().local_bytes <= bytes);

    until_local(cache, || shop(db, ODD_ONE)).await;
    assert_eq!(cache.stats().template(SHOP).loads, IS_A_SCAN + 1);
}

#[tokio::test]
async fn a_miss_among_hits_takes_the_lock_and_is_stored() {
    let link = after_hits().await;
    let found = link.proxied.scope(remote_shop(link.db, ODD_ONE)).await;
    assert_eq!(found, Ok(link.db.row(ODD_ONE)));
    assert_eq!(stored(&link.proxied, ODD_ONE).await, link.db.row(ODD_ONE));
}

#[tokio::test]
async fn a_run_of_hits_does_not_go_on_reading_a_demoted_primary() {
    let link = after_hits().await;
    // A primary that never answers, so the replica keeps its data.
    let primary = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = primary.local_addr().unwrap().port().to_string();
    link.server.run(&["REPLICAOF", "127.0.0.1", &port]);
    let new = link.db.commit(1);
    sleep(PAST_THE_WINDOW).await;
    assert_eq!(link.proxied.scope(remote_shop(link.db, 1)).await, Ok(Some(new)));
}
