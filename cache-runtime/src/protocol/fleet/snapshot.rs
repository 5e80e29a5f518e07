//! The generations as this process last saw them. They are current while it holds a lease.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, RwLock, RwLockWriteGuard};

use super::history::SAME_OUTAGE;
use crate::base::time::Instant;
use crate::format::generations::Generations;
use crate::format::stamp::{Kind, Stamp};
use crate::local::Local;
use crate::store::{Listener, RecordUpdate};

/// Twice the time that a cluster takes, by default, to replace a node.
const LONGEST_FAILOVER: Duration = Duration::from_secs(30);

pub(super) struct Snapshot {
    latest: RwLock<Option<Latest>>,
    /// Spares each read the lock while nothing is switched off.
    has_switches: AtomicBool,
    /// When this process stopped hearing of changes. `None` while it hears of each.
    unheard_since: Mutex<Option<Instant>>,
    /// A notice may have changed the generations since they were last read.
    is_outdated: AtomicBool,
    local: Arc<Local>,
}

struct Latest {
    generations: Arc<Generations>,
    bytes: Vec<u8>,
}

impl Snapshot {
    pub(super) fn new(local: Arc<Local>) -> Self {
        Self {
            latest: RwLock::default(),
            has_switches: AtomicBool::new(false),
            unheard_since: Mutex::default(),
            is_outdated: AtomicBool::new(true),
            local,
        }
    }

    pub(super) fn get(&self) -> Option<Arc<Generations>> {
        self.latest.read().as_ref().map(|latest| latest.generations.clone())
    }

    pub(super) fn is(&self, bytes: &[u8]) -> bool {
        self.latest.read().as_ref().is_some_and(|latest| latest.bytes == bytes)
    }

    pub(super) fn has_switches(&self) -> bool {
        self.has_switches.load(Ordering::Relaxed)
    }

    /// Whether they were current when the record went out of reach. On a cluster the other nodes can
    /// then go on, as nobody can change the generations while their node is down. But this process
    /// cannot tell that from its own link to the node being down, so it goes on only for a while.
    pub(super) fn were_current_until_outage(&self) -> bool {
        let outage_began = self.local.lease.outage_began().unwrap_or_else(Instant::now);
        !self.is_outdated.load(Ordering::Acquire)
            && outage_began.elapsed() < LONGEST_FAILOVER
            && self.unheard_since.lock().is_none_or(|since| since + SAME_OUTAGE > outage_began)
    }

    pub(super) fn set_outdated(&self) {
        self.is_outdated.store(true, Ordering::Release);
    }

    pub(super) fn stop_hearing(&self) {
        self.unheard_since.lock().get_or_insert_with(Instant::now);
    }

    /// They have just been read, and no notice since may have changed them.
    pub(super) fn set_current(&self, hears_changes: bool) {
        *self.unheard_since.lock() = (!hears_changes).then(Instant::now);
        self.is_outdated.store(false, Ordering::Release);
    }

    pub(super) fn take_up(&self, bytes: &[u8]) {
        if !self.is(bytes) {
            self.set(self.latest.write(), Generations::parse(bytes), bytes.to_vec());
        }
    }

    /// For a store that has no record.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Generations) -> T) -> T {
        let mut latest = self.latest.write();
        let mut generations = latest.take().map(|it| (*it.generations).clone()).unwrap_or_default();
        let output = change(&mut generations);
        self.set(latest, generations, Vec::new());
        output
    }

    /// An update that only reads the record, or creates it.
    pub(super) fn empty_update(&self) -> RecordUpdate {
        RecordUpdate {
            new_id: Stamp::new(Kind::Record),
            new_generations: Generations::for_new_record(self.get().as_deref()).to_bytes(),
            swap: None,
            lease: None,
            notice: None,
        }
    }

    fn set(
        &self,
        mut latest: RwLockWriteGuard<'_, Option<Latest>>,
        generations: Generations,
        bytes: Vec<u8>,
    ) {
        self.has_switches.store(generations.switched_off().next().is_some(), Ordering::Relaxed);
        *latest = Some(Latest { generations: Arc::new(generations), bytes });
        drop(latest);
        // After the change. A read that has judged its entry by the old generations made its watch
        // before that, so the watch fires here and no copy of the entry is kept.
        self.local.all_changed();
    }
}
