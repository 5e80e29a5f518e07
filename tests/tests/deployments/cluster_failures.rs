//! Cluster nodes that die or hang under load.

use std::time::{Duration, Instant};

use cache_runtime::{Cache, Error, Mode};
use cache_tests::deployment::{Cluster, RECORD};
use cache_tests::shops::{ids, shop, shops};
use cache_tests::{Db, Logs, connected, eventually, in_own_process, patient, soon};

use crate::tour::until_delivered;
use crate::traffic::{Traffic, assert_recovered};

/// Never the first node, which the tests ask about slots.
const VICTIM: usize = 1;

/// Rows that the traffic leaves alone, and whose entries the victim holds or does not hold.
/// It holds none of their versions, which an eviction needs too.
fn rows(cluster: &Cluster, on_victim: bool) -> &'static [u64] {
    let holds = |key: String| cluster.first_owner(&key) == VICTIM;
    let is_wanted =
        |id: &u64| holds(format!("shop:{id}")) == on_victim && !holds(format!("%key:shop:{id}"));
    ids((10_000..).filter(is_wanted).take(10))
}

/// Waits until a call needs no load.
async fn until_cached(cache: &Cache, rows: &[u64]) {
    let db = Db::leaked();
    eventually(async || {
        let loads = db.loads.count();
        assert_eq!(cache.scope(shops(db, rows)).await, Ok(db.rows(rows)));
        db.loads.count() == loads
    })
    .await;
}

async fn follows_under_load(fail: impl FnOnce(&mut Cluster, usize)) {
    let (mut cluster, db) = (Cluster::start(), Db::leaked());
    let replica = cluster.add_replica(VICTIM);
    let orphans = rows(&cluster, true);
    let build = || connected(Cache::builder().cluster(cluster.urls()).unwrap());
    let caches = [build().await, build().await];
    let traffic = Traffic::start(db, &caches).await;

    fail(&mut cluster, replica);
    let role = || cluster.nodes[replica].query::<String>(&["INFO", "replication"]);
    eventually(async || role().contains("role:master")).await;
    let promoted = Instant::now();
    for cache in &caches {
        until_cached(cache, orphans).await;
    }
    println!("followed in {:?}", promoted.elapsed());
    let report = traffic.stop().await;
    assert_eq!(report.stale_reads, 0, "{report:?}");
    for cache in &caches {
        until_delivered(cache).await;
    }
    assert_recovered(db, &caches).await;
}

#[tokio::test]
async fn a_killed_node_is_replaced_under_load() {
    follows_under_load(|cluster, _| {
        cluster.set_node_timeout(2000);
        cluster.nodes[VICTIM].kill();
    })
    .await;
}

/// No connection closes and no node redirects, so only the timeouts tell.
#[tokio::test]
async fn a_frozen_node_is_replaced_under_load() {
    follows_under_load(|cluster, replica| {
        cluster.nodes[VICTIM].freeze();
        cluster.nodes[replica].run(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
    })
    .await;
}

#[tokio::test]
async fn a_planned_failover_is_followed_under_load() {
    follows_under_load(|cluster, replica| {
        cluster.nodes[replica].run(&["CLUSTER", "FAILOVER"]);
    })
    .await;
}

#[test]
fn a_dead_node_costs_only_its_own_keys_and_few_log_events() {
    let test = async {
        let (mut cluster, db) = (Cluster::start(), Db::leaked());
        let (lost, kept) = (rows(&cluster, true), rows(&cluster, false));
        let cache = connected(patient().cluster(cluster.urls()).unwrap()).await;
        until_cached(&cache, kept).await;
        let (logs, began) = (Logs::capture(), Instant::now());
        cluster.nodes[VICTIM].kill();
        // Any loss of a connection makes every read skip the cache for a moment.
        for &id in lost {
            cache.scope(shop(db, id)).await.unwrap();
        }
        until_cached(&cache, kept).await;

        for &id in lost.iter().cycle().take(200) {
            assert_eq!(cache.scope(shop(db, id)).await, Ok(db.row(id)));
            cache.scope(shops(db, kept)).await.unwrap();
            assert_eq!(db.queries().last().unwrap(), &[id]);
            assert_eq!(cache.stats().mode, Mode::Tracking);
        }
        cache.evict(format!("shop:{}", kept[0])).await.unwrap();
        cache.evict(format!("shop:{}", lost[0])).await.unwrap_err();
        let ours = logs.warnings("cache_runtime");
        assert_eq!(ours.len(), 2, "{ours:#?}");
        // The cluster client logs each of its attempts, so it must not get one for every call.
        let attempts = logs.warnings("slot refresh").len() as u64;
        assert!(attempts < 20 * (3 + began.elapsed().as_secs()), "{attempts}");

        cluster.nodes[VICTIM].restart();
        until_delivered(&cache).await;
    };
    in_own_process(|| tokio::runtime::Runtime::new().unwrap().block_on(test));
}

#[tokio::test]
async fn calls_stop_waiting_for_a_frozen_node_until_it_is_back() {
    let (cluster, db) = (Cluster::start(), Db::leaked());
    let (lost, kept) = (rows(&cluster, true), rows(&cluster, false));
    let cache = connected(Cache::builder().cluster(cluster.urls()).unwrap()).await;
    cluster.nodes[VICTIM].freeze();
    // These would take minutes if each waited out the timeout.
    soon(async {
        for &id in lost.iter().cycle().take(500) {
            assert_eq!(cache.scope(shop(db, id)).await, Ok(db.row(id)));
        }
    })
    .await;
    until_cached(&cache, kept).await;
    cluster.nodes[VICTIM].thaw();
    until_cached(&cache, lost).await;
}

#[tokio::test]
async fn a_process_can_start_while_a_node_is_frozen() {
    let cluster = Cluster::start();
    let kept = rows(&cluster, false);
    assert_ne!(cluster.first_owner(RECORD), VICTIM);
    cluster.nodes[VICTIM].freeze();
    let builder = Cache::builder().timeout(Duration::from_millis(1500));
    until_cached(&builder.cluster(cluster.urls()).unwrap(), kept).await;
}

/// Other processes go on reading from the healthy nodes, so an eviction that waited would leave them stale.
#[tokio::test]
async fn a_node_that_says_the_cluster_is_down_holds_up_no_eviction_elsewhere() {
    let (cluster, db) = (Cluster::start(), Db::leaked());
    let (lost, kept) = (rows(&cluster, true), rows(&cluster, false));
    let cache = connected(patient().cluster(cluster.urls()).unwrap()).await;
    say_cluster_is_down(&cluster, VICTIM).await;
    for (&lost, kept) in lost.iter().zip(kept) {
        assert_eq!(cache.scope(shop(db, lost)).await, Ok(db.row(lost)));
        cache.evict(format!("shop:{kept}")).await.unwrap();
    }
    until_cached(&cache, kept).await;
}

#[tokio::test]
async fn a_cluster_that_is_down_on_every_node_is_unavailable() {
    let (cluster, db) = (Cluster::start(), Db::leaked());
    let cache = connected(Cache::builder().cluster(cluster.urls()).unwrap()).await;
    for place in 0..cluster.nodes.len() {
        say_cluster_is_down(&cluster, place).await;
    }
    eventually(async || {
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
        matches!(cache.ready().await, Err(Error::Unavailable(cause))
            if cache.stats().mode == Mode::Unavailable && cause.to_string().contains("cluster is down"))
    })
    .await;
}

/// A restarted primary says so for two seconds, and one that lacks a slot for good.
async fn say_cluster_is_down(cluster: &Cluster, place: usize) {
    let node = &cluster.nodes[place];
    node.run(&["CLUSTER", "DELSLOTS", &Cluster::first_slots(place).start.to_string()]);
    eventually(async || node.query::<String>(&["CLUSTER", "INFO"]).contains("state:fail")).await;
}

#[tokio::test]
async fn a_process_that_starts_while_any_one_node_is_dead_evicts_from_the_others() {
    for dead in 0..3 {
        let mut cluster = Cluster::start();
        let key =
            (0..99).map(|id| format!("shop:{id}")).find(|key| cluster.first_owner(key) != dead);
        let (key, urls) = (key.unwrap(), cluster.urls());
        let owner = cluster.first_owner(&key);
        cluster.nodes[owner].run(&["SET", &key, "old"]);
        cluster.nodes[dead].kill();
        let cache = Cache::builder().cluster(urls).unwrap();
        // Without the record's node it counts as unconfirmed, and stays queued.
        _ = cache.evict(&key).await;
        let entry = || cluster.nodes[owner].query::<Option<Vec<u8>>>(&["GET", &key]);
        eventually(async || entry().as_deref() != Some(b"old")).await;
    }
}

#[tokio::test]
async fn a_slot_that_has_left_a_node_does_not_fail_with_it() {
    let (mut cluster, db) = (Cluster::start(), Db::leaked());
    let (moved, lost) = rows(&cluster, true).split_at(1);
    let cache = connected(Cache::builder().cluster(cluster.urls()).unwrap()).await;
    let slot = cluster.slot(&format!("shop:{}", moved[0]));
    cluster.begin_move(slot, VICTIM, 0);
    cluster.finish_move(slot, VICTIM, 0);
    cluster.nodes[VICTIM].kill();
    for &id in lost {
        assert_eq!(cache.scope(shop(db, id)).await, Ok(db.row(id)));
    }
    until_cached(&cache, moved).await;
    cache.evict(format!("shop:{}", moved[0])).await.unwrap();
}

#[tokio::test]
async fn the_breaker_opens_when_every_node_is_gone_and_closes_when_they_return() {
    let (mut cluster, db) = (Cluster::start(), Db::leaked());
    let cache = connected(Cache::builder().cluster(cluster.urls()).unwrap()).await;
    for node in &mut cluster.nodes {
        node.kill();
    }
    eventually(async || {
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
        cache.stats().mode == Mode::Unavailable
    })
    .await;
    for node in &mut cluster.nodes {
        node.restart();
    }
    until_cached(&cache, ids(0..20)).await;
}
