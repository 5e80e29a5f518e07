//! Waiting for something to happen, with a limit that only a hang reaches.

use std::panic::Location;
use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long a test waits for something that should happen at once, even on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Awaits `future`, and fails the test if it hangs.
#[track_caller]
pub fn soon<T>(future: impl Future<Output = T>) -> impl Future<Output = T> {
    let caller = Location::caller();
    let limited = timeout(PATIENCE, Box::pin(future));
    async move {
        let finished = limited.await;
        finished.unwrap_or_else(|_| panic!("still waiting after {PATIENCE:?} at {caller}"))
    }
}

/// Polls `condition` until it holds, and fails the test if it never does.
#[track_caller]
pub fn eventually(mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    soon(async move {
        while !condition().await {
            sleep(Duration::from_millis(2)).await;
        }
    })
}

/// Drives `future` for a while, and says whether it is still unfinished.
///
/// A slow machine can only make this true, so assert that it is, never that it is not.
pub async fn stays_pending(future: impl Future) -> bool {
    timeout(Duration::from_millis(100), future).await.is_err()
}
