//! Evicts everything, for when the backlog had to forget which keys it owed.

use futures_util::TryStreamExt;

use crate::entry::{Head, Kind};
use crate::name::Name;
use crate::store::{Change, Fault, Op, Store};

/// Deletes every lock, value and Bloom filter under the prefix, and nothing that is not ours.
pub(super) async fn sweep(store: &Store) -> Result<(), Fault> {
    let mut pages = store.scan();
    while let Some(keys) = pages.try_next().await? {
        // Locks first, so that none turns into a value behind the sweep.
        for kind in [Kind::Lock, Kind::Value, Kind::Bloom] {
            let delete = |key: &Name| Op::swap(key, Head::from_slice(&kind.head()), Change::Delete);
            store.run(keys.iter().map(delete).collect()).await.fault().map_or(Ok(()), Err)?;
        }
    }
    Ok(())
}
