//! A local copy is served only under a lease, whose holder every write waits for.

use std::time::Duration;

use cache_runtime::cached;
use cache_tests::shops::{
    LONG, PUSH_TIME, listed_shop, put_shop, remote_shop, save_shop, shop, until_local,
};
use cache_tests::{Db, Found, Linked, Server, connected, eventually, patient, soon, start};
use futures_util::FutureExt;
use futures_util::future::join;
use tokio::time::sleep;

/// Each waits for a lease to end.
const ROUNDS: usize = 4;

/// Begins `read` at once, and only later lets the held replies through.
async fn read_while_held(link: &Linked, read: impl Future<Output = Found>) -> Found {
    let restore = async {
        sleep(PUSH_TIME).await;
        link.proxy.restore();
    };
    soon(join(link.proxied.scope(read), restore)).await.0
}

#[tokio::test]
async fn a_reader_whose_notices_are_held_back_never_gets_the_old_value() {
    let link = Linked::start().await;
    let db = link.db;
    for round in 0..ROUNDS {
        until_local(&link.proxied, || shop(db, 1)).await;
        link.proxy.hold_replies();
        match round % 2 {
            0 => link.direct.scope(save_shop(db, 1)).await.unwrap(),
            _ => link.direct.scope(put_shop(db, 1)).await.unwrap(),
        };
        assert_eq!(read_while_held(&link, shop(db, 1)).await, Ok(db.row(1)));
    }
}

#[tokio::test]
async fn a_reader_whose_notices_are_held_back_never_gets_a_value_with_an_evicted_tag() {
    let link = Linked::start().await;
    let db = link.db;
    for _ in 0..ROUNDS {
        until_local(&link.proxied, || listed_shop(db, 1)).await;
        link.proxy.hold_replies();
        db.commit(1);
        link.direct.evict_tag("city:0").await.unwrap();
        assert_eq!(read_while_held(&link, listed_shop(db, 1)).await, Ok(db.row(1)));
    }
}

#[tokio::test]
async fn evicting_a_key_that_is_already_gone_still_waits_for_the_leases() {
    let link = Linked::start().await;
    let db = link.db;
    let mut other_client = link.server.connect().unwrap();
    for _ in 0..ROUNDS {
        until_local(&link.proxied, || shop(db, 1)).await;
        link.proxy.hold_replies();
        db.commit(1);
        redis::Cmd::del("shop:1").exec(&mut other_client).unwrap();
        link.direct.evict("shop:1").await.unwrap();
        assert_eq!(read_while_held(&link, shop(db, 1)).await, Ok(db.row(1)));
    }
}

#[tokio::test]
async fn a_body_takes_a_copy_without_a_round_trip() {
    #[cached(key = "round:<round>", ttl = LONG)]
    async fn finds_the_shop_at_once(db: &Db, round: u64) -> bool {
        shop(db, 1).now_or_never().is_some()
    }

    let link = Linked::start().await;
    let mut rounds = 0..;
    eventually(async || {
        until_local(&link.direct, || shop(link.db, 1)).await;
        link.direct.scope(finds_the_shop_at_once(link.db, rounds.next().unwrap())).await
    })
    .await;
}

#[tokio::test]
async fn a_reader_whose_replies_lag_never_gets_the_old_value() {
    let link = Linked::start().await;
    let db = link.db;
    for lag in [1, 3, 6, 12, 50] {
        link.proxy.delay_replies(Duration::from_millis(lag));
        until_local(&link.proxied, || shop(db, 1)).await;
        link.direct.scope(save_shop(db, 1)).await.unwrap();
        assert_eq!(link.proxied.scope(shop(db, 1)).await, Ok(db.row(1)));
    }
}

#[tokio::test]
async fn a_reader_whose_link_went_silent_never_gets_the_old_value() {
    let link = Linked::with(patient().timeout(Duration::from_millis(250))).await;
    let db = link.db;
    until_local(&link.proxied, || shop(db, 1)).await;
    link.proxy.go_silent();
    for _ in 0..2 {
        link.direct.scope(save_shop(db, 1)).await.unwrap();
        assert_eq!(soon(link.proxied.scope(shop(db, 1))).await, Ok(db.row(1)));
    }
}

#[tokio::test]
async fn copies_do_not_survive_the_connection_that_missed_their_notices() {
    let link = Linked::start().await;
    let db = link.db;
    until_local(&link.proxied, || shop(db, 1)).await;
    link.proxy.hold_replies();
    link.direct.scope(save_shop(db, 1)).await.unwrap();
    link.proxy.cut();
    link.proxy.restore();
    // The new connection has a lease by the time it serves a copy.
    until_local(&link.proxied, || shop(db, 2)).await;
    assert_eq!(link.proxied.scope(shop(db, 1)).await, Ok(db.row(1)));
}

#[tokio::test]
async fn a_reply_that_an_eviction_overtook_is_not_kept_or_shared() {
    let link = Linked::start().await;
    let db = link.db;
    until_local(&link.proxied, || shop(db, 0)).await;
    link.direct.scope(shop(db, 1)).await.unwrap();

    link.proxy.hold_replies();
    let early = start(&link.proxied, shop(db, 1));
    sleep(PUSH_TIME).await;
    link.direct.scope(save_shop(db, 1)).await.unwrap();
    let late = start(&link.proxied, shop(db, 1));
    sleep(PUSH_TIME).await;
    link.proxy.restore();

    early.await.unwrap();
    assert_eq!(late.await, Ok(db.row(1)));
    assert_eq!(link.proxied.scope(shop(db, 1)).await, Ok(db.row(1)));
}

#[tokio::test]
async fn a_reader_whose_runtime_was_blocked_never_gets_the_old_value() {
    let (server, db) = (Server::start(), Db::leaked());
    let cache = connected(patient().redis(server.url()).unwrap()).await;
    for _ in 0..5 {
        until_local(&cache, || shop(db, 1)).await;
        db.commit(1);
        server.run(&["DEL", "shop:1"]);
        std::thread::sleep(PUSH_TIME);
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
    }
}

#[tokio::test]
async fn hits_do_not_go_on_reading_a_demoted_primary() {
    let link = Linked::start().await;
    for _ in 0..300 {
        link.proxied.scope(remote_shop(link.db, 1)).await.unwrap();
    }
    // A primary that never answers, so the replica keeps its data.
    let primary = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = primary.local_addr().unwrap().port().to_string();
    link.server.run(&["REPLICAOF", "127.0.0.1", &port]);
    let new = link.db.commit(1);
    sleep(PUSH_TIME).await;
    assert_eq!(link.proxied.scope(remote_shop(link.db, 1)).await, Ok(Some(new)));
}
