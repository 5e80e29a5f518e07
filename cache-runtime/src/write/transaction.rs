//! Holds the marks of several writes until their common commit.

use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::marks::{Lift, Marks};
use crate::context::{Context, Reads};

#[derive(Default)]
pub(crate) struct Transaction(Mutex<Vec<Marks>>);

impl Transaction {
    pub(super) fn hold(&self, marks: Marks) {
        self.0.lock().push(marks);
    }
}

/// Wraps a database transaction, from its beginning to its commit or rollback.
///
/// Cached calls inside run uncached, since they may see uncommitted rows. What writes inside evict
/// stays marked until `future` ends, so no reader can cache the old rows before the commit. A
/// `#[put]` inside only evicts. Nested transactions end with the outermost.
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
pub async fn transaction<F: Future>(future: F) -> F::Output {
    let own = Arc::new(Transaction::default());
    let context = Context::changed(|context| {
        context.reads = Reads::Uncached;
        context.transaction.get_or_insert_with(|| own.clone());
    });
    let output = context.around(future).await;
    let held = std::mem::take(&mut *own.0.lock());
    // What Redis does not confirm is logged and queued.
    join_all(held.into_iter().map(|marks| marks.lift(None, Lift::AfterWindow))).await;
    output
}
