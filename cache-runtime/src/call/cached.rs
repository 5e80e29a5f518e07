//! One call of a `#[cached]` function.

use std::pin::Pin;
use std::time::Duration;

use super::driver::{Stage, answer, fail, preparing};
use super::start::Pending;
use super::storing::{Lifetime, Storing, restore};
use super::{Access, Shareable};
use crate::api::{Bloom, Cache};
use crate::format::key::Key;
use crate::protocol::read::OnExpiry;

#[must_use]
pub struct Cached<'a, V> {
    pub(super) storing: Storing<V>,
    pub(crate) wait: Duration,
    pub(crate) keeps_copies: bool,
    pub(super) access: Access,
    refreshes_in_background: bool,
    pub(crate) bloom: Option<&'static Bloom>,
    pub(super) cache: Option<&'a Cache>,
    /// What the tags that name the result take from the arguments.
    pub(super) tag_parts: &'a [Key],
}

impl<'a, V: Shareable> Cached<'a, V> {
    #[inline]
    pub fn new(storing: Storing<V>) -> Self {
        Self {
            storing,
            wait: Duration::from_secs(10),
            keeps_copies: true,
            access: Access::Pool,
            refreshes_in_background: false,
            bloom: None,
            cache: None,
            tag_parts: &[],
        }
    }

    #[inline]
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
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

    #[inline]
    pub fn tag_parts(self, tag_parts: &'a [Key]) -> Self {
        Self { tag_parts, ..self }
    }

    /// Runs the body, if at all, in the caller's task.
    ///
    /// # Errors
    /// Only the body's.
    #[inline]
    pub fn run<E>(
        &self,
        pending: Pending,
        body: Pin<&mut impl Future<Output = Result<V, E>>>,
    ) -> impl Future<Output = Result<V, E>> {
        self.drive(pending.into_stage(), body)
    }

    /// # Errors
    /// The body's, unless `stale_if` accepts it and the store still holds an expired value.
    pub async fn run_or_stale<E>(
        &self,
        pending: Pending,
        body: Pin<&mut impl Future<Output = Result<V, E>>>,
        stale_if: fn(&E) -> bool,
    ) -> Result<V, E> {
        let mut load = match answer(pending.advance().await) {
            Ok(value) => return Ok(value),
            Err(None) => return body.await.inspect(|value| self.report_tags(value)),
            Err(Some(load)) => load,
        };
        match load.run(body).await {
            Ok(value) => {
                self.fill(load, &value).await;
                Ok(value)
            }
            Err(error) if stale_if(&error) => load.fall_back().await.and_then(restore).ok_or(error),
            Err(error) => fail(load, error),
        }
    }

    /// Refreshes an expired value in the background. `body` is called only when it is needed.
    ///
    /// # Errors
    /// Only the body's, when there was no value to serve.
    pub async fn run_detached<E, F>(
        &self,
        pending: Pending,
        body: impl FnOnce() -> F,
    ) -> Result<V, E>
    where
        F: Future<Output = Result<V, E>> + Send + 'static,
    {
        let mut progress = pending.advance().await;
        let refresh = progress.refresh.take();
        let load = match answer(progress) {
            Ok(value) => {
                if let Some(refresh) = refresh {
                    let (storing, body) = (self.storing, body());
                    let parts = self.tag_parts.to_vec();
                    refresh.spawn(async move { Some(preparing(storing, parts, body.await.ok()?)) });
                }
                return Ok(value);
            }
            Err(load) => load,
        };
        let body = std::pin::pin!(body());
        self.drive(Stage::of_load(load), body).await
    }

    pub(super) fn report_tags(&self, value: &V) {
        self.storing.report_tags(value, self.tag_parts);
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
