//! How a function's values become entries, and for how long.

use std::any::{TypeId, type_name};
use std::sync::Arc;
use std::time::Duration;

use crate::base::random::random_range;
use crate::base::time::LONGEST;
use crate::format::codec::{self, Refusal, Same, Value};
use crate::format::entry::{Draft, Life};
use crate::local::AnyValue;
use crate::protocol::engine::Engine;
use crate::protocol::read::{Codec, Loaded};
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

#[must_use]
pub struct Storing<V> {
    pub(super) template: &'static str,
    pub(super) fingerprint: u64,
    same: Same<V>,
    ttl: Ttl<V>,
    store_if: Option<fn(&V) -> bool>,
    pub(super) lifetime: Lifetime,
}

/// The options that turn a `ttl` into a [`Life`].
#[derive(Clone, Copy, Default)]
pub(super) struct Lifetime {
    jitter: Option<Duration>,
    empty_ttl: Option<Duration>,
    stale: Option<Duration>,
    pub(super) is_logical: bool,
    /// Whether the function has a `stale_if`.
    pub(super) falls_back: bool,
}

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

impl<V: Value> Storing<V> {
    pub(super) const CODEC: &'static Codec = &Codec {
        type_id: TypeId::of::<V>(),
        decode: |payload| Some(erase(codec::decode::<V>(payload)?, codec::is_empty(payload))),
        empty: || Some(erase(codec::empty::<V>()?, true)),
        footprint: |any| any.value.downcast_ref::<V>().map_or(0, codec::footprint),
    };

    #[inline]
    pub fn new(template: &'static str, fingerprint: u64, same: Same<V>, ttl: Ttl<V>) -> Self {
        Self { template, fingerprint, same, ttl, store_if: None, lifetime: Lifetime::default() }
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

    /// The life of a tag that this function creates, before it knows the value.
    pub(super) fn tag_life(&self) -> Duration {
        let ttl = match self.ttl {
            Ttl::Fixed(ttl) => ttl.min(LONGEST),
            Ttl::FromValue(_) => Duration::from_mins(30),
        };
        tags::life_for(self.lifetime.life(ttl, self.lifetime.longest_fresh(ttl)))
    }

    pub(super) fn prepare(&self, value: &V, engine: &Engine, counters: &Counters) -> Loaded {
        let mut payload = Vec::with_capacity(USUAL_PAYLOAD);
        let twin = codec::encode(value, self.same, engine.settings.max_value_bytes, &mut payload);
        let is_empty = twin.is_ok() && codec::is_empty(&payload);
        let life = self.life(value, is_empty);
        match twin {
            Ok(twin) => {
                let draft = life.map(|life| Draft { payload, life });
                Loaded { value: erase(twin, is_empty), draft }
            }
            Err(refusal) => {
                if life.is_some() {
                    refuse(counters, type_name::<V>(), &refusal);
                }
                Loaded { value: erase(value.clone(), false), draft: None }
            }
        }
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

fn erase<V: Value>(value: V, is_empty: bool) -> AnyValue {
    AnyValue { value: Arc::new(value), is_empty }
}

/// The caller's own value, without a clone if nobody shares it.
pub(super) fn restore<V: Value>(any: AnyValue) -> Option<V> {
    any.value.downcast().ok().map(Arc::unwrap_or_clone)
}

fn refuse(counters: &Counters, value_type: &str, refusal: &Refusal) {
    counters.count(Event::Refused);
    if counters.refusal_log.admits() {
        tracing::warn!(
            template = counters.template,
            value_type,
            "a value is not cached: {refusal}"
        );
    }
}
