//! Writes in numbers give Redis no more work each than a plain write does.

use cache_runtime::{Cache, evict, transaction};
use cache_tests::connection::{Connection, update_shop};
use cache_tests::{Db, Failure, Hold, Server, connected, patient, start};
use futures_util::future::join_all;

/// A mark with all of its slots in use.
const LARGEST_MARK: usize = 132;
/// What the last writer leaves.
const VERSION: usize = 32;
const TAG: &str = "%tag:city:0";

#[evict(key = "shop:<id>", tags = ["city:0"])]
async fn sell(db: &Db, id: u64) -> Result<(), Failure> {
    db.save(id).await.map(drop)
}

async fn cache_on_own_server() -> (Cache, Server) {
    let server = Server::start();
    (connected(Cache::builder().redis(server.url()).unwrap()).await, server)
}

/// How many times a step looked at a mark during `writes`. Each takes a time that its size bounds.
async fn steps_of(cache: &Cache, server: &Server, writes: impl Future) -> u64 {
    server.reset_commands();
    cache.scope(writes).await;
    assert!(server.query::<usize>(&["STRLEN", TAG]) <= LARGEST_MARK);
    assert_eq!(cache.stats().unconfirmed_evictions, 0);
    server.commands()["getrange"]
}

/// Runs 1,000 writes, 50 at a time.
async fn flood<F: Future>(write: impl Fn() -> F) {
    for _ in 0..20 {
        join_all((0..50).map(|_| write())).await;
    }
}

#[tokio::test]
async fn failing_writes_and_writes_through_connections() {
    let ((cache, server), db) = (cache_on_own_server().await, Db::leaked());
    let plain = steps_of(&cache, &server, flood(|| sell(db, 1))).await;
    let through_connections = flood(|| async { update_shop(&mut Connection::to(db), 1).await });
    assert!(steps_of(&cache, &server, through_connections).await <= 2 * plain);
    db.before_commit.set_failing(true);
    assert!(steps_of(&cache, &server, flood(|| sell(db, 1))).await <= 2 * plain);
}

#[tokio::test]
async fn a_long_transaction_marks_a_shared_tag_once() {
    const WRITES: u64 = 5000;
    let (server, db) = (Server::start(), Db::leaked());
    // These marks need no renewals, whose number would depend on the machine.
    let cache = connected(patient().redis(server.url()).unwrap()).await;
    let long = transaction(async {
        for id in 0..WRITES {
            sell(db, id).await.unwrap();
        }
        assert!(server.query::<usize>(&["STRLEN", TAG]) < LARGEST_MARK / 2);
    });
    // Two steps each for every key and its version, and two for the tag.
    assert_eq!(steps_of(&cache, &server, long).await, 4 * WRITES + 2);
    assert_eq!(server.query::<Vec<String>>(&["KEYS", "shop:*"]), [""; 0]);
    assert_eq!(server.query::<usize>(&["STRLEN", TAG]), VERSION);
}

#[tokio::test]
async fn writers_that_pile_up_behind_a_stalled_database_share_a_small_mark() {
    let ((cache, server), db) = (cache_on_own_server().await, Db::leaked());
    let (statements, mut writers) = (db.before_commit.hold_many(5000), Vec::new());
    for (wave, statements) in (0..).zip(statements.chunks(100)) {
        writers.extend((0..100).map(|id| start(&cache, sell(db, 100 * wave + id))));
        join_all(statements.iter().map(Hold::reached)).await;
    }
    assert_eq!(server.query::<usize>(&["STRLEN", TAG]), LARGEST_MARK);
    drop(statements);
    assert!(join_all(writers).await.iter().all(Result::is_ok));
    assert_eq!(server.query::<usize>(&["STRLEN", TAG]), VERSION);
    assert_eq!(cache.stats().unconfirmed_evictions, 0);
}
