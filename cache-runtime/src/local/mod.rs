//! The local tier: decoded values, served only while they are provably current.

mod lease;
#[cfg(test)]
mod models;

use std::any::{Any, TypeId};
use std::hash::BuildHasher;
use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::unsync::Cache;
use smallvec::SmallVec;

pub(crate) use self::lease::{Lease, Term};
use crate::base::random::RandomState;
use crate::base::sync::ReadMostly;
use crate::base::time::Instant;
use crate::format::raw_key::{self, RawKey};
use crate::stats::{Counters, Event};
use crate::store::{Listener, Watch, Watches};

/// Fixed, since a copy must fit one shard: the largest copy should not depend on the machine.
const SHARDS: usize = 16;
/// What a copy costs besides its key and value: itself, and its place in a table that may be half
/// empty.
const COPY_OVERHEAD: usize = 336;
const TAG_OVERHEAD: usize = 200;
/// A larger value is cloned outside its shard's lock, so that it holds up no notice.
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
    pub(crate) tags: TagWatches,
    /// Those of the template that made the copy, which saves a hit from looking them up.
    pub(crate) counters: Arc<Counters>,
    pub(crate) value_bytes: usize,
}

/// Room for a name and a UUID.
type InlineKey = SmallVec<[u8; 56]>;

/// What a call asks of a copy, besides its key and tags.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub(crate) type_id: TypeId,
    pub(crate) fingerprint: u64,
    pub(crate) serves_stale: bool,
    pub(crate) began: Instant,
}

pub(crate) enum Usable {
    Yes,
    /// Only once the lease has been renewed.
    Lapsed,
    No,
}

impl LocalCopy {
    /// Whether a call that declares these tags may be served this copy.
    #[inline(always)]
    #[expect(clippy::inline_always, reason = "as a call, it makes a hit a tenth slower")]
    pub(crate) fn usable<'t>(
        &self,
        lease: &Lease,
        wanted: Wanted,
        mut tags: impl Iterator<Item = &'t [u8]>,
    ) -> Usable {
        let has_tag = |tag| self.tags.iter().any(|own| raw_key::tag_text(&own.key) == Some(tag));
        let suits = self.fingerprint == wanted.fingerprint
            && (*self.value.value).type_id() == wanted.type_id
            && (wanted.serves_stale || !self.is_stale)
            && wanted.began < self.expires
            && tags.all(has_tag);
        if !suits {
            return Usable::No;
        }
        // The lease is read before the tags' watches. In the other order, a tag's notice and then a
        // renewal could both arrive in between, and the renewed lease would cover an evicted copy.
        let is_covered = lease.covers(wanted.began);
        if self.tags.iter().any(|tag| tag.has_fired()) {
            return Usable::No;
        }
        if is_covered { Usable::Yes } else { Usable::Lapsed }
    }

    #[inline]
    pub(crate) fn is_quick_to_clone(&self) -> bool {
        self.value_bytes <= QUICK_CLONE_BYTES
    }

    #[inline]
    pub(crate) fn count_hit(&self, counters: &Counters) {
        let event = if self.is_stale { Event::StaleHit } else { Event::LocalHit };
        counters.count_hit(event, self.value.is_empty);
    }
}

/// What shows that a value which the store held is still current.
pub(crate) struct Watched {
    pub(crate) key: Arc<Watch>,
    pub(crate) tags: TagWatches,
    pub(crate) expires: Instant,
    pub(crate) local: Arc<Local>,
}

impl Watched {
    /// The lease is read first, as in [`LocalCopy::usable`].
    pub(crate) fn is_current(&self, began: Instant) -> bool {
        began < self.expires
            && self.local.lease.covers(began)
            && !self.tags.iter().chain([&self.key]).any(|watch| watch.has_fired())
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
    pub(crate) lease: Lease,
}

impl Local {
    pub(crate) fn new(bytes: usize) -> Self {
        let shard = |_| Shard::new(Cache::with_weighter((bytes / SHARDS) as u64, ByBytes));
        Self {
            shards: std::array::from_fn(shard),
            sharding: RandomState::default(),
            watches: Watches::default(),
            lease: Lease::new(),
        }
    }

    /// `read` runs under the lock that a notice needs to remove the copy. So a lease that it finds
    /// valid was renewed with no notice for this key before it.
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

    pub(crate) fn bytes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.read().weight()).sum()
    }

    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "any bits of a hash will do")]
    fn shard(&self, key: &[u8]) -> &Shard {
        &self.shards[self.sharding.hash_one(key) as usize % SHARDS]
    }
}

impl Listener for Local {
    fn watch(&self, key: &RawKey) -> Arc<Watch> {
        self.watches.watch(key)
    }

    /// The watch fires before the shard is locked. So `keep` either sees it fired and refuses its
    /// copy, or has inserted the copy in time for it to be removed here.
    fn changed(&self, key: &[u8]) {
        self.watches.fire(key);
        let removed = self.shard(key).write().remove(key);
        drop(removed);
    }

    fn all_changed(&self) {
        self.watches.fire_all();
        for shard in &self.shards {
            shard.write().clear();
        }
    }
}
