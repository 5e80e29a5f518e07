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

mod bloom;
mod builder;
mod cache;
#[expect(missing_docs, reason = "only the attributes use these")]
mod call;
mod codec;
mod context;
mod engine;
mod entry;
mod error;
#[expect(missing_docs, reason = "only the attributes use these")]
mod expansion;
mod flight;
mod forecast;
mod key;
mod local;
mod lock;
mod name;
mod read;
mod read_mostly;
mod stats;
mod store;
mod tags;
pub mod testing;
mod throttle;
mod time;
mod upkeep;
#[expect(missing_docs, reason = "only the attributes use `Targets`")]
mod write;

pub use bloom::Bloom;
pub use builder::Builder;
pub use cache::Cache;
pub use cache_macros::{cached, evict, key, put};
pub use codec::Value;
pub use context::{bypass, refresh};
pub use error::Error;
pub use key::Key;
pub use stats::{Mode, Stats, TemplateStats};
pub use write::transaction;

/// What the attributes expand to. It changes without notice.
#[doc(hidden)]
pub mod __private {
    pub use crate::call::{Access, Batch, Cached, EMPTY_TTL_LIMIT, Storing, Target, Ttl, Write};
    pub use crate::expansion::*;
    pub use crate::key::Member;
    pub use crate::write::Targets;
}
