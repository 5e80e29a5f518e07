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

pub const ROWS: usize = 32;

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
    /// Redis did not confirm the eviction, so only the writer's process knows of it.
    ThisProcess,
}

#[derive(Clone)]
pub struct Ledger {
    rows: Arc<[Row]>,
    /// Raised once every kind of disturbance has happened.
    pub may_stop: Arc<Counter>,
    /// Raised before and after each flush of Redis, so it is odd during one.
    pub flushes: Arc<Counter>,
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
        Self {
            rows: (0..ROWS).map(row).collect(),
            may_stop: Arc::new(counter("may-stop")),
            flushes: Arc::new(counter("flushes")),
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
}
