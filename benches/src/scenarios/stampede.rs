//! Many tasks in several processes miss one key together.

use std::cell::RefCell;
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use peers::{Database, Id, Name, Queries, Setup};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::bench::{Bench, connect, medians_of};
use crate::child::{Child, Job, reply, request};
use crate::report::{Line, Unit};
use crate::support::Server;
use crate::traffic::Traffic;

const PROCESSES: usize = 4;
const TASKS: usize = 250;
const LOAD_TIME: Duration = Duration::from_millis(130);
/// Time for every process to spawn its tasks before the common start.
const NOTICE: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
struct Order {
    id: Id,
    start: SystemTime,
}

#[derive(Serialize, Deserialize)]
struct Report {
    loads: u64,
    first_load_end: Option<SystemTime>,
    last_return: Option<SystemTime>,
}

struct Outcome {
    loads: u64,
    lag: Duration,
    commands: u64,
}

/// One contender's processes, on a server of their own so that its commands can be counted.
struct Herd {
    processes: Vec<Child>,
    server: Server,
}

pub async fn stampede(bench: &Bench) -> Result<Vec<Line>> {
    let herds =
        bench.names(Name::uses_redis).map(|name| Ok((name, RefCell::new(Herd::start(name)?))));
    let herds = herds.collect::<Result<Vec<_>>>()?;
    let ids = Traffic::counting_from(0);
    let rounds =
        bench.rounds(&herds, async |herd| herd.borrow_mut().charge(ids.take(1)[0])).await?;

    let loads = medians_of(&rounds, |outcome| outcome.loads as f64);
    let lags = medians_of(&rounds, |outcome| outcome.lag.as_secs_f64());
    let commands = medians_of(&rounds, |outcome| outcome.commands as f64);
    let loads_once = |name| loads.contains(&(name, 1.0));
    Ok(vec![
        Line::new("stampede of 4 × 250 tasks: loads", Unit::Count, loads.clone()),
        // A peer's figure here is mostly the interval at which it polls, so no lead is given.
        Line::new("stampede: last return after the 130 ms load", Unit::Seconds, lags)
            .against(|_| false),
        Line::new("stampede: Redis commands", Unit::Count, commands).against(loads_once),
    ])
}

impl Herd {
    fn start(name: Name) -> Result<Self> {
        let server = Server::start();
        let job = Job::Stampede { name, url: server.url() };
        let processes = (0..PROCESSES).map(|_| Child::spawn(&job)).collect::<Result<_>>()?;
        Ok(Self { processes, server })
    }

    fn charge(&mut self, id: Id) -> Result<Outcome> {
        self.server.reset_commands();
        let order = Order { id, start: SystemTime::now() + NOTICE };
        for process in &mut self.processes {
            process.send(&order)?;
        }
        let reports: Vec<Report> =
            self.processes.iter_mut().map(Child::receive).collect::<Result<_>>()?;
        let loaded = reports.iter().filter_map(|report| report.first_load_end).min();
        let returned = reports.iter().filter_map(|report| report.last_return).max();
        let (loaded, returned) = loaded.zip(returned).context("nobody loaded the cold key")?;
        Ok(Outcome {
            loads: reports.iter().map(|report| report.loads).sum(),
            lag: returned.duration_since(loaded)?,
            commands: self.server.commands().values().sum(),
        })
    }
}

/// The work of one process.
pub async fn take_part(name: Name, url: String) -> Result<()> {
    let setup = Setup { queries: Queries::Slow(LOAD_TIME), ..Setup::new(url) };
    let db = Database::new(&setup);
    let contender = connect(name, &setup, db.clone()).await?;
    while let Some(Order { id, start }) = request()? {
        let loads_before = db.loads();
        let (go, gate) = watch::channel(());
        let task = |_| {
            let (contender, mut gate) = (contender.clone(), gate.clone());
            tokio::spawn(async move {
                gate.changed().await.ok();
                contender.read(&[id]).await;
                SystemTime::now()
            })
        };
        let tasks: Vec<_> = (0..TASKS).map(task).collect();
        thread::sleep(start.duration_since(SystemTime::now()).unwrap_or_default());
        go.send(())?;
        // Joining or reporting now would take a core from the processes that are still at work.
        thread::sleep(LOAD_TIME + NOTICE);
        reply(&Report {
            last_return: try_join_all(tasks).await?.into_iter().max(),
            loads: db.loads() - loads_before,
            first_load_end: db.take_first_load_end(),
        })?;
    }
    Ok(())
}
