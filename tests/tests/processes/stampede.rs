//! Four processes miss the same keys together.

use std::time::Duration;

use cache_tests::shops::{LONG, ids, outlive_short};
use cache_tests::{ABSENT, Db, Server, connected, patient};
use futures_util::future::join_all;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use tokio::time::sleep;

use crate::worker::{Call, Outcome, Worker, logical_shop};

const PROCESSES: usize = 4;
const TASKS: usize = 250;

/// Starts the calls of all the workers, and lets no body end until `body` has passed.
async fn race(mut workers: Vec<Worker>, body: Duration) -> Outcome {
    join_all(workers.iter_mut().map(Worker::begin)).await;
    sleep(body).await;
    let outcomes = join_all(workers.iter_mut().map(Worker::finish)).await;
    let merged = outcomes.into_iter().reduce(|mut all, outcome| {
        all.results.extend(outcome.results);
        all.loaded.extend(outcome.loaded);
        all
    });
    merged.unwrap()
}

async fn crowd(server: &Server, lock_ttl: Duration, call: &Call) -> Vec<Worker> {
    join_all((0..PROCESSES).map(|_| Worker::spawn(server, lock_ttl, call.clone(), TASKS))).await
}

async fn loads_once(id: u64, lock_ttl: Duration, body: Duration) {
    Worker::serve_if_child().await;
    let server = Server::start();
    let outcome = race(crowd(&server, lock_ttl, &Call::Read(id)).await, body).await;
    assert_eq!(outcome.loaded, [id]);
    let row = Vec::from_iter(Db::default().row(id));
    assert_eq!(outcome.results, vec![row; PROCESSES * TASKS]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_cold_key_loads_once() {
    loads_once(1, LONG, Duration::from_millis(100)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_cold_key_without_a_row_loads_once() {
    loads_once(ABSENT, LONG, Duration::from_millis(100)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_body_that_outlasts_lock_ttl_runs_once() {
    loads_once(1, Duration::from_secs(2), Duration::from_secs(3)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_expired_key_is_not_refreshed_twice() {
    Worker::serve_if_child().await;
    let (server, db) = (Server::start(), Db::leaked());
    let cache = connected(patient().redis(server.url()).unwrap()).await;
    let old = cache.scope(logical_shop(db, 1)).await.unwrap();
    outlive_short().await;

    let call = Call::ReadLogical(1);
    let _refresher = Worker::held_in(&server, LONG, call.clone()).await;
    let outcome = race(crowd(&server, LONG, &call).await, Duration::from_millis(100)).await;
    assert_eq!(outcome.loaded, [0; 0]);
    assert_eq!(outcome.results, vec![Vec::from_iter(old); PROCESSES * TASKS]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn overlapping_batches_in_any_order_load_each_id_once() {
    Worker::serve_if_child().await;
    let server = Server::start();
    let mut random = SmallRng::seed_from_u64(1);
    let workers = (0..4).map(|process| {
        let mut ids: Vec<_> = (100 * process..).take(700).collect();
        ids.shuffle(&mut random);
        Worker::spawn(&server, LONG, Call::ReadMany(ids), 3)
    });
    let mut outcome = race(join_all(workers).await, Duration::ZERO).await;
    outcome.loaded.sort_unstable();
    assert_eq!(outcome.loaded, ids(0..1000));
    assert!(outcome.results.iter().all(|rows| rows.len() == 700));
}
