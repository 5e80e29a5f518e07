//! What a feed can report.

use std::sync::Arc;
use std::time::Duration;

/// Why a method of [`Feed`](crate::Feed) failed. No message holds a password.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A [`Table`](crate::Table) cannot be used.
    #[error("bad declaration of the table `{table}`: {problem}")]
    Declaration {
        /// As it was declared.
        table: String,
        /// What to change.
        problem: String,
    },
    /// The URL, or a setting of the [`Builder`](crate::Builder), cannot be used.
    #[error("bad feed setting: {0}")]
    Setting(String),
    /// The database lacks a table, a column, a trigger or a privilege that the declaration needs.
    #[error("the database does not match the feed: {0}")]
    Mismatch(String),
    /// PostgreSQL is unreachable or refused a statement.
    #[error("PostgreSQL is unavailable: {0}")]
    Database(Arc<sqlx::Error>),
    /// PostgreSQL stayed silent.
    #[error("PostgreSQL has not answered for {0:?}")]
    Timeout(Duration),
    /// Redis has not confirmed the evictions. Their changes stay in the outbox.
    #[error(transparent)]
    Cache(Arc<cache_runtime::Error>),
    /// A process with another Redis, another prefix or a memory store uses this feed's name.
    #[error(
        "another cache is draining this feed; give each cache its own, with `Feed::named(\"..\")`"
    )]
    OtherCache,
    /// Changes have waited for so long that this process reads their tables uncached.
    #[error("the feed is {0:.1?} behind, so its tables are read uncached")]
    Behind(Duration),
    /// The cache was shut down or dropped, or the runtime that started the feed has ended.
    #[error("the feed has stopped, with its cache or its tokio runtime")]
    Stopped,
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(Arc::new(error))
    }
}

impl From<cache_runtime::Error> for Error {
    fn from(error: cache_runtime::Error) -> Self {
        Self::Cache(Arc::new(error))
    }
}
