//! The wrappers that change what the cached calls and the writes inside a future do.

use std::any::type_name;
use std::hash::BuildHasher;
use std::mem::discriminant;
use std::sync::Arc;

use futures_util::FutureExt;

use crate::base::random::RandomState;
use crate::format::key::Key;
use crate::protocol::context::{Context, Reads, enter};
use crate::protocol::write::{Ending, Transaction};

/// Cached calls inside `future` run their bodies and store the results, whatever is cached. Other
/// callers keep getting the old value meanwhile. Use it to pre-warm.
///
/// ```
/// # use cache_runtime::{Cache, cached, refresh};
/// #[cached(key = "rates", strategy = "logical", ttl = 60, stale = "forever")]
/// async fn rates() -> Vec<f64> {
///     vec![1.0, 0.9]
/// }
///
/// # #[tokio::main] async fn main() { Cache::memory().install().unwrap();
/// refresh(rates()).await;
/// # }
/// ```
pub fn refresh<F: Future>(future: F) -> impl Future<Output = F::Output> {
    let reload = |context: &mut Context| {
        // What must not be cached outside must not be stored from inside.
        if context.reads == Reads::Cached {
            context.reads = Reads::Reloaded;
        }
    };
    enter(reload, future)
}

/// Cached calls inside `future` run their bodies, and neither read nor store. Writes still evict.
pub fn bypass<F: Future>(future: F) -> impl Future<Output = F::Output> {
    enter(|context| context.reads = Reads::Uncached, future)
}

/// Cached calls inside `future` do not become dependencies of the value that is being loaded, so
/// that value outlives their eviction. Use it for a part that may lag, such as a counter.
pub fn untracked<F: Future>(future: F) -> impl Future<Output = F::Output> {
    enter(|context| context.collector = None, future)
}

/// Attaches a tag to the value that is being loaded, and to those that are built on it. Outside a
/// load it does nothing.
///
/// An eviction of the tag that overlaps the load wins, whether it comes before this call or after.
///
/// ```
/// # use cache_runtime::{Cache, cached, depends_on, key};
/// #[cached(key = "thread:<id>:authors", ttl = "5m")]
/// async fn authors(id: u64) -> Vec<u64> {
///     let authors = vec![3, 8]; // The query.
///     for author in &authors {
///         depends_on(key!("user:<author>"));
///     }
///     authors
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), cache_runtime::Error> {
/// # let cache = Cache::memory();
/// # cache.install()?;
/// authors(1).await;
/// cache.evict_tag("user:8").await?;
/// authors(1).await;
/// assert_eq!(cache.stats().template("thread:<id>:authors").loads, 2);
/// # Ok(()) }
/// ```
pub fn depends_on(tag: impl Into<Key>) {
    let tags = [tag.into()];
    Context::with(|context| context.collector.iter().for_each(|it| it.add_tags(&tags)));
}

/// Wraps a database transaction, from its beginning to its commit or rollback.
///
/// Cached calls inside run uncached, since they may see uncommitted rows. What writes inside evict
/// stays marked until `future` ends, so no reader can cache the old rows before the commit. A
/// `#[put]` inside only evicts. Nested transactions end with the outermost.
///
/// Have `future` return the commit's `Result`. After an `Err` the keys are evicted again over the
/// next minute, in case the commit lands anyway.
///
/// ```
/// # use cache_runtime::{Cache, evict, transaction};
/// # struct Tx;
/// # impl Tx { async fn begin() -> std::io::Result<Tx> { Ok(Tx) } async fn commit(self) -> std::io::Result<()> { Ok(()) } }
/// #[evict(key = "account:<id>")]
/// async fn credit(tx: &mut Tx, id: i64, amount: i64) -> std::io::Result<()> {
///     // The update.
/// #   Ok(())
/// }
///
/// # #[tokio::main] async fn main() -> std::io::Result<()> { Cache::memory().install().unwrap();
/// transaction(async {
///     let mut tx = Tx::begin().await?;
///     credit(&mut tx, 1, -50).await?;
///     credit(&mut tx, 2, 50).await?;
///     tx.commit().await
/// })
/// .await
/// # }
/// ```
pub fn transaction<F: Future>(future: F) -> impl Future<Output = F::Output> {
    let own = Arc::new(Transaction::default());
    let shared = own.clone();
    let join = move |context: &mut Context| {
        context.reads = Reads::Uncached;
        context.transaction.get_or_insert(shared);
    };
    enter(join, future).then(move |output| {
        let ending = if is_err(&output) { Ending::Failed } else { Ending::Committed };
        async move { own.finish(ending).await }.boxed().map(|()| output)
    })
}

/// Whether this is the `Err` of a `Result`. No bound can ask that of an output that may have any
/// type, but a type's name and an enum's discriminant are known for all.
fn is_err<T>(output: &T) -> bool {
    let path = |name: &'static str| name.split_once('<').map(|(path, _)| path);
    let hasher = RandomState::default();
    path(type_name::<T>()) == path(type_name::<Result<(), ()>>())
        && hasher.hash_one(discriminant(output)) != hasher.hash_one(discriminant(&Ok::<(), ()>(())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_err_of_a_result_is_an_error() {
        assert!(is_err(&Err::<(), String>(String::new())));
        assert!(is_err(&Err::<Box<u8>, ()>(())));
        assert!(!is_err(&Ok::<Result<u8, u8>, Box<u8>>(Err(1))));
        assert!(!is_err(&Some(Err::<(), ()>(()))));
        assert!(!is_err(&()));
    }
}
