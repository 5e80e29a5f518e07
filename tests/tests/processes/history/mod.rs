//! Random histories, with every read checked against the promise of no stale read after a write.
//!
//! Several processes read and write a few rows through one Redis, while they, their links and the
//! servers are disturbed. A write that has returned raises its row's floor. A read notes the floor before it
//! begins and must not return an older version.
//!
//! Two limits are excused, each for its own rows. A write whose process alone is cut off counts for
//! the others once its queue is delivered. A commit after its write has ended counts only if the
//! mark was still there.
//!
//! `HISTORY_OPERATIONS` sets the length of a run, and `HISTORY_SEED` its choices; the interleaving is
//! the scheduler's.

mod calls;
mod client;
mod disturbance;
mod ledger;

use std::collections::BTreeMap;
use std::env;
use std::future::pending;
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use cache_runtime::{Builder, Cache, Mode};
use cache_tests::deployment::{Address, Topology};
use cache_tests::shops::SHOP;
use cache_tests::{Child, PATIENCE, Parent, connected, newly_cached, on_each, start};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::time::sleep;

use self::client::{Client, IS_UNCACHED, OPERATIONS};
use self::disturbance::{Disturbance, Fleet};
use self::ledger::{Ledger, PROCESSES};

const SHORT_RUN: u64 = 10_000;
const CLIENTS_PER_PROCESS: u64 = 32;
const LOCK_TTL: Duration = Duration::from_millis(200);
const DEFAULT_LOCK_TTL: Duration = Duration::from_secs(3);
const FAULT_TIMEOUT: Duration = Duration::from_millis(100);
const POLL: Duration = Duration::from_millis(20);

#[tokio::test]
async fn no_read_is_stale() {
    let report = check("server", Conditions::Delays).await;
    assert_eq!(report.cut_off_writes, 0);
}

#[tokio::test]
async fn no_read_is_stale_under_faults() {
    check("server", Conditions::Faults).await;
}

on_each! {
    no_read_is_stale_at_default_settings: server, sentinel, cluster;
}

async fn no_read_is_stale_at_default_settings(topology: &str) {
    check(topology, Conditions::Defaults).await;
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Conditions {
    /// Things are only late, and nothing times out.
    Delays,
    /// Faults of the links, with timeouts so short that each is noticed.
    Faults,
    /// Those, and all that can happen to the servers.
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

    /// A short run leaves to the single server what is not particular to Sentinel or Cluster.
    fn disturbances(self, topology: &str, is_soak: bool) -> Vec<Disturbance> {
        let is_whole = is_soak || topology == "server";
        let kinds = [
            (Disturbance::DELAYS, true),
            (Disturbance::FAULTS, self != Self::Delays && is_whole),
            (Disturbance::OUTAGES, self == Self::Defaults && is_whole),
            (Disturbance::FAILOVERS, topology != "server"),
            (&[Disturbance::SlotMove], topology == "cluster"),
        ];
        kinds.iter().filter(|(_, applies)| *applies).flat_map(|(kind, _)| kind.to_vec()).collect()
    }
}

#[derive(Serialize, Deserialize)]
struct Plan {
    address: Address,
    ledger: PathBuf,
    conditions: Conditions,
    index: usize,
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
    /// Not confirmed, and not excused: the readers could not reach Redis either.
    writes_in_outages: u64,
    /// Excused in other processes until they are delivered.
    cut_off_writes: u64,
    /// Excused until their write returns: the mark may have lapsed or been lost before the commit.
    unmarked_commits: u64,
    violations: Vec<Violation>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Violation {
    /// How many had begun by then.
    disturbance: u64,
    read: String,
}

impl Report {
    fn merge(mut self, other: Self) -> Self {
        self.operations += other.operations;
        self.reads += other.reads;
        self.local_hits += other.local_hits;
        self.redis_hits += other.redis_hits;
        self.stale_hits += other.stale_hits;
        self.confirmed_writes += other.confirmed_writes;
        self.writes_in_outages += other.writes_in_outages;
        self.cut_off_writes += other.cut_off_writes;
        self.unmarked_commits += other.unmarked_commits;
        self.violations.extend(other.violations);
        self
    }
}

fn setting(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

async fn check(topology: &str, conditions: Conditions) -> Report {
    if let Some(parent) = Parent::of_this_process() {
        serve(parent).await;
    }
    let (operations, seed) = (setting("HISTORY_OPERATIONS", SHORT_RUN), setting("HISTORY_SEED", 1));
    let mut disturbances = conditions.disturbances(topology, operations > SHORT_RUN);
    let (topology, directory) = (Topology::start(topology), TempDir::new().unwrap());
    let mut fleet = Fleet {
        processes: [(); PROCESSES].map(|()| Child::spawn()),
        links: [(); PROCESSES].map(|()| topology.links()),
        topology,
        ledger: Ledger::open(directory.path()),
        random: SmallRng::seed_from_u64(seed),
    };
    for (index, (process, links)) in fleet.processes.iter_mut().zip(&fleet.links).enumerate() {
        let (address, ledger) = (links.address.clone(), directory.path().to_owned());
        let seed = fleet.random.random();
        process.send(&Plan { address, ledger, conditions, index, seed }).await;
    }
    fleet.await_recovery().await;

    let (began, mut inflicted) = (Instant::now(), Vec::new());
    while inflicted.len() < disturbances.len() || fleet.operations() < operations {
        let place = inflicted.len() % disturbances.len();
        if place == 0 {
            disturbances.shuffle(&mut fleet.random);
        }
        inflicted.push(disturbances[place]);
        fleet.ledger.disturbances.add(1);
        println!("{:.1?}: {:?}", began.elapsed(), disturbances[place]);
        fleet.inflict(disturbances[place]).await;
    }
    fleet.ledger.may_stop.add(1);

    let reports = join_all(fleet.processes.iter_mut().map(Child::receive::<Report>)).await;
    let mut report = reports.into_iter().fold(Report::default(), Report::merge);
    let mut violations = BTreeMap::<_, Vec<_>>::new();
    for Violation { disturbance, read } in report.violations.drain(..) {
        violations.entry(usize::try_from(disturbance).unwrap()).or_default().push(read);
    }
    let (elapsed, count) = (began.elapsed(), inflicted.len());
    println!("seed {seed}, {count} disturbances in {elapsed:.1?}: {report:?}");
    for (&number, reads) in &violations {
        let latest = &inflicted[number.saturating_sub(2)..number];
        println!(
            "{} after {latest:?} ({number}): {:#?}",
            reads.len(),
            &reads[..reads.len().min(4)]
        );
    }
    assert!(violations.is_empty(), "stale reads");
    let exercised =
        [report.local_hits, report.redis_hits, report.stale_hits, report.confirmed_writes];
    assert!(!exercised.contains(&0), "the run proves too little");
    report
}

/// The life of one of the processes.
async fn serve(parent: Parent) -> ! {
    let plan: Plan = parent.receive().await;
    let cache = connected(plan.address.cache(plan.conditions.builder())).await;
    let ledger = Ledger::open(&plan.ledger);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(1 + plan.index % 2).enable_all();
    // A panic must not drop a runtime inside this one.
    let runtime = ManuallyDrop::new(builder.build().unwrap());

    let clients = (0..CLIENTS_PER_PROCESS).map(|client| {
        let seed = plan.seed ^ client;
        let client = Client::new(cache.clone(), ledger.clone(), plan.conditions, plan.index, seed);
        let _on_that_runtime = runtime.enter();
        start(&cache, client.run())
    });
    let reports = tokio::select! {
        reports = clients.collect::<FuturesUnordered<_>>().collect::<Vec<_>>() => reports,
        never = answer_roll_calls(&cache, &ledger, plan.index) => never,
        () = parent.receive() => unreachable!("the parent only ends"),
    };
    let mut report = reports.into_iter().fold(Report::default(), Report::merge);
    let mut templates = cache.stats().templates;
    templates.remove(SHOP);
    for counts in templates.values() {
        report.local_hits += counts.local_hits;
        report.redis_hits += counts.redis_hits;
        report.stale_hits += counts.stale_hits;
    }
    parent.send(&report);
    pending().await
}

async fn answer_roll_calls(cache: &Cache, ledger: &Ledger, index: usize) -> ! {
    let process = &ledger.processes[index];
    loop {
        sleep(POLL).await;
        process.operations.raise_to(OPERATIONS.load(Ordering::Relaxed).max(1));
        IS_UNCACHED.store(cache.stats().mode == Mode::Unavailable, Ordering::Relaxed);
        let call = ledger.roll_calls.get();
        if call > process.recovered.get()
            && newly_cached(cache).await.is_some()
            && cache.stats().queued_evictions == 0
        {
            process.recovered.raise_to(call);
        }
    }
}
