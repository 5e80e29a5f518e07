//! The handle that users hold.

use std::fmt;
use std::sync::Arc;

use crate::codec::Value;
use crate::context::Context;
use crate::engine::{Engine, REFRESH_POOL};
use crate::entry::{Kind, Stamp};
use crate::lock::Lock;
use crate::name::HEARTBEAT;
use crate::store::{Action, Expect, MarkStep, Op, Outcome};
use crate::write::Targets;
use crate::{Builder, Error, Key, Mode, Stats, context, read, write};

/// A store, its local tier and its connections. Clones are cheap and share all of them.
///
/// ```
/// use cache_runtime::{Cache, cached, key};
///
/// #[cached(key = "square:<n>", ttl = 30)]
/// async fn square(n: u64) -> u64 {
///     n * n
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), cache_runtime::Error> {
/// let cache = Cache::memory();
/// cache.install()?;
///
/// let n = 7;
/// square(n).await;
/// assert_eq!(cache.peek::<u64>(key!("square:<n>")).await?, Some(49));
/// cache.evict(key!("square:<n>")).await?;
/// assert_eq!(cache.peek::<u64>("square:7").await?, None);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Cache {
    /// `None` when disabled.
    pub(crate) engine: Option<Arc<Engine>>,
}

impl Cache {
    pub(crate) fn new(engine: Engine) -> Self {
        Self { engine: Some(Arc::new(engine)) }
    }

    /// Uses the Redis at a `redis://`, `rediss://` or `redis+unix://` URL, with default settings.
    ///
    /// It connects in the background. Calls made during the first attempt wait for it, up to the
    /// timeout. Callers need a tokio runtime with I/O and time enabled, and a clock that runs.
    ///
    /// # Errors
    /// If the URL is unusable. An unreachable server is not an error; see [`Cache::ready`].
    pub fn redis(url: impl AsRef<str>) -> Result<Self, Error> {
        Self::builder().redis(url)
    }

    /// The same behaviour, encoding included, inside one process. It follows tokio's paused clock.
    #[must_use]
    pub fn memory() -> Self {
        Self::builder().memory()
    }

    /// Caches nothing: every call runs its body, and evictions do nothing.
    #[must_use]
    pub fn disabled() -> Self {
        Self { engine: None }
    }

    /// Starts from the default settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Makes this the cache of the whole process.
    ///
    /// # Errors
    /// If one is installed already.
    pub fn install(&self) -> Result<(), Error> {
        context::INSTALLED.set(self.clone()).map_err(|_| Error::AlreadyInstalled)
    }

    /// The cache of the innermost [`scope`](Self::scope), or else the installed one.
    #[must_use]
    pub fn current() -> Option<Self> {
        Context::with(|context| context.cache().cloned())
    }

    /// Uses this cache inside `future`, whatever is installed. Tasks that it spawns do not inherit
    /// the scope.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        let cache = self.clone();
        context::enter(move |context| context.cache = Some(cache), future)
    }

    /// Evicts a key. Once this returns `Ok`, no call in any process gets a value loaded before it.
    ///
    /// # Errors
    /// If Redis has not confirmed it. It stays queued, and this process reads the key uncached
    /// until it is delivered.
    pub async fn evict(&self, key: impl Into<Key>) -> Result<(), Error> {
        self.evict_all([key]).await
    }

    /// Evicts many keys in about the time of one.
    ///
    /// # Errors
    /// As [`evict`](Self::evict).
    pub fn evict_all<K: IntoIterator<Item: Into<Key>>>(
        &self,
        keys: K,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<K> {
        let mut targets = Targets::default();
        for key in keys {
            targets.key(&key.into());
        }
        write::apply(self.engine.clone(), targets)
    }

    /// Evicts every entry that carries a tag, at the cost of one key.
    ///
    /// # Errors
    /// As [`evict`](Self::evict).
    pub async fn evict_tag(&self, tag: impl Into<Key>) -> Result<(), Error> {
        let mut targets = Targets::default();
        targets.tag(&tag.into());
        write::apply(self.engine.clone(), targets).await
    }

    /// The value that the store holds at a key, if it decodes as a `T`. It never loads, and waits only
    /// for the stores of this cache's calls that have returned.
    ///
    /// This is for tests and diagnosis: it returns a value kept past its `ttl` too, and does not
    /// know the `version` or the tags of the function that stored it.
    ///
    /// # Errors
    /// If Redis does not answer.
    pub async fn peek<T: Value>(&self, key: impl Into<Key>) -> Result<Option<T>, Error> {
        match &self.engine {
            Some(engine) => read::peek(engine, &key.into()).await,
            None => Ok(None),
        }
    }

    /// A health check: whether a value could be stored now.
    ///
    /// # Errors
    /// If Redis is unreachable, slow, full, read-only or refuses this user.
    pub async fn ready(&self) -> Result<(), Error> {
        let Some(engine) = &self.engine else {
            return Ok(());
        };
        engine.store.first_attempt().await;
        let (key, lock) = (HEARTBEAT.into(), Lock::new(Kind::Lock));
        let claim = lock.claim(&key, engine.settings.lock_ttl, Expect::Either);
        // This changes nothing, but needs what storing and evicting need.
        let leave = Op::mark(&key, Stamp::new(Kind::Mark), MarkStep::Leave);
        let steps = vec![Op::new(&key, Action::Get), claim, leave];
        let reply = engine.store.run(steps.into()).await;
        if let Some(fault) = reply.fault() {
            Err(Error::unavailable(&fault))
        } else if reply.outcomes().any(|outcome| outcome == Outcome::Full) {
            Err(Error::full())
        } else {
            let released = engine.store.run_one(lock.release().op(&key)).await;
            released.map(drop).map_err(|fault| Error::unavailable(&fault))
        }
    }

    /// Waits for the stores on their way, sends the queued evictions and frees the locks of running
    /// loads, so that other processes need not wait for them to lapse. Call it before the process
    /// exits.
    ///
    /// # Errors
    /// If Redis has not confirmed every eviction.
    pub async fn shutdown(&self) -> Result<(), Error> {
        let Some(engine) = &self.engine else {
            return Ok(());
        };
        engine.store.first_attempt().await;
        engine.settle_stores().await;
        engine.store.run(engine.renewals.releases().into()).await;
        engine.backlog.deliver(engine).await.map_err(|fault| Error::Unconfirmed(fault.to_string()))
    }

    /// What the cache has done so far in this process.
    #[must_use]
    pub fn stats(&self) -> Stats {
        let Some(engine) = &self.engine else {
            return Stats::default();
        };
        let refreshing = REFRESH_POOL - engine.refresh_pool.available_permits();
        Stats {
            mode: engine.store.mode(),
            local_bytes: engine.local.bytes(),
            queued_evictions: engine.backlog.len(),
            unconfirmed_evictions: engine.backlog.unconfirmed(),
            loads_in_progress: engine.flights.len() + refreshing,
            templates: engine.templates.snapshot(),
        }
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = self.engine.as_ref().map_or(Mode::Disabled, |engine| engine.store.mode());
        formatter.debug_struct("Cache").field("mode", &mode).finish_non_exhaustive()
    }
}
