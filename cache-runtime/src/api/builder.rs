//! Settings, and the choice of a store.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ::redis::StreamingCredentialsProvider;

use super::Cache;
use crate::base::error::Error;
use crate::base::time::LONGEST;
use crate::local::Local;
use crate::protocol::engine::Settings;
use crate::store::memory::MemoryStore;
use crate::store::redis::{self, Connector, Deployment, RedisStore, Security};

/// A lock must outlast the gap between two renewals.
const SHORTEST_LOCK_TTL: Duration = Duration::from_millis(30);
/// Redis's limit for a string, less room for the header.
const LARGEST_VALUE: usize = 511 << 20;

/// Configures a [`Cache`]. The method that names a store ends it.
///
/// ```
/// # use std::time::Duration;
/// let cache = cache_runtime::Cache::builder()
///     .prefix("shops:")
///     .timeout(Duration::from_millis(100))
///     .local_bytes(256 << 20)
///     .memory();
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    settings: Settings,
    security: Security,
    #[cfg(feature = "sentinel")]
    sentinel_primary: Option<String>,
}

impl Builder {
    /// Goes before every key in Redis, exactly as given. None by default.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.settings.prefix = prefix.into();
        self
    }

    /// How long Redis may be silent before a call that waits for it runs the body. 250 ms by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout.min(LONGEST);
        self
    }

    /// How long a lock or a write mark outlives a process that crashed. Both are renewed while
    /// their body runs, and the mark of a longer write for as long again as that has run. 3 s by
    /// default, and at least 30 ms.
    pub fn lock_ttl(mut self, lock_ttl: Duration) -> Self {
        self.settings.lock_ttl = lock_ttl.clamp(SHORTEST_LOCK_TTL, LONGEST);
        self
    }

    /// The memory for in-process copies; zero keeps none. 64 MiB by default. The memory store's
    /// entries may take as much again, and at least 64 MiB.
    pub fn local_bytes(mut self, bytes: usize) -> Self {
        self.settings.local_bytes = bytes;
        self
    }

    /// A value whose encoding is larger is returned and logged, but not stored. 8 MiB by default.
    pub fn max_value_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_value_bytes = bytes.min(LARGEST_VALUE);
        self
    }

    /// Serves existing local copies for this long into an outage. That spares the database, but
    /// other processes' writes go unseen meanwhile. Off by default.
    pub fn outage_grace(mut self, grace: Duration) -> Self {
        self.settings.outage_grace = grace;
        self
    }

    /// Stores nothing for a key until so long after its eviction, for bodies that read a replica of
    /// the database. The writer does not wait. Set it in every process that writes. Off by default.
    pub fn replica_lag(mut self, lag: Duration) -> Self {
        self.settings.replica_lag = lag.min(LONGEST);
        self
    }

    /// Has this share of hits, from 0 to 1, run the body too. The caller gets what the body returns.
    /// A difference that no write explains is counted, logged and evicted. Off by default.
    ///
    /// # Panics
    /// If `share` is not between 0 and 1.
    #[track_caller]
    pub fn verify(mut self, share: f64) -> Self {
        assert!((0.0..=1.0).contains(&share), "`verify` takes a share from 0 to 1, such as 0.01");
        self.settings.verify = share;
        self
    }

    /// Trusts these PEM certificates, in place of the system's, for `rediss://`.
    #[cfg(feature = "tls")]
    pub fn tls_root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.security.tls.roots = Some(pem.into());
        self
    }

    /// Presents this PEM certificate to a server that asks clients for one.
    #[cfg(feature = "tls")]
    pub fn tls_client_identity(
        mut self,
        certificate: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.security.tls.identity = Some((certificate.into(), key.into()));
        self
    }

    /// Accepts any certificate from the server, such as a self-signed one. The connection is still
    /// encrypted, but whoever can intercept it can pose as Redis and read the password.
    #[cfg(feature = "tls")]
    pub fn tls_accept_any_certificate(mut self) -> Self {
        self.security.tls.accepts_any_certificate = true;
        self
    }

    /// Logs in with a user and password that change while the process runs, such as a cloud's
    /// tokens. Open connections log in again with each new pair. Sentinels use their own URLs'.
    ///
    /// It takes [`Credentials`](crate::Credentials), or any provider of the `redis` crate.
    pub fn credentials(mut self, provider: impl StreamingCredentialsProvider + 'static) -> Self {
        self.security.credentials = Some(Arc::new(provider));
        self
    }

    /// The user, password, database and scheme for the primary, where they differ from those in the
    /// first Sentinel's URL. The host in this URL is not dialled, but the primary's certificate may
    /// be for it.
    #[cfg(feature = "sentinel")]
    pub fn sentinel_primary(mut self, url: impl Into<String>) -> Self {
        self.sentinel_primary = Some(url.into());
        self
    }

    /// Uses one Redis server. See [`Cache::redis`].
    ///
    /// # Errors
    /// If the URL or a setting is unusable. An unreachable server is not an error.
    pub fn redis(self, url: impl AsRef<str>) -> Result<Cache, Error> {
        let server = redis::parse(url.as_ref())?;
        self.security.check(std::slice::from_ref(&server), &[])?;
        let connector = self.security.connector(&server)?;
        self.connect(Deployment::Server(server), connector)
    }

    /// Uses the primary that these Sentinels monitor under `name`, and follows its failovers.
    ///
    /// # Errors
    /// If there is no URL, or a URL or a setting is unusable.
    #[cfg(feature = "sentinel")]
    pub fn sentinel(
        self,
        urls: impl IntoIterator<Item: AsRef<str>>,
        name: impl AsRef<str>,
    ) -> Result<Cache, Error> {
        let primary = self.sentinel_primary.as_deref().map(redis::parse).transpose()?;
        let sentinels = parse_all(urls)?;
        self.security.check(primary.as_slice(), &sentinels)?;
        let primary = primary.unwrap_or_else(|| sentinels[0].clone());
        let connector = self.security.connector(&primary)?;
        let sentinels = redis::Sentinels::new(sentinels, name.as_ref(), primary, &self.security)?;
        self.connect(Deployment::Sentinel(sentinels), connector)
    }

    /// Uses the Redis Cluster that these nodes belong to.
    ///
    /// # Errors
    /// If there is no URL, or a URL or a setting is unusable.
    #[cfg(feature = "cluster")]
    pub fn cluster(self, urls: impl IntoIterator<Item: AsRef<str>>) -> Result<Cache, Error> {
        let nodes = parse_all(urls)?;
        self.security.check(&nodes, &[])?;
        let connector = self.security.connector(&nodes[0])?;
        self.connect(Deployment::Cluster(redis::cluster::Seeds::new(&nodes)?), connector)
    }

    /// Keeps the entries in this process. See [`Cache::memory`].
    #[must_use]
    pub fn memory(self) -> Cache {
        let local = Arc::new(Local::new(self.settings.local_bytes));
        let bytes = self.settings.local_bytes.max(Settings::default().local_bytes);
        let store = Arc::new(MemoryStore::new(bytes, local.clone()));
        Cache::start(self.settings, store, local)
    }

    fn connect(self, deployment: Deployment, connector: Connector) -> Result<Cache, Error> {
        if self.settings.timeout.is_zero() {
            return Err(Error::Setting("a `timeout` of zero would fail every command".into()));
        }
        let local = Arc::new(Local::new(self.settings.local_bytes));
        let config = redis::Config {
            prefix: self.settings.prefix.as_bytes().into(),
            timeout: self.settings.timeout,
            connector,
            keeps_copies_in_outage: !self.settings.outage_grace.is_zero(),
        };
        let store = Arc::new(RedisStore::start(deployment, config, local.clone())?);
        Ok(Cache::start(self.settings, store, local))
    }
}

#[cfg(any(feature = "sentinel", feature = "cluster"))]
fn parse_all(
    urls: impl IntoIterator<Item: AsRef<str>>,
) -> Result<Vec<::redis::ConnectionInfo>, Error> {
    let nodes =
        urls.into_iter().map(|url| redis::parse(url.as_ref())).collect::<Result<Vec<_>, _>>()?;
    if nodes.is_empty() {
        return Err(Error::Url("the list of URLs is empty".into()));
    }
    Ok(nodes)
}

/// Leaves out the keys and URLs, which are secret.
impl fmt::Debug for Builder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Builder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
