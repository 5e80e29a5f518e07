//! Links that break, and changes to the servers that lose nothing and so must cost nothing.

use std::time::{Duration, Instant};

use cache_runtime::Cache;
use cache_tests::deployment::{RECORD, Topology, replica_of};
use cache_tests::shops::{save_shop, shop, until_local};
use cache_tests::{Db, Proxy, Server, connected, eventually, on_each};
use tokio::time::sleep;

use crate::scene::Scene;
use crate::tour::until_delivered;

on_each! {
    readers_wait_for_queued_evictions_after_a_refusal: server, sentinel, cluster;
    readers_wait_for_queued_evictions_after_a_silence: server, cluster;
    a_reconnect_stays_warm: server, sentinel, cluster;
}

async fn readers_wait_for_queued_evictions_after_a_refusal(name: &str) {
    outlast(name, Proxy::refuse).await;
}

async fn readers_wait_for_queued_evictions_after_a_silence(name: &str) {
    outlast(name, Proxy::go_silent).await;
}

/// Every link is down for two seconds, and the writer's is the last to return.
async fn outlast(name: &str, outage: fn(&Proxy)) {
    let scene = Scene::start(name);
    let links = [(); 2].map(|()| scene.topology.links());
    let [reader, writer] = links.each_ref().map(|links| links.address.cache(Cache::builder()));
    for cache in [&reader, &writer] {
        scene.warm(cache).await;
    }
    for links in &links {
        links.each(outage);
    }
    tokio::join!(scene.write(&writer), sleep(Duration::from_secs(2)));
    assert_ne!(writer.stats().queued_evictions, 0);
    scene.assert_current(&reader).await;

    links[0].each(Proxy::restore);
    let follow = async {
        // No longer than two processes' attempts to reconnect can be apart.
        sleep(Duration::from_millis(300)).await;
        links[1].each(Proxy::restore);
    };
    let readers = [&reader];
    tokio::join!(follow, scene.assert_current_and_warm(&readers));
}

async fn a_reconnect_stays_warm(name: &str) {
    let scene = Scene::start(name);
    let links = scene.topology.links();
    let (reader, writer) = (links.address.cache(Cache::builder()), scene.warm_cache().await);
    scene.warm(&reader).await;
    links.each(Proxy::cut);
    scene.write(&writer).await;
    scene.assert_current_and_warm(&[&reader, &writer]).await;
    until_local(&reader, || shop(scene.db, 1)).await;
}

#[tokio::test]
async fn a_half_open_link_to_one_node_is_replaced() {
    let scene = Scene::start("cluster-elsewhere");
    let links = scene.topology.links();
    let cache = links.address.cache(Cache::builder());
    scene.warm(&cache).await;
    links.to(&scene.topology.primaries()[scene.shard]).abandon();
    scene.write(&cache).await;
    scene.assert_current_and_warm(&[&cache]).await;
    until_delivered(&cache).await;
}

#[tokio::test]
async fn a_write_to_a_frozen_node_still_waits_for_the_holders() {
    let (topology, db) = (Topology::start("cluster"), Db::leaked());
    let shard = |id: &u64| topology.shard_of(&format!("shop:{id}"));
    let id = (0..100).find(|id| shard(id) != topology.shard_of(RECORD)).unwrap();
    let links = topology.links();
    let holder = connected(links.address.cache(Cache::builder())).await;
    let writer = connected(topology.address().cache(Cache::builder())).await;
    links.each(|link| link.delay_replies(Duration::from_millis(30)));
    until_local(&holder, || shop(db, id)).await;
    topology.primaries()[shard(&id)].freeze();
    writer.scope(save_shop(db, id)).await.unwrap();
    assert_eq!(holder.scope(shop(db, id)).await, Ok(db.row(id)));
}

#[tokio::test]
async fn a_new_replica_stays_warm() {
    // A first replica changes the primary's replication id, though nothing is lost.
    let (server, db) = (Server::start(), Db::leaked());
    let build = || connected(Cache::redis(server.url()).unwrap());
    let cache = build().await;
    until_local(&cache, || shop(db, 1)).await;
    let _replica = replica_of(&server);
    server.run(&["CLIENT", "KILL", "TYPE", "normal"]);

    let failing = Db::leaked();
    failing.loads.set_failing(true);
    for cache in [build().await, cache] {
        until_local(&cache, || shop(db, 2)).await;
        eventually(async || cache.scope(shop(failing, 1)).await == Ok(db.row(1))).await;
    }
}

#[tokio::test]
async fn moved_slots_stay_warm_though_one_holds_the_record() {
    let mut scene = Scene::start("cluster");
    let (writer, reader) = (scene.warm_cache().await, scene.warm_cache().await);
    let mut keys = Vec::from([RECORD, "%tag:city:0", "%tag:city:1"].map(String::from));
    keys.extend((0..200).step_by(10).map(|id| format!("shop:{id}")));
    scene.topology.move_slots(&keys, async {}).await;
    scene.write(&writer).await;
    scene.assert_current_and_warm(&[&reader, &writer]).await;
    until_local(&reader, || shop(scene.db, 0)).await;
}

/// The proxy stands in for DNS: open connections stay where they are.
#[tokio::test]
async fn a_name_that_has_moved_is_followed_though_the_old_primary_takes_writes() {
    let (old, db) = (Server::start(), Db::leaked());
    let (new, name) = (replica_of(&old), Proxy::to(old.port()));
    let build = || connected(Cache::redis(name.url()).unwrap());
    let here = build().await;
    until_local(&here, || shop(db, 1)).await;
    until_local(&here, || shop(db, 2)).await;
    eventually(async || new.query(&["EXISTS", "shop:2"])).await;
    new.run(&["REPLICAOF", "NO", "ONE"]);
    name.redirect(new.port());
    let moved = Instant::now();

    // Each server misses one of these.
    let there = build().await;
    there.scope(save_shop(db, 1)).await.unwrap();
    here.scope(save_shop(db, 2)).await.unwrap();
    while here.scope(shop(db, 1)).await != Ok(db.row(1)) {
        assert!(moved.elapsed() < Duration::from_secs(30), "still on the old primary");
        sleep(Duration::from_millis(50)).await;
    }
    until_local(&here, || shop(db, 1)).await;
    for (cache, id) in [(&here, 1), (&here, 2), (&there, 1), (&there, 2)] {
        assert_eq!(cache.scope(shop(db, id)).await, Ok(db.row(id)));
    }
    old.run(&["SET", "still", "a primary"]);
}
