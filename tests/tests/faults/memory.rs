//! Ever more keys leave the process within `local_bytes` and a fixed overhead.

use std::alloc::System;
use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use cache_runtime::{Cache, cached, evict};
use cache_tests::{Failure, Server, connected, eventually, patient};
use cap::Cap;
use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::scene::alone;

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

const LOCAL_BYTES: usize = 256 << 10;
/// Buffers, tables that have grown to fit the most calls at once, and the expiries that explain loads.
const OVERHEAD: usize = (1024 + 512) << 10;
const ROUND: u64 = 2000;

#[cached(key = "text:<id>", tags = ["group:<id>"], ttl = 600)]
async fn text(id: u64) -> Result<String, Failure> {
    match id % 4 {
        0 => Err(Failure),
        _ => Ok(format!("{id:0100}")),
    }
}

#[cached(key = "refreshed:<id>", strategy = "logical", ttl = "1ms", stale = "1h")]
async fn refreshed(id: u64) -> u64 {
    id
}

#[evict(key = "text:<id>")]
async fn write(id: u64, fails: bool) -> Result<(), Failure> {
    if fails { Err(Failure) } else { Ok(()) }
}

/// Takes each key through loads, failures, a cancellation, a refresh and a write.
async fn churn(cache: &Cache, ids: Range<u64>) {
    let life_of = async |id| {
        refreshed(id).await;
        drop(text(id).now_or_never());
        drop(tokio::join!(text(id), text(id)));
        refreshed(id).await;
        if id % 2 == 0 {
            // A failed write is remembered for a minute, so only those of the first round fail.
            write(id, id < ROUND && id % 3 == 0).await.ok();
        }
    };
    for first in ids.step_by(100) {
        cache.scope(join_all((first..first + 100).map(life_of))).await;
    }
    eventually(async || {
        let stats = cache.stats();
        stats.loads_in_progress == 0 && stats.queued_evictions == 0
    })
    .await;
}

#[test]
fn flights_marks_and_refreshes_do_not_pile_up() {
    alone(async {
        let server = Server::start();
        let builder = patient().lock_ttl(Duration::from_secs(1));
        let empty = HEAP.allocated();
        let cache = builder.local_bytes(LOCAL_BYTES).redis(server.url());
        let cache = connected(cache.unwrap()).await;

        churn(&cache, 0..ROUND).await;
        let warm = HEAP.allocated() - empty;
        churn(&cache, ROUND..5 * ROUND).await;
        // Less than the keys of a row, which anything that leaked would hold. The names of the
        // last minute's writes take half of it.
        let most = warm + usize::try_from(4 * ROUND * 32).unwrap();
        eventually(async || HEAP.allocated() - empty < most.min(LOCAL_BYTES + OVERHEAD)).await;
        assert!(cache.stats().template("refreshed:<id>").stale_hits > 0);
    });
}

#[test]
fn a_local_hit_allocates_nothing_but_the_clone() {
    #[cached(key = "stock:<city>:<id>", tags = ["city:<city>"], ttl = 600)]
    async fn stock(city: &str, id: u64) -> u64 {
        id
    }

    alone(async {
        Cache::memory().install().unwrap();
        stock("Oslo", 7).await;
        stock("Oslo", 7).await;
        let before = HEAP.total_allocated();
        assert_eq!(stock("Oslo", 7).now_or_never(), Some(7));
        assert_eq!(HEAP.total_allocated(), before);
    });
}

#[test]
fn a_huge_batch_leaves_no_huge_table_behind() {
    #[cached(key = "stock:<id>", each(id in ids), ttl = 600)]
    async fn stocks(ids: &[u64]) -> HashMap<u64, u64> {
        ids.iter().map(|id| (*id, *id)).collect()
    }

    alone(async {
        let server = Server::start();
        let empty = HEAP.allocated();
        let builder = patient().lock_ttl(Duration::from_secs(3));
        let cache = builder.local_bytes(LOCAL_BYTES).redis(server.url());
        let cache = connected(cache.unwrap()).await;
        cache.scope(stocks(&(0..50_000).collect::<Vec<_>>())).await;
        eventually(async || HEAP.allocated() - empty < LOCAL_BYTES + OVERHEAD).await;
    });
}
