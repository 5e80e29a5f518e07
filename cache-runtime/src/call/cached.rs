//! One call of a `#[cached]` function.

use std::pin::Pin;
use std::time::Duration;

use super::Access;
use super::load::{load, prepare, spawn_refresh, store};
use super::start::Pending;
use super::storing::{Lifetime, Storing, restore};
use crate::codec::Value;
use crate::context::Context;
use crate::read::OnExpiry;
use crate::{Bloom, Cache};

#[must_use]
pub struct Cached<'a, V> {
    pub(super) storing: Storing<V>,
    pub(super) patience: Duration,
    pub(super) keeps_copies: bool,
    pub(super) access: Access,
    refreshes_in_background: bool,
    pub(super) bloom: Option<&'static Bloom>,
    pub(super) cache: Option<&'a Cache>,
}

impl<'a, V: Value> Cached<'a, V> {
    #[inline]
    pub fn new(storing: Storing<V>) -> Self {
        Self {
            storing,
            patience: Duration::from_secs(10),
            keeps_copies: true,
            access: Access::Pool,
            refreshes_in_background: false,
            bloom: None,
            cache: None,
        }
    }

    #[inline]
    pub fn wait(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    #[inline]
    pub fn in_background(self) -> Self {
        Self { refreshes_in_background: true, ..self }
    }

    #[inline]
    pub fn remote_only(self) -> Self {
        Self { keeps_copies: false, ..self }
    }

    #[inline]
    pub fn bloom(self, filter: &'static Bloom) -> Self {
        Self { bloom: Some(filter), ..self }
    }

    #[inline]
    pub fn cache(self, cache: &'a Cache) -> Self {
        Self { cache: Some(cache), ..self }
    }

    #[inline]
    pub fn through(self, access: Access) -> Self {
        Self { access: access.max(self.access), ..self }
    }

    /// Runs the body, if at all, in the caller's task.
    ///
    /// # Errors
    /// Only the body's.
    pub async fn run<E>(
        &self,
        Pending(read): Pending,
        body: Pin<&mut impl Future<Output = Result<V, E>>>,
    ) -> Result<V, E> {
        let Some(mut read) = read else { return body.await };
        read.advance().await;
        load(&self.storing, &mut read, body).await
    }

    /// # Errors
    /// The body's, unless `stale_if` accepts it and the store still holds an expired value.
    pub async fn run_or_stale<E>(
        &self,
        Pending(read): Pending,
        body: Pin<&mut impl Future<Output = Result<V, E>>>,
        stale_if: fn(&E) -> bool,
    ) -> Result<V, E> {
        let Some(mut read) = read else { return body.await };
        read.advance().await;
        if !read.is_done() {
            match read.begin_load(Context::current()).around(body).await {
                Ok(value) => return Ok(store(&self.storing, &mut read, value).await),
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
    pub async fn run_detached<E, F>(
        &self,
        Pending(mut read): Pending,
        body: impl FnOnce() -> F,
    ) -> Result<V, E>
    where
        F: Future<Output = Result<V, E>> + Send + 'static,
    {
        if let Some(read) = &mut read {
            read.advance().await;
            if let Some((_, refresh)) = read.split_refresh() {
                let (storing, body) = (self.storing, body());
                spawn_refresh(refresh, async move { body.await.ok() }, move |read, value| {
                    Some([prepare(&storing, read, 0, &value)].into())
                });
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

    pub(super) fn on_expiry(&self) -> OnExpiry {
        match self.storing.lifetime {
            _ if self.refreshes_in_background => OnExpiry::RefreshInBackground,
            Lifetime { is_logical: true, .. } => OnExpiry::RefreshInline,
            Lifetime { falls_back: true, .. } => OnExpiry::ReloadOrFallBack,
            _ => OnExpiry::Reload,
        }
    }
}
