//! The handle that users hold.

use std::fmt;
use std::sync::Arc;

use super::{Builder, Config};
use crate::base::error::Error;
use crate::format::codec::{self, Value};
use crate::format::entry::{Entry, Stored};
use crate::format::key::Key;
use crate::format::raw_key::{self, HEARTBEAT};
use crate::format::stamp::{Kind, Stamp};
use crate::local::Local;
use crate::protocol::context::{self, Context};
use crate::protocol::engine::{Engine, EngineRef, Settings};
use crate::protocol::eviction::Target;
use crate::protocol::lock::{Lock, LockHolder};
use crate::protocol::read::prefetch;
use crate::protocol::write::{Ending, Write};
use crate::stats::{DIRECT, Stats};
use crate::store::{Action, MarkAction, Mode, Outcome, Step, Store, StoreError};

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
pub struct Cache(pub(crate) EngineRef);

impl Cache {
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

    /// Takes the address and the settings from the environment: see [`Config::from_env`].
    ///
    /// # Errors
    /// If there is no URL, or a variable's value is unusable.
    pub fn from_env() -> Result<Self, Error> {
        Config::from_env()?.build()
    }

    /// The same behaviour, encoding included, inside one process. It follows tokio's paused clock.
    #[must_use]
    pub fn memory() -> Self {
        Self::builder().memory()
    }

    /// Caches nothing: every call runs its body, and evictions do nothing.
    #[must_use]
    pub fn disabled() -> Self {
        Self(EngineRef::default())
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
        context::INSTALLED.set(self.0.clone()).map_err(|_| Error::AlreadyInstalled)
    }

    /// The cache of the innermost [`scope`](Self::scope), or else the installed one.
    #[must_use]
    pub fn current() -> Option<Self> {
        Context::with(|context| context.cache().cloned().map(Self))
    }

    /// Uses this cache inside `future`, whatever is installed. Tasks that it spawns do not inherit
    /// the scope.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        let cache = self.0.clone();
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
        let mut targets = Vec::new();
        for key in keys {
            targets.extend(Target::entries(&key.into()));
        }
        self.clone().apply(targets)
    }

    /// Evicts every entry that carries a tag, at the cost of one key.
    ///
    /// # Errors
    /// As [`evict`](Self::evict).
    pub async fn evict_tag(&self, tag: impl Into<Key>) -> Result<(), Error> {
        self.clone().apply(Target::tags(&tag.into()).collect()).await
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
        let Some((engine, key)) = self.engine().zip(raw_key::of_key(&key.into())) else {
            return Ok(None);
        };
        engine.tasks.await_stores(engine.settings.timeout).await;
        let is_evicted = engine.is_eviction_pending(&key, &[]);
        engine.fleet.sync().await.map_err(Error::Unavailable)?;
        let outcome = engine.store.run_one(Step::new(&key, Action::Get)).await;
        let Outcome::Found(bytes) = outcome.map_err(Error::Unavailable)? else {
            return Ok(None);
        };
        let generations = engine.fleet.last_generations().unwrap_or_default();
        let counts = |stored: &Stored<'_>| {
            let tags: Vec<_> = stored.tags.named().map(|(name, _)| name.raw_key()).collect();
            generations.admit(stored.header.generation, tags.iter().chain([&key]))
                && engine.store.now() < stored.kept_until
        };
        Ok(match Entry::parse(&bytes) {
            Entry::Value(stored) if !is_evicted && !stored.is_placeholder() && counts(&stored) => {
                codec::decode(stored.payload)
            }
            _ => None,
        })
    }

    /// A health check: whether a value could be stored now.
    ///
    /// # Errors
    /// If Redis is unreachable, slow, full, read-only, refuses this user or lacks a command, and
    /// for up to two seconds after an outage. The cause's [`kind`](StoreError::kind) says which.
    pub async fn ready(&self) -> Result<(), Error> {
        let Some(engine) = self.engine() else {
            return Ok(());
        };
        engine.store.first_attempt().await;
        let (key, lock) = (HEARTBEAT.into(), Lock::new(Kind::Lock, LockHolder::new(false)));
        let claim = lock.claim(&key, engine.settings.lock_ttl);
        // This changes nothing, but needs what storing and evicting need.
        let leave = Step::mark(&key, Stamp::new(Kind::Mark), MarkAction::Leave);
        let steps = vec![Step::new(&key, Action::Get), claim, leave];
        let reply = engine.store.run(steps.into());
        // The steps go on if this fails, so that the store notices a dead connection too.
        engine.store.check().await.map_err(Error::Unavailable)?;
        let reply = reply.await;
        if let Some(error) = reply.error() {
            Err(Error::Unavailable(error))
        } else if reply.outcomes().any(|outcome| outcome == Outcome::Full) {
            Err(Error::Unavailable(StoreError::full()))
        } else {
            engine.store.run_one(lock.release(&key)).await.map_err(Error::Unavailable)?;
            engine.fleet.sync().await.map_err(Error::Unavailable)?;
            engine.fleet.await_trust().await.map_err(Error::Unavailable)
        }
    }

    /// Call it before the process exits. It ends background refreshes, waits for the stores on their
    /// way, and sends the evictions that are queued or would be repeated. It also frees the locks of
    /// running loads, and gives up its lease, so that other processes need not wait for either to lapse.
    ///
    /// # Errors
    /// If Redis has not confirmed every eviction.
    pub async fn shutdown(&self) -> Result<(), Error> {
        let Some(engine) = self.engine() else {
            return Ok(());
        };
        engine.shut_down().await.map_err(Error::Unconfirmed)
    }

    /// What the cache has done so far in this process.
    #[must_use]
    pub fn stats(&self) -> Stats {
        let Some(engine) = self.engine() else {
            return Stats::default();
        };
        Stats {
            mode: engine.mode(),
            local_bytes: engine.local.bytes(),
            queued_evictions: engine.retry_queue.len(),
            unconfirmed_evictions: engine.retry_queue.unconfirmed(),
            loads_in_progress: engine.flights.len() + engine.tasks.refreshes(),
            templates: engine.templates.snapshot(),
        }
    }

    /// `local` is the listener of `store`.
    pub(crate) fn start(settings: Settings, store: Arc<dyn Store>, local: Arc<Local>) -> Self {
        let cache = Self(Engine::start(settings, store, local));
        cache.engine().into_iter().for_each(prefetch::start);
        cache
    }

    /// `None` when disabled.
    pub(crate) fn engine(&self) -> Option<&Arc<Engine>> {
        self.0.engine.as_ref()
    }

    /// A write without a body.
    pub(crate) async fn apply(self, targets: Vec<Target>) -> Result<(), Error> {
        let Some(engine) = self.engine() else { return Ok(()) };
        let write = Write::new(engine.clone(), Context::current_transaction());
        let stats = engine.templates.begin_write(DIRECT);
        let evicted: Vec<_> = targets.iter().filter_map(Target::key).map(|_| DIRECT).collect();
        engine.templates.count_evictions(&evicted);
        let finished = stats.spend(write.finish(Ending::Committed, targets, None)).await;
        stats.trace.set_outcome(if finished.is_ok() { "evicted" } else { "queued" });
        finished.map_err(Error::Unconfirmed)
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = self.engine().map_or(Mode::Disabled, |engine| engine.mode());
        formatter.debug_struct("Cache").field("mode", &mode).finish_non_exhaustive()
    }
}
