//! Everything that the clones of one cache share.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{RwLock, Semaphore};

use crate::flight::Flights;
use crate::local::Local;
use crate::stats::Templates;
use crate::store::Store;
use crate::throttle::Throttle;
use crate::upkeep::{Backlog, Renewals};

/// Background refreshes at once. Beyond them the old value is served a little longer.
pub(crate) const REFRESH_POOL: usize = 64;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) prefix: String,
    pub(crate) timeout: Duration,
    pub(crate) lock_ttl: Duration,
    pub(crate) local_bytes: usize,
    pub(crate) max_value_bytes: usize,
    pub(crate) outage_grace: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            prefix: String::new(),
            timeout: Duration::from_millis(250),
            lock_ttl: Duration::from_secs(3),
            local_bytes: 64 << 20,
            max_value_bytes: 8 << 20,
            outage_grace: Duration::ZERO,
        }
    }
}

pub(crate) struct Engine {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) local: Arc<Local>,
    pub(crate) flights: Flights,
    pub(crate) renewals: Renewals,
    pub(crate) backlog: Backlog,
    /// Each store whose caller has returned holds this for reading, until it is answered.
    pub(crate) unanswered_stores: Arc<RwLock<()>>,
    pub(crate) refresh_pool: Arc<Semaphore>,
    /// Ids that are loaded although a filter rules them out, to catch rows that it was not told of.
    pub(crate) bloom_samples: Throttle,
    pub(crate) templates: Templates,
}

impl Engine {
    pub(crate) fn new(settings: Settings, store: Store, local: Arc<Local>) -> Self {
        Self {
            settings,
            store,
            local,
            flights: Flights::default(),
            renewals: Renewals::default(),
            backlog: Backlog::default(),
            unanswered_stores: Arc::default(),
            refresh_pool: Arc::new(Semaphore::new(REFRESH_POOL)),
            bloom_samples: Throttle::new(10, Duration::from_secs(1)),
            templates: Templates::default(),
        }
    }

    /// Waits for the stores of the calls that have returned, unless their runtimes have stopped.
    pub(crate) async fn settle_stores(&self) {
        if self.unanswered_stores.try_write().is_err() {
            _ = tokio::time::timeout(self.settings.timeout, self.unanswered_stores.write()).await;
        }
    }
}
