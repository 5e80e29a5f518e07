//! Faults that pass, or that concern one key, and what keeps a connection going.

use std::time::{Duration, Instant};

use cache_runtime::{Cache, Error, Mode};
use cache_tests::deployment::add_user;
use cache_tests::shops::{
    PUSH_TIME, SHOP, held, listed_shop, put_shop, save_shop, shop, shops, stored, until_local,
};
use cache_tests::{Logs, connected, eventually, filtered, patient, soon, start};
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::scene::{Scene, alone, assert_current, connections};

#[tokio::test]
async fn a_flush_fences_running_loads_and_drops_copies() {
    let Scene { db, here, server, .. } = &Scene::start().await;
    until_local(here, || shop(db, 1)).await;
    let (hold, loading) = held(&db.loads, here, shop(db, 2)).await;
    db.commit(1);
    db.commit(2);
    server.run(&["FLUSHDB"]);
    sleep(PUSH_TIME).await;
    hold.release();
    loading.await.unwrap();
    assert_current(here, db, 1).await;
    assert_current(here, db, 2).await;
}

#[tokio::test]
async fn a_restart_fences_running_loads() {
    let mut scene = Scene::start().await;
    let (db, cache) = (scene.db, scene.there.clone());
    let (hold, loading) = held(&db.loads, &cache, shop(db, 1)).await;
    scene.server.restart();
    db.commit(1);
    eventually(async || cache.ready().await.is_ok()).await;
    hold.release();
    loading.await.unwrap();
    assert_eq!(stored(&cache, 1).await, None);
}

#[tokio::test]
async fn lost_scripts_cost_no_error() {
    let Scene { db, here, server, .. } = &Scene::start().await;
    let forget = || server.run(&["SCRIPT", "FLUSH"]);
    forget();
    here.scope(shops(db, &[1, 2])).await.unwrap();
    assert_eq!(stored(here, 2).await, db.row(2));
    forget();
    here.evict("shop:2").await.unwrap();
    assert_eq!(stored(here, 2).await, None);
    forget();
    let saved = here.scope(put_shop(db, 3)).await.unwrap();
    assert_eq!(stored(here, 3).await, Some(saved));
    forget();
    filtered::rebuild(here, filtered::KNOWN).await;
    forget();
    assert!(filtered::rejects(here).await);
    assert_eq!(here.stats().template(SHOP).errors, 0);
}

#[tokio::test]
async fn a_redis_that_is_slow_but_within_the_timeout_still_caches() {
    let Scene { db, here, proxy, .. } = &Scene::start().await;
    proxy.delay_replies(Duration::from_millis(30));
    for _ in 0..3 {
        assert_current(here, db, 1).await;
    }
    assert_eq!(db.loads.count(), 1);
}

#[tokio::test]
async fn a_late_reply_reaches_no_other_call_and_leaves_no_lock() {
    let scene = Scene::with(patient().timeout(Duration::from_secs(1))).await;
    let Scene { db, here, there, proxy, .. } = &scene;
    until_local(here, || shop(db, 0)).await;
    there.scope(shops(db, &[1, 2])).await.unwrap();
    proxy.hold_replies();
    let late = soon(here.scope(shops(db, &[1, 3]))).await;
    assert_eq!(late, Ok(db.rows(&[1, 3])));
    let next = start(here, shop(db, 2));
    sleep(PUSH_TIME).await;
    proxy.restore();
    assert_eq!(next.await, Ok(db.row(2)));
    soon(assert_current(there, db, 3)).await;
}

#[tokio::test]
async fn a_connection_that_is_dead_but_open_is_replaced() {
    let Scene { db, here, there, proxy, .. } = &Scene::with(Cache::builder()).await;
    until_local(here, || shop(db, 1)).await;
    proxy.abandon();
    there.scope(save_shop(db, 1)).await.unwrap();
    assert_current(here, db, 1).await;
    until_local(here, || shop(db, 1)).await;
    assert_current(here, db, 1).await;
}

#[tokio::test]
async fn a_crowd_does_not_queue_for_its_timeouts() {
    let Scene { db, here, server, .. } = &Scene::with(Cache::builder()).await;
    server.freeze();
    let calls = (0..5000).map(|id| start(here, shop(db, id)));
    let expected: Vec<_> = (0..5000).map(|id| Ok(db.row(id))).collect();
    assert_eq!(soon(join_all(calls)).await, expected);
}

#[tokio::test]
async fn callers_that_give_up_before_the_timeout_still_open_the_breaker() {
    let Scene { db, here, server, .. } = &Scene::with(Cache::builder()).await;
    server.freeze();
    eventually(async || {
        let call = timeout(Duration::from_millis(20), here.scope(shop(db, 1)));
        call.await.is_ok() && here.stats().mode == Mode::Unavailable
    })
    .await;
}

#[test]
fn one_bad_key_trips_nothing() {
    alone(async {
        let Scene { db, here, server, .. } = &Scene::start().await;
        let logs = Logs::capture();
        server.run(&["LPUSH", "shop:1", "a list"]);
        server.run(&["SET", "shop:2", &"garbage".repeat(100_000)]);
        add_user(server, "resetkeys ~shop:* ~%*");
        until_local(here, || shop(db, 3)).await;
        for _ in 0..20 {
            assert_eq!(here.scope(listed_shop(db, 1)).await, Ok(db.row(1)));
            assert_current(here, db, 1).await;
            assert_current(here, db, 2).await;
        }
        let loads = db.loads.count();
        assert_current(here, db, 3).await;
        assert_eq!(db.loads.count(), loads);
        here.ready().await.unwrap();
        let mut events = logs.warnings("");
        events.retain(|event| !event.contains("another program's data"));
        assert!(matches!(&events[..], [event] if event.contains("NoPerm")), "{events:#?}");
    });
}

#[tokio::test]
async fn ready_fails_if_values_cannot_be_stored_or_evicted() {
    let Scene { here, server, .. } = &Scene::start().await;
    for command in ["mget", "set", "evalsha", "getex", "getrange", "pexpire", "time"] {
        add_user(server, &format!("-{command}"));
        let refused = here.ready().await;
        assert!(matches!(refused, Err(Error::Unavailable(_))), "{command}");
        add_user(server, "allcommands");
        connected(here.clone()).await;
    }
}

#[tokio::test]
async fn attempts_to_reconnect_neither_storm_nor_dry_up() {
    let scene = Scene::start().await;
    let (before, began) = (scene.proxy.connections(), Instant::now());
    scene.cut_off().await;
    // Each attempt makes two connections. Pauses that went on doubling would take minutes.
    eventually(async || {
        assert_current(&scene.here, scene.db, 1).await;
        scene.proxy.connections() > before + 30
    })
    .await;
    assert!(began.elapsed() > Duration::from_secs(1));
}

#[test]
fn a_link_that_keeps_breaking_is_one_warning() {
    alone(async {
        let Scene { db, here, proxy, .. } = &Scene::start().await;
        let logs = Logs::capture();
        for id in 0..5 {
            until_local(here, || shop(db, id)).await;
            let before = proxy.connections();
            proxy.cut();
            eventually(async || proxy.connections() > before && here.ready().await.is_ok()).await;
        }
        let events = logs.warnings("");
        assert!(matches!(&events[..], [event] if event.starts_with("WARN")), "{events:#?}");
    });
}

/// Servers and firewalls close idle connections.
#[tokio::test]
async fn idle_connections_are_kept_alive() {
    let Scene { here, server, .. } = &Scene::start().await;
    eventually(async || connections(server) == 4).await;
    let mut earlier = [0; 2];
    eventually(async || {
        sleep(Duration::from_millis(200)).await;
        let clients: String = server.query(&["CLIENT", "LIST", "TYPE", "normal"]);
        let idle = clients.split(' ').filter_map(|field| field.strip_prefix("idle="));
        let mut have_all_spoken = true;
        for (longest, idle) in earlier.iter_mut().zip(idle) {
            let idle: u64 = idle.parse().unwrap();
            have_all_spoken &= idle < *longest;
            *longest = idle.max(*longest);
        }
        have_all_spoken
    })
    .await;
    assert_eq!(here.stats().mode, Mode::Tracking);
}
