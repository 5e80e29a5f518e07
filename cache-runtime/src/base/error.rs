//! What the cache's own methods can report. Annotated functions never return these.

use super::store_error::StoreError;

/// Why a method of [`Cache`](crate::Cache), [`Builder`](crate::Builder) or
/// [`Bloom`](crate::Bloom) failed. No message holds a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address of Redis cannot be used.
    #[error("bad Redis URL: {0}")]
    Url(String),
    /// A setting of the builder cannot be used.
    #[error("bad cache setting: {0}")]
    Setting(String),
    /// A text that should be a key template is not one.
    #[error("bad template: {0}")]
    Template(String),
    /// The process already has a cache.
    #[error("a cache is already installed; use `cache.scope(..)` to run code with another")]
    AlreadyInstalled,
    /// The process has no cache yet.
    #[error(
        "no cache is installed; call `Cache::redis(url)?.install()?` at start-up, or install `Cache::disabled()` to run without one"
    )]
    NotInstalled,
    /// Redis is unreachable, too slow, full or refuses the commands.
    #[error("Redis is unavailable: {0}")]
    Unavailable(StoreError),
    /// Redis has not confirmed an eviction or a Bloom insert. It stays queued and is sent again.
    #[error("Redis has not confirmed the write, which stays queued: {0}")]
    Unconfirmed(StoreError),
    /// An id has no key text, because its `Serialize` failed or it is nested too deeply.
    #[error("the id cannot be serialized")]
    BadId,
    /// The stream of a Bloom rebuild failed. The old filter stays in use.
    #[error("the stream of ids failed: {0}")]
    Stream(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// Redis dropped a half-built Bloom filter. The old filter stays in use.
    #[error("Redis dropped the filter while it was being built; rebuild it again")]
    RebuildInterrupted,
    /// Another program's data is at a key that a Bloom filter or a feed needs.
    #[error(
        "the key of a Bloom filter or a feed holds another program's data; give the cache a prefix"
    )]
    ForeignKey,
    /// The operating system refused the thread that keeps the connection.
    #[error("cannot start the cache's thread: {0}")]
    Thread(#[source] std::io::Error),
}
