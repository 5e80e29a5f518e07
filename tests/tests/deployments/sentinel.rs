//! Following Sentinel's failovers.

use std::time::{Duration, Instant};

use cache_runtime::{Builder, Cache, Mode};
use cache_tests::deployment::{SERVICE, Sentinel, replica_of};
use cache_tests::shops::{save_shop, shop, until_local};
use cache_tests::{Db, Proxy, Server, connected, eventually, patient, stays_pending};

use crate::tour::{refusal, until_delivered};
use crate::traffic::{Traffic, assert_recovered};

struct Group {
    sentinels: [Sentinel; 3],
    primary: Server,
    replica: Server,
}

impl Group {
    fn start() -> Self {
        let primary = Server::start();
        let replica = replica_of(&primary);
        Self { sentinels: Sentinel::trio(&primary), primary, replica }
    }

    async fn cache(&self, builder: Builder) -> Cache {
        let urls = self.sentinels.iter().map(Sentinel::url);
        connected(builder.sentinel(urls, SERVICE).unwrap()).await
    }

    /// Keeps the Sentinels from demoting the old primary, which then goes on taking writes.
    fn keep_the_primary_ignorant(&self) {
        let user = ["ACL", "SETUSER", "default", "-slaveof", "-replicaof"];
        self.primary.run(&user);
    }
}

/// Waits until what `cache` stores lands on `server`, and not by replication.
async fn until_on(server: &Server, cache: &Cache) {
    let db = Db::leaked();
    eventually(async || {
        let id = rand::random_range(10_000..1_000_000);
        cache.scope(shop(db, id)).await.unwrap();
        let role: String = server.query(&["INFO", "replication"]);
        role.contains("role:master") && server.query(&["EXISTS", &format!("shop:{id}")])
    })
    .await;
}

async fn follows_under_load(fail: impl FnOnce(&mut Group)) {
    let (mut group, db) = (Group::start(), Db::leaked());
    let caches = [group.cache(Cache::builder()).await, group.cache(Cache::builder()).await];
    let traffic = Traffic::start(db, &caches).await;
    fail(&mut group);
    let failed = Instant::now();
    eventually(async || group.sentinels[2].primary_port() == group.replica.port()).await;
    let named = Instant::now();
    for cache in &caches {
        until_on(&group.replica, cache).await;
    }
    println!("named after {:?}, followed in {:?}", named - failed, named.elapsed());
    let report = traffic.stop().await;
    assert_eq!(report.stale_reads, 0, "{report:?}");
    for cache in &caches {
        until_delivered(cache).await;
    }
    assert_recovered(db, &caches).await;
}

#[tokio::test]
async fn a_killed_primary_is_replaced_under_load() {
    follows_under_load(|group| {
        group.sentinels[2].lose_patience();
        group.primary.kill();
    })
    .await;
}

#[tokio::test]
async fn a_frozen_primary_is_replaced_under_load() {
    follows_under_load(|group| {
        group.sentinels[2].lose_patience();
        group.primary.freeze();
    })
    .await;
}

#[tokio::test]
async fn a_planned_failover_is_followed_under_load() {
    follows_under_load(|group| group.sentinels[2].force_failover()).await;
}

#[tokio::test]
async fn a_replaced_primary_is_not_trusted_although_it_still_takes_writes() {
    let (group, db) = (Group::start(), Db::leaked());
    let here = group.cache(patient()).await;
    until_local(&here, || shop(db, 1)).await;
    group.keep_the_primary_ignorant();
    group.sentinels[2].force_failover();

    let there = connected(patient().redis(group.replica.url()).unwrap()).await;
    there.scope(save_shop(db, 1)).await.unwrap();
    until_on(&group.replica, &here).await;
    assert_eq!(here.scope(shop(db, 1)).await, Ok(db.row(1)));
    assert_eq!(here.stats().mode, Mode::Tracking);
    group.primary.run(&["SET", "still", "a primary"]);
}

#[tokio::test]
async fn a_failover_ends_the_attempt_to_reach_a_frozen_primary() {
    let group = Group::start();
    group.primary.freeze();
    let builder = patient().timeout(Duration::from_mins(10));
    let cache = builder.sentinel([group.sentinels[2].url()], SERVICE).unwrap();
    assert!(stays_pending(cache.ready()).await);
    group.sentinels[2].force_failover();
    until_on(&group.replica, &cache).await;
}

#[tokio::test]
async fn a_frozen_sentinel_hides_no_failover() {
    let group = Group::start();
    let hasty = || patient().timeout(Duration::from_millis(500));
    let cache = group.cache(hasty()).await;
    group.keep_the_primary_ignorant();
    group.sentinels[0].freeze();
    group.sentinels[2].force_failover();
    until_on(&group.replica, &cache).await;
    until_on(&group.replica, &group.cache(hasty()).await).await;
}

#[tokio::test]
async fn a_sentinel_that_missed_the_failover_is_overruled() {
    let group = Group::start();
    // Like one that is cut off with an old primary, it hears nothing from the others.
    let stray = Server::start();
    let behind = Sentinel::watching(&stray);
    group.sentinels[2].force_failover();

    let urls = [behind.url(), group.sentinels[2].url()];
    until_on(&group.replica, &patient().sentinel(urls, SERVICE).unwrap()).await;
    assert_eq!(stray.query::<u64>(&["DBSIZE"]), 0);
}

#[tokio::test]
async fn caching_goes_on_when_every_sentinel_is_gone() {
    let (primary, db) = (Server::start(), Db::leaked());
    let sentinel = Sentinel::watching(&primary);
    let cache = connected(patient().sentinel([sentinel.url()], SERVICE).unwrap()).await;
    drop(sentinel);
    for id in 0..20 {
        until_local(&cache, || shop(db, id)).await;
    }
    assert_eq!(db.loads.count(), 20);
}

#[tokio::test]
async fn a_sentinel_may_be_slower_than_the_timeout_for_commands() {
    let primary = Server::start();
    let sentinel = Sentinel::watching(&primary);
    let distant = Proxy::to(sentinel.port());
    distant.delay_replies(Duration::from_millis(100));
    let builder = Cache::builder().timeout(Duration::from_millis(50));
    until_on(&primary, &builder.sentinel([distant.url()], SERVICE).unwrap()).await;
}

#[tokio::test]
async fn a_wrong_name_or_a_server_that_is_no_sentinel_is_reported() {
    let primary = Server::start();
    let sentinel = Sentinel::watching(&primary);
    let cause = refusal(patient().sentinel([sentinel.url()], "other").unwrap()).await;
    assert!(cause.contains("No such master"), "{cause}");
    let cause = refusal(patient().sentinel([primary.url()], SERVICE).unwrap()).await;
    assert!(cause.contains("unknown command"), "{cause}");
}
