//! The figures of `docs/postgres.md`, on Linux. Arguments pick some of them by name.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use cache_postgres::{Feed, Table};
use cache_runtime::{Cache, cached};
use cache_tests::postgres::{Postgres, program};
use cache_tests::{Server, connected};
use sqlx::{AssertSqlSafe, Executor, PgPool, query_scalar};
use tokio::time::sleep;

const MILLION: u32 = 1_000_000;

#[cached(key = "shop:<id>", ttl = "1h")]
async fn stock(db: &PgPool, id: i64) -> sqlx::Result<i32> {
    query_scalar("SELECT stock FROM shops WHERE id = $1").bind(id).fetch_one(db).await
}

/// PostgreSQL at its default settings, with a watched table `shops` and its unwatched twin `plain`.
struct Bench {
    _postgres: Postgres,
    redis: Server,
    url: String,
    db: PgPool,
}

fn tables() -> [Table; 1] {
    [Table::new("shops").key("shop:<id>").tag("city:<city>")]
}

impl Bench {
    async fn new(rows: u32) -> Self {
        let postgres = Postgres::with_settings("");
        let url = postgres.url("postgres", "postgres");
        let db = PgPool::connect(&url).await.unwrap();
        let bench = Self { _postgres: postgres, redis: Server::start(), url, db };
        for table in ["shops", "plain"] {
            let columns = "id bigint PRIMARY KEY, name text, city text, stock int";
            bench.run(&format!("CREATE TABLE {table} ({columns})")).await;
            bench.fill(table, rows).await;
        }
        Feed::migrate(&bench.url, tables()).await.unwrap();
        bench
    }

    async fn fill(&self, table: &str, rows: u32) {
        let values =
            format!("i, 'Shop ' || i, 'City ' || i % 100, 0 FROM generate_series(1, {rows}) i");
        self.run(&format!("TRUNCATE {table}; INSERT INTO {table} SELECT {values}")).await;
        self.run(&format!("VACUUM ANALYZE {table}")).await;
        self.run("CHECKPOINT").await;
    }

    async fn run(&self, sql: &str) -> Duration {
        let began = Instant::now();
        self.db.execute(AssertSqlSafe(sql.to_owned())).await.unwrap();
        began.elapsed()
    }

    async fn cache(&self) -> Cache {
        connected(Cache::redis(self.redis.url()).unwrap()).await
    }

    async fn feed(&self, cache: &Cache) -> Feed {
        Feed::start(cache, format!("{}&application_name=feed", self.url), tables()).await.unwrap()
    }
}

/// Only one of the three caches polls, which is the worst case.
async fn freshness() {
    let bench = Bench::new(1000).await;
    let caches = [bench.cache().await, bench.cache().await, bench.cache().await];
    let feed = bench.feed(&caches[0]).await;
    let (mut polled, mut synced) = (Vec::new(), Vec::new());
    for version in 1..=600 {
        let syncs = version > 300;
        sleep(Duration::from_micros(rand::random_range(0..if syncs { 2000 } else { 50_000 })))
            .await;
        bench.run("UPDATE shops SET stock = stock + 1 WHERE id = 1").await;
        let committed = Instant::now();
        if syncs {
            feed.sync().await.unwrap();
            synced.push(committed.elapsed());
        }
        for cache in &caches {
            while cache.scope(stock(&bench.db, 1)).await.unwrap() != version {
                assert!(!syncs, "a stale read after a sync");
                sleep(Duration::from_millis(1)).await;
            }
        }
        polled.extend((!syncs).then(|| committed.elapsed()));
    }
    for (name, mut times) in
        [("from a commit until every cache is fresh", polled), ("sync", synced)]
    {
        times.sort();
        let at = |percent: usize| times[times.len() * percent / 100];
        println!("{name}: median {:.1?}, 99th percentile {:.1?}", at(50), at(99));
    }
}

async fn backlog() {
    let bench = Bench::new(MILLION).await;
    let cache = bench.cache().await;
    let update = "UPDATE shops SET stock = 1 WHERE id BETWEEN 1000 * i + 1 AND 1000 * i + 1000";
    bench
        .run(&format!("DO $$ BEGIN FOR i IN 0..999 LOOP {update}; COMMIT; END LOOP; END $$"))
        .await;
    let (memory, began) = (peak_memory(), Instant::now());
    let feed = bench.feed(&cache).await;
    let elapsed = began.elapsed();
    feed.health().unwrap();
    assert!(feed.stats().changes >= MILLION.into(), "{}", feed.stats());
    println!(
        "a backlog of a million changes: {elapsed:.1?}, {:.0} a second; peak memory {memory} before, {} after",
        f64::from(MILLION) / elapsed.as_secs_f64(),
        peak_memory(),
    );
}

async fn bulk_update() {
    let bench = Bench::new(0).await;
    let mut times = [Vec::new(), Vec::new()];
    for table in [0, 1, 1, 0, 0, 1] {
        let name = ["plain", "shops"][table];
        bench.fill(name, MILLION).await;
        times[table].push(bench.run(&format!("UPDATE {name} SET stock = stock + 1")).await);
        bench.run(&format!("TRUNCATE {name}")).await;
    }
    println!("an UPDATE of a million rows, without and with triggers: {times:.2?}");
    compare(
        "the median",
        times.map(|mut times| {
            times.sort();
            times[1].as_secs_f64() * 1000.0
        }),
    );
}

/// pgbench picks between the two tables at random, so both meet the same disk and the same load.
async fn one_row_update() {
    let bench = Bench::new(100_000).await;
    let scripts = tempfile::TempDir::new().unwrap();
    for protocol in ["simple", "prepared"] {
        let mut pgbench = Command::new(program("pgbench"));
        for table in ["plain", "shops"] {
            let path = scripts.path().join(table);
            let update = format!("UPDATE {table} SET stock = stock + 1 WHERE id = :id;");
            fs::write(&path, format!("\\set id random(1, 100000)\n{update}")).unwrap();
            pgbench.arg("-f").arg(path);
        }
        let report = pgbench.args(["-n", "-T5", "-M", protocol, &bench.url]).output().unwrap();
        let report = String::from_utf8(report.stdout).unwrap();
        let latencies = report.lines().filter_map(|line| {
            line.strip_prefix(" - latency average = ")?.strip_suffix(" ms")?.parse().ok()
        });
        let latencies = latencies.collect::<Vec<_>>().try_into().expect(&report);
        compare(&format!("a one-row UPDATE, {protocol}"), latencies);
    }
}

async fn idle() {
    const SECONDS: u32 = 10;
    let bench = Bench::new(1000).await;
    let cache = bench.cache().await;
    let _feed = bench.feed(&cache).await;
    let backend = query_scalar("SELECT pid FROM pg_stat_activity WHERE application_name = 'feed'");
    let backend: i32 = backend.fetch_one(&bench.db).await.unwrap();
    let processes = [backend.to_string(), "self".into()];
    sleep(Duration::from_secs(1)).await;
    bench.redis.reset_commands();
    let before = processes.each_ref().map(|process| processor_time(process));
    sleep(Duration::from_secs(SECONDS.into())).await;
    let [server, service] = [0, 1].map(|at| {
        (processor_time(&processes[at]).saturating_sub(before[at]) / SECONDS).as_secs_f64() * 100.0
    });
    let commands = bench.redis.commands();
    println!(
        "idle: {server:.2}% of a core in PostgreSQL, {service:.2}% in the service; \
         Redis in {SECONDS} s: {commands:?}"
    );
}

fn compare(name: &str, [without, with]: [f64; 2]) {
    let percent = (with / without - 1.0) * 100.0;
    println!("{name}: {without:.3} ms without triggers, {with:.3} ms with, {percent:+.0}%");
}

fn peak_memory() -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim().to_owned()
}

fn processor_time(process: &str) -> Duration {
    let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten();
    let stats = threads.filter_map(|it| fs::read_to_string(it.path().join("schedstat")).ok());
    stats.map(|it| Duration::from_nanos(it.split(' ').next().unwrap().parse().unwrap())).sum()
}

#[tokio::main]
async fn main() {
    let names: Vec<_> = env::args().skip(1).filter(|name| !name.starts_with('-')).collect();
    // `cargo test --all-targets` runs this too, without the flag.
    let is_bench = env::args().any(|flag| flag == "--bench");
    let wants = |name: &str| is_bench && (names.is_empty() || names.iter().any(|it| it == name));
    if wants("backlog") {
        backlog().await;
    }
    if wants("freshness") {
        freshness().await;
    }
    if wants("bulk-update") {
        bulk_update().await;
    }
    if wants("one-row-update") {
        one_row_update().await;
    }
    if wants("idle") {
        idle().await;
    }
}
