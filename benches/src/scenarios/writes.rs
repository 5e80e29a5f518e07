//! What writes and evictions cost.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use cache_runtime::cached;
use futures_util::future::try_join_all;
use peers::{Change, Contender, Database, Id, Queries, Reader, Row, Setup, TTL};
use tokio::time::sleep;

use crate::bench::Bench;
use crate::ours::{Ours, calls};
use crate::report::{Line, Unit};
use crate::support::Proxy;
use crate::traffic::{CROWD, read_once, seconds};

const LARGE_GROUP: Id = 100_000;

pub async fn trips(bench: &Bench) -> Result<Vec<Line>> {
    let proxy = Proxy::to(bench.server.port());
    let queries = Queries::Shared(Duration::from_millis(2));
    let ours = Ours::alone(&Setup { queries, ..Setup::new(proxy.url()) }).await?;
    let trips = bench
        .median(async || Ok(proxy.round_trips("item:0", ours.write(Change::of(0))).await.1 as f64));
    Ok(vec![Line::ours("round trips of a write that name its key", Unit::Count, trips.await?)])
}

pub async fn many_keys(bench: &Bench) -> Result<Vec<Line>> {
    const IDS: Id = 1000;
    const LARGE_VALUES: Id = 100;
    let ours = Ours::alone(&bench.setup()).await?;
    let time = bench.median(async || {
        read_once(ours.clone(), 0..IDS).await?.all_misses()?;
        evict_first(&ours, IDS).await
    });
    let many = Line::ours("eviction of 1,000 keys", Unit::Seconds, time.await?);
    let time = bench.median(async || {
        for id in 0..LARGE_VALUES {
            bench.server.run(&["SETRANGE", &format!("item:{id}"), "999999", "."]);
        }
        evict_first(&ours, LARGE_VALUES).await
    });
    let large = Line::ours("eviction of 100 values of 1 MB", Unit::Seconds, time.await?);
    Ok(vec![many, large])
}

async fn evict_first(ours: &Ours, ids: Id) -> Result<f64> {
    let cache = ours.cache.clone();
    let keys: Vec<String> = (0..ids).map(|id| format!("item:{id}")).collect();
    seconds(async move { Ok(cache.evict_all(keys).await?) }).await
}

#[cached(key = "member:<id>", with(group = id / LARGE_GROUP), tags = ["group:<group>"], ttl = TTL)]
async fn member(db: &Database, id: Id) -> Row {
    db.load(id).await
}

pub async fn tag(bench: &Bench) -> Result<Vec<Line>> {
    let ours = Ours::alone(&bench.setup()).await?.calling(calls!(member));
    let groups = [("100", 0..100), ("100,000", LARGE_GROUP..2 * LARGE_GROUP)];
    let times = bench.medians(&groups, async |members| {
        // That every member loads again shows that the last round evicted them all.
        read_once(ours.clone(), members.clone()).await?.all_misses()?;
        let (cache, tag) = (ours.cache.clone(), format!("group:{}", members.start / LARGE_GROUP));
        seconds(async move { Ok(cache.evict_tag(tag).await?) }).await
    });
    let times = times.await?;
    let line = |&(size, time)| {
        Line::ours(format!("eviction of a tag with {size} entries"), Unit::Seconds, time)
    };
    let ratio = Line::ours("the larger tag ÷ the smaller", Unit::Ratio, times[1].1 / times[0].1);
    Ok(times.iter().map(line).chain([ratio]).collect())
}

pub async fn hot_key(bench: &Bench) -> Result<Vec<Line>> {
    const WRITES: u32 = 40;
    const LOAD_TIME: Duration = Duration::from_millis(2);
    let ours = Ours::alone(&Setup { queries: Queries::Slow(LOAD_TIME), ..bench.setup() }).await?;
    // The first write on a new Redis waits out a lease, and readers load meanwhile.
    _ = ours.write(Change::of(0)).await;
    ours.read(&[0]).await;

    let done = Arc::new(AtomicBool::new(false));
    let reader = |_| {
        let (ours, done) = (ours.clone(), done.clone());
        tokio::spawn(async move {
            while !done.load(Ordering::Relaxed) {
                ours.read(&[0]).await;
                tokio::task::yield_now().await;
            }
        })
    };
    let readers: Vec<_> = (0..CROWD).map(reader).collect();
    let loads_before = ours.database().loads();
    for _ in 0..WRITES {
        _ = ours.write(Change::of(0)).await;
        sleep(10 * LOAD_TIME).await;
    }
    done.store(true, Ordering::Relaxed);
    try_join_all(readers).await?;

    let loads = (ours.database().loads() - loads_before) as f64 / f64::from(WRITES);
    let line = Line::ours("loads of a key that 64 tasks read, per short write", Unit::Count, loads);
    Ok(vec![line])
}
