//! One process of a fleet.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use std::{iter, mem, thread};

use anyhow::Result;
use futures_util::future::try_join_all;
use peers::{Change, Contender, Database, Id, Name, Setup, Shape, clock};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, Zipf};

use super::log::{Call, Log};
use super::{Load, Order};
use crate::bench::connect;
use crate::child::{reply, request};
use crate::traffic::warm;

/// The share of reads that are for a page, where there are pages.
const PAGE_READS: f64 = 0.2;

#[derive(Clone, Copy)]
enum Request {
    Read(Id),
    Write(Change),
}

/// Follows the parent's orders until it hangs up.
pub async fn serve(name: Name, setup: &Setup) -> Result<()> {
    let contender = connect(name, setup, Database::new(setup)).await?;
    let has_pages = matches!(setup.shape, Shape::RowsAndPages { .. });
    let pages = |rows| if has_pages { rows / Shape::PAGE } else { 0 };
    let mut log = Log::default();
    while let Some(order) = request()? {
        match order {
            Order::Warm { rows } => reply(&warm(contender.clone(), 0..rows + pages(rows)).await?)?,
            Order::Play { rows, load, seed, start, time } => {
                let requests = draw(load, rows, pages(rows), seed).take_while(|(at, _)| *at < time);
                log = play(&contender, requests.collect(), start).await?;
                thread::sleep((start + time).duration_since(SystemTime::now()).unwrap_or_default());
                reply(&())?;
            }
            Order::Report => reply(&mem::take(&mut log))?,
        }
    }
    Ok(())
}

/// Each request is a task, which starts on time whether or not earlier ones have ended. This thread
/// keeps the pace, since tokio's timer cannot tick faster than once a millisecond.
async fn play(
    contender: &Arc<dyn Contender>,
    requests: Vec<(Duration, Request)>,
    start: SystemTime,
) -> Result<Log> {
    let loads_before = contender.database().loads();
    let mut tasks = Vec::with_capacity(requests.len());
    for (at, request) in requests {
        thread::sleep((start + at).duration_since(SystemTime::now()).unwrap_or_default());
        tasks.push(tokio::spawn(answer(contender.clone(), request)));
    }
    let calls = try_join_all(tasks).await?;
    Ok(Log { calls, loads: contender.database().loads() - loads_before })
}

async fn answer(contender: Arc<dyn Contender>, request: Request) -> Call {
    match request {
        Request::Read(id) => {
            let (ids, began) = ([id], clock());
            let (read, timer) = (contender.read(&ids), Instant::now());
            let version = read.await;
            Call::Read { id, began, took: timer.elapsed(), version }
        }
        Request::Write(change) => {
            let timer = Instant::now();
            let Ok(commit) = contender.write(change).await else { return Call::FailedWrite };
            Call::Write {
                took: timer.elapsed(),
                returned: clock(),
                ids: iter::once(change.row).chain(change.page).collect(),
                body: commit.took,
                version: commit.version,
            }
        }
    }
}

/// Requests without end, each with its time after the start. Pages have the ids after the rows'.
fn draw(load: Load, rows: Id, pages: Id, seed: u64) -> impl Iterator<Item = (Duration, Request)> {
    let rate = load.reads_a_second + load.writes_a_second;
    let mut rng = StdRng::seed_from_u64(seed);
    let mut at = Duration::ZERO;
    iter::repeat_with(move || {
        at += Duration::from_secs_f64(rng.sample::<f64, _>(Exp1) / rate);
        let request = if rng.random_bool(load.writes_a_second / rate) {
            let row = popular(&mut rng, rows);
            // The most popular rows are on different pages.
            let page = row.checked_rem(pages).map(|page| rows + page);
            let fails = load.failing.is_some_and(|period| rng.random_ratio(1, period));
            Request::Write(Change { row, page, fails })
        } else if pages > 0 && rng.random_bool(PAGE_READS) {
            Request::Read(rows + popular(&mut rng, pages))
        } else {
            Request::Read(popular(&mut rng, rows))
        };
        (at, request)
    })
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a rank is whole")]
fn popular(rng: &mut StdRng, count: Id) -> Id {
    rng.sample(Zipf::new(f64::from(count), 1.0).expect("there are keys")) as Id - 1
}
