//! Faults that last. Each goes through the same story, with the default settings.

use std::time::{Duration, Instant};

use cache_runtime::{Cache, Error, Mode};
use cache_tests::deployment::{add_user, as_user};
use cache_tests::shops::{SHOP, held, save_shop, shop, shops, until_local};
use cache_tests::{Logs, Proxy, eventually, soon, start};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::scene::{Scene, alone, assert_current};

#[derive(Clone, Copy)]
enum Outage {
    Killed,
    Frozen,
    Slow,
    Silent,
    Disconnecting,
    ReadOnly,
    RefusingWrites,
    RefusingThePassword,
}

impl Outage {
    /// `nowhere` takes connections and closes them.
    fn begin(self, Scene { server, proxy, .. }: &mut Scene, nowhere: &Proxy) {
        match self {
            Self::Killed => server.kill(),
            Self::Frozen => server.freeze(),
            Self::Slow => proxy.delay_replies(Duration::from_millis(600)),
            Self::Silent => proxy.go_silent(),
            Self::Disconnecting => proxy.refuse(),
            Self::ReadOnly => server.run(&["REPLICAOF", "127.0.0.1", &nowhere.port().to_string()]),
            Self::RefusingWrites => server.run(&["CONFIG", "SET", "min-replicas-to-write", "1"]),
            Self::RefusingThePassword => {
                server.run(&["ACL", "SETUSER", "cache", "resetpass", ">another"]);
                server.run(&["CLIENT", "KILL", "USER", "cache"]);
            }
        }
    }

    fn end(self, Scene { server, proxy, .. }: &mut Scene) {
        match self {
            Self::Killed => {
                server.restart();
                add_user(server, "allkeys allchannels allcommands");
            }
            Self::Frozen => server.thaw(),
            Self::Silent => {
                // What was sent into the silence is lost, and only a new connection works.
                proxy.abandon();
                proxy.restore();
            }
            Self::Slow | Self::Disconnecting => proxy.restore(),
            Self::ReadOnly => server.run(&["REPLICAOF", "NO", "ONE"]),
            Self::RefusingWrites => server.run(&["CONFIG", "SET", "min-replicas-to-write", "0"]),
            Self::RefusingThePassword => add_user(server, ""),
        }
    }

    /// What the log and `ready()` must say.
    fn cause(self) -> &'static str {
        match self {
            Self::Killed | Self::Disconnecting => "127.0.0.1:",
            Self::Frozen | Self::Slow | Self::Silent => "time",
            Self::ReadOnly => "read only",
            Self::RefusingWrites => "not enough good replicas",
            Self::RefusingThePassword => "password",
        }
    }

    async fn story(self, is_there_from_the_start: bool) {
        let mut scene = Scene::with(Cache::builder()).await;
        let (db, nowhere) = (scene.db, Proxy::to(scene.server.port()));
        nowhere.refuse();
        until_local(&scene.here, || shop(db, 1)).await;
        scene.there = Cache::disabled();
        if is_there_from_the_start {
            scene.here = Cache::disabled();
        }

        let (logs, began) = (Logs::capture(), Instant::now());
        self.begin(&mut scene, &nowhere);
        if is_there_from_the_start {
            scene.here = Cache::redis(as_user(&scene.proxy.url())).unwrap();
        }
        let cache = scene.here.clone();
        eventually(async || {
            assert_current(&cache, db, 2).await;
            let fails_at_once = cache.evict("shop:3").now_or_never().is_some();
            fails_at_once && cache.stats().mode == Mode::Unavailable && cache.ready().await.is_err()
        })
        .await;
        println!("the breaker opened after {:?}", began.elapsed());

        calls_skip_redis(&scene);
        callers_share_a_load(&scene).await;
        let saved = soon(cache.scope(save_shop(db, 1))).await.unwrap();
        assert_current(&cache, db, 1).await;
        self.is_reported_once(&scene, &logs).await;

        self.end(&mut scene);
        let ended = Instant::now();
        eventually(async || {
            assert_current(&cache, db, 1).await;
            cache.ready().await.is_ok() && cache.stats().queued_evictions == 0
        })
        .await;
        until_local(&cache, || shop(db, 5)).await;
        println!("caching was back after {:?}", ended.elapsed());
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(Some(saved)));
        assert_ne!(logs.containing("connected to Redis"), [""; 0]);
    }

    async fn is_reported_once(self, Scene { db, here, .. }: &Scene, logs: &Logs) {
        let names_the_cause = |text: &str| text.to_lowercase().contains(self.cause());
        eventually(async || match here.ready().await {
            Err(Error::Unavailable(cause)) => names_the_cause(&cause.to_string()),
            other => panic!("`ready` gave {other:?}"),
        })
        .await;
        eventually(async || !logs.warnings("Redis is unavailable").is_empty()).await;
        // Several more attempts to connect fail meanwhile.
        for id in 100..150 {
            here.scope(save_shop(db, id)).await.unwrap();
            assert_current(here, db, id).await;
            sleep(Duration::from_millis(10)).await;
        }
        let events = logs.warnings("Redis is unavailable");
        assert!(matches!(&events[..], [event] if names_the_cause(event)), "{events:#?}");
        assert_eq!(logs.warnings("did not confirm an eviction").len(), 1);
        assert!(logs.warnings("").len() <= 3, "{:#?}", logs.warnings(""));
        assert_eq!(logs.containing("secret"), [""; 0]);
    }
}

/// A call that is ready at its first poll has waited for nothing. No local copy answers it either.
fn calls_skip_redis(Scene { db, here, .. }: &Scene) {
    db.commit(1);
    assert_eq!(here.scope(shop(db, 1)).now_or_never(), Some(Ok(db.row(1))));
    let batch = here.scope(shops(db, &[1, 2, 3])).now_or_never();
    assert_eq!(batch, Some(Ok(db.rows(&[1, 2, 3]))));
    let evicted = here.evict("shop:3").now_or_never();
    assert!(matches!(evicted, Some(Err(Error::Unconfirmed(_)))));
}

/// The first load began before the other calls did, so they need one more, which they share.
async fn callers_share_a_load(Scene { db, here, .. }: &Scene) {
    let waits = || here.stats().template(SHOP).waits;
    let (loads, waited) = (db.loads.count(), waits());
    let (hold, first) = held(&db.loads, here, shop(db, 4)).await;
    let others = (0..50).map(|_| start(here, shop(db, 4))).collect::<Vec<_>>();
    eventually(async || waits() == waited + 50).await;
    hold.release();
    assert_eq!(first.await, Ok(db.row(4)));
    for found in join_all(others).await {
        assert_eq!(found, Ok(db.row(4)));
    }
    assert_eq!(db.loads.count() - loads, 2);
}

macro_rules! stories {
    ($($test:ident: $outage:ident, $from_the_start:literal;)+) => {
        $(
            #[test]
            fn $test() {
                alone(Outage::$outage.story($from_the_start));
            }
        )+
    };
}

stories! {
    redis_is_down_at_the_start: Killed, true;
    redis_is_frozen_at_the_start: Frozen, true;
    the_password_is_wrong_at_the_start: RefusingThePassword, true;
    redis_is_killed_and_restarted: Killed, false;
    redis_is_frozen: Frozen, false;
    redis_is_slower_than_the_timeout: Slow, false;
    the_link_goes_silent: Silent, false;
    the_link_drops_every_connection: Disconnecting, false;
    redis_becomes_a_replica: ReadOnly, false;
    redis_refuses_writes: RefusingWrites, false;
    the_password_is_changed: RefusingThePassword, false;
}
