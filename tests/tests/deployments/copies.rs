//! Local copies on every deployment: they cost no command, and a write or a `DEL` reaches them.

use std::time::{Duration, Instant};

use cache_runtime::{Builder, Cache};
use cache_tests::deployment::{Deployment, RECORD, Topology};
use cache_tests::shops::{save_shop, shop, until_local};
use cache_tests::{Db, Proxy, Server, connected, eventually, on_each};
use futures_util::FutureExt;
use tokio::time::sleep;

on_each! {
    rare_calls_are_local_hits: plain, sentinel, cluster, sharded;
    a_plain_del_evicts_everywhere: plain, sentinel, cluster, sharded, no_tracking, no_resp3;
    a_holder_that_is_cut_off_serves_nothing_stale: server, sentinel, cluster;
    a_lost_record_is_not_taken_for_an_empty_one: server, cluster;
}

/// Longer than a lease.
const RARELY: Duration = Duration::from_millis(400);

/// Other tests may share the cluster, and their commands must not count.
fn builder() -> Builder {
    Cache::builder().prefix("free:")
}

/// Waits for four calls in a row, `gap` apart, that neither wait nor send a command. A busy machine
/// may break a run, but cannot make one.
async fn until_free(cache: &Cache, db: &Db, servers: &[Server], gap: Duration) {
    eventually(async || {
        until_local(cache, || shop(db, 1)).await;
        let monitors: Vec<_> = servers.iter().map(Server::monitor).collect();
        for _ in 0..4 {
            sleep(gap).await;
            if cache.scope(shop(db, 1)).now_or_never() != Some(Ok(db.row(1))) {
                return false;
            }
        }
        monitors.into_iter().all(|monitor| monitor.sent_with("free:shop:1").is_empty())
    })
    .await;
}

async fn rare_calls_are_local_hits(name: &str) {
    let (deployment, db) = (Deployment::start(name), Db::leaked());
    let cache = connected(deployment.cache(builder())).await;
    until_free(&cache, db, deployment.servers(), RARELY).await;
}

#[tokio::test]
async fn a_hot_key_is_a_local_hit_without_tracking() {
    let (deployment, db) = (Deployment::start("no-tracking"), Db::leaked());
    let cache = connected(deployment.cache(builder())).await;
    until_free(&cache, db, deployment.servers(), Duration::from_millis(50)).await;
}

#[tokio::test]
async fn calls_over_a_slow_link_are_local_hits() {
    let (servers, db) = ([Server::start()], Db::leaked());
    let link = Proxy::to(servers[0].port());
    link.delay_replies(Duration::from_millis(40));
    let cache = connected(builder().redis(link.url()).unwrap()).await;
    until_free(&cache, db, &servers, RARELY).await;
}

/// Has another client delete the key of a row that `caches` hold copies of.
async fn assert_del_evicts(caches: &[Cache], db: &Db, id: u64, delete: impl FnOnce() -> u64) {
    for cache in caches {
        until_local(cache, || shop(db, id)).await;
    }
    db.commit(id);
    assert_eq!(delete(), 1);
    let deleted = Instant::now();
    for cache in caches {
        eventually(async || cache.scope(shop(db, id)).await == Ok(db.row(id))).await;
    }
    assert!(deleted.elapsed() < Duration::from_secs(3), "{:?}", deleted.elapsed());
}

async fn a_plain_del_evicts_everywhere(name: &str) {
    let (deployment, db) = (Deployment::start(name), Db::leaked());
    let build = || connected(deployment.cache(Cache::builder().prefix("del:")));
    let caches = [build().await, build().await];
    let rows = if name == "cluster" { 0..12 } else { 0..1 };
    for id in rows {
        let delete = || deployment.query(&["DEL", &format!("del:shop:{id}")]);
        assert_del_evicts(&caches, db, id, delete).await;
    }
}

#[tokio::test]
async fn a_plain_del_evicts_after_a_slot_has_moved_or_failed_over() {
    let (mut topology, db) = (Topology::start("cluster"), Db::leaked());
    let caches = [connected(topology.address().cache(Cache::builder())).await];
    let delete = |topology: &Topology| topology.primary_of("shop:1").query(&["DEL", "shop:1"]);
    until_local(&caches[0], || shop(db, 1)).await;
    topology.move_slots(&["shop:1".into()], async {}).await;
    assert_del_evicts(&caches, db, 1, || delete(&topology)).await;

    until_local(&caches[0], || shop(db, 1)).await;
    let shard = topology.shard_of("shop:1");
    topology.await_replica(shard);
    topology.fail_over(shard);
    assert_del_evicts(&caches, db, 1, || delete(&topology)).await;
}

async fn a_holder_that_is_cut_off_serves_nothing_stale(name: &str) {
    let (topology, db) = (Topology::start(name), Db::leaked());
    let writer = connected(topology.address().cache(Cache::builder())).await;
    // With `hold_replies` its renewals still arrive.
    for cut_off in [Proxy::go_silent, Proxy::hold_replies, Proxy::refuse, Proxy::abandon] {
        let links = topology.links();
        let holder = connected(links.address.cache(Cache::builder())).await;
        until_local(&holder, || shop(db, 1)).await;
        links.each(cut_off);
        let began = Instant::now();
        writer.scope(save_shop(db, 1)).await.unwrap();
        assert_eq!(holder.scope(shop(db, 1)).await, Ok(db.row(1)));
        // These would take ten seconds if each waited for a lease.
        for _ in 0..40 {
            writer.scope(save_shop(db, 1)).await.unwrap();
        }
        assert!(began.elapsed() < Duration::from_secs(4), "{:?}", began.elapsed());
        links.each(Proxy::restore);
        assert_eq!(holder.scope(shop(db, 1)).await, Ok(db.row(1)));
    }
}

/// The holder hears nothing, so it serves until its lease ends. No record lists it any more.
async fn a_lost_record_is_not_taken_for_an_empty_one(name: &str) {
    let (topology, db) = (Topology::start(name), Db::leaked());
    let links = topology.links();
    let holder = connected(links.address.cache(Cache::builder())).await;
    let writer = connected(topology.address().cache(Cache::builder())).await;
    for loss in [&["DEL", RECORD][..], &["FLUSHALL"]] {
        until_local(&holder, || shop(db, 1)).await;
        assert!(topology.primary_of(RECORD).query::<bool>(&["EXISTS", RECORD]));
        links.each(Proxy::go_silent);
        topology.primary_of(RECORD).run(loss);
        writer.scope(save_shop(db, 1)).await.unwrap();
        assert_eq!(holder.scope(shop(db, 1)).await, Ok(db.row(1)), "{loss:?}");
        links.each(Proxy::restore);

        // Now it does hear, and the new record numbers its notices afresh.
        for _ in 0..3 {
            until_local(&holder, || shop(db, 1)).await;
            topology.primary_of(RECORD).run(loss);
            writer.scope(save_shop(db, 1)).await.unwrap();
            assert_eq!(holder.scope(shop(db, 1)).await, Ok(db.row(1)), "{loss:?}");
        }
    }
}
