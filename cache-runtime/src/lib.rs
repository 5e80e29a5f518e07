//! One attribute that puts an async function behind Redis, and protects the database from
//! stampedes, lookups of absent rows and mass expiry.
//!
//! ```
//! use cache_runtime::{Cache, cached, evict};
//! # #[derive(Clone, PartialEq, serde::Serialize, serde::Deserialize)]
//! # struct Shop { id: i64 }
//! # struct Pool;
//! # type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
//!
//! #[cached(key = "shop:<id>", strategy = "mutex", ttl = 30, jitter = 5)]
//! async fn shop(db: &Pool, id: i64) -> Result<Option<Shop>> {
//!     // The query.
//! #   Ok(Some(Shop { id }))
//! }
//!
//! #[evict(key = "shop:<shop.id>")]
//! async fn save_shop(db: &Pool, shop: &Shop) -> Result<()> {
//!     // The update.
//! #   Ok(())
//! }
//!
//! # #[tokio::main] async fn main() -> Result<()> {
//! Cache::memory().install()?; // Or `Cache::redis("redis://127.0.0.1")?`.
//! # save_shop(&Pool, &shop(&Pool, 7).await?.unwrap()).await }
//! ```
//!
//! However many processes miss a key together, the body runs once. No call that begins after a
//! write has returned gets the old value. When Redis fails, calls run their bodies.
//!
//! # Features
//!
//! All are off by default.
//!
//! | feature | adds |
//! |---|---|
//! | `tls` | `rediss://`, through rustls |
//! | `sentinel` | `Builder::sentinel` |
//! | `cluster` | `Builder::cluster` |
//! | `metrics` | the counters of [`TemplateStats`], through the `metrics` crate |

#![warn(missing_docs)]

// The attributes name this crate, and the simulator uses them.
#[cfg(test)]
extern crate self as cache_runtime;

// The layers, from the top. Each imports only from those after it.

#[cfg(test)]
mod simulation;

#[doc(hidden)]
pub mod external;

pub mod testing;

#[doc(hidden)]
pub mod inspect;

pub mod entry;

#[expect(missing_docs, reason = "only the attributes use these")]
mod expansion;

#[expect(missing_docs, reason = "only the attributes use these")]
mod call;

mod api;

mod protocol;

mod local;

mod stats;

mod store;

mod format;

mod base;

pub use api::{
    Bloom, Builder, Cache, Config, Credentials, bypass, depends_on, refresh, transaction, untracked,
};
pub use base::error::Error;
pub use base::store_error::{StoreError, StoreErrorKind};
pub use cache_macros::{cached, evict, key, put};
pub use call::Shareable;
pub use entry::Entry;
pub use format::codec::Value;
pub use format::key::Key;
pub use stats::{LoadCauses, Stats, TemplateStats};
pub use store::Mode;

/// What the attributes expand to. It changes without notice.
#[doc(hidden)]
pub mod __private {
    pub use crate::call::{
        Access, Batch, Cached, EMPTY_TTL_LIMIT, ErrorsOf, Medium, Storing, Target, Targets, Ttl,
        Write,
    };
    pub use crate::expansion::*;
    pub use crate::format::key::Member;
}
