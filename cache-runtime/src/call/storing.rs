//! How a function's values become entries, and for how long.

use std::any::type_name;
use std::sync::Arc;
use std::time::Duration;

use super::medium::{Form, Medium, Shareable, erase};
use crate::base::random::random_range;
use crate::base::time::LONGEST;
use crate::format::codec::{self, Refusal};
use crate::format::entry::{Draft, Life};
use crate::format::key::Key;
use crate::local::AnyValue;
use crate::protocol::context::Context;
use crate::protocol::engine::Engine;
use crate::protocol::read::Loaded;
use crate::protocol::read::verify::Compare;
use crate::protocol::tags;
use crate::stats::{Counters, Event};

/// An empty value lives no longer than this, unless `empty_ttl` says so.
pub const EMPTY_TTL_LIMIT: Duration = Duration::from_mins(1);
/// Room for a usual row, so that encoding it grows no buffer.
const USUAL_PAYLOAD: usize = 448;

pub enum Ttl<V> {
    Fixed(Duration),
    FromValue(fn(&V) -> Duration),
}

/// Renders the tags that a value names.
pub(crate) enum ResultTags<V> {
    /// From an attribute's templates, given their placeholders that come from the arguments.
    Rendered(RenderTags<V>),
    Listed(fn(&V) -> Vec<Key>),
}

type RenderTags<V> = fn(&V, &[Key]) -> Option<Vec<Key>>;

#[must_use]
pub struct Storing<V> {
    pub(super) template: &'static str,
    pub(super) fingerprint: u64,
    pub(super) medium: Medium<V>,
    ttl: Ttl<V>,
    pub(crate) store_if: Option<fn(&V) -> bool>,
    pub(crate) result_tags: Option<ResultTags<V>>,
    pub(crate) lifetime: Lifetime,
}

/// The options that turn a `ttl` into a [`Life`].
#[derive(Clone, Copy, Default)]
pub(crate) struct Lifetime {
    pub(crate) jitter: Option<Duration>,
    pub(crate) empty_ttl: Option<Duration>,
    pub(crate) stale: Option<Duration>,
    pub(crate) is_logical: bool,
    /// Whether the function has a `stale_if`.
    pub(crate) falls_back: bool,
}

impl<V> Clone for ResultTags<V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V> Copy for ResultTags<V> {}

impl<V> Clone for Ttl<V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V> Copy for Ttl<V> {}

impl<V> Clone for Storing<V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V> Copy for Storing<V> {}

impl<V: Shareable> Storing<V> {
    #[inline]
    pub fn new(template: &'static str, fingerprint: u64, medium: Medium<V>, ttl: Ttl<V>) -> Self {
        let lifetime = Lifetime::default();
        Self { template, fingerprint, medium, ttl, store_if: None, result_tags: None, lifetime }
    }

    #[inline]
    pub fn jitter(mut self, jitter: Duration) -> Self {
        self.lifetime.jitter = Some(jitter);
        self
    }

    #[inline]
    pub fn empty_ttl(mut self, empty_ttl: Duration) -> Self {
        self.lifetime.empty_ttl = Some(empty_ttl);
        self
    }

    /// `Duration::MAX` is forever.
    #[inline]
    pub fn stale(mut self, stale: Duration) -> Self {
        self.lifetime.stale = Some(stale);
        self
    }

    #[inline]
    pub fn logical(mut self) -> Self {
        self.lifetime.is_logical = true;
        self
    }

    #[inline]
    pub fn falling_back(mut self) -> Self {
        self.lifetime.falls_back = true;
        self
    }

    #[inline]
    pub fn store_if(mut self, passes: fn(&V) -> bool) -> Self {
        self.store_if = Some(passes);
        self
    }

    #[inline]
    pub fn size(mut self, size: fn(&V) -> usize) -> Self {
        self.medium.size = size;
        self
    }

    #[inline]
    pub fn result_tags(mut self, render: RenderTags<V>) -> Self {
        self.result_tags = Some(ResultTags::Rendered(render));
        self
    }

    /// The life of a tag that this function creates, before it knows the value.
    pub(super) fn tag_life(&self) -> Duration {
        let ttl = match self.ttl {
            Ttl::Fixed(ttl) => ttl.min(LONGEST),
            Ttl::FromValue(_) => Duration::from_mins(30),
        };
        tags::life_for(self.lifetime.life(ttl, self.lifetime.longest_fresh(ttl)))
    }

    pub(super) fn prepare(
        &self,
        value: &V,
        tag_parts: &[Key],
        engine: &Engine,
        counters: &Counters,
    ) -> Loaded {
        let tags = self.tags_of(value, tag_parts);
        let (is_empty, refusal) = match self.medium.form {
            Form::Unencoded { is_empty } => (is_empty(value), None),
            Form::Encoded { same, encode, .. } => {
                let mut payload = Vec::with_capacity(USUAL_PAYLOAD);
                match encode(value, same, engine.settings.max_value_bytes, &mut payload) {
                    Ok(twin) => {
                        let is_empty = codec::is_empty(&payload);
                        let life = self.life(value, is_empty);
                        let draft = life.map(|life| Draft { payload: Some(payload), life });
                        return Loaded { value: erase(twin, is_empty), draft, tags, size: None };
                    }
                    Err(refusal) => (false, Some(refusal)),
                }
            }
        };
        let draft = self.life(value, is_empty).map(|life| Draft { payload: None, life });
        if let Some(refusal) = refusal.filter(|_| draft.is_some()) {
            refuse(counters, type_name::<V>(), &refusal);
        }
        let size = draft.as_ref().map(|_| (self.medium.size)(value));
        Loaded { value: erase(value.clone(), is_empty), draft, tags, size }
    }

    /// Makes the load that encloses this call depend on the tags that `value` names.
    pub(super) fn report_tags(&self, value: &V, tag_parts: &[Key]) {
        if self.result_tags.is_some()
            && let Some(collector) = Context::with(|context| context.collector.clone())
        {
            collector.add_tags(&self.tags_of(value, tag_parts));
        }
    }

    fn tags_of(&self, value: &V, parts: &[Key]) -> Vec<Key> {
        match self.result_tags {
            Some(ResultTags::Rendered(render)) => render(value, parts).unwrap_or_default(),
            Some(ResultTags::Listed(list)) => list(value),
            None => Vec::new(),
        }
    }

    pub(super) fn comparison(&self) -> Compare {
        let form = self.medium.form;
        Arc::new(move |cached, fresh| {
            let Form::Encoded { same, difference, .. } = form else { return None };
            difference(cached.value.downcast_ref()?, fresh.value.downcast_ref()?, same)
        })
    }

    /// `None` if the value is not to be stored.
    fn life(&self, value: &V, is_empty: bool) -> Option<Life> {
        if self.store_if.is_some_and(|passes| !passes(value)) {
            return None;
        }
        let ttl = match self.ttl {
            Ttl::Fixed(ttl) => ttl,
            Ttl::FromValue(ttl_of) => ttl_of(value),
        };
        self.lifetime.draw(ttl.min(LONGEST), is_empty)
    }
}

impl Lifetime {
    fn draw(self, ttl: Duration, is_empty: bool) -> Option<Life> {
        let ttl = if is_empty {
            self.empty_ttl.unwrap_or(ttl.min(EMPTY_TTL_LIMIT)).min(LONGEST)
        } else {
            ttl
        };
        if ttl.is_zero() {
            return None;
        }
        let between = |shortest, longest| random_range(shortest..=longest);
        Some(if is_empty {
            // Never past `empty_ttl`, so its jitter can only shorten it.
            let fresh =
                if self.jitter == Some(Duration::ZERO) { ttl } else { between(ttl * 9 / 10, ttl) };
            Life { fresh, kept: Some(fresh) }
        } else {
            let shortest = if self.jitter.is_some() { ttl } else { ttl * 9 / 10 };
            self.life(ttl, between(shortest, self.longest_fresh(ttl)))
        })
    }

    fn longest_fresh(self, ttl: Duration) -> Duration {
        ttl + self.jitter.unwrap_or_default().min(LONGEST)
    }

    fn life(self, ttl: Duration, fresh: Duration) -> Life {
        let usual = if self.is_logical || self.falls_back { ttl * 10 } else { Duration::ZERO };
        let stale = self.stale.unwrap_or(usual);
        Life { fresh, kept: (stale != Duration::MAX).then(|| fresh + stale.min(LONGEST)) }
    }
}

/// The caller's own value, without a clone if nobody shares it. A load that encloses the call now
/// depends on all that the value does.
pub(super) fn restore<V: Shareable>(any: AnyValue) -> Option<V> {
    if let Some(dependencies) = &any.dependencies {
        Context::with(|context| context.collector.iter().for_each(|it| it.inherit(dependencies)));
    }
    any.value.downcast().ok().map(Arc::unwrap_or_clone)
}

fn refuse(counters: &Counters, value_type: &str, refusal: &Refusal) {
    counters.count(Event::Refused);
    if counters.refusal_log.admits() {
        tracing::warn!(
            template = counters.template,
            value_type,
            "a value is kept only in this process: {refusal}"
        );
    }
}
