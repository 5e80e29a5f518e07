//! Random histories, with every read checked against the promise of no stale read after a write.
//!
//! Several processes read and write a few rows through one Redis, while they and their links are
//! disturbed. A write that has returned raises its row's floor. A read notes the floor before it
//! begins and must not return an older version. `HISTORY_OPERATIONS` sets the length of a run, and
//! `HISTORY_SEED` its choices; the interleaving is the scheduler's.

mod calls;
mod client;
mod disturbance;
mod ledger;

use std::env;
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use cache_runtime::{Builder, Cache};
use cache_tests::{Child, PATIENCE, Parent, Proxy, Server, connected, start};
use futures_util::future::join_all;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use self::client::Client;
use self::disturbance::{Disturbance, Victim};
use self::ledger::Ledger;

const PROCESSES: usize = 3;
const CLIENTS_PER_PROCESS: u64 = 32;
const LOCK_TTL: Duration = Duration::from_millis(200);
const DEFAULT_LOCK_TTL: Duration = Duration::from_secs(3);
const FAULT_TIMEOUT: Duration = Duration::from_millis(100);
/// How long the parent listens for each report between two rounds of disturbances.
const POLL: Duration = Duration::from_millis(20);

#[tokio::test]
async fn no_read_is_stale() {
    let report = check(Conditions::Delays).await;
    assert_eq!(report.unconfirmed_writes, 0);
}

#[tokio::test]
async fn no_read_is_stale_under_faults() {
    check(Conditions::Faults).await;
}

#[tokio::test]
async fn no_read_is_stale_at_default_settings() {
    check(Conditions::Defaults).await;
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Conditions {
    /// Things are only late, and nothing times out.
    Delays,
    /// With short timeouts, so that many faults fit into a run.
    Faults,
    /// The same faults.
    Defaults,
}

impl Conditions {
    fn builder(self) -> Builder {
        match self {
            Self::Delays => Cache::builder().timeout(PATIENCE).lock_ttl(LOCK_TTL),
            Self::Faults => Cache::builder().timeout(FAULT_TIMEOUT).lock_ttl(LOCK_TTL),
            Self::Defaults => Cache::builder(),
        }
    }

    fn lock_ttl(self) -> Duration {
        if self == Self::Defaults { DEFAULT_LOCK_TTL } else { LOCK_TTL }
    }

    fn faults(self) -> &'static [Disturbance] {
        if self == Self::Delays { &[] } else { Disturbance::FAULTS }
    }
}

#[derive(Serialize, Deserialize)]
struct Plan {
    url: String,
    ledger: PathBuf,
    conditions: Conditions,
    threads: usize,
    operations_per_client: u64,
    seed: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Report {
    operations: u64,
    reads: u64,
    local_hits: u64,
    redis_hits: u64,
    stale_hits: u64,
    confirmed_writes: u64,
    /// Excused in other processes: Redis may never have got the eviction.
    unconfirmed_writes: u64,
    /// Excused until their write returns: the mark may have lapsed or been lost before the commit.
    unmarked_commits: u64,
    violations: Vec<String>,
}

impl Report {
    fn merge(mut self, other: Self) -> Self {
        self.operations += other.operations;
        self.reads += other.reads;
        self.local_hits += other.local_hits;
        self.redis_hits += other.redis_hits;
        self.stale_hits += other.stale_hits;
        self.confirmed_writes += other.confirmed_writes;
        self.unconfirmed_writes += other.unconfirmed_writes;
        self.unmarked_commits += other.unmarked_commits;
        self.violations.extend(other.violations);
        self
    }
}

fn setting(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

async fn check(conditions: Conditions) -> Report {
    if let Some(parent) = Parent::of_this_process() {
        serve(parent).await;
    }
    let (operations, seed) = (setting("HISTORY_OPERATIONS", 20_000), setting("HISTORY_SEED", 1));
    let mut random = SmallRng::seed_from_u64(seed);
    let (server, directory) = (Server::start(), TempDir::new().unwrap());
    let ledger = Ledger::open(directory.path());
    let links = [(); PROCESSES].map(|()| Proxy::to(server.port()));
    let mut processes = [(); PROCESSES].map(|()| Child::spawn());
    for (index, (process, link)) in processes.iter_mut().zip(&links).enumerate() {
        let plan = Plan {
            url: link.url(),
            ledger: directory.path().to_owned(),
            conditions,
            threads: 1 + index % 2,
            operations_per_client: operations.div_ceil(PROCESSES as u64 * CLIENTS_PER_PROCESS),
            seed: random.random(),
        };
        process.send(&plan).await;
    }
    join_all(processes.iter_mut().map(Child::receive::<()>)).await;

    let began = Instant::now();
    let mut disturbances = [Disturbance::DELAYS, conditions.faults()].concat();
    let mut reports: [Option<Report>; PROCESSES] = Default::default();
    while reports.iter().any(Option::is_none) {
        disturbances.shuffle(&mut random);
        for disturbance in &disturbances {
            let index = random.random_range(0..PROCESSES);
            let victim = Victim {
                process: &processes[index],
                link: &links[index],
                server: &server,
                ledger: &ledger,
            };
            disturbance.inflict(&victim, &mut random).await;
        }
        ledger.may_stop.raise_to(1);
        for (process, report) in processes.iter_mut().zip(&mut reports) {
            if let Ok(sent) = tokio::time::timeout(POLL, process.receive_whenever()).await {
                *report = Some(sent);
            }
        }
    }

    let mut report = reports.into_iter().flatten().fold(Report::default(), Report::merge);
    let violations = report.violations.len();
    report.violations.truncate(10);
    println!("seed {seed}, {:.1?}: {report:#?}", began.elapsed());
    assert_eq!(violations, 0, "stale reads");
    let exercised =
        [report.local_hits, report.redis_hits, report.stale_hits, report.confirmed_writes];
    assert!(!exercised.contains(&0), "the run proves too little");
    report
}

/// The life of one of the processes.
async fn serve(parent: Parent) -> ! {
    let plan: Plan = parent.receive().await;
    let cache = connected(plan.conditions.builder().redis(&plan.url).unwrap()).await;
    let ledger = Ledger::open(&plan.ledger);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    // A panic must not drop a runtime inside this one.
    let runtime =
        ManuallyDrop::new(builder.worker_threads(plan.threads).enable_all().build().unwrap());
    parent.send(&());

    let clients = (0..CLIENTS_PER_PROCESS).map(|index| {
        let client = Client::new(cache.clone(), ledger.clone(), plan.conditions, plan.seed ^ index);
        let _on_that_runtime = runtime.enter();
        start(&cache, client.run(plan.operations_per_client))
    });
    let reports = join_all(clients).await;
    let mut report = reports.into_iter().fold(Report::default(), Report::merge);
    for counts in cache.stats().templates.values() {
        report.local_hits += counts.local_hits;
        report.redis_hits += counts.redis_hits;
        report.stale_hits += counts.stale_hits;
    }
    parent.send(&report);
    // Stays alive, since the parent may still signal this process.
    loop {
        parent.receive::<()>().await;
    }
}
