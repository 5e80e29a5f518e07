//! A primary that comes back, or is replaced, without some of the evictions that it confirmed.

use std::time::Duration;

use cache_runtime::Cache;
use cache_tests::filtered::{self, KNOWN, NEW};
use cache_tests::shops::ids;
use cache_tests::{eventually, on_each};
use tokio::time::sleep;

use crate::scene::{Scene, exit};

on_each! {
    a_snapshot_undoes_no_eviction: server, sentinel, cluster, cluster_elsewhere;
    a_snapshot_undoes_no_eviction_of_a_process_that_is_gone: server, cluster_elsewhere;
    a_snapshot_hides_no_row_behind_a_filter: server, cluster;
    a_forced_failover_undoes_no_eviction_and_stays_warm: sentinel, cluster, cluster_elsewhere;
    a_killed_primary_loses_no_eviction_and_stays_warm: sentinel, cluster, cluster_elsewhere;
    a_reader_repeats_the_evictions_of_a_writer_that_is_gone: sentinel, cluster_elsewhere;
    a_failover_that_nobody_lived_through_undoes_no_eviction: sentinel, cluster_elsewhere;
    a_process_that_came_after_the_writes_does_not_vouch_for_them: sentinel, cluster_elsewhere;
    a_failover_hides_no_row_behind_a_filter: sentinel, cluster;
    a_failover_that_undoes_a_rebuild_hides_no_row: sentinel;
    a_failover_undoes_no_clear: sentinel, cluster;
}

/// The key of the filter in [`filtered`].
const FILTER: &str = "%bloom:{shops}";

async fn a_snapshot_undoes_no_eviction(name: &str) {
    let mut scene = Scene::start(name);
    let (writer, reader) = (scene.warm_cache().await, scene.warm_cache().await);
    scene.topology.primaries()[scene.shard].run(&["SAVE"]);
    // The second restart brings back the same snapshot, which knows nothing of the first.
    for _ in 0..2 {
        scene.write(&writer).await;
        scene.topology.restart(scene.shard);
        scene.assert_current_until_settled(&[&reader, &writer]).await;
    }
}

async fn a_snapshot_undoes_no_eviction_of_a_process_that_is_gone(name: &str) {
    let mut scene = Scene::start(name);
    let writer = scene.warm_cache().await;
    scene.topology.primaries()[scene.shard].run(&["SAVE"]);
    scene.write(&writer).await;
    exit(writer).await;
    scene.topology.restart(scene.shard);
    // Its first call does not wait for `ready`.
    let newcomer = scene.topology.address().cache(Cache::builder());
    scene.assert_current(&newcomer).await;
    scene.assert_current_until_settled(&[&newcomer]).await;
}

async fn a_snapshot_hides_no_row_behind_a_filter(name: &str) {
    let mut scene = Scene::start(name);
    let (writer, shard) = (scene.warm_cache().await, scene.topology.shard_of(FILTER));
    filtered::rebuild(&writer, KNOWN).await;
    scene.topology.primaries()[shard].run(&["SAVE"]);
    writer.scope(filtered::insert_shops(scene.db, ids(NEW))).await.unwrap();
    exit(writer).await;
    scene.topology.restart(shard);

    let reader = scene.cache().await;
    assert_no_row_is_hidden(&scene, &reader).await;
    filtered::rebuild(&reader, KNOWN).await;
    assert!(filtered::rejects(&reader).await);
}

async fn a_failover_hides_no_row_behind_a_filter(name: &str) {
    let mut scene = Scene::start(name);
    let (writer, reader) = (scene.warm_cache().await, scene.warm_cache().await);
    let shard = scene.topology.shard_of(FILTER);
    filtered::rebuild(&writer, KNOWN).await;
    scene.topology.stop_replication(shard);
    writer.scope(filtered::insert_shops(scene.db, ids(NEW))).await.unwrap();
    exit(writer).await;
    scene.topology.kill(shard);
    scene.topology.fail_over(shard);
    assert_no_row_is_hidden(&scene, &reader).await;
}

async fn a_failover_that_undoes_a_rebuild_hides_no_row(name: &str) {
    let mut scene = Scene::start(name);
    let cache = scene.warm_cache().await;
    filtered::rebuild(&cache, KNOWN).await;
    scene.topology.stop_replication(scene.shard);
    for id in NEW {
        scene.db.commit(id);
    }
    filtered::rebuild(&cache, NEW).await;
    scene.topology.kill(scene.shard);
    scene.topology.fail_over(scene.shard);
    assert_no_row_is_hidden(&scene, &cache).await;
}

async fn a_failover_undoes_no_clear(name: &str) {
    let mut scene = Scene::start(name);
    let (writer, reader) = (scene.warm_cache().await, scene.warm_cache().await);
    scene.topology.stop_replication(scene.shard);
    scene.write_and_clear(&writer).await;
    exit(writer).await;
    scene.topology.fail_over(scene.shard);
    scene.assert_current_until_settled(&[&reader]).await;
}

#[tokio::test]
async fn a_process_that_slept_through_a_clear_does_not_undo_it_while_the_record_is_down() {
    let mut scene = Scene::start("cluster");
    let writer = scene.warm_cache().await;
    // It has read the record, and takes no lease that would keep it informed.
    let sleeper = scene.topology.address().cache(Cache::builder().local_bytes(0));
    scene.warm(&sleeper).await;
    scene.write_and_clear(&writer).await;
    scene.topology.kill(scene.shard);
    // Past the pause that follows an outage.
    for _ in 0..30 {
        scene.assert_current(&sleeper).await;
        sleep(Duration::from_millis(100)).await;
    }
}

/// Asks at once, and for other rows when caching has resumed.
async fn assert_no_row_is_hidden(scene: &Scene, cache: &Cache) {
    let middle = NEW.start.midpoint(NEW.end);
    filtered::assert_visible(cache, scene.db, NEW.start..middle).await;
    eventually(async || scene.is_caching(cache).await).await;
    filtered::assert_visible(cache, scene.db, middle..NEW.end).await;
}

async fn a_forced_failover_undoes_no_eviction_and_stays_warm(name: &str) {
    let mut scene = Scene::start(name);
    let (writer, reader) = (scene.warm_cache().await, scene.warm_cache().await);
    // The second leads back to a server that the caches have trusted before.
    for _ in 0..2 {
        scene.warm(&reader).await;
        scene.topology.stop_replication(scene.shard);
        scene.write(&writer).await;
        scene.topology.fail_over(scene.shard);
        scene.assert_current_and_warm(&[&reader, &writer]).await;
        scene.topology.rejoin(scene.shard);
    }
}

async fn a_killed_primary_loses_no_eviction_and_stays_warm(name: &str) {
    let mut scene = Scene::start(name);
    let (writer, reader) = (scene.warm_cache().await, scene.warm_cache().await);
    scene.topology.await_replica(scene.shard);
    scene.topology.kill(scene.shard);
    scene.write(&writer).await;
    scene.assert_current(&reader).await;
    scene.topology.fail_over(scene.shard);
    // The writer makes no call that would hurry its queue.
    scene.assert_current_and_warm(&[&reader]).await;
}

async fn a_reader_repeats_the_evictions_of_a_writer_that_is_gone(name: &str) {
    let mut scene = Scene::start(name);
    let (writer, reader) = (scene.warm_cache().await, scene.warm_cache().await);
    scene.topology.stop_replication(scene.shard);
    scene.write(&writer).await;
    exit(writer).await;
    scene.topology.kill(scene.shard);
    scene.topology.fail_over(scene.shard);
    scene.assert_current_and_warm(&[&reader]).await;
}

/// Leaves a replica that lacks evictions, and no process that knows which.
async fn lose_evictions(scene: &Scene) {
    let writer = scene.warm_cache().await;
    scene.topology.stop_replication(scene.shard);
    scene.write(&writer).await;
    exit(writer).await;
}

async fn a_failover_that_nobody_lived_through_undoes_no_eviction(name: &str) {
    let mut scene = Scene::start(name);
    lose_evictions(&scene).await;
    scene.topology.kill(scene.shard);
    scene.topology.fail_over(scene.shard);
    scene.assert_current_until_settled(&[&scene.cache().await]).await;
}

async fn a_process_that_came_after_the_writes_does_not_vouch_for_them(name: &str) {
    let mut scene = Scene::start(name);
    lose_evictions(&scene).await;
    let latecomer = scene.warm_cache().await;
    scene.topology.kill(scene.shard);
    scene.topology.fail_over(scene.shard);
    scene.assert_current_until_settled(&[&latecomer]).await;
}

#[tokio::test]
async fn a_lost_record_does_not_end_the_doubt_about_a_restored_filter() {
    let mut scene = Scene::start("server");
    let writer = scene.warm_cache().await;
    filtered::rebuild(&writer, KNOWN).await;
    scene.topology.primaries()[0].run(&["SAVE"]);
    writer.scope(filtered::insert_shops(scene.db, ids(NEW))).await.unwrap();
    scene.topology.restart(0);
    scene.assert_current_until_settled(&[&writer]).await;
    exit(writer).await;
    scene.topology.primaries()[0].run(&["DEL", "%leases"]);
    assert_no_row_is_hidden(&scene, &scene.cache().await).await;
}
