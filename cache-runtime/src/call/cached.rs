//! One call of a `#[cached]` function.

use std::pin::Pin;
use std::sync::{Arc, Once};
use std::time::Duration;

use super::storing::{Storing, restore};
use crate::codec::Value;
use crate::context::{Context, Reads};
use crate::engine::Engine;
use crate::key::Member;
use crate::read::{Loaded, OnExpiry, Read, Reader};
use crate::time::{Instant, LONGEST};
use crate::{Bloom, Cache, Error, Key, name};

/// A hung background refresh gives up its place in the pool after this, or after a longer `wait`.
const REFRESH_LIMIT: Duration = Duration::from_mins(1);

#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub key: &'a Key,
    pub tags: &'a [Key],
    pub member: Option<Member>,
}

#[must_use]
pub struct Cached<'a, V> {
    pub(super) storing: Storing<V>,
    patience: Duration,
    keeps_copies: bool,
    is_uncached: bool,
    bloom: Option<&'static Bloom>,
    cache: Option<&'a Cache>,
}

/// How far a call gets without waiting.
pub(super) enum Start<V, R> {
    Hit(V),
    Read(R),
    Uncached,
}

/// Whether a key has a copy that a heartbeat may make current.
#[derive(Clone, Copy)]
pub(super) struct Lapsed(bool);

impl<'a, V: Value> Cached<'a, V> {
    #[inline]
    pub fn new(storing: Storing<V>) -> Self {
        Self {
            storing,
            patience: Duration::from_secs(10),
            keeps_copies: true,
            is_uncached: false,
            bloom: None,
            cache: None,
        }
    }

    #[inline]
    pub fn wait(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    #[inline]
    pub fn remote_only(self) -> Self {
        Self {
            keeps_copies: false,
            ..self
        }
    }

    #[inline]
    pub fn bloom(self, filter: &'static Bloom) -> Self {
        Self {
            bloom: Some(filter),
            ..self
        }
    }

    #[inline]
    pub fn cache(self, cache: &'a Cache) -> Self {
        Self {
            cache: Some(cache),
            ..self
        }
    }

    #[inline]
    pub fn uncached(self) -> Self {
        Self {
            is_uncached: true,
            ..self
        }
    }

    /// Runs the body, if at all, in the caller's task.
    ///
    /// # Errors
    /// Only the body's.
    #[inline]
    pub async fn run<E>(
        &self,
        target: Target<'_>,
        body: Pin<&mut impl Future<Output = Result<V, E>>>,
    ) -> Result<V, E> {
        match self.start(target, self.inline_expiry()) {
            Start::Hit(value) => Ok(value),
            Start::Uncached => body.await,
            Start::Read(mut read) => {
                read.advance().await;
                load(&self.storing, &mut read, body).await
            }
        }
    }

    /// # Errors
    /// The body's, unless `stale_if` accepts it and the store still holds an expired value.
    pub async fn run_or_stale<E>(
        &self,
        target: Target<'_>,
        body: Pin<&mut impl Future<Output = Result<V, E>>>,
        stale_if: fn(&E) -> bool,
    ) -> Result<V, E> {
        let mut storing = self.storing;
        storing.lifetime.falls_back = true;
        let mut read = match (Self { storing, ..*self }).start(target, OnExpiry::ReloadOrFallBack) {
            Start::Hit(value) => return Ok(value),
            Start::Uncached => return body.await,
            Start::Read(read) => read,
        };
        read.advance().await;
        if !read.is_done() {
            match read.begin_load(Context::current()).around(body).await {
                Ok(value) => return Ok(store(&storing, &mut read, value).await),
                Err(error) => {
                    if !(stale_if(&error) && read.fall_back().await) {
                        read.fail();
                        return Err(error);
                    }
                }
            }
        }
        Ok(restore(read.take(0)))
    }

    /// Refreshes an expired value in the background. `body` is called only when it is needed.
    ///
    /// # Errors
    /// Only the body's, when there was no value to serve.
    #[inline]
    pub async fn run_detached<E, F>(
        &self,
        target: Target<'_>,
        body: impl FnOnce() -> F,
    ) -> Result<V, E>
    where
        F: Future<Output = Result<V, E>> + Send + 'static,
    {
        let mut read = match self.start(target, OnExpiry::RefreshInBackground) {
            Start::Hit(value) => return Ok(value),
            Start::Uncached => None,
            Start::Read(read) => Some(read),
        };
        if let Some(read) = &mut read {
            read.advance().await;
            if let Some((_, refresh)) = read.split_refresh() {
                let (storing, body) = (self.storing, body());
                spawn_refresh(
                    refresh,
                    async move { body.await.ok() },
                    move |read, value| Some(vec![prepare(&storing, read, 0, &value)]),
                );
                return Ok(restore(read.take(0)));
            } else if read.is_done() {
                return Ok(restore(read.take(0)));
            }
        }
        let body = std::pin::pin!(body());
        match &mut read {
            Some(read) => load(&self.storing, read, body).await,
            None => body.await,
        }
    }

    pub(super) fn inline_expiry(&self) -> OnExpiry {
        if self.storing.lifetime.is_logical {
            OnExpiry::RefreshInline
        } else {
            OnExpiry::Reload
        }
    }

    #[inline]
    fn start(&self, target: Target<'_>, on_expiry: OnExpiry) -> Start<V, Box<Read>> {
        Context::with(|context| {
            let Some(engine) = self.engine(context) else {
                return Start::Uncached;
            };
            let began = Instant::now();
            match self.try_copy(context, engine, target, began) {
                Start::Hit(value) => Start::Hit(value),
                Start::Uncached => Start::Uncached,
                Start::Read(lapsed) => {
                    self.start_read(context, engine, target, on_expiry, began, lapsed)
                }
            }
        })
    }

    #[cold]
    fn start_read(
        &self,
        context: &Context,
        engine: &Arc<Engine>,
        target: Target<'_>,
        on_expiry: OnExpiry,
        began: Instant,
        lapsed: Lapsed,
    ) -> Start<V, Box<Read>> {
        let mut read = Box::new(self.read(context, engine, on_expiry, began));
        target
            .add_to(&mut read, lapsed)
            .map_or(Start::Uncached, |_| Start::Read(read))
    }

    /// `None` if calls run uncached here.
    #[inline]
    pub(super) fn engine<'c>(&'c self, context: &'c Context) -> Option<&'c Arc<Engine>> {
        let Some(cache) = self.cache.or_else(|| context.cache()) else {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                tracing::warn!("cached functions run uncached: {}", Error::NotInstalled)
            });
            return None;
        };
        cache
            .engine
            .as_ref()
            .filter(|_| !self.is_uncached && context.reads != Reads::Uncached)
    }

    /// The hit path: it allocates nothing but the clone.
    #[inline]
    pub(super) fn try_copy(
        &self,
        context: &Context,
        engine: &Engine,
        target: Target<'_>,
        began: Instant,
    ) -> Start<V, Lapsed> {
        let Some(key) = target
            .key
            .bytes()
            .filter(|key| !context.is_busy(key, target.tags))
        else {
            return Start::Uncached;
        };
        let Storing {
            template,
            fingerprint,
            lifetime,
            ..
        } = &self.storing;
        if !self.keeps_copies || context.reads != Reads::Cached {
            return Start::Read(Lapsed(false));
        }
        let (mut lapsed, mut large) = (Lapsed(false), None);
        let value = engine.local.read(key, |copy| {
            let value = copy.value.value.downcast_ref::<V>()?;
            let has_tag = |tag| copy.tags.iter().any(|watch| name::is_tag(&watch.key, tag));
            if !(copy.suits(*fingerprint, lifetime.is_logical) && target.tags.iter().all(has_tag)) {
                return None;
            }
            if !copy.is_current(began) {
                lapsed = Lapsed(copy.is_unchanged(began));
                return None;
            }
            if std::ptr::eq(copy.counters.template, *template)
                || copy.counters.template == *template
            {
                copy.count_hit(&copy.counters);
            } else {
                copy.count_hit(&engine.templates.counters(template));
            }
            if copy.is_quick_to_clone() {
                return Some(value.clone());
            }
            large = Some(copy.value.clone());
            None
        });
        match (value, large) {
            (Some(value), _) => Start::Hit(value),
            (None, Some(large)) => Start::Hit(restore(large)),
            (None, None) => Start::Read(lapsed),
        }
    }

    pub(super) fn read(
        &self,
        context: &Context,
        engine: &Arc<Engine>,
        on_expiry: OnExpiry,
        began: Instant,
    ) -> Read {
        let reader = Reader {
            codec: Storing::<V>::CODEC,
            fingerprint: self.storing.fingerprint,
            counters: engine.templates.counters(self.storing.template),
            on_expiry,
            patience: self.patience.min(LONGEST),
            tag_life: self.storing.tag_life(),
            keeps_copies: self.keeps_copies && engine.settings.local_bytes > 0,
            is_forced: context.reads == Reads::Reloaded,
            bloom: self.bloom,
        };
        Read::new(engine.clone(), reader, began)
    }
}

impl Target<'_> {
    /// `None` if the key or a tag could not be rendered.
    pub(super) fn add_to(self, read: &mut Read, Lapsed(has_copy): Lapsed) -> Option<usize> {
        read.has_lapsed_copy |= has_copy;
        let tags = self.tags.iter().map(name::of_tag).collect::<Option<_>>()?;
        Some(read.add(name::of_key(self.key)?, tags, self.member))
    }
}

/// Ends a single call, by its body if it needs it. The error is not held across an await, since it
/// may not be `Send`.
async fn load<V: Value, E>(
    storing: &Storing<V>,
    read: &mut Read,
    body: Pin<&mut impl Future<Output = Result<V, E>>>,
) -> Result<V, E> {
    if read.is_done() {
        return Ok(restore(read.take(0)));
    }
    let value = match read.begin_load(Context::current()).around(body).await {
        Ok(value) => value,
        Err(_) if read.fail() => return Ok(restore(read.take(0))),
        Err(error) => return Err(error),
    };
    Ok(store(storing, read, value).await)
}

async fn store<V: Value>(storing: &Storing<V>, read: &mut Read, value: V) -> V {
    let loaded = prepare(storing, read, 0, &value);
    read.store(vec![loaded]).await;
    value
}

pub(super) fn prepare<V: Value>(
    storing: &Storing<V>,
    read: &Read,
    place: usize,
    value: &V,
) -> Loaded {
    storing.prepare(
        value,
        read.tag_count(place),
        &read.engine,
        &read.reader.counters,
    )
}

/// `body` and `results` give `None` when they fail.
pub(super) fn spawn_refresh<T>(
    mut read: Read,
    body: impl Future<Output = Option<T>> + Send + 'static,
    results: impl FnOnce(&Read, T) -> Option<Vec<Loaded>> + Send + 'static,
) {
    let (context, limit) = (Context::detached(), REFRESH_LIMIT.max(read.reader.patience));
    tokio::spawn(async move {
        let output = tokio::time::timeout(limit, read.begin_load(context).around(body));
        let results = output
            .await
            .ok()
            .flatten()
            .and_then(|output| results(&read, output));
        match results {
            Some(results) => read.store(results).await,
            None => _ = read.fail(),
        }
    });
}
