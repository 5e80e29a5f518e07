//! Keys that are spread over a cluster, and slots that move.

use std::collections::BTreeSet;

use cache_runtime::{Builder, Cache, Mode, cached};
use cache_tests::deployment::{Cluster, add_user, as_user};
use cache_tests::filtered::{self, KNOWN, NEW};
use cache_tests::shops::{LONG, Many, held, ids, save_shop, shop, shops, stored};
use cache_tests::{Db, PATIENCE, Server, connected, eventually, patient};

use crate::tour::{overflow, refusal, tour, until_delivered};
use crate::traffic::{ROWS, Traffic};

#[cached(
    key = "chain:<id>",
    each(id in ids),
    tags = ["chains", "owner:<owner>"],
    with(owner = id % 10),
    ttl = LONG
)]
async fn chains(db: &Db, ids: &[u64]) -> Many {
    db.load_many(ids).await
}

async fn pair(cluster: &Cluster, builder: Builder) -> [Cache; 2] {
    // One address is enough to find the others.
    let build = |seed: usize| builder.clone().cluster([cluster.nodes[seed].url()]);
    [connected(build(0).unwrap()).await, connected(build(1).unwrap()).await]
}

fn keys(node: &Server, pattern: &str) -> Vec<String> {
    node.query(&["KEYS", pattern])
}

#[tokio::test]
async fn batches_and_tags_span_the_nodes() {
    let (cluster, db, rows) = (Cluster::start(), Db::leaked(), ids(0..600));
    tour(|| patient().prefix("tour:").cluster(cluster.urls()).unwrap()).await;
    let [here, there] = pair(&cluster, patient()).await;
    assert_eq!(here.stats().mode, Mode::Tracking);
    for cache in [&here, &there] {
        assert_eq!(cache.scope(chains(db, rows)).await, Ok(db.rows(rows)));
    }
    assert_eq!(db.loads.count(), 1);
    for node in &cluster.nodes {
        assert!(keys(node, "chain:*").len() > 100);
        assert_ne!(keys(node, "%tag:*"), [""; 0]);
    }

    there.evict_tag("owner:3").await.unwrap();
    here.scope(chains(db, rows)).await.unwrap();
    assert_eq!(db.queries()[1], (3..600).step_by(10).collect::<Vec<_>>());
    there.evict_tag("chains").await.unwrap();
    here.scope(chains(db, rows)).await.unwrap();
    assert_eq!(db.queries()[2], rows);
}

#[tokio::test]
async fn a_reshard_under_load_gives_no_stale_read() {
    let (cluster, db) = (Cluster::start(), Db::leaked());
    // While slots move a release can be lost, so locks must lapse as they usually do.
    let caches = pair(&cluster, Cache::builder().timeout(PATIENCE)).await;
    let names = (0..ROWS).step_by(2).map(|id| format!("shop:{id}"));
    let names = names.chain((0..3).map(|city| format!("%tag:city:{city}")));
    let moves = names.map(|key| (cluster.slot(&key), cluster.first_owner(&key)));
    let moves = Vec::from_iter(moves.collect::<BTreeSet<_>>());

    let traffic = Traffic::start(db, &caches).await;
    for moves in moves.chunks(60) {
        for (slot, from) in moves {
            cluster.begin_move(*slot, *from, (from + 1) % 3);
        }
        traffic.flow().await;
        for (slot, from) in moves {
            cluster.finish_move(*slot, *from, (from + 1) % 3);
        }
    }
    let report = traffic.stop().await;
    println!("{report:?}\n{}", caches[0].stats());
    assert_eq!(report.stale_reads, 0);

    for cache in &caches {
        until_delivered(cache).await;
    }
    let rows = ids(0..ROWS);
    assert_eq!(caches[0].scope(shops(db, rows)).await, Ok(db.rows(rows)));
}

#[tokio::test]
async fn a_lock_moves_with_its_slot_and_still_fences() {
    let (cluster, db) = (Cluster::start(), Db::leaked());
    let [here, there] = pair(&cluster, patient()).await;
    for (id, is_evicted) in [(1, false), (2, true)] {
        let key = format!("shop:{id}");
        let (slot, from) = (cluster.slot(&key), cluster.first_owner(&key));
        let (hold, loading) = held(&db.loads, &here, shop(db, id)).await;
        cluster.begin_move(slot, from, (from + 1) % 3);
        cluster.finish_move(slot, from, (from + 1) % 3);
        if is_evicted {
            there.scope(save_shop(db, id)).await.unwrap();
        }
        hold.release();
        loading.await.unwrap();
        assert_eq!(stored(&there, id).await, db.row(id).filter(|_| !is_evicted));
    }
}

/// A filter has several keys, so Redis refuses its script for as long as the slot is moving.
#[tokio::test]
async fn a_filter_whose_slot_moves_hides_no_row() {
    let (cluster, db) = (Cluster::start(), Db::leaked());
    let [here, there] = pair(&cluster, patient()).await;
    filtered::rebuild(&here, KNOWN).await;
    let (slot, from) = (cluster.slot("{shops}"), cluster.first_owner("{shops}"));
    cluster.begin_move(slot, from, (from + 1) % 3);
    here.scope(filtered::insert_shops(db, ids(NEW))).await.unwrap();
    filtered::assert_visible(&there, db, NEW).await;

    cluster.finish_move(slot, from, (from + 1) % 3);
    until_delivered(&here).await;
    there.evict_all(NEW.map(|id| format!("shop:{id}"))).await.unwrap();
    filtered::assert_visible(&there, db, NEW).await;
    // Reads skip the cache for a moment if a redirection has failed.
    eventually(async || filtered::rejects(&there).await).await;
}

#[tokio::test]
async fn an_overflow_clears_the_entries_of_every_node() {
    let (cluster, db, rows) = (Cluster::start(), Db::leaked(), ids(0..200));
    let [there, _] = pair(&cluster, patient()).await;
    there.scope(shops(db, rows)).await.unwrap();
    let here = patient().cluster([as_user(&cluster.nodes[0].url())]).unwrap();
    refusal(here.clone()).await;
    overflow(&here).await;
    for &id in rows {
        db.commit(id);
    }

    for node in &cluster.nodes {
        add_user(node, "allkeys allchannels allcommands");
    }
    until_delivered(&here).await;
    assert_eq!(there.scope(shops(db, rows)).await, Ok(db.rows(rows)));
}

#[tokio::test]
async fn mistaking_a_cluster_for_a_server_or_the_reverse_is_reported() {
    let server = Server::start();
    let cause = refusal(patient().cluster([server.url()]).unwrap()).await;
    assert!(cause.contains("cluster support disabled"), "{cause}");
    for node in &Cluster::start().nodes {
        let cause = refusal(patient().redis(node.url()).unwrap()).await;
        assert!(cause.contains("`cluster`"), "{cause}");
    }
}
