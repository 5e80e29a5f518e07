//! The public types and functions.

mod bloom;
mod builder;
mod cache;
mod clearing;
mod config;
mod credentials;
mod scopes;

pub use self::bloom::Bloom;
pub use self::builder::Builder;
pub use self::cache::Cache;
pub use self::config::Config;
pub use self::credentials::Credentials;
pub use self::scopes::{bypass, depends_on, refresh, transaction, untracked};
