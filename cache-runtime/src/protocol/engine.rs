//! Everything that the clones of one cache share.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::background::{Renewals, Tasks};
use super::eviction::{Marker, Repeats, RetryQueue, Target};
use super::fleet::Fleet;
use super::flight::Flights;
use super::recovery::Recovery;
use super::sources::Sources;
use crate::base::throttle::Throttle;
use crate::base::time::Instant;
use crate::format::raw_key::{self, RawKey};
use crate::local::Local;
use crate::stats::{Expiries, Templates};
use crate::store::{Mode, Store, StoreError};

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) prefix: String,
    pub(crate) timeout: Duration,
    pub(crate) lock_ttl: Duration,
    pub(crate) local_bytes: usize,
    pub(crate) max_value_bytes: usize,
    pub(crate) outage_grace: Duration,
    pub(crate) replica_lag: Duration,
    pub(crate) verify: f64,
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
            replica_lag: Duration::ZERO,
            verify: 0.0,
        }
    }
}

pub(crate) struct Engine {
    pub(crate) settings: Settings,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) local: Arc<Local>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) flights: Arc<Flights>,
    pub(crate) renewals: Arc<Renewals>,
    pub(crate) marker: Arc<Marker>,
    pub(crate) retry_queue: Arc<RetryQueue>,
    pub(crate) repeats: Arc<Repeats>,
    pub(crate) sources: Arc<Sources>,
    pub(crate) tasks: Tasks,
    /// Ids that are loaded although a filter rules them out, to catch rows that it was not told of.
    pub(crate) filter_samples: Throttle,
    pub(crate) templates: Templates,
    pub(crate) expiries: Expiries,
    _recovery: Option<AbortOnDropHandle<()>>,
}

/// A reference to an engine, or to none if the cache is disabled.
#[derive(Clone, Default)]
pub(crate) struct EngineRef {
    pub(crate) engine: Option<Arc<Engine>>,
    /// Background tasks go without, or they would keep themselves running.
    _owner: Option<Arc<Owner>>,
}

/// Stops the background tasks when the program has dropped its last `Cache`.
struct Owner(Arc<Engine>);

impl Engine {
    /// `local` is the listener of `store`.
    pub(crate) fn start(settings: Settings, store: Arc<dyn Store>, local: Arc<Local>) -> EngineRef {
        let (flights, lock_ttl) = (Arc::<Flights>::default(), settings.lock_ttl);
        let renewals = Arc::new(Renewals::new(store.clone(), flights.clone(), lock_ttl));
        let keeps_copies = settings.local_bytes > 0;
        let fleet =
            Arc::new(Fleet::start(store.clone(), local.clone(), settings.timeout, keeps_copies));
        let marker = Arc::new(Marker {
            fleet: fleet.clone(),
            store: store.clone(),
            local: local.clone(),
            flights: flights.clone(),
            renewals: renewals.clone(),
            lock_ttl,
            replica_lag: settings.replica_lag,
        });
        let repeats = Arc::new(Repeats::new(marker.clone()));
        let retry_queue = Arc::new(RetryQueue::new(marker.clone(), repeats.clone()));
        let engine = Arc::new(Self {
            sources: Arc::new(Sources::new(local.clone())),
            _recovery: Recovery::start(store.clone(), fleet.clone(), retry_queue.clone()),
            fleet,
            settings,
            store,
            local,
            flights,
            renewals,
            retry_queue,
            repeats,
            marker,
            tasks: Tasks::new(),
            filter_samples: Throttle::new(10, Duration::from_secs(1)),
            templates: Templates::default(),
            expiries: Expiries::default(),
        });
        EngineRef { engine: Some(engine.clone()), _owner: Some(Arc::new(Owner(engine))) }
    }

    /// Whether the store has yet to confirm this process's eviction of a key or one of its tags, or
    /// a source outside the program may have missed one.
    pub(crate) fn is_eviction_pending(&self, key: &RawKey, tags: &[RawKey]) -> bool {
        let mut keys = std::iter::once(key).chain(tags);
        self.retry_queue.has_any(keys.clone().map(raw_key::evicted_as).map(Target::Key))
            || keys.any(|key| self.sources.distrusts_key(key))
    }

    pub(crate) fn mode(&self) -> Mode {
        if self.fleet.trusts(Instant::now()) { self.store.mode() } else { Mode::Unavailable }
    }

    pub(crate) async fn shut_down(&self) -> Result<(), StoreError> {
        self.store.first_attempt().await;
        self.tasks.shut_down(self.settings.timeout).await;
        let flushed = self.retry_queue.flush().await;
        self.repeats.send_all().await;
        self.renewals.release_all().await;
        self.fleet.give_up_lease().await;
        flushed
    }
}

impl EngineRef {
    /// The same engine, for a background task.
    pub(crate) fn unowned(&self) -> Self {
        Self { engine: self.engine.clone(), _owner: None }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.tasks.stop();
    }
}
