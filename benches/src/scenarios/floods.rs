//! What writes cost Redis when they fail, take a connection, pile up or come in a long transaction.

use std::time::{Duration, Instant};

use anyhow::Result;
use cache_runtime::{evict, transaction};
use futures_util::future::try_join_all;
use peers::{Id, Reader};
use tokio::time::{interval, sleep, sleep_until};

use crate::bench::{Bench, medians_of};
use crate::deployment::cpu_seconds;
use crate::ours::Ours;
use crate::report::{Line, Unit};
use crate::support::Server;
use crate::traffic::seconds;

const BODY: Duration = Duration::from_millis(2);
const FLOOD: Duration = Duration::from_secs(2);
/// Long enough for the first repeat of a failed write.
const AFTERMATH: Duration = Duration::from_millis(1100);

struct Connection;

#[evict(key = "item:<id>")]
async fn sell(id: Id, is_sold_out: bool) -> Result<(), &'static str> {
    sleep(BODY).await;
    if is_sold_out { Err("sold out") } else { Ok(()) }
}

#[evict(key = "item:<id>")]
async fn sell_through(conn: &mut Connection, id: Id) {
    _ = conn;
    sleep(BODY).await;
}

#[evict(key = "item:<id>", tags = ["items"])]
async fn update(id: Id, ends: Option<tokio::time::Instant>) {
    if let Some(ends) = ends {
        sleep_until(ends).await;
    }
}

pub async fn redis_work(bench: &Bench) -> Result<Vec<Line>> {
    let (_installed, server) = (Ours::alone(&bench.setup()).await?, &bench.server);
    server.run(&["CONFIG", "SET", "slowlog-log-slower-than", "100"]);
    server.run(&["CONFIG", "SET", "slowlog-max-len", "100000"]);

    // The failing writes come last, so that their repeats fall into no other measurement.
    let plain = cpu_each(server, flood(1000, |_| sell(1, false))).await?;
    let tagged =
        cpu_each(server, flood(500, |id| update(id, Some((Instant::now() + BODY).into())))).await?;
    let recovers = (Instant::now() + FLOOD).into();
    let stalled = cpu_each(server, flood(500, |id| update(id, Some(recovers)))).await?;
    let long = cpu_each(server, async { Ok(long_transaction(5000).await) }).await?;
    let held =
        cpu_each(server, flood(1000, |_| async { sell_through(&mut Connection, 2).await })).await?;
    let failing = cpu_each(server, flood(1000, |_| sell(3, true))).await?;

    let ratio = |work: &str, ratio| {
        Line::ours(format!("Redis CPU ÷ that of plain writes: {work}"), Unit::Ratio, ratio)
    };
    Ok(vec![
        Line::ours("Redis CPU for a plain write, at 1,000 a second", Unit::Seconds, plain),
        ratio("1,000 failing writes a second on one key", failing / plain),
        ratio("1,000 writes a second through `&mut conn` on one key", held / plain),
        ratio("a transaction of 5,000 writes with one tag", long / tagged),
        ratio("a 2 s database stall under 500 writes a second with one tag", stalled / tagged),
        Line::ours("the longest command in all those", Unit::Seconds, longest_command(server)?),
    ])
}

pub async fn times(bench: &Bench) -> Result<Vec<Line>> {
    let ours = Ours::alone(&bench.setup()).await?;
    let long = bench
        .median(async || {
            seconds(async {
                _ = long_transaction(1000).await;
                Ok(())
            })
            .await
        })
        .await?;
    let outcomes = [(false, false), (true, true)];
    let rounds = bench.rounds(&outcomes, async |&fails| {
        let write = seconds(async move {
            _ = sell(0, fails).await;
            Ok(())
        })
        .await?;
        let ours = ours.clone();
        Ok((
            write,
            seconds(async move {
                _ = ours.read(&[0]).await;
                Ok(())
            })
            .await?,
        ))
    });
    let rounds = rounds.await?;
    let (writes, reads) =
        (medians_of(&rounds, |times| times.0), medians_of(&rounds, |times| times.1));
    Ok(vec![
        Line::ours("a write whose body takes 2 ms", Unit::Seconds, writes[0].1),
        Line::ours("the same, if it fails", Unit::Seconds, writes[1].1),
        Line::ours("the first read after that write", Unit::Seconds, reads[0].1),
        Line::ours("the first read after it has failed", Unit::Seconds, reads[1].1),
        Line::ours("a transaction of 1,000 writes with one tag", Unit::Seconds, long),
    ])
}

/// Returns the number of writes.
async fn long_transaction(writes: u32) -> u32 {
    transaction(async {
        for id in 0..writes {
            update(id, None).await;
        }
        writes
    })
    .await
}

/// Starts writes at this rate, whether or not earlier ones have ended. Returns their number.
async fn flood<F>(per_second: u32, write: impl Fn(Id) -> F) -> Result<u32>
where
    F: Future<Output: Send> + Send + 'static,
{
    let (mut ticks, mut writes) = (interval(Duration::from_secs(1) / per_second), Vec::new());
    let count = per_second * u32::try_from(FLOOD.as_secs())?;
    for id in 0..count {
        ticks.tick().await;
        writes.push(tokio::spawn(write(id)));
    }
    try_join_all(writes).await?;
    Ok(count)
}

/// Redis's processor time, in seconds, for each of the writes that `work` counts.
async fn cpu_each(server: &Server, work: impl Future<Output = Result<u32>>) -> Result<f64> {
    let before = cpu_seconds(server)?;
    let writes = work.await?;
    sleep(AFTERMATH).await;
    Ok((cpu_seconds(server)? - before) / f64::from(writes))
}

/// In seconds.
fn longest_command(server: &Server) -> Result<f64> {
    let log: Vec<Vec<redis::Value>> = server.query(&["SLOWLOG", "GET", "100000"]);
    let micros = log.iter().map(|entry| redis::from_redis_value_ref::<u32>(&entry[2]));
    let longest = micros.collect::<Result<Vec<_>, _>>()?.into_iter().max();
    Ok(f64::from(longest.unwrap_or(100)) / 1e6)
}
