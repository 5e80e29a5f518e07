//! Random reads, plain SQL writes and faults, with every read checked. No write is annotated.
//!
//! Once a `sync` has returned, no read that begins in any cache may get an older version than the
//! one committed before it. At the end every entry must become current without a `sync`.

use std::env;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use cache_postgres::{Feed, Table};
use cache_runtime::{Cache, cached};
use cache_tests::{Proxy, connected, eventually};
use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, PgPool};
use tokio::time::sleep;

use crate::scene::{Process, Scene, drain_if_child, spawn_drainer, stock};

const ROWS: usize = 16;
const CACHES: usize = 3;
/// Checked writes between two faults.
const WRITES_PER_FAULT: u64 = 25;

#[cached(key = "tagged-stock:<id>", tags = ["row:<id>"], strategy = "logical", ttl = "1h")]
async fn listed(db: &PgPool, id: i64) -> sqlx::Result<Option<i64>> {
    cache_runtime::bypass(stock(db, id)).await
}

/// No table names this key. It is evicted with the entry that it is built on.
#[cached(key = "derived-stock:<id>", ttl = "1h")]
async fn derived(db: &PgPool, id: i64) -> sqlx::Result<Option<i64>> {
    stock(db, id).await
}

struct History {
    db: PgPool,
    url: String,
    /// The oldest version of each row that a read which begins now may get.
    floors: [AtomicI64; ROWS],
    reads: AtomicU64,
    writes: AtomicU64,
    is_over: AtomicBool,
}

impl History {
    async fn version(&self, view: u8, row: usize) -> sqlx::Result<Option<i64>> {
        let id = i64::try_from(row).unwrap();
        match view {
            0 => stock(&self.db, id).await,
            1 => listed(&self.db, id).await,
            _ => derived(&self.db, id).await,
        }
    }

    async fn check(&self, view: u8, row: usize) {
        let floor = self.floors[row].load(SeqCst);
        // It fails while PostgreSQL is down.
        if let Ok(version) = self.version(view, row).await {
            assert!(version >= Some(floor), "view {view} of row {row}: {version:?} after {floor}");
            self.reads.fetch_add(1, SeqCst);
        }
    }

    async fn read(&self, mut random: StdRng) {
        while !self.is_over.load(SeqCst) {
            for _ in 0..20 {
                self.check(random.random_range(0..3), random.random_range(0..ROWS)).await;
            }
            sleep(Duration::from_millis(1)).await;
        }
    }

    async fn write(&self, feed: &Feed, mut random: StdRng) {
        while !self.is_over.load(SeqCst) {
            let (row, kind) = (random.random_range(0..ROWS), random.random_range(0..100));
            let Ok(Some(version)) = self.commit(row, kind).await else {
                sleep(Duration::from_millis(5)).await;
                continue;
            };
            if random.random_bool(0.7) && feed.sync().await.is_ok() {
                self.floors[row].fetch_max(version, SeqCst);
                self.writes.fetch_add(1, SeqCst);
                self.check(random.random_range(0..3), row).await;
            }
        }
    }

    /// `None` if it rolled back.
    async fn commit(&self, row: usize, kind: u8) -> sqlx::Result<Option<i64>> {
        let mut connection = PgConnection::connect(&self.url).await?;
        let mut transaction = connection.begin().await?;
        if kind == 0 {
            transaction.execute("UPDATE shops SET stock = stock + 1 WHERE id >= 1000").await?;
        }
        let update = format!("UPDATE shops SET stock = stock + 1 WHERE id = {row} RETURNING stock");
        let version =
            sqlx::query_scalar(AssertSqlSafe(update)).fetch_one(&mut *transaction).await?;
        match kind {
            1..10 => return transaction.rollback().await.map(|()| None),
            10..20 => sleep(Duration::from_millis(120)).await,
            _ => {}
        }
        transaction.commit().await.map(|()| Some(version))
    }

    async fn more_writes(&self) {
        let goal = self.writes.load(SeqCst) + WRITES_PER_FAULT;
        eventually(async || self.writes.load(SeqCst) >= goal).await;
    }

    async fn is_current(&self) -> bool {
        let truth = sqlx::query_scalar("SELECT stock FROM shops WHERE id < 1000 ORDER BY id");
        let truth: Vec<i64> = truth.fetch_all(&self.db).await.unwrap();
        let reads = (0..3).flat_map(|view| (0..ROWS).map(move |row| self.version(view, row)));
        let versions = join_all(reads).await.into_iter().map(|version| version.unwrap().unwrap());
        versions.eq(truth.repeat(3))
    }
}

/// `HISTORY_ROUNDS` repeats the faults, and `HISTORY_SEED` picks other reads and writes.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_read_after_a_sync_is_stale() {
    drain_if_child().await;
    let setting = |name| env::var(name).map_or(1, |number| number.parse::<u64>().unwrap());
    let mut random = StdRng::seed_from_u64(setting("HISTORY_SEED"));
    let mut scene = Scene::with_own_server().await;
    let ids =
        format!("SELECT generate_series(0, {ROWS} - 1) UNION SELECT generate_series(1000, 3500)");
    scene.run(&format!("TRUNCATE shops; INSERT INTO shops (id) {ids}")).await;
    let tables = [Table::new("shops").key("stock:<id>").tag("row:<id>")];
    Feed::migrate(&scene.url, &tables).await.unwrap();
    let history = Arc::new(History {
        db: scene.db.clone(),
        url: scene.url.clone(),
        floors: Default::default(),
        reads: AtomicU64::new(0),
        writes: AtomicU64::new(0),
        is_over: AtomicBool::new(false),
    });

    let links: [_; CACHES] = std::array::from_fn(|_| Proxy::to(scene.redis.port()));
    let (mut caches, mut tasks) = (Vec::new(), Vec::new());
    for link in &links {
        let cache = connected(Cache::redis(link.url()).unwrap()).await;
        let Process { cache, feed } =
            Process::start(cache, &Feed::builder(), &scene.url, &tables).await;
        let (history, reader, writer) = (history.clone(), random.fork(), random.fork());
        tasks.push(tokio::spawn(cache.scope(async move {
            tokio::join!(history.read(reader), history.write(&feed, writer));
        })));
        caches.push(cache);
    }

    let disturb = async {
        for _ in 0..setting("HISTORY_ROUNDS") {
            let drainer = spawn_drainer(&scene.redis.url(), &scene.url).await;
            history.more_writes().await;
            drainer.freeze();
            history.more_writes().await;
            drainer.thaw();
            history.more_writes().await;
            drainer.kill().await;
            for fault in [Proxy::refuse, Proxy::go_silent, Proxy::hold_replies] {
                let link = &links[random.random_range(0..CACHES)];
                fault(link);
                history.more_writes().await;
                link.restore();
            }
            history.more_writes().await;
            scene.server().restart();
            history.more_writes().await;
        }
        history.is_over.store(true, SeqCst);
        Ok(())
    };
    tokio::try_join!(disturb, futures_util::future::try_join_all(tasks)).unwrap();

    for cache in &caches {
        eventually(async || cache.scope(history.is_current()).await).await;
        let hits: u64 =
            cache.stats().templates.values().map(|it| it.local_hits + it.redis_hits).sum();
        assert!(hits > 100, "reads that all miss would prove nothing");
    }
    println!("{:?} reads and {:?} synced writes", history.reads, history.writes);
}
