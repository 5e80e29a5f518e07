//! Runs a body for a read, in the caller's task or in the background, and stores what it gives.

use std::pin::Pin;
use std::time::Duration;

use super::storing::{Storing, restore};
use crate::codec::Value;
use crate::context::Context;
use crate::read::{Loaded, Read, Results};

/// A hung background refresh gives up its place in the pool after this, or after a longer `wait`.
const REFRESH_LIMIT: Duration = Duration::from_mins(1);

/// Ends a single call, by its body if it needs it. The error is not held across an await, since it
/// may not be `Send`.
pub(super) async fn load<V: Value, E>(
    storing: &Storing<V>,
    read: &mut Read,
    body: Pin<&mut impl Future<Output = Result<V, E>>>,
) -> Result<V, E> {
    if read.is_done() {
        return Ok(restore(read.take(0)));
    }
    let value = match read.begin_load(Context::current()).around(body).await {
        Ok(value) => value,
        Err(_) if read.fail() => return Ok(restore(read.take(0))),
        Err(error) => return Err(error),
    };
    Ok(store(storing, read, value).await)
}

pub(super) async fn store<V: Value>(storing: &Storing<V>, read: &mut Read, value: V) -> V {
    let loaded = prepare(storing, read, 0, &value);
    read.store([loaded].into()).await;
    value
}

pub(super) fn prepare<V: Value>(
    storing: &Storing<V>,
    read: &Read,
    place: usize,
    value: &V,
) -> Loaded {
    storing.prepare(value, read.tag_count(place), &read.engine, &read.reader.counters)
}

/// `body` and `results` give `None` when they fail.
pub(super) fn spawn_refresh<T>(
    mut read: Read,
    body: impl Future<Output = Option<T>> + Send + 'static,
    results: impl FnOnce(&Read, T) -> Option<Results> + Send + 'static,
) {
    let (context, limit) = (Context::detached(), REFRESH_LIMIT.max(read.reader.patience));
    tokio::spawn(async move {
        let output = tokio::time::timeout(limit, read.begin_load(context).around(body));
        let results = output.await.ok().flatten().and_then(|output| results(&read, output));
        match results {
            Some(results) => read.store(results).await,
            None => _ = read.fail(),
        }
    });
}
