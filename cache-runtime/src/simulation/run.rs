//! Plays a scenario on a paused clock.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until, timeout};

use super::client;
use super::database::{Database, PlannedPanic, Session};
use super::history::{Caller, History, Recorder};
use super::link::{Link, Route};
use super::scenario::{Event, Fault, Interruption, Network, Operation, Scenario};
use super::schema::{Millis, Table};
use super::server::Server;
use super::wire::pause;
use crate::Cache;
use crate::base::random;
use crate::format::stamp::Kind;
use crate::local::Local;
use crate::protocol::engine::Settings;
use crate::protocol::eviction::LAST_REPEAT;

/// A call that has not ended so long after the last event is hung.
const PATIENCE: Duration = Duration::from_mins(10);

struct World {
    /// The process that runs on each host.
    processes: Vec<Process>,
    started_processes: usize,
    started_tasks: usize,
    server: Arc<Server>,
    database: Arc<Database>,
    recorder: Recorder,
}

/// To drop it cancels its tasks.
struct Process {
    number: usize,
    network: Network,
    cache: Cache,
    link: Link,
    tasks: JoinSet<()>,
}

pub(super) fn run(scenario: &Scenario) -> History {
    // The table of open transactions belongs to the whole test program. A run whose clock is ahead
    // would purge the entries of another.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    random::seed(scenario.seed);
    let runtime = runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime needs nothing but memory").block_on(async {
        let mut world = World::new(scenario);
        let recorder = world.recorder.clone();
        for (time, event) in &scenario.events {
            sleep_until(recorder.instant(*time)).await;
            recorder.trace(format_args!("task {}: {event:?}", world.started_tasks));
            world.start(event.clone());
        }
        world.end().await;
        std::mem::take(&mut *recorder.history())
    })
}

impl World {
    fn new(Scenario { networks, defect, verify, .. }: &Scenario) -> Self {
        let recorder = Recorder::new();
        recorder.history().latency = networks.iter().map(|it| it.latency).max().unwrap_or(0);
        recorder.history().verify = *verify;
        let mut world = Self {
            processes: Vec::new(),
            started_processes: 0,
            started_tasks: 0,
            server: Arc::new(Server::new(*defect, recorder.clone())),
            database: Arc::new(Database::new(recorder.clone())),
            recorder,
        };
        world.processes = networks.iter().map(|network| world.start_process(*network)).collect();
        world
    }

    fn start_process(&mut self, network: Network) -> Process {
        let (settings, number) = (
            Settings { verify: self.recorder.history().verify, ..Settings::default() },
            self.started_processes,
        );
        self.started_processes += 1;
        let local = Arc::new(Local::new(settings.local_bytes));
        let link = Link::new(Route {
            process: number,
            network,
            timeout: settings.timeout,
            server: self.server.clone(),
            listener: local.clone(),
            recorder: self.recorder.clone(),
            refusals: Mutex::default(),
        });
        let cache = Cache::start(settings, Arc::new(link.clone()), local);
        Process { number, network, cache, link, tasks: JoinSet::new() }
    }

    fn start(&mut self, event: Event) {
        match event {
            Event::Call { host, operation, interruption } => {
                self.call(host, operation, interruption);
            }
            Event::Fault { host, fault } => self.inject(host, fault),
            Event::DropKeys(keys) => keys.iter().for_each(|key| self.server.drop_key(key)),
            Event::Snapshot => self.server.take_snapshot(),
            Event::Replace { is_failover, outages } => {
                for (host, lasts) in outages.into_iter().enumerate() {
                    self.inject(host, Fault::Disconnect { lasts, loses_commands: true });
                }
                self.server.replace(is_failover);
            }
        }
    }

    fn call(&mut self, host: usize, operation: Operation, interruption: Option<Interruption>) {
        let Process { number, cache, tasks, .. } = &mut self.processes[host];
        let [caller, other] =
            [0, 1].map(|nth| Caller { process: *number, task: self.started_tasks + nth });
        self.started_tasks += 2;
        let call =
            client::call(Session::new(&self.database, caller), operation, interruption, other);
        let recorder = self.recorder.clone();
        tasks.spawn(AssertUnwindSafe(cache.scope(call)).catch_unwind().map(
            move |ended| match ended {
                Ok(()) => {}
                Err(payload) if payload.is::<PlannedPanic>() => recorder.count("panicking body", 1),
                Err(_) => recorder.history().panics.push(format!("{caller:?} has panicked")),
            },
        ));
    }

    fn inject(&mut self, host: usize, fault: Fault) {
        let Process { link, tasks, network, .. } = &mut self.processes[host];
        match fault {
            Fault::Stall { direction, lasts } => link.stall(direction, lasts),
            Fault::Refuse { key, lasts } => link.refuse(key, lasts),
            Fault::Disconnect { lasts, loses_commands } => {
                if link.disconnect(lasts, loses_commands) {
                    let link = link.clone();
                    tasks.spawn(pause(lasts).map(move |()| link.connect()));
                }
            }
            Fault::Unsubscribe { lasts } => {
                link.unsubscribe(lasts);
                let link = link.clone();
                tasks.spawn(pause(lasts).map(move |()| link.subscribe()));
            }
            Fault::Crash => {
                link.disconnect(Millis::MAX, false);
                let network = *network;
                let successor = self.start_process(network);
                std::mem::replace(&mut self.processes[host], successor).count(&self.recorder);
                self.recorder.count("crash", 1);
            }
        }
    }

    /// Lets everything end, and notes what does not.
    async fn end(mut self) {
        let mut leftovers = Vec::new();
        for Process { number, tasks, .. } in &mut self.processes {
            if timeout(PATIENCE, std::mem::take(tasks).join_all()).await.is_err() {
                leftovers.push(format!("a call in process {number} has not ended"));
            }
        }
        sleep(LAST_REPEAT + 2 * Settings::default().lock_ttl).await;
        let counts = self.recorder.history().counts.clone();
        sleep(LAST_REPEAT).await;
        if self.recorder.history().counts != counts {
            leftovers.push("idle processes still send commands".into());
        }
        for key in self.server.keys() {
            if let Some(Kind::Lock | Kind::Mark) = self.server.kind_at(&key) {
                leftovers.push(format!("{} is still locked or marked", key.escape_ascii()));
            }
        }
        for process in self.processes.drain(..) {
            let stats = process.cache.stats();
            if stats.loads_in_progress + stats.queued_evictions > 0 {
                leftovers.push(format!("process {} is still busy: {stats:?}", process.number));
            }
            process.count(&self.recorder);
        }
        pause(1).await;
        if Arc::strong_count(&self.server) > 1 {
            leftovers.push("a cache has outlived its last handle".into());
        }
        let tasks = runtime::Handle::current().metrics().num_alive_tasks();
        if tasks > 0 {
            leftovers.push(format!("{tasks} tasks have outlived their caches"));
        }
        self.recorder.history().leftovers.extend(leftovers);
    }
}

impl Process {
    /// Adds what only the cache itself can tell.
    fn count(self, recorder: &Recorder) {
        for (text, stats) in self.cache.stats().templates {
            let templates = Table::ALL.into_iter().flat_map(Table::templates);
            let named = templates.filter(|it| format!("{it:?}:<id>").eq_ignore_ascii_case(text));
            recorder.history().mismatches.extend(named.filter(|_| stats.mismatches > 0));
            recorder.count("local hit", stats.local_hits);
            recorder.count("Redis hit", stats.redis_hits);
            recorder.count("expired hit", stats.stale_hits);
            recorder.count("wait", stats.waits);
            recorder.count("Bloom rejection", stats.bloom_rejections);
        }
    }
}
