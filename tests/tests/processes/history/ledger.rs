//! The stand-in database and the record of what reads must see, shared by all the processes.
//!
//! Each number is the length of a file. The kernel makes that atomic across processes, and it costs
//! so little that a read can begin microseconds after the write that it must see has returned.

use std::fs::{File, OpenOptions};
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub const PROCESSES: usize = 3;
pub const ROWS: usize = 96;

/// The ways in which a row is cached, each under a key of its own.
#[derive(Clone, Copy, Debug)]
pub enum View {
    Plain,
    Tagged,
    Logical,
    Derived,
}

impl View {
    pub const ALL: [Self; 4] = [Self::Plain, Self::Tagged, Self::Logical, Self::Derived];
}

/// Who must see a version from now on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Everyone,
    /// The writer cannot reach Redis while readers can, so only its process knows of the write.
    ThisProcess,
}

#[derive(Clone)]
pub struct Ledger {
    rows: Arc<[Row]>,
    pub may_stop: Arc<Counter>,
    /// The number of the latest disturbance.
    pub disturbances: Arc<Counter>,
    /// Odd while Redis may be losing marks.
    pub losses: Arc<Counter>,
    /// Raised to ask the processes to say when they are caching again.
    pub roll_calls: Arc<Counter>,
    pub processes: Arc<[Process; PROCESSES]>,
}

pub struct Process {
    pub operations: Counter,
    /// The latest roll call since which it has emptied its queue and had hits.
    pub recovered: Counter,
    /// Odd during an outage that it shares with the readers, which excuses none of its writes.
    pub shared_outages: Counter,
}

struct Row {
    version: Counter,
    /// Appends, so each commit gets the next version. The lock guards the file's position.
    commits: Mutex<File>,
    floors: [Floor; View::ALL.len()],
}

/// The oldest version that a read which begins now may return.
struct Floor {
    everyone: Counter,
    this_process: AtomicU64,
}

impl Ledger {
    pub fn open(directory: &Path) -> Self {
        // The default on macOS is too low for a file per number.
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.current.max(Some(1024)), ..limit })
            .unwrap();
        let counter = |name: &str| Counter::open(&directory.join(name));
        let row = |id| {
            let name = format!("row-{id}");
            let version = counter(&name);
            let commits = OpenOptions::new().append(true).open(directory.join(name));
            Row {
                version,
                commits: Mutex::new(commits.unwrap()),
                floors: View::ALL.map(|view| Floor {
                    everyone: counter(&format!("floor-{id}-{view:?}")),
                    this_process: AtomicU64::new(0),
                }),
            }
        };
        let process = |index| Process {
            operations: counter(&format!("operations-{index}")),
            recovered: counter(&format!("recovered-{index}")),
            shared_outages: counter(&format!("outages-{index}")),
        };
        Self {
            rows: (0..ROWS).map(row).collect(),
            may_stop: Arc::new(counter("may-stop")),
            disturbances: Arc::new(counter("disturbances")),
            losses: Arc::new(counter("losses")),
            roll_calls: Arc::new(counter("roll-calls")),
            processes: Arc::new(std::array::from_fn(process)),
        }
    }

    pub fn version(&self, id: usize) -> u64 {
        self.rows[id].version.get()
    }

    /// Returns the row's new version.
    pub fn commit(&self, id: usize) -> u64 {
        let mut commits = self.rows[id].commits.lock().unwrap();
        commits.write_all(&[0]).unwrap();
        commits.stream_position().unwrap()
    }

    pub fn floor(&self, view: View, id: usize) -> u64 {
        let floor = &self.rows[id].floors[view as usize];
        let known_here = floor.this_process.load(Ordering::SeqCst);
        floor.everyone.get().max(known_here)
    }

    pub fn raise_floors(&self, views: &[View], id: usize, version: u64, audience: Audience) {
        for &view in views {
            let floor = &self.rows[id].floors[view as usize];
            match audience {
                Audience::Everyone => floor.everyone.raise_to(version),
                Audience::ThisProcess => {
                    _ = floor.this_process.fetch_max(version, Ordering::SeqCst);
                }
            }
        }
    }
}

/// A number that only grows.
pub struct Counter(File);

impl Counter {
    fn open(path: &Path) -> Self {
        let mut options = OpenOptions::new();
        Self(options.write(true).create(true).truncate(false).open(path).unwrap())
    }

    pub fn get(&self) -> u64 {
        self.0.metadata().unwrap().len()
    }

    pub fn raise_to(&self, value: u64) {
        self.0.write_all_at(&[0], value - 1).unwrap();
    }

    /// Only for a counter that one task raises.
    pub fn add(&self, amount: u64) -> u64 {
        let value = self.get() + amount;
        self.raise_to(value);
        value
    }
}
