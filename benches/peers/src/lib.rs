//! Other caches, and the workload that all contenders share.
//!
//! This crate does not depend on `cache-runtime`, so a change there does not rebuild it.

mod contenders;
mod database;
mod keys;
mod name;
mod setup;
mod values;

use std::hint::black_box;

use futures_util::future::BoxFuture;

pub use contenders::{connect, connect_mget};
pub use database::{Change, Commit, Database, RolledBack, Version, clock};
pub use keys::{Id, Keys, Search, ShopId};
pub use name::Name;
pub use setup::{Limit, Local, Queries, Setup, Shape, TTL, Topology};
pub use values::{Counter, Row, Value};

pub type Written = Result<Commit, RolledBack>;

/// A cached function.
pub trait Reader: Send + Sync {
    /// Calls it for each id in turn, and returns the oldest version that it gave.
    ///
    /// The loop is behind the dynamic call, so that the calls themselves are dispatched statically.
    fn read<'a>(&'a self, ids: &'a [Id]) -> BoxFuture<'a, Version>;

    /// What the function reads on a miss.
    fn database(&self) -> &Database;
}

/// A cached function and the write that goes with it.
pub trait Contender: Reader {
    /// Updates the database, and evicts what has changed.
    fn write(&self, change: Change) -> BoxFuture<'_, Written>;
}

/// The loop of [`Reader::read`]. It checks that each call returns the value asked for.
pub fn read_each<'a, V: Value, F: Future<Output = V> + Send>(
    ids: &'a [Id],
    call: impl Fn(Id) -> F + Send + 'a,
) -> BoxFuture<'a, Version> {
    Box::pin(async move {
        let mut oldest = Version::MAX;
        for &id in ids {
            let value = call(id).await;
            let (found, version) = black_box(&value).identity();
            assert_eq!(found, id, "the cache returned another key's value");
            oldest = oldest.min(version);
        }
        oldest
    })
}
