//! The tasks that may be inside a database transaction which has changed rows.
//!
//! A write through a connection may not have committed when it returns. What the task then reads
//! through that connection may be rolled back, so it must be neither stored nor shared. The table
//! belongs to the process, as one transaction may use several caches.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use dashmap::DashMap;

use super::caller::TaskId;
use crate::base::random::RandomState;
use crate::base::time::Instant;

/// How long a transaction is taken to stay open after a write.
const LONGEST_TRANSACTION: Duration = Duration::from_mins(1);
const FEWEST_WRITES_BETWEEN_PURGES: usize = 1024;

static OPEN_UNTIL: LazyLock<DashMap<TaskId, Instant, RandomState>> =
    LazyLock::new(DashMap::default);
static WRITES_UNTIL_PURGE: AtomicUsize = AtomicUsize::new(FEWEST_WRITES_BETWEEN_PURGES);

pub(crate) fn note_write() {
    let now = Instant::now();
    OPEN_UNTIL.insert(TaskId::current(), now + LONGEST_TRANSACTION);
    // Purges are as far apart as the table is long, so each write pays for one entry.
    if WRITES_UNTIL_PURGE.fetch_sub(1, Ordering::Relaxed) == 1 {
        OPEN_UNTIL.retain(|_, until| now < *until);
        OPEN_UNTIL.shrink_to_fit();
        WRITES_UNTIL_PURGE
            .store(OPEN_UNTIL.len().max(FEWEST_WRITES_BETWEEN_PURGES), Ordering::Relaxed);
    }
}

pub(crate) fn may_be_visible() -> bool {
    OPEN_UNTIL.get(&TaskId::current()).is_some_and(|until| Instant::now() < *until)
}
