//! No eviction is lost, whatever fails.

use std::env;
use std::time::Duration;

use cache_postgres::{Error, Feed};
use cache_runtime::{Cache, cached};
use cache_tests::postgres::Postgres;
use cache_tests::{Child, Proxy, connected, eventually};
use sqlx::PgConnection;

use crate::scene::{
    EVERYTHING, Process, Scene, drain_if_child, run, shop, shops, spawn_drainer, unpolled,
};

const UPDATE: &str = "UPDATE shops SET stock = stock + 1 WHERE id = 1";
const DRAINER: &str = "pg_stat_activity WHERE datname = current_database() \
                       AND application_name = 'drainer'";

#[derive(Clone, Copy, Debug)]
enum Step {
    Reading,
    /// It has locked the change, and Redis has heard nothing.
    Locked,
    /// Redis has placed the marks.
    Evicting,
    Deleting,
}

/// A drainer in another process, stopped at a step of its work on [`UPDATE`].
struct Stopped {
    drainer: Child,
    _link: Proxy,
    blocker: PgConnection,
}

impl Stopped {
    async fn at(step: Step, scene: &Scene) -> Self {
        let link = Proxy::to(scene.redis.port());
        let drainer = spawn_drainer(&link.url(), &scene.url).await;
        let reached = async |state: &str| {
            eventually(async || scene.count(&format!("{DRAINER} AND {state}")).await == 1).await;
        };
        drainer.freeze();
        scene.run(UPDATE).await;
        // The first lock stops `FOR UPDATE`, and the second only `DELETE`.
        let mode = if matches!(step, Step::Deleting) { "SHARE" } else { "EXCLUSIVE" };
        let mut blocker = scene.connect(&scene.name).await;
        run(&mut blocker, &format!("BEGIN; LOCK cache_feed.outbox IN {mode} MODE")).await;
        drainer.thaw();
        reached("wait_event_type = 'Lock'").await;
        match step {
            Step::Reading | Step::Deleting => return Self { drainer, _link: link, blocker },
            Step::Locked => link.go_silent(),
            Step::Evicting => link.hold_replies(),
        }
        run(&mut blocker, "ROLLBACK").await;
        reached("state = 'idle in transaction'").await;
        if matches!(step, Step::Evicting) {
            let is_marked = |bytes: Vec<u8>| bytes.starts_with(b"\xC1M");
            eventually(async || is_marked(scene.redis.query(&["GET", "shop:1"]))).await;
        }
        Self { drainer, _link: link, blocker }
    }
}

#[tokio::test]
async fn a_drainer_that_is_killed_at_any_step_loses_nothing() {
    drain_if_child().await;
    for step in [Step::Reading, Step::Locked, Step::Evicting, Step::Deleting] {
        let scene = Scene::new().await;
        let survivor = scene.watch(&[shops()]).await;
        let before = survivor.loads().await;
        let Stopped { drainer, mut blocker, _link: _kept } = Stopped::at(step, &scene).await;
        drainer.kill().await;
        run(&mut blocker, "ROLLBACK").await;
        eventually(async || scene.count(DRAINER).await == 0).await;
        survivor.feed.sync().await.unwrap();
        assert_eq!(survivor.evicted_since(&before).await, "1 Oslo", "{step:?}");
        assert_eq!(scene.backlog().await, 0, "{step:?}");
    }
}

#[tokio::test]
async fn a_frozen_drainer_holds_up_neither_a_sync_nor_the_polls() {
    drain_if_child().await;
    let scene = Scene::new().await;
    let process = scene.watch(&[shops()]).await;
    let before = process.loads().await;
    let stopped = Stopped::at(Step::Locked, &scene).await;
    stopped.drainer.freeze();

    process.feed.sync().await.unwrap();
    assert_eq!(process.evicted_since(&before).await, "1 Oslo");

    let polled =
        Process::start(scene.cache().await, &Feed::builder(), &scene.url, &[shops()]).await;
    let before = polled.loads().await;
    eventually(async || polled.feed.stats().changes > 1).await;
    assert_eq!(polled.evicted_since(&before).await, "1 Oslo");
    assert_eq!(scene.backlog().await, 1, "the frozen drainer still has its lock");
    // The server ends its transaction.
    eventually(async || scene.backlog().await == 0).await;
}

/// `OUTAGE_SECONDS=60` makes the outage, and the writes during it, last.
#[tokio::test]
async fn changes_wait_for_redis() {
    let outage = env::var("OUTAGE_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let scene = Scene::new().await;
    Feed::migrate(&scene.url, [shops()]).await.unwrap();
    let link = Proxy::to(scene.redis.port());
    let cache = connected(Cache::redis(link.url()).unwrap()).await;
    let process = Process::start(cache, &Feed::builder(), &scene.url, &[shops()]).await;
    // It stays connected, so whatever it loses the feed has evicted.
    let witness = scene.watch(&[shops()]).await;
    let before = witness.loads().await;

    link.refuse();
    scene.run(UPDATE).await;
    assert!(matches!(process.feed.sync().await, Err(Error::Cache(_))));
    for second in 0..outage {
        let ids = format!("generate_series({0}, {0} + 999)", 1000 * (second + 1));
        scene.run(&format!("INSERT INTO shops (id) SELECT {ids}")).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    scene.run("DELETE FROM shops WHERE id = 3").await;
    let waiting = 2 + 1000 * outage;
    eventually(async || process.feed.stats().backlog == waiting).await;
    assert!(process.feed.health().is_err());

    // A process that starts now must not wait for Redis either.
    let late = Cache::redis(link.url()).unwrap();
    let late =
        Process { feed: Feed::start(&late, &scene.url, [shops()]).await.unwrap(), cache: late };
    assert!(!late.feed.stats().is_trusted);

    link.restore();
    eventually(async || scene.backlog().await == 0).await;
    for process in [process, late] {
        process.until_healthy().await;
    }
    let evicted = witness.evicted_since(&before).await;
    for entry in ["1", "3", "Oslo", "Bergen"] {
        assert!(evicted.split(' ').any(|it| it == entry), "{evicted}");
    }
}

#[tokio::test]
async fn a_feed_goes_on_after_redis_is_emptied() {
    let scene = Scene::new().await;
    let processes = [scene.watch(&[shops()]).await, scene.watch(&[shops()]).await];
    scene.redis.run(&["FLUSHALL"]);
    scene.watch(&[shops()]).await;
    for process in &processes {
        process.feed.sync().await.unwrap();
        eventually(async || process.uncached().await.is_empty()).await;
        assert_eq!(process.evicted_by(scene.run(UPDATE)).await, "1 Oslo");
    }
}

#[tokio::test]
async fn changes_survive_a_crash_of_postgresql() {
    let mut scene = Scene::with_own_server().await;
    let process = scene.watch(&[shops()]).await;
    let before = process.loads().await;
    scene.run(UPDATE).await;
    scene.server().restart();
    process.feed.sync().await.unwrap();
    assert_eq!(process.evicted_since(&before).await, "1 Oslo");

    scene.server().crash();
    assert!(matches!(process.feed.sync().await, Err(Error::Database(_))));
    scene.server().restart();
    assert_eq!(process.evicted_by(scene.run(UPDATE)).await, "1 Oslo");
}

#[tokio::test]
async fn transaction_ids_that_a_crash_gives_out_again_are_not_skipped() {
    let mut scene = Scene::on(Postgres::with_settings("wal_writer_delay = 10s").into()).await;
    let process = scene.watch(&[shops()]).await;
    let mut admin = scene.connect("postgres").await;
    run(&mut admin, "CHECKPOINT").await;
    // Nothing of these is written to the log before the crash, so recovery does not know of their ids.
    for _ in 0..50 {
        run(&mut admin, "BEGIN; SELECT pg_current_xact_id(); ROLLBACK").await;
    }
    process.feed.sync().await.unwrap();
    scene.server().restart();
    assert_eq!(process.evicted_by(scene.run(UPDATE)).await, "1 Oslo");
}

#[tokio::test]
async fn a_process_that_cannot_read_the_outbox_stops_trusting_the_tables() {
    #[cached(key = "report", ttl = "1h")]
    async fn report() -> u64 {
        shop(1).await
    }

    let scene = Scene::new().await;
    Feed::migrate(&scene.url, [shops()]).await.unwrap();
    let link = Proxy::to(scene.postgres.port());
    let url =
        scene.url.replace(&format!(":{}", scene.postgres.port()), &format!(":{}", link.port()));
    let settings = Feed::builder().max_lag(Duration::from_secs(1));
    let process = Process::start(scene.cache().await, &settings, &url, &[shops()]).await;
    let (before, built) = (process.loads().await, process.cache.scope(report()).await);

    link.go_silent();
    scene.run(UPDATE).await;
    eventually(async || !process.feed.stats().is_trusted).await;
    assert!(process.feed.stats().lag >= Duration::from_secs(1));
    assert!(matches!(process.feed.health(), Err(Error::Behind(_) | Error::Timeout(_))));
    assert_eq!(process.uncached().await, EVERYTHING);
    assert_ne!(process.cache.scope(report()).await, built, "nor what was built on them");

    link.cut();
    link.restore();
    process.until_healthy().await;
    assert_eq!(process.evicted_since(&before).await, "1 Oslo");
}

#[test]
fn trust_lapses_while_the_feeds_runtime_stands_still() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let parked = runtime();
    let (_scene, process) = parked.block_on(async {
        let scene = Scene::new().await;
        let settings = Feed::builder().max_lag(Duration::from_secs(1));
        let process = scene.process(&settings, &[shops()]).await;
        (scene, process)
    });
    runtime().block_on(async { eventually(async || process.uncached().await == EVERYTHING).await });
    parked.block_on(process.until_healthy());
}

#[tokio::test]
async fn an_old_snapshot_does_not_make_polls_read_what_was_deleted() {
    let scene = Scene::with_own_server().await;
    let process = scene.process(&unpolled(), &[shops()]).await;
    let mut backup = scene.connect(&scene.name).await;
    run(&mut backup, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()").await;
    scene.run("INSERT INTO shops (id) SELECT generate_series(1000, 2000)").await;
    process.feed.sync().await.unwrap();

    let survey = "SELECT (cache_feed.survey($1::jsonb, 1000)->'bookmark')::text";
    let entries_read = async |bookmark: &str| -> (String, i64) {
        let mut connection = scene.connect(&scene.name).await;
        run(&mut connection, "BEGIN").await;
        let next = sqlx::query_scalar(survey).bind(bookmark).fetch_one(&mut connection).await;
        let read = "SELECT pg_stat_get_xact_tuples_returned('cache_feed.outbox_pkey'::regclass)";
        (next.unwrap(), sqlx::query_scalar(read).fetch_one(&mut connection).await.unwrap())
    };
    let (bookmark, without) = entries_read("null").await;
    assert!(without > 1000);
    assert_eq!(entries_read(&bookmark).await.1, 0);
}
