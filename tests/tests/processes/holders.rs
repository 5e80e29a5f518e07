//! What a process that holds copies costs the writers when it dies, stalls or leaves.

use std::thread;
use std::time::{Duration, Instant};

use cache_runtime::Cache;
use cache_tests::deployment::{Address, Topology};
use cache_tests::shops::{save_shop, shop, until_local};
use cache_tests::{Child, Db, Parent, Proxy, Shop, connected, eventually, on_each};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

on_each! {
    a_killed_holder_delays_writes_once: server, cluster;
    a_frozen_holder_delays_writes_once_and_wakes_to_nothing_stale: server, sentinel, cluster;
    a_holder_whose_workers_are_blocked_delays_nobody: server, cluster;
}

/// A write that waits for a lease to end takes longer, since a holder renews long before then.
const PROMPT: Duration = Duration::from_millis(60);
/// The fastest of this many trials counts, so that a busy machine fails no test.
const TRIALS: usize = 4;

#[derive(Serialize, Deserialize)]
enum Order {
    Connect(Address),
    /// Reads the row, which is now at this version, until there is a copy.
    Hold(u64),
    Read(u64),
    /// Blocks the only thread of the runtime for good.
    Block,
    ShutDown,
    DropCache,
}

async fn serve(parent: Parent) -> ! {
    let (db, mut cache) = (Db::leaked(), Cache::disabled());
    let advance = |version| {
        while db.row(1).unwrap().version < version {
            db.commit(1);
        }
    };
    loop {
        let mut row = None;
        match parent.receive().await {
            Order::Connect(address) => cache = connected(address.cache(Cache::builder())).await,
            Order::Hold(version) => {
                advance(version);
                until_local(&cache, || shop(db, 1)).await;
            }
            Order::Read(version) => {
                advance(version);
                row = cache.scope(shop(db, 1)).await.unwrap();
            }
            Order::Block => {
                parent.send(&row);
                thread::sleep(Duration::MAX);
            }
            Order::ShutDown => cache.shutdown().await.unwrap(),
            Order::DropCache => cache = Cache::disabled(),
        }
        parent.send(&row);
    }
}

struct Holder(Child);

impl Holder {
    async fn ask<T: DeserializeOwned>(&mut self, order: Order) -> T {
        self.0.send(&order).await;
        self.0.receive().await
    }

    async fn tell(&mut self, order: Order) {
        self.ask::<()>(order).await;
    }
}

struct Writer {
    db: &'static Db,
    cache: Cache,
    topology: Topology,
}

impl Writer {
    async fn start(name: &str) -> Self {
        if let Some(parent) = Parent::of_this_process() {
            serve(parent).await;
        }
        let topology = Topology::start(name);
        let cache = connected(topology.address().cache(Cache::builder())).await;
        let writer = Self { db: Db::leaked(), cache, topology };
        eventually(async || writer.write().await < PROMPT).await;
        writer
    }

    fn version(&self) -> u64 {
        self.db.row(1).unwrap().version
    }

    async fn holder(&self) -> Holder {
        self.holder_at(self.topology.address()).await
    }

    async fn holder_at(&self, address: Address) -> Holder {
        let mut holder = Holder(Child::spawn());
        holder.tell(Order::Connect(address)).await;
        holder.tell(Order::Hold(self.version())).await;
        holder
    }

    async fn write(&self) -> Duration {
        let began = Instant::now();
        self.cache.scope(save_shop(self.db, 1)).await.unwrap();
        began.elapsed()
    }

    async fn assert_delayed_once(&self) {
        let mut times = Vec::new();
        for _ in 0..20 {
            times.push(self.write().await);
        }
        // Most of a lease. On a busy machine every write may take longer than `PROMPT`.
        let slow = times.iter().filter(|time| **time > 3 * PROMPT).count();
        assert!(times[0] < Duration::from_secs(2) && slow <= 4, "{times:?}");
        assert_eq!(self.cache.stats().unconfirmed_evictions, 0);
    }

    async fn assert_not_delayed_after(&self, event: impl AsyncFn(&mut Holder)) {
        let mut times = Vec::new();
        for _ in 0..TRIALS {
            let mut holder = self.holder().await;
            event(&mut holder).await;
            times.push(self.write().await);
            if times.last() < Some(&PROMPT) {
                return;
            }
        }
        panic!("{times:?}");
    }
}

async fn a_killed_holder_delays_writes_once(name: &str) {
    let writer = Writer::start(name).await;
    writer.holder().await.0.kill().await;
    writer.assert_delayed_once().await;
}

async fn a_frozen_holder_delays_writes_once_and_wakes_to_nothing_stale(name: &str) {
    let writer = Writer::start(name).await;
    let links = writer.topology.links();
    let mut holder = writer.holder_at(links.address.clone()).await;
    holder.0.freeze();
    writer.assert_delayed_once().await;
    holder.0.thaw();

    // It wakes right after the write, to a call that is waiting. Behind a silent link it has only
    // its clock to go by.
    for link in [Proxy::restore, Proxy::go_silent] {
        holder.tell(Order::Hold(writer.version())).await;
        holder.0.freeze();
        links.each(link);
        writer.write().await;
        holder.0.send(&Order::Read(writer.version())).await;
        holder.0.thaw();
        assert_eq!(holder.0.receive::<Option<Shop>>().await, writer.db.row(1));
    }
}

async fn a_holder_whose_workers_are_blocked_delays_nobody(name: &str) {
    let writer = Writer::start(name).await;
    writer.assert_not_delayed_after(async |holder| holder.tell(Order::Block).await).await;
}

#[tokio::test]
async fn a_holder_that_has_shut_down_delays_nobody() {
    let exit = async |holder: &mut Holder| {
        holder.tell(Order::ShutDown).await;
        holder.0.freeze();
    };
    Writer::start("server").await.assert_not_delayed_after(exit).await;
}

#[tokio::test]
async fn a_holder_that_has_dropped_its_cache_delays_nobody() {
    let leave = async |holder: &mut Holder| holder.tell(Order::DropCache).await;
    Writer::start("server").await.assert_not_delayed_after(leave).await;
}

#[tokio::test]
async fn an_idle_process_delays_nobody_and_wakes_to_nothing_stale() {
    let writer = Writer::start("server").await;
    let mut holders = Vec::new();
    for _ in 0..TRIALS {
        holders.push(writer.holder().await);
    }
    // A holder renews several times in this while, so fewer scripts mean that none is left.
    let server = &writer.topology.primaries()[0];
    eventually(async || {
        let monitor = server.monitor();
        sleep(Duration::from_millis(500)).await;
        monitor.sent_with("EVAL").len() < 2
    })
    .await;

    let mut times = Vec::new();
    for holder in &holders {
        holder.0.freeze();
        times.push(writer.write().await);
    }
    assert!(times.iter().min() < Some(&PROMPT), "{times:?}");
    for holder in &mut holders {
        holder.0.thaw();
        let row: Option<Shop> = holder.ask(Order::Read(writer.version())).await;
        assert_eq!(row, writer.db.row(1));
    }
}
