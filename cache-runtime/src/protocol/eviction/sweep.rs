//! Evicts everything, for when the retry queue had to forget its keys.

use std::sync::Arc;

use futures_util::TryStreamExt;

use crate::format::raw_key::RawKey;
use crate::format::stamp::{Head, Kind};
use crate::store::{Change, Step, Store, StoreError};

/// Deletes every lock, value and Bloom filter under the prefix, and nothing that is not ours.
pub(super) async fn sweep(store: &Arc<dyn Store>) -> Result<(), StoreError> {
    let mut pages = store.scan();
    while let Some(keys) = pages.try_next().await? {
        // Locks first, so that none turns into a value behind the sweep.
        for kind in [Kind::Lock, Kind::Value, Kind::Bloom] {
            let delete =
                |key: &RawKey| Step::swap(key, Head::from_slice(&kind.head()), Change::Delete);
            store.run(keys.iter().map(delete).collect()).await.error().map_or(Ok(()), Err)?;
        }
    }
    Ok(())
}
