//! What writes and evictions cost.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use cache_runtime::{cached, evict};
use futures_util::future::try_join_all;
use peers::{Contender, Database, Id, Name, Reader, Row, Setup, TTL};
use tokio::time::sleep;

use crate::bench::Bench;
use crate::ours::{Ours, calls};
use crate::report::{Goal, Line, Unit};
use crate::support::Proxy;
use crate::traffic::{CROWD, Traffic, read_once, seconds};

/// How long an eviction waits for other processes' local copies to lapse.
const WINDOW: Duration = Duration::from_millis(5);
const LARGE_GROUP: Id = 100_000;

pub async fn evict(bench: &Bench) -> Result<Vec<Line>> {
    const IDS: Id = 10;
    let field = bench.field(&bench.setup(), Name::uses_redis).await?;
    let times = bench.medians(&field, async |contender| {
        read_once(contender.clone(), 0..IDS).await?;
        let contender = contender.clone();
        let writes = async move {
            for id in 0..IDS {
                contender.write(id).await;
            }
            Ok(())
        };
        Ok(seconds(writes).await? / f64::from(IDS))
    });
    Ok(vec![Line::new("eviction of one key", Unit::Seconds, times.await?).charted()])
}

/// Returns how long its body took.
#[evict(key = "item:<id>")]
async fn slow_write(id: Id) -> Duration {
    let began = Instant::now();
    sleep(WINDOW).await;
    began.elapsed()
}

pub async fn overhead(bench: &Bench) -> Result<Vec<Line>> {
    const WRITES: Id = 10;
    let _installed = Ours::alone(&bench.setup()).await?;
    let writes = || async {
        let mut added = Duration::ZERO;
        for id in 0..WRITES {
            let began = Instant::now();
            let body = slow_write(id).await;
            added += began.elapsed().saturating_sub(body);
        }
        (added / WRITES).as_secs_f64()
    };
    let added = bench.median(async || Ok(tokio::spawn(writes()).await?)).await?;

    let proxy = Proxy::to(bench.server.port());
    let proxied = Ours::alone(&Setup::new(proxy.url())).await?;
    let trips = bench.median(async || {
        let write = proxied.cache.scope(slow_write(0));
        Ok(proxy.round_trips("item:0", write).await.1 as f64)
    });
    Ok(vec![
        Line::ours("time added to a write whose body takes 5 ms", Unit::Seconds, added),
        Line::ours("round trips of that write", Unit::Count, trips.await?).goal(Goal::AtMost(2.0)),
    ])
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
    Ok(vec![many.goal(Goal::AtMost(2.0 * WINDOW.as_secs_f64())), large])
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
    Ok(times.iter().map(line).chain([ratio.goal(Goal::AtMost(1.2))]).collect())
}

pub async fn hot_key(bench: &Bench) -> Result<Vec<Line>> {
    const WRITES: u32 = 40;
    const LOAD_TIME: Duration = Duration::from_millis(2);
    let ours = Ours::alone(&Setup { load_time: LOAD_TIME, ..bench.setup() }).await?;
    // Until the runtime has settled on its connections.
    Traffic::repeating(&[0]).flat_out(ours.clone(), CROWD, bench.round_time()).await?;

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
        ours.write(0).await;
        sleep(10 * LOAD_TIME).await;
    }
    done.store(true, Ordering::Relaxed);
    try_join_all(readers).await?;

    let loads = (ours.database().loads() - loads_before) as f64 / f64::from(WRITES);
    let line = Line::ours("loads of a key that 64 tasks read, per short write", Unit::Count, loads);
    Ok(vec![line.goal(Goal::AtMost(1.0))])
}
