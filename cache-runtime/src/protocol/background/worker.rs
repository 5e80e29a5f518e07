//! A background loop that starts when first needed, costs nothing while idle, and ends with the
//! job that owns it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use crate::store::Store;

pub(crate) trait Job: Send + Sync + 'static {
    fn pass(self: Arc<Self>) -> impl Future<Output = Next> + Send;
}

/// When the next pass runs.
pub(crate) enum Next {
    WhenWoken,
    After(Duration),
    WhenWokenOrAfter(Duration),
}

#[derive(Default)]
pub(crate) struct Worker {
    task: Mutex<Option<AbortHandle>>,
    woken: Arc<Notify>,
}

impl Worker {
    pub(crate) fn wake(&self, job: &Arc<impl Job>, store: &dyn Store) {
        self.woken.notify_one();
        let mut task = self.task.lock();
        // On the memory store the task dies with the runtime that it was started on.
        if task.as_ref().is_none_or(AbortHandle::is_finished)
            && let Some(runtime) = store.runtime()
        {
            let passes = run(Arc::downgrade(job), self.woken.clone());
            *task = Some(runtime.spawn(passes).abort_handle());
        }
    }
}

async fn run(job: Weak<impl Job>, woken: Arc<Notify>) {
    while let Some(job) = job.upgrade() {
        match job.pass().await {
            Next::WhenWoken => woken.notified().await,
            Next::After(pause) => tokio::time::sleep(pause).await,
            Next::WhenWokenOrAfter(pause) => {
                _ = tokio::time::timeout(pause, woken.notified()).await;
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some(task) = self.task.get_mut() {
            task.abort();
        }
    }
}
