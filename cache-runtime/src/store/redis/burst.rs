//! Wakes many tasks at the price of one.
//!
//! Tokio rouses an idle worker for each task that another task wakes. Where the two share a core
//! they then take turns, a task at a time. Wakes that come as a worker polls for I/O rouse one once.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

/// Acts when dropped, so that no wake is lost with a runtime that stops first.
struct Burst<F: FnOnce()>(Option<F>);

/// Calls `wake_all` when this worker would resume a task that yields now.
pub(super) fn burst(wake_all: impl FnOnce() + Send + Sync + 'static) {
    let waker = Waker::from(Arc::new(Burst(Some(wake_all))));
    _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(&waker));
}

impl<F: FnOnce()> Wake for Burst<F> {
    fn wake(self: Arc<Self>) {}
}

impl<F: FnOnce()> Drop for Burst<F> {
    fn drop(&mut self) {
        if let Some(wake_all) = self.0.take() {
            wake_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[test]
    fn it_acts_although_the_runtime_stops_first() {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let (sender, mut receiver) = oneshot::channel();
        runtime.block_on(async { burst(|| sender.send(7).unwrap()) });
        drop(runtime);
        assert_eq!(receiver.try_recv(), Ok(7));
    }
}
