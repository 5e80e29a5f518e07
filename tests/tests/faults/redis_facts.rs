//! What the protocol assumes of Redis and of its client, where a change would otherwise show only
//! as a rare stale read.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use cache_tests::deployment::replica_of;
use cache_tests::shops::{PUSH_TIME, ids, save_shop, shop, shops, until_local};
use cache_tests::{Server, eventually};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, PushInfo, PushKind, cmd};
use tokio::time::sleep;

use crate::scene::{Scene, assert_current};

/// A connection that tracks as the cache's do, and counts its invalidations.
struct Tracker {
    connection: MultiplexedConnection,
    pushes: Arc<AtomicU32>,
}

impl Tracker {
    async fn connect(server: &Server) -> Self {
        let pushes = Arc::new(AtomicU32::new(0));
        let counter = pushes.clone();
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_push_sender(move |push: PushInfo| {
                counter.fetch_add((push.kind == PushKind::Invalidate).into(), Ordering::SeqCst);
                Ok::<(), ()>(())
            });
        let client = Client::open(format!("{}?protocol=resp3", server.url())).unwrap();
        let connection = client.get_multiplexed_async_connection_with_config(&config);
        let mut tracker = Self { connection: connection.await.unwrap(), pushes };
        tracker.run(&["CLIENT", "TRACKING", "ON", "OPTIN"]).await;
        tracker
    }

    async fn run(&mut self, command: &[&str]) {
        let sent = Cmd::new().arg(command).exec_async(&mut self.connection).await;
        sent.unwrap();
    }

    async fn track(&mut self, key: &str) {
        self.run(&["CLIENT", "CACHING", "YES"]).await;
        self.run(&["EXISTS", key]).await;
    }

    /// The pushes since the last call that came before the reply to a heartbeat.
    async fn pushes_by_heartbeat(&mut self) -> u32 {
        self.run(&["DEL", "unused"]).await;
        self.pushes.swap(0, Ordering::SeqCst)
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_push_is_handled_before_the_reply_to_any_later_command() {
    let server = Server::start();
    let (mut tracker, mut writer) = (Tracker::connect(&server).await, server.connect().unwrap());
    let mut write = cmd("EVAL");
    write.arg("redis.call('SET', KEYS[1], 1)").arg(1).arg("key");
    for _ in 0..500 {
        tracker.track("key").await;
        write.exec(&mut writer).unwrap();
        assert_eq!(tracker.pushes_by_heartbeat().await, 1);
    }
}

#[tokio::test]
async fn a_connection_hears_of_its_own_writes() {
    let server = Server::start();
    let mut tracker = Tracker::connect(&server).await;
    tracker.track("key").await;
    tracker.run(&["SET", "key", "1"]).await;
    assert_eq!(tracker.pushes_by_heartbeat().await, 1);
}

#[tokio::test]
async fn expiry_ends_tracking_only_with_a_push() {
    let server = Server::start();
    let mut tracker = Tracker::connect(&server).await;
    server.run(&["SET", "key", "1", "PX", "100"]);
    tracker.track("key").await;
    eventually(async || !server.query::<bool>(&["EXISTS", "key"])).await;
    server.run(&["SET", "key", "2"]);
    assert_ne!(tracker.pushes_by_heartbeat().await, 0);
}

#[tokio::test]
async fn a_full_tracking_table_forgets_keys_only_with_a_push() {
    let Scene { db, here, there, server, .. } = &Scene::start().await;
    server.run(&["CONFIG", "SET", "tracking-table-max-keys", "10"]);
    let rows = ids(0..200);
    for _ in 0..2 {
        here.scope(shops(db, rows)).await.unwrap();
    }
    let evicted = rows.iter().map(|id| format!("shop:{}", db.commit(*id).id));
    there.evict_all(evicted).await.unwrap();
    assert_eq!(here.scope(shops(db, rows)).await, Ok(db.rows(rows)));
}

/// An answer to any of these renews a lease, so none may come from a server whose pushes lag.
#[test]
fn a_replica_refuses_even_the_writes_that_would_change_nothing() {
    let primary = Server::start();
    primary.run(&["SET", "taken", "1"]);
    let replica = replica_of(&primary);
    let idle_writes: [&[&str]; 4] = [
        &["DEL", "absent"],
        &["SET", "taken", "2", "NX"],
        &["EVAL", "redis.call('GETEX', KEYS[1])", "1", "absent"],
        &["EVAL", "redis.call('SETRANGE', KEYS[1], 0, '')", "1", "absent"],
    ];
    for command in idle_writes {
        let answer = Cmd::new().arg(command).exec(&mut replica.connect().unwrap());
        assert!(answer.unwrap_err().to_string().contains("read only replica"), "{command:?}");
    }
}

#[tokio::test]
async fn a_primary_that_failed_over_keeps_its_clients_but_vouches_for_nothing() {
    let Scene { db, here, server, .. } = &Scene::start().await;
    let successor = replica_of(server);
    until_local(here, || shop(db, 1)).await;
    server.run(&["FAILOVER"]);
    let replication = || server.query::<String>(&["INFO", "replication"]);
    eventually(async || replication().contains("master_link_status:up")).await;

    // From here on the old primary hears of no write.
    successor.run(&["ACL", "SETUSER", "default", "-psync", "-sync"]);
    successor.run(&["CLIENT", "KILL", "TYPE", "replica"]);
    let there = cache_tests::patient().redis(successor.url()).unwrap();
    there.scope(save_shop(db, 1)).await.unwrap();
    sleep(PUSH_TIME).await;
    assert!(server.query::<bool>(&["EXISTS", "shop:1"]));
    assert_current(here, db, 1).await;
}
