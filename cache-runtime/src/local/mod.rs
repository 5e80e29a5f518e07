//! The local tier: decoded values, served only while they are provably current.

mod lease;
mod watch;

use std::any::Any;
use std::sync::Arc;

use foldhash::fast::RandomState;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

pub(crate) use self::lease::Lease;
pub(crate) use self::watch::{Watch, Watches};
use crate::name::Name;
use crate::stats::{Counters, Event};
use crate::time::Instant;

/// Fixed, since a copy must fit one shard: the largest copy should not depend on the machine.
const SHARDS: usize = 16;
/// What a copy costs besides its key and value: itself, its watch, and their places in two maps.
const COPY_OVERHEAD: usize = 400;
const TAG_OVERHEAD: usize = 200;

/// A value whose type the protocol need not know.
#[derive(Clone)]
pub(crate) struct AnyValue {
    pub(crate) value: Arc<dyn Any + Send + Sync>,
    pub(crate) is_empty: bool,
}

pub(crate) struct LocalCopy {
    pub(crate) value: AnyValue,
    pub(crate) fingerprint: u64,
    pub(crate) is_stale: bool,
    pub(crate) expires: Instant,
    /// `None` on the memory store, whose pushes are never late.
    pub(crate) lease: Option<Arc<Lease>>,
    pub(crate) watch: Arc<Watch>,
    pub(crate) tags: Box<[Arc<Watch>]>,
    /// Those of the template that made the copy, which saves a hit from looking them up.
    pub(crate) counters: Arc<Counters>,
    pub(crate) value_bytes: usize,
}

impl LocalCopy {
    #[inline]
    pub(crate) fn suits(&self, fingerprint: u64, serves_stale: bool) -> bool {
        self.fingerprint == fingerprint && (serves_stale || !self.is_stale)
    }

    /// The lease is read first: it vouches only for the pushes that came before it.
    #[inline]
    pub(crate) fn is_current(&self, began: Instant) -> bool {
        self.lease.as_ref().is_none_or(|lease| lease.covers(began)) && self.is_unchanged(began)
    }

    #[inline]
    pub(crate) fn is_unchanged(&self, began: Instant) -> bool {
        began < self.expires
            && !self.watch.has_fired()
            && !self.tags.iter().any(|tag| tag.has_fired())
    }

    #[inline]
    pub(crate) fn count_hit(&self, counters: &Counters) {
        let event = if self.is_stale {
            Event::StaleHit
        } else {
            Event::LocalHit
        };
        counters.count_result(event, &self.value);
    }
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Name, Arc<LocalCopy>> for ByBytes {
    fn weight(&self, key: &Name, copy: &Arc<LocalCopy>) -> u64 {
        let tags: usize = copy
            .tags
            .iter()
            .map(|tag| TAG_OVERHEAD + tag.key.len())
            .sum();
        (COPY_OVERHEAD + key.len() + copy.value_bytes + tags) as u64
    }
}

pub(crate) struct Local {
    copies: Cache<Name, Arc<LocalCopy>, ByBytes, RandomState>,
    pub(crate) watches: Watches,
}

impl Local {
    pub(crate) fn new(bytes: usize) -> Self {
        let options = OptionsBuilder::new()
            .shards(SHARDS)
            .weight_capacity(bytes as u64)
            .build()
            .expect("the capacity is set");
        let copies = Cache::with_options(
            options,
            ByBytes,
            RandomState::default(),
            DefaultLifecycle::default(),
        );
        Self {
            copies,
            watches: Watches::default(),
        }
    }

    #[inline]
    pub(crate) fn get(&self, key: &[u8]) -> Option<Arc<LocalCopy>> {
        self.copies.get(key)
    }

    pub(crate) fn keep(&self, copy: LocalCopy) {
        if !copy.watch.has_fired() {
            self.copies.insert(copy.watch.key.clone(), Arc::new(copy));
        }
    }

    /// The watch is what makes a copy unusable. Removing the copy only frees its memory.
    pub(crate) fn changed(&self, key: &[u8]) {
        self.watches.fire(key);
        self.copies.remove(key);
    }

    pub(crate) fn clear(&self) {
        self.watches.fire_all();
        self.copies.clear();
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.copies.weight()
    }
}
