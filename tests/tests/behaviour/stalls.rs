//! Callers that would wait for a load which is itself waiting for them.
//!
//! `wait` is longer than any test here, so a stall is a hang.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use cache_runtime::{Cache, cached};
use cache_tests::shops::{LONG, held, shop, shops};
use cache_tests::{Db, Found, Gate, Site, eventually, on_every_store, soon, start, stays_pending};
use futures_util::future::{Either, join_all, select};
use futures_util::{StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep};

on_every_store!(
    a_buffered_stream_whose_consumer_reads_ahead,
    a_parked_load_holds_up_no_other_task_or_process,
    a_parked_batch_frees_all_its_keys,
    callers_that_hold_the_pool_do_not_wait_for_a_load_that_needs_it,
    two_processes_do_not_wait_for_each_others_pools,
    a_slow_load_runs_once_for_callers_in_its_own_task,
    a_slow_load_runs_once_for_callers_that_all_hold_connections,
    a_load_on_a_blocked_runtime_keeps_its_lock,
);

const QUERY: Duration = Duration::from_millis(10);
/// Several times as long as any caller waits for a load that may be stalled.
const SLOW: Duration = Duration::from_millis(700);

#[cached(key = "row:<id>", ttl = LONG, wait = LONG)]
async fn row(id: u64) -> u64 {
    sleep(QUERY).await;
    id
}

async fn read_ahead(rows: u64) {
    let mut stream = stream::iter(0..rows).map(row).buffered(4);
    while let Some(id) = stream.next().await {
        assert_eq!(row(id + 1).await, id + 1);
    }
}

async fn a_buffered_stream_whose_consumer_reads_ahead(site: &Site) {
    let (here, _) = site.default_pair().await;
    soon(here.scope(read_ahead(80))).await;
}

#[tokio::test(start_paused = true)]
async fn reading_ahead_takes_little_longer_than_without_a_cache() {
    let mut times = Vec::new();
    for cache in [Cache::disabled(), Cache::memory()] {
        let began = Instant::now();
        cache.scope(read_ahead(800)).await;
        times.push(began.elapsed());
    }
    assert!(times[1] < times[0].mul_f64(1.5), "{times:?}");
}

/// Polls `call` until its body is at `gate`, lets that go on, and never polls it again.
async fn park<F: Future + Unpin>(gate: &Gate, call: F) -> F {
    let hold = gate.hold_next();
    match select(call, pin!(hold.reached())).await {
        Either::Left(_) => panic!("the call passed its gate"),
        Either::Right(((), call)) => call,
    }
}

async fn a_parked_load_holds_up_no_other_task_or_process(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    for (id, other) in [(1, &here), (2, &there)] {
        let parked = park(&db.loads, Box::pin(here.scope(shop(db, id)))).await;
        assert_eq!(soon(start(other, shop(db, id))).await, Ok(db.row(id)));
        assert_eq!(parked.await, Ok(db.row(id)));
    }
}

async fn a_parked_batch_frees_all_its_keys(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    let ids = cache_tests::shops::ids(0..100);
    let _parked = park(&db.loads, Box::pin(here.scope(shops(db, ids)))).await;
    let found: HashMap<_, _> = soon(start(&there, shops(db, ids))).await.unwrap();
    assert_eq!(found, db.rows(ids));
}

#[derive(Clone)]
struct Pool {
    db: &'static Db,
    connections: Arc<Semaphore>,
}

struct Connection {
    db: &'static Db,
    _permit: OwnedSemaphorePermit,
}

impl Pool {
    fn of(size: usize, db: &'static Db) -> Self {
        Self { db, connections: Arc::new(Semaphore::new(size)) }
    }

    async fn acquire(&self) -> Connection {
        Connection { db: self.db, _permit: self.connections.clone().acquire_owned().await.unwrap() }
    }
}

trait Executor: Send {
    fn load(self, id: u64) -> impl Future<Output = Found> + Send;
}

impl Executor for &Pool {
    async fn load(self, id: u64) -> Found {
        self.acquire().await.load(id).await
    }
}

impl Executor for &mut Connection {
    async fn load(self, id: u64) -> Found {
        self.db.load(id).await
    }
}

#[cached(key = "pooled:<id>", ttl = LONG, wait = LONG)]
async fn pooled(executor: impl Executor, id: u64) -> Found {
    executor.load(id).await
}

/// Starts a load of `id` that waits for the pool, and returns once it has the lock.
async fn lead_without_connection(cache: &Cache, pool: &Pool, id: u64) -> cache_tests::Task<Found> {
    let loads = || cache.stats().template("pooled:<id>").loads;
    let (before, pool) = (loads(), pool.clone());
    let leader = start(cache, async move { pooled(&pool, id).await });
    eventually(async || loads() > before).await;
    leader
}

fn read_through(cache: &Cache, mut conn: Connection, id: u64) -> cache_tests::Task<Found> {
    start(cache, async move { pooled(&mut conn, id).await })
}

async fn callers_that_hold_the_pool_do_not_wait_for_a_load_that_needs_it(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    let (pool, other_pool) = (Pool::of(10, db), Pool::of(10, db));
    let connections = join_all((0..10).map(|_| pool.acquire())).await;
    let leader = lead_without_connection(&here, &pool, 1).await;
    let mut callers: Vec<_> =
        connections.into_iter().map(|conn| read_through(&here, conn, 1)).collect();
    callers.extend([leader, start(&there, async move { pooled(&other_pool, 1).await })]);
    for found in soon(join_all(callers)).await {
        assert_eq!(found, Ok(db.row(1)));
    }
    assert_eq!(db.loads.count(), 2, "one load with a connection, and the leader's own");
}

async fn two_processes_do_not_wait_for_each_others_pools(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    let (pool, other_pool) = (Pool::of(1, db), Pool::of(1, db));
    let (conn, other_conn) = (pool.acquire().await, other_pool.acquire().await);
    let callers = [
        lead_without_connection(&here, &pool, 1).await,
        lead_without_connection(&there, &other_pool, 2).await,
        read_through(&here, conn, 2),
        read_through(&there, other_conn, 1),
    ];
    assert_eq!(soon(join_all(callers)).await, [1, 2, 2, 1].map(|id| Ok(db.row(id))));
}

async fn a_slow_load_runs_once_for_callers_in_its_own_task(site: &Site) {
    let (db, (here, _)) = (Db::leaked(), site.default_pair().await);
    let (query, callers) = held(&db.loads, &here, join_all((0..1000).map(|_| shop(db, 1)))).await;
    sleep(SLOW).await;
    query.release();
    assert!(callers.await.into_iter().all(|found| found == Ok(db.row(1))));
    assert_eq!(db.loads.count(), 1);
}

async fn a_slow_load_runs_once_for_callers_that_all_hold_connections(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    let (pool, query) = (Pool::of(20, db), db.loads.hold_next());
    let mut callers = Vec::new();
    for cache in [&here, &there].into_iter().cycle().take(20) {
        callers.push(read_through(cache, pool.acquire().await, 1));
    }
    query.reached().await;
    sleep(SLOW).await;
    query.release();
    assert!(join_all(callers).await.into_iter().all(|found| found == Ok(db.row(1))));
    assert_eq!(db.loads.count(), 1);
}

/// Tokio lets tasks that wake each other run many times before one that another thread has woken.
#[test]
fn a_load_that_waits_for_its_turn_on_a_busy_runtime_keeps_its_lock() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().event_interval(1).global_queue_interval(u32::MAX);
    runtime.build().unwrap().block_on(async {
        let (site, db) = (Site::redis(), Db::leaked());
        let cache = site.cache_from(Cache::builder()).await;
        let (query, leader) = held(&db.loads, &cache, shop(db, 1)).await;
        let mut waiter = start(&cache, shop(db, 1));
        assert!(stays_pending(&mut waiter).await);

        let until = Instant::now() + SLOW;
        let busy = tokio::spawn(poll_fn(move |context| {
            context.waker().wake_by_ref();
            if Instant::now() < until { Poll::Pending } else { Poll::Ready(()) }
        }));
        std::thread::spawn(move || query.release()).join().unwrap();
        busy.await.unwrap();
        assert_eq!([leader.await, waiter.await], [1, 1].map(|id| Ok(db.row(id))));
        assert_eq!(db.loads.count(), 1);
    });
}

/// Its wakes go unanswered too. To free its lock would keep an overloaded process from storing.
async fn a_load_on_a_blocked_runtime_keeps_its_lock(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    let (query, leader) = held(&db.loads, &here, shop(db, 1)).await;
    let mut waiters = join_all([&here, &there].map(|cache| start(cache, shop(db, 1))));
    assert!(stays_pending(&mut waiters).await);
    query.release();
    std::thread::sleep(SLOW);
    assert_eq!((leader.await, waiters.await.len(), db.loads.count()), (Ok(db.row(1)), 2, 1));
}
