//! Calls that run beside the test.

use std::panic;
use std::pin::Pin;
use std::task::{Context, Poll};

use cache_runtime::Cache;
use tokio::task::JoinHandle;

/// Spawns `call` with `cache` in force.
pub fn start<T: Send + 'static>(
    cache: &Cache,
    call: impl Future<Output = T> + Send + 'static,
) -> Task<T> {
    let cache = cache.clone();
    Task(tokio::spawn(async move { cache.scope(call).await }))
}

/// A spawned call. Awaiting it gives its result, or passes on its panic.
pub struct Task<T>(JoinHandle<T>);

impl<T> Task<T> {
    /// Drops the unfinished call, and waits until its destructors have run.
    pub async fn cancel(self) {
        self.0.abort();
        let cancelled = self.0.await.is_err_and(|error| error.is_cancelled());
        assert!(cancelled, "the call ended before it was cancelled");
    }

    pub async fn panicked(self) -> bool {
        self.0.await.is_err_and(|error| error.is_panic())
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let joined = Pin::new(&mut self.0).poll(context);
        joined.map(|result| result.unwrap_or_else(|error| panic::resume_unwind(error.into_panic())))
    }
}
