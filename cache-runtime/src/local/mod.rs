//! The local tier: decoded values, served only while they are provably current.

mod lease;
mod watch;

use std::any::Any;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use quick_cache::Weighter;
use quick_cache::unsync::Cache;
use smallvec::SmallVec;

pub(crate) use self::lease::Lease;
pub(crate) use self::watch::{Watch, Watches};
use crate::read_mostly::ReadMostly;
use crate::stats::{Counters, Event};
use crate::time::Instant;

/// Fixed, since a copy must fit one shard: the largest copy should not depend on the machine.
const SHARDS: usize = 16;
/// What a copy costs besides its key and value: itself, and its place in a table that may be half
/// empty.
const COPY_OVERHEAD: usize = 336;
const TAG_OVERHEAD: usize = 200;
/// A larger value is cloned outside its shard's lock, so that it holds up no push.
const QUICK_CLONE_BYTES: usize = 8 << 10;

/// A value whose type the protocol need not know.
#[derive(Clone)]
pub(crate) struct AnyValue {
    pub(crate) value: Arc<dyn Any + Send + Sync>,
    pub(crate) is_empty: bool,
}

pub(crate) type TagWatches = SmallVec<[Arc<Watch>; 2]>;

/// A hit's time goes to cache misses, so a copy and a usual key lie in the table itself.
pub(crate) struct LocalCopy {
    pub(crate) value: AnyValue,
    pub(crate) fingerprint: u64,
    pub(crate) is_stale: bool,
    pub(crate) expires: Instant,
    /// `None` on the memory store, whose pushes are never late.
    pub(crate) lease: Option<Arc<Lease>>,
    pub(crate) tags: TagWatches,
    /// Those of the template that made the copy, which saves a hit from looking them up.
    pub(crate) counters: Arc<Counters>,
    pub(crate) value_bytes: usize,
}

/// Room for a name and a UUID.
type InlineKey = SmallVec<[u8; 56]>;

impl LocalCopy {
    #[inline]
    pub(crate) fn suits(&self, fingerprint: u64, serves_stale: bool) -> bool {
        self.fingerprint == fingerprint && (serves_stale || !self.is_stale)
    }

    /// The lease is read before the tags: it vouches only for the pushes that came before it.
    #[inline]
    pub(crate) fn is_current(&self, began: Instant) -> bool {
        self.lease.as_ref().is_none_or(|lease| lease.covers(began)) && self.is_unchanged(began)
    }

    #[inline]
    pub(crate) fn is_unchanged(&self, began: Instant) -> bool {
        began < self.expires && !self.tags.iter().any(|tag| tag.has_fired())
    }

    #[inline]
    pub(crate) fn is_quick_to_clone(&self) -> bool {
        self.value_bytes <= QUICK_CLONE_BYTES
    }

    #[inline]
    pub(crate) fn count_hit(&self, counters: &Counters) {
        let event = if self.is_stale { Event::StaleHit } else { Event::LocalHit };
        counters.count_result(event, &self.value);
    }
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<InlineKey, LocalCopy> for ByBytes {
    fn weight(&self, key: &InlineKey, copy: &LocalCopy) -> u64 {
        let tags: usize = copy.tags.iter().map(|tag| TAG_OVERHEAD + tag.key.len()).sum();
        (COPY_OVERHEAD + key.len() + copy.value_bytes + tags) as u64
    }
}

type Shard = ReadMostly<Cache<InlineKey, LocalCopy, ByBytes>>;

pub(crate) struct Local {
    shards: [Shard; SHARDS],
    sharding: RandomState,
    pub(crate) watches: Watches,
}

impl Local {
    pub(crate) fn new(bytes: usize) -> Self {
        let shard = |_| Shard::new(Cache::with_weighter((bytes / SHARDS) as u64, ByBytes));
        Self {
            shards: std::array::from_fn(shard),
            sharding: RandomState::default(),
            watches: Watches::default(),
        }
    }

    /// `read` runs under the lock that a push needs to remove the copy. So a lease that it finds
    /// valid was renewed with no push for this key before it.
    #[inline]
    pub(crate) fn read<T>(
        &self,
        key: &[u8],
        read: impl FnOnce(&LocalCopy) -> Option<T>,
    ) -> Option<T> {
        self.shard(key).read().get(key).and_then(read)
    }

    /// Keeps a copy of the watched key, unless that has changed since it was read.
    pub(crate) fn keep(&self, watch: &Watch, copy: LocalCopy) {
        let mut shard = self.shard(&watch.key).write();
        if !watch.has_fired() {
            shard.insert(InlineKey::from_slice(&watch.key), copy);
        }
    }

    /// The watch fires first, so a copy that is being kept is either refused or removed.
    pub(crate) fn changed(&self, key: &[u8]) {
        self.watches.fire(key);
        let removed = self.shard(key).write().remove(key);
        drop(removed);
    }

    pub(crate) fn clear(&self) {
        self.watches.fire_all();
        for shard in &self.shards {
            shard.write().clear();
        }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.read().weight()).sum()
    }

    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "any bits of a hash will do")]
    fn shard(&self, key: &[u8]) -> &Shard {
        &self.shards[self.sharding.hash_one(key) as usize % SHARDS]
    }
}
