//! The ways to read one entry.

use std::fmt::Debug;
use std::pin::pin;

use serde::Serialize;

use super::{Entry, Options, Rules};
use crate::api::Bloom;
use crate::call::{Cached, Pending, Shareable, Target};
use crate::format::codec::Value;
use crate::format::key::{Key, Member};

/// The key of an [`Entry`] from [`Cache::entry`](crate::Cache::entry).
pub struct One {
    key: Key,
    member: Option<Member>,
}

impl One {
    #[inline]
    pub(super) fn new(key: Key) -> Self {
        Self { key, member: None }
    }

    /// The local copy, or else what is left of the call.
    #[inline]
    fn start<V: Shareable>(&self, call: &Cached<'_, V>, options: &Options) -> Result<V, Pending> {
        let mut hit = None;
        let target = Target { key: &self.key, tags: &options.tags, member: self.member };
        let pending = call.start(&target, &mut hit);
        hit.ok_or(pending)
    }
}

impl<R> Entry<'_, One, R> {
    /// If `filter` rules `id` out, the value is empty without a load.
    pub fn bloom(mut self, filter: &'static Bloom, id: impl Serialize) -> Self {
        (self.options.bloom, self.keys.member) = (Some(filter), Member::of(&id));
        self
    }

    /// The cached value, or else the one that `load` gives, which is then cached.
    ///
    /// # Errors
    /// Only those of `load`. They are never cached.
    pub async fn or_load<V, E, F>(self, load: impl FnOnce() -> F) -> Result<V, E>
    where
        V: Value + Debug,
        R: Into<Rules<V>>,
        F: Future<Output = Result<V, E>>,
    {
        let call = self.options.encoded(&self.keys.key, &self.rules.into());
        let pending = match self.keys.start(&call, &self.options) {
            Ok(value) => return Ok(value),
            Err(pending) => pending,
        };
        call.run(pending, pin!(async { load().await })).await
    }

    /// Like [`or_load`](Self::or_load), but gives the expired value when `stale_if` accepts the error.
    ///
    /// # Errors
    /// Those of `load`, unless there is such a value.
    pub async fn or_load_or_stale<V, E, F>(
        mut self,
        load: impl FnOnce() -> F,
        stale_if: fn(&E) -> bool,
    ) -> Result<V, E>
    where
        V: Value + Debug,
        R: Into<Rules<V>>,
        F: Future<Output = Result<V, E>>,
    {
        if self.options.lifetime.is_logical {
            return self.or_load(load).await;
        }
        self.options.lifetime.falls_back = true;
        let call = self.options.encoded(&self.keys.key, &self.rules.into());
        let pending = match self.keys.start(&call, &self.options) {
            Ok(value) => return Ok(value),
            Err(pending) => pending,
        };
        call.run_or_stale(pending, pin!(async { load().await }), stale_if).await
    }

    /// Like [`or_load`](Self::or_load), but gives an expired value at once and refreshes it in the
    /// background. It implies [`logical`](Self::logical).
    ///
    /// # Errors
    /// Those of `load`, when there was no value to give.
    pub async fn or_load_detached<V, E, F>(mut self, load: impl FnOnce() -> F) -> Result<V, E>
    where
        V: Value + Debug,
        R: Into<Rules<V>>,
        F: Future<Output = Result<V, E>> + Send + 'static,
    {
        self = self.logical();
        let call = self.options.encoded(&self.keys.key, &self.rules.into()).in_background();
        let pending = match self.keys.start(&call, &self.options) {
            Ok(value) => return Ok(value),
            Err(pending) => pending,
        };
        call.run_detached(pending, load).await
    }

    /// Like [`or_load`](Self::or_load), for a value that stays in this process, as with
    /// `remote = false`. Evictions still reach it.
    ///
    /// # Errors
    /// Only those of `load`.
    pub async fn or_load_local<V, E, F>(self, load: impl FnOnce() -> F) -> Result<V, E>
    where
        V: Shareable + Debug,
        R: Into<Rules<V>>,
        F: Future<Output = Result<V, E>>,
    {
        let call = self.options.unencoded(&self.keys.key, &self.rules.into());
        let pending = match self.keys.start(&call, &self.options) {
            Ok(value) => return Ok(value),
            Err(pending) => pending,
        };
        call.run(pending, pin!(async { load().await })).await
    }

    /// The value that [`or_load`](Self::or_load) would give without loading. It takes no lock and
    /// waits for no load or write. If Redis fails, it gives `None`.
    pub async fn get<V>(self) -> Option<V>
    where
        V: Value + Debug,
        R: Into<Rules<V>>,
    {
        let call = self.options.encoded(&self.keys.key, &self.rules.into());
        match self.keys.start(&call, &self.options) {
            Ok(value) => Some(value),
            Err(pending) => pending.look().await,
        }
    }
}
