//! Wakes many tasks at the price of one.
//!
//! Tokio rouses an idle worker for each task that another task wakes. Where the two share a core
//! they then take turns, a task at a time. Wakes that come as a worker polls for I/O rouse one once.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use parking_lot::Mutex;

struct Burst<F>(Mutex<Option<F>>);

/// Calls `wake_all` when this worker would resume a task that yields now.
pub(super) fn burst(wake_all: impl FnOnce() + Send + 'static) {
    let waker = Waker::from(Arc::new(Burst(Mutex::new(Some(wake_all)))));
    if pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(&waker)).is_ready() {
        waker.wake();
    }
}

impl<F: FnOnce()> Wake for Burst<F> {
    fn wake(self: Arc<Self>) {
        if let Some(wake_all) = self.0.lock().take() {
            wake_all();
        }
    }
}
