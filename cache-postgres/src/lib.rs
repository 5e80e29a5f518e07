//! Evicts from [`cache_runtime`] whatever changes in PostgreSQL, whoever wrote it: your service, an
//! edit in `psql`, a migration, a cascade or a program in another language.
//!
//! ```no_run
//! use cache_postgres::{Feed, Table};
//! use cache_runtime::Cache;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let database_url = "postgres://127.0.0.1/shop";
//! let cache = Cache::redis("redis://127.0.0.1")?;
//! cache.install()?;
//!
//! let tables = [Table::new("shops").key("shop:<id>").tag("city:<city>")];
//! Feed::migrate(database_url, &tables).await?;
//! let feed = Feed::start(&cache, database_url, tables).await?;
//!
//! // After a write that this caller must see at once:
//! feed.sync().await?;
//! # Ok(()) }
//! ```
//!
//! Triggers record each change in an outbox table, inside the writer's transaction. Every process
//! polls the outbox, evicts, and only then deletes, so no crash or outage loses an eviction.
//!
//! # Features
//!
//! `tls` lets a URL ask for TLS, through rustls. Any TLS feature of your own `sqlx` does the same.

#![warn(missing_docs)]

// Each module imports only from those after it.

mod feed;

mod drainer;

mod status;

mod rules;

mod outbox;

mod column;

mod schema;

mod table;

mod database;

mod error;

#[cfg(doctest)]
#[doc = include_str!("../../docs/postgres.md")]
mod manual {}

pub use database::Database;
pub use error::Error;
pub use feed::{Builder, Feed};
pub use status::Stats;
pub use table::{Table, check_keys};
