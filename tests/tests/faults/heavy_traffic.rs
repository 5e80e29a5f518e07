//! Large values and large batches, which share one connection with every other call.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Duration;

use cache_runtime::{Cache, cached};
use cache_tests::deployment::Deployment;
use cache_tests::shops::{LONG, SHOP, SHORT, held, ids, outlive_short, shop, shops};
use cache_tests::{Db, Linked, connected, eventually, patient, soon, start};
use futures_util::future::join_all;
use rand::SeedableRng;
use rand::distr::{Alphanumeric, SampleString};
use rand::rngs::StdRng;

const MIB: usize = 1 << 20;

/// Its repeats lie further apart than LZ4 looks, so it is as large in Redis as it is here.
fn page_text(id: u64, bytes: usize) -> String {
    static NOISE: LazyLock<String> =
        LazyLock::new(|| Alphanumeric.sample_string(&mut StdRng::seed_from_u64(1), 1 << 17));
    let mut text = format!("{id:08}");
    while text.len() < bytes {
        text.push_str(&NOISE[..NOISE.len().min(bytes - text.len())]);
    }
    text
}

#[cached(key = "page:<id>", ttl = LONG, skip(bytes))]
async fn page(db: &Db, id: u64, bytes: usize) -> String {
    _ = db.load(id).await;
    page_text(id, bytes)
}

#[cached(key = "page:<id>", each(id in ids), ttl = LONG, skip(bytes))]
async fn pages(db: &Db, ids: &[u64], bytes: usize) -> HashMap<u64, String> {
    _ = db.load_many(ids).await;
    ids.iter().map(|id| (*id, page_text(*id, bytes))).collect()
}

#[cached(key = "front", strategy = "logical", refresh = "inline", ttl = SHORT, stale = "1h")]
async fn front_page(db: &Db) -> String {
    _ = db.load(0).await;
    page_text(0, MIB)
}

/// Stores `count` pages, and returns a cache with default settings that has seen only small values.
/// From then on Redis closes a connection for which it has to buffer 16 MiB.
async fn warm(deployment: &Deployment, count: u64, bytes: usize) -> Cache {
    let (db, writer) = (Db::leaked(), connected(deployment.cache(patient())).await);
    for ids in ids(0..count).chunks((8 * MIB).div_ceil(bytes)) {
        writer.scope(pages(db, ids, bytes)).await;
    }
    writer.shutdown().await.unwrap();
    for server in deployment.servers() {
        server.run(&["CONFIG", "SET", "client-output-buffer-limit", "normal 16mb 0 0"]);
    }
    let cache = connected(deployment.cache(Cache::builder())).await;
    cache.scope(shops(db, ids(0..1000))).await.unwrap();
    cache
}

async fn a_crowd_reads_warm_pages_without_a_load(deployment: &str) {
    let (deployment, db) = (Deployment::start(deployment), Db::leaked());
    let cache = warm(&deployment, 400, MIB).await;
    let reader = |task: u64| async move {
        for id in [task, task + 200] {
            assert!(page(db, id, MIB).await == page_text(id, MIB));
        }
    };
    join_all((0..200).map(|task| start(&cache, reader(task)))).await;
    assert_eq!(db.loads.count(), 0);
}

#[tokio::test]
async fn a_crowd_reads_large_values_without_a_load() {
    for deployment in ["plain", "no-resp3", "cluster"] {
        a_crowd_reads_warm_pages_without_a_load(deployment).await;
    }
}

#[tokio::test]
async fn a_batch_reads_values_of_any_size_without_a_load() {
    for (count, bytes) in [(10, 4 * MIB), (500, 100_000), (5000, 8000)] {
        let (deployment, db) = (Deployment::start("plain"), Db::leaked());
        let cache = warm(&deployment, count, bytes).await;
        let found = cache.scope(pages(db, ids(0..count), bytes)).await;
        assert!((0..count).all(|id| found[&id] == page_text(id, bytes)));
        assert_eq!(db.loads.count(), 0);
    }
}

/// Lua takes 2 ms for each megabyte that it is handed.
#[tokio::test]
async fn a_refresh_does_not_read_a_large_value_in_a_script() {
    // Without a lease, whose renewals use GETEX too.
    let Linked { db, proxied, server, .. } = &Linked::with(Cache::builder().local_bytes(0)).await;
    proxied.scope(front_page(db)).await;
    outlive_short().await;
    server.reset_commands();
    proxied.scope(front_page(db)).await;
    assert_eq!(db.loads.count(), 2);
    assert_eq!(server.commands().get("getex"), None);
}

#[tokio::test]
async fn a_call_overtakes_a_large_batch_even_for_one_of_its_keys() {
    let Linked { db, proxied, proxy, server, .. } = &Linked::start().await;
    let keys = || server.query::<u64>(&["DBSIZE"]);
    proxy.delay_replies(Duration::from_millis(100));
    let _batch = start(proxied, shops(db, ids(0..100_000)));
    eventually(async || keys() > 0).await;

    soon(proxied.scope(shop(db, 100_000))).await.unwrap();
    soon(proxied.evict("shop:99999")).await.unwrap();
    assert!(keys() < 50_000);
}

#[tokio::test]
async fn a_batch_may_take_longer_than_the_timeout_while_replies_come() {
    let Linked { db, proxied, proxy, .. } = &Linked::with(Cache::builder()).await;
    // Some 20 round trips, one after the other.
    proxy.delay_replies(Duration::from_millis(25));
    proxied.scope(shops(db, ids(0..20_000))).await.unwrap();
    assert_eq!(proxied.stats().template(SHOP).errors, 0);
}

#[tokio::test]
async fn a_cancelled_batch_leaves_no_lock() {
    let Linked { db, proxied, proxy, server, .. } = &Linked::start().await;
    let keys = || server.query::<Vec<String>>(&["KEYS", "shop:*"]).len();
    proxy.hold_replies();
    let batch = start(proxied, shops(db, ids(0..20_000)));
    eventually(async || keys() > 0).await;
    batch.cancel().await;
    proxy.restore();
    proxied.shutdown().await.unwrap();
    eventually(async || keys() == 0).await;
}

#[tokio::test]
async fn a_call_that_overtakes_a_cancelled_batch_does_not_meet_its_lock() {
    let Linked { db, proxied, proxy, server, .. } = &Linked::start().await;
    let (_query, batch) = held(&db.loads, proxied, shops(db, ids(0..20_000))).await;
    proxy.delay_replies(Duration::from_millis(100));
    batch.cancel().await;
    assert_eq!(soon(proxied.scope(shop(db, 19_999))).await, Ok(db.row(19_999)));
    assert_eq!(proxied.stats().template(SHOP).waits, 0);
    assert!(server.query::<u64>(&["DBSIZE"]) > 5000);
}
