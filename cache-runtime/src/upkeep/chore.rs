//! A background task that starts when first needed, costs nothing while idle, and ends with its
//! cache.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use crate::engine::Engine;

/// When the next pass runs.
pub(super) enum Next {
    WhenPoked,
    After(Duration),
    WhenPokedOrAfter(Duration),
}

type Pass = fn(&Engine) -> BoxFuture<'_, Next>;

#[derive(Default)]
pub(super) struct Chore {
    task: Mutex<Option<AbortHandle>>,
    poked: Arc<Notify>,
}

impl Chore {
    pub(super) fn poke(&self, engine: &Arc<Engine>, pass: Pass) {
        self.poked.notify_one();
        let mut task = self.task.lock();
        // On the memory store the task dies with the runtime that it was started on.
        if task.as_ref().is_none_or(AbortHandle::is_finished)
            && let Some(runtime) = engine.store.runtime()
        {
            *task = Some(
                runtime
                    .spawn(repeat(Arc::downgrade(engine), pass, self.poked.clone()))
                    .abort_handle(),
            );
        }
    }
}

async fn repeat(engine: Weak<Engine>, pass: Pass, poked: Arc<Notify>) {
    while let Some(engine) = engine.upgrade() {
        let next = pass(&engine).await;
        drop(engine);
        match next {
            Next::WhenPoked => poked.notified().await,
            Next::After(pause) => tokio::time::sleep(pause).await,
            Next::WhenPokedOrAfter(pause) => {
                _ = tokio::time::timeout(pause, poked.notified()).await;
            }
        }
    }
}

impl Drop for Chore {
    fn drop(&mut self) {
        if let Some(task) = self.task.get_mut() {
            task.abort();
        }
    }
}
