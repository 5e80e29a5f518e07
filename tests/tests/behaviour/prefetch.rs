//! A process gets a new copy of a key that it was using, without a call of its own.

use std::time::{Duration, Instant};

use cache_runtime::Cache;
use cache_tests::deployment::Deployment;
use cache_tests::shops::{
    PUSH_TIME, held, ids, listed_shop, put_shop, save_shop, shop, shops, until_local,
};
use cache_tests::{Db, Linked, connected, eventually, on_each, patient};
use tokio::time::sleep;

on_each! {
    a_value_that_another_process_has_reloaded_is_a_local_hit: plain, cluster;
    so_is_one_that_was_put: plain;
    a_prefetched_copy_is_evicted_by_its_tag: plain, cluster;
}

/// Longer than a prefetch takes to begin.
const QUIET: Duration = Duration::from_millis(100);

/// Has `there` store a new value while `here` had been hitting the old one, until the next call in
/// `here` is a local hit. A busy machine may let a lease lapse, but cannot make a copy.
async fn until_prefetched<F: Future>(
    [here, there]: [&Cache; 2],
    read: impl Fn() -> F,
    replace: impl AsyncFn(),
) {
    let local_hits = || here.stats().templates.values().map(|it| it.local_hits).sum::<u64>();
    eventually(async || {
        until_local(here, &read).await;
        there.scope(replace()).await;
        sleep(QUIET).await;
        let before = local_hits();
        here.scope(read()).await;
        local_hits() > before
    })
    .await;
}

/// Other tests may share the cluster.
async fn pair(deployment: &Deployment) -> [Cache; 2] {
    let builder = patient().prefix(format!("{:08x}:", rand::random::<u32>()));
    let build = || connected(deployment.cache(builder.clone()));
    [build().await, build().await]
}

async fn a_value_that_another_process_has_reloaded_is_a_local_hit(name: &str) {
    let (deployment, db) = (Deployment::start(name), Db::leaked());
    let [here, there] = pair(&deployment).await;
    // Each step lasts long enough to cost a look of its own.
    let slowly = async || {
        let (hold, write) = held(&db.before_commit, &there, save_shop(db, 1)).await;
        sleep(QUIET).await;
        hold.release();
        write.await.unwrap();
        sleep(QUIET).await;
        let (hold, load) = held(&db.loads, &there, shop(db, 1)).await;
        sleep(QUIET).await;
        hold.release();
        load.await.unwrap();
    };
    until_prefetched([&here, &there], || shop(db, 1), slowly).await;
    assert_eq!(here.scope(shop(db, 1)).await, Ok(db.row(1)));
}

async fn so_is_one_that_was_put(name: &str) {
    let (deployment, db) = (Deployment::start(name), Db::leaked());
    let [here, there] = pair(&deployment).await;
    let put = async || _ = put_shop(db, 1).await.unwrap();
    until_prefetched([&here, &there], || shop(db, 1), put).await;
    assert_eq!(here.scope(shop(db, 1)).await, Ok(db.row(1)));
    assert_eq!(db.loads.count(), 1);
}

async fn a_prefetched_copy_is_evicted_by_its_tag(name: &str) {
    let (deployment, db) = (Deployment::start(name), Db::leaked());
    let [here, there] = pair(&deployment).await;
    let reload = async || {
        there.evict("listed:1").await.unwrap();
        listed_shop(db, 1).await.unwrap();
    };
    until_prefetched([&here, &there], || listed_shop(db, 1), reload).await;
    db.commit(1);
    there.evict_tag("city:0").await.unwrap();
    assert_eq!(here.scope(listed_shop(db, 1)).await, Ok(db.row(1)));
}

#[tokio::test]
async fn a_copy_that_was_never_hit_is_not_replaced() {
    let Linked { db, direct, proxied, proxy, .. } = &Linked::start().await;
    direct.scope(shop(db, 1)).await.unwrap();
    proxied.scope(shop(db, 1)).await.unwrap();
    let put = async {
        direct.scope(put_shop(db, 1)).await.unwrap();
        sleep(QUIET).await;
    };
    assert_eq!(proxy.round_trips("shop:", put).await.1, 0);
}

#[tokio::test]
async fn a_process_that_has_shut_down_takes_no_lease_to_prefetch() {
    let Linked { db, direct, proxied, proxy, .. } = &Linked::start().await;
    until_local(proxied, || shop(db, 1)).await;
    proxied.shutdown().await.unwrap();
    let put = async {
        direct.scope(put_shop(db, 1)).await.unwrap();
        sleep(QUIET).await;
    };
    assert_eq!(proxy.round_trips("EVALSHA", put).await.1, 0);
}

#[tokio::test]
async fn a_mass_eviction_starts_only_a_few_hundred_a_second() {
    let Linked { db, proxied, server, .. } = &Linked::start().await;
    let rows = ids(0..5000);
    until_local(proxied, || shops(db, rows)).await;
    proxied.scope(shops(db, rows)).await.unwrap();
    server.reset_commands();
    let began = Instant::now();
    for ids in rows.chunks(200) {
        let keys: Vec<_> = ids.iter().map(|id| format!("shop:{id}")).collect();
        redis::cmd("DEL").arg(keys).exec(&mut server.connect().unwrap()).unwrap();
        sleep(PUSH_TIME).await;
    }
    sleep(QUIET).await;
    let looks = server.commands().get("getrange").copied().unwrap_or(0);
    assert!(looks <= 256 * (1 + began.elapsed().as_secs()), "{looks}");
}
