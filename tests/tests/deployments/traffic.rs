//! Reads and writes that go on while a test changes the deployment under them.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use cache_runtime::Cache;
use cache_tests::shops::{listed_shop, shop, shops};
use cache_tests::{Db, Shop, eventually};
use futures_util::future::join_all;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

pub const ROWS: u64 = 300;
const CLIENTS_PER_CACHE: u64 = 4;

/// Runs on a thread of its own, so the test may block.
pub struct Traffic {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    db: &'static Db,
    /// Per row, the newest version whose eviction has returned. That includes those that Redis did
    /// not confirm, since no test cuts one cache off alone.
    floors: Vec<AtomicU64>,
    report: Mutex<Report>,
    is_over: AtomicBool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Report {
    pub stale_reads: u64,
    pub confirmed_writes: u64,
    pub slowest_read: Duration,
}

impl Traffic {
    /// Returns once it is under way.
    pub async fn start(db: &'static Db, caches: &[Cache; 2]) -> Self {
        let shared = Arc::new(Shared {
            db,
            floors: (0..ROWS).map(|_| AtomicU64::new(0)).collect(),
            report: Mutex::default(),
            is_over: AtomicBool::new(false),
        });
        let (caches, state) = (caches.clone(), shared.clone());
        let thread = thread::spawn(move || {
            let clients = (0..2 * CLIENTS_PER_CACHE).zip(caches.iter().cycle());
            let clients = clients.map(|(seed, cache)| cache.scope(state.client(cache, seed)));
            let mut builder = tokio::runtime::Builder::new_current_thread();
            builder.enable_all().build().unwrap().block_on(join_all(clients));
        });
        let traffic = Self { shared, thread: Some(thread) };
        traffic.flow().await;
        traffic
    }

    /// Waits until Redis has confirmed another hundred writes.
    pub async fn flow(&self) {
        let writes = || self.shared.report.lock().unwrap().confirmed_writes;
        let enough = writes() + 100;
        eventually(async || writes() >= enough).await;
    }

    /// Fails the test if any call failed.
    pub async fn stop(mut self) -> Report {
        self.flow().await;
        self.shared.is_over.store(true, SeqCst);
        let thread = self.thread.take().unwrap();
        eventually(async || thread.is_finished()).await;
        thread.join().unwrap();
        *self.shared.report.lock().unwrap()
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.shared.is_over.store(true, SeqCst);
    }
}

impl Shared {
    async fn client(&self, cache: &Cache, seed: u64) {
        let (db, mut random) = (self.db, SmallRng::seed_from_u64(seed));
        while !self.is_over.load(SeqCst) {
            let id = random.random_range(0..ROWS - 4);
            match random.random_range(0..6) {
                0 => self.write(cache, id).await,
                1 => {
                    let ids = (id..id + 5).collect::<Vec<_>>();
                    let batch = async { shops(db, &ids).await.unwrap().into_values() };
                    self.read(&ids, batch).await;
                }
                2 => {
                    self.read(&[id], async { listed_shop(db, id).await.unwrap() }).await;
                }
                _ => {
                    self.read(&[id], async { shop(db, id).await.unwrap() }).await;
                }
            }
            // Calls that skip Redis never yield, and the servers need the processor too.
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    async fn write(&self, cache: &Cache, id: u64) {
        let Shop { version, .. } = self.db.commit(id);
        let (key, tag) = (format!("shop:{id}"), format!("city:{}", id / 100));
        let outcomes = tokio::join!(cache.evict(key), cache.evict_tag(tag));
        self.floor(id).fetch_max(version, SeqCst);
        if let (Ok(()), Ok(())) = outcomes {
            self.report.lock().unwrap().confirmed_writes += 1;
        }
    }

    async fn read(&self, ids: &[u64], call: impl Future<Output: IntoIterator<Item = Shop>>) {
        let floors = ids.iter().map(|id| self.floor(*id).load(SeqCst)).collect::<Vec<_>>();
        let began = Instant::now();
        let mut found = Vec::from_iter(call.await);
        found.sort_by_key(|shop| shop.id);
        assert!(found.iter().map(|shop| &shop.id).eq(ids));

        let mut report = self.report.lock().unwrap();
        report.slowest_read = report.slowest_read.max(began.elapsed());
        for (shop, floor) in found.iter().zip(floors) {
            report.stale_reads += u64::from(shop.version < floor);
        }
    }

    fn floor(&self, id: u64) -> &AtomicU64 {
        &self.floors[usize::try_from(id).unwrap()]
    }
}

/// Checks under load that the caches agree again.
pub async fn assert_recovered(db: &'static Db, caches: &[Cache; 2]) {
    let hits = |cache: &Cache| {
        let counts = cache.stats().template(cache_tests::shops::SHOP);
        counts.local_hits + counts.redis_hits
    };
    let before = caches.each_ref().map(hits);
    let traffic = Traffic::start(db, caches).await;
    eventually(async || caches.iter().zip(before).all(|(cache, before)| hits(cache) > before))
        .await;
    assert_eq!(traffic.stop().await.stale_reads, 0);
}
