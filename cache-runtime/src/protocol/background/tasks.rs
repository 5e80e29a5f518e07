//! The tasks that calls leave behind, which `shutdown` and dropping the cache must reach.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Background refreshes at once. Beyond them the old value is served a little longer.
const MOST_REFRESHES: usize = 64;

pub(crate) struct Tasks {
    /// Each awaits the reply to a store whose caller has returned.
    stores: TaskTracker,
    refreshes: TaskTracker,
    refresh_permits: Arc<Semaphore>,
    stop: Mutex<CancellationToken>,
}

impl Tasks {
    pub(crate) fn new() -> Self {
        let [stores, refreshes] = [TaskTracker::new(), TaskTracker::new()];
        // A closed tracker still takes tasks, and `wait` ends whenever it has none.
        stores.close();
        refreshes.close();
        let refresh_permits = Arc::new(Semaphore::new(MOST_REFRESHES));
        Self { stores, refreshes, refresh_permits, stop: Mutex::default() }
    }

    pub(crate) fn spawn_store(
        &self,
        runtime: &Handle,
        store: impl Future<Output = ()> + Send + 'static,
    ) {
        self.stores.spawn_on(store, runtime);
    }

    pub(crate) async fn await_stores(&self, limit: Duration) {
        _ = timeout(limit, self.stores.wait()).await;
    }

    pub(crate) fn refresh_permit(&self) -> Option<OwnedSemaphorePermit> {
        self.refresh_permits.clone().try_acquire_owned().ok()
    }

    /// Runs on the caller's runtime, where the body's own connections live.
    pub(crate) fn spawn_refresh(&self, refresh: impl Future<Output = ()> + Send + 'static) {
        self.refreshes.spawn(self.until_stopped(refresh));
    }

    pub(crate) fn refreshes(&self) -> usize {
        MOST_REFRESHES - self.refresh_permits.available_permits()
    }

    /// Drops `work` at the next `shut_down` or `stop`.
    pub(crate) fn until_stopped<F: Future>(
        &self,
        work: F,
    ) -> impl Future<Output = Option<F::Output>> + use<F> {
        self.stop.lock().clone().run_until_cancelled_owned(work)
    }

    /// Ends the refreshes and waits for the stores. The limit is for a runtime that has stopped.
    pub(crate) async fn shut_down(&self, limit: Duration) {
        std::mem::take(&mut *self.stop.lock()).cancel();
        _ = timeout(limit, self.refreshes.wait()).await;
        self.await_stores(limit).await;
    }

    /// Ends the refreshes, and any that start later.
    pub(crate) fn stop(&self) {
        self.stop.lock().cancel();
    }
}
