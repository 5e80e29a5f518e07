//! The local tier: decoded values, served only while they are provably current.

mod lease;
#[cfg(test)]
mod models;
mod value;

use std::any::TypeId;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use quick_cache::Weighter;
use quick_cache::unsync::Cache;
use smallvec::SmallVec;
use tokio::sync::mpsc;

pub(crate) use self::lease::{Lease, Term};
pub(crate) use self::value::{AnyValue, Codec, Dependencies};
use crate::base::random::RandomState;
use crate::base::sync::{AtomicU64, ReadMostly};
use crate::base::time::Instant;
use crate::format::raw_key::{self, RawKey};
use crate::stats::{Counters, Event};
use crate::store::{Listener, Watch, Watches};

/// Fixed, since a copy must fit one shard: the largest copy should not depend on the machine.
const SHARDS: usize = 16;
/// What a copy costs besides its key and value: itself, and its place in a table that may be half
/// empty.
const COPY_OVERHEAD: usize = 416;
const TAG_OVERHEAD: usize = 200;
/// A larger value is cloned outside its shard's lock, so that it holds up no notice.
const QUICK_CLONE_BYTES: usize = 8 << 10;

pub(crate) type TagWatches = SmallVec<[Arc<Watch>; 2]>;

/// A hit's time goes to cache misses, so a copy and a usual key lie in the table itself.
pub(crate) struct LocalCopy {
    pub(crate) value: AnyValue,
    pub(crate) fingerprint: u64,
    pub(crate) is_stale: bool,
    /// `None` if it may not be served until the store has vouched for it again.
    pub(crate) expires: Option<Instant>,
    /// The declared tags come first, and then the dependencies.
    pub(crate) tags: TagWatches,
    /// The count of [`Watches::firings`] at which none of `tags` had fired.
    pub(crate) checked_at: AtomicU64,
    /// The entry of a value that the store does not hold. As it cannot be read again, it outlasts
    /// a change to its key, and is then judged by this.
    pub(crate) private: Option<Arc<Vec<u8>>>,
    /// Those of the template that made the copy, which saves a hit from looking them up.
    pub(crate) counters: Arc<Counters>,
    pub(crate) value_bytes: usize,
    pub(crate) codec: &'static Codec,
    pub(crate) was_hit: AtomicBool,
}

/// A copy that had been hit when its key changed, and what it takes to make the next one.
pub(crate) struct Dropped {
    pub(crate) key: RawKey,
    pub(crate) fingerprint: u64,
    pub(crate) codec: &'static Codec,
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
    pub(crate) const NEVER_CHECKED: u64 = u64::MAX;

    /// Whether a call that declares these tags may be served this copy.
    #[inline(always)]
    #[expect(clippy::inline_always, reason = "as a call, it makes a hit a tenth slower")]
    pub(crate) fn usable<'t>(
        &self,
        local: &Local,
        wanted: Wanted,
        mut tags: impl Iterator<Item = &'t [u8]>,
    ) -> Usable {
        let has_tag = |tag| self.tags.iter().any(|own| raw_key::tag_text(&own.key) == Some(tag));
        let suits = self.fingerprint == wanted.fingerprint
            && (*self.value.value).type_id() == wanted.type_id
            && (wanted.serves_stale || !self.is_stale)
            && Some(wanted.began) < self.expires
            && tags.all(has_tag);
        if !suits {
            return Usable::No;
        }
        // The lease is read before the tags' watches. In the other order, a tag's notice and then a
        // renewal could both arrive in between, and the renewed lease would cover an evicted copy.
        local.lease.note_use();
        let is_covered = local.lease.covers(wanted.began);
        if !self.tags.is_empty() && self.has_fired_tag(local.watches.firings()) {
            return Usable::No;
        }
        if is_covered { Usable::Yes } else { Usable::Lapsed }
    }

    /// Looks at the watches only once after each firing in the process, so that a hit takes no
    /// longer for having many.
    #[inline]
    fn has_fired_tag(&self, firings: u64) -> bool {
        if self.checked_at.load(Ordering::Relaxed) == firings {
            return false;
        }
        let has_fired = self.tags.iter().any(|tag| tag.has_fired());
        if !has_fired {
            self.checked_at.store(firings, Ordering::Relaxed);
        }
        has_fired
    }

    #[inline]
    pub(crate) fn is_quick_to_clone(&self) -> bool {
        self.value_bytes <= QUICK_CLONE_BYTES
    }

    #[inline]
    pub(crate) fn count_hit(&self, counters: &Counters) {
        // Not a plain store, which would take the cache line from the other cores at every hit.
        if !self.was_hit.load(Ordering::Relaxed) {
            self.was_hit.store(true, Ordering::Relaxed);
        }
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
        let entry = copy.private.as_ref().map_or(0, |entry| entry.capacity());
        (COPY_OVERHEAD + key.len() + copy.value_bytes + tags + entry) as u64
    }
}

type Shard = ReadMostly<Cache<InlineKey, LocalCopy, ByBytes>>;

pub(crate) struct Local {
    shards: [Shard; SHARDS],
    sharding: RandomState,
    pub(crate) watches: Watches,
    pub(crate) lease: Lease,
    /// Hears of dropped copies, as far as it has room.
    pub(crate) prefetcher: OnceLock<mpsc::Sender<Dropped>>,
}

impl Local {
    pub(crate) fn new(bytes: usize) -> Self {
        let shard = |_| Shard::new(Cache::with_weighter((bytes / SHARDS) as u64, ByBytes));
        Self {
            shards: std::array::from_fn(shard),
            sharding: RandomState::default(),
            watches: Watches::default(),
            lease: Lease::new(),
            prefetcher: OnceLock::new(),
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

    /// Keeps a private value in any case. It is served only if `watch` shows that it may be.
    pub(crate) fn keep_private(&self, key: &[u8], watch: Option<&Watch>, mut copy: LocalCopy) {
        let mut shard = self.shard(key).write();
        copy.expires.take_if(|_| watch.is_none_or(Watch::has_fired));
        let replaced = shard.remove(key);
        shard.insert(InlineKey::from_slice(key), copy);
        drop((shard, replaced));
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
        let mut shard = self.shard(key).write();
        let removed = shard.remove_if(key, |copy| copy.private.is_none());
        if removed.is_none()
            && let Some(mut private) = shard.peek_mut(key)
        {
            private.expires = None;
        }
        drop(shard);
        if let Some((_, LocalCopy { fingerprint, codec, counters, value_bytes, was_hit, .. })) =
            removed
            && was_hit.into_inner()
            && let Some(Ok(room)) = self.prefetcher.get().map(mpsc::Sender::try_reserve)
        {
            room.send(Dropped { key: key.into(), fingerprint, codec, counters, value_bytes });
        }
    }

    fn all_changed(&self) {
        self.watches.fire_all();
        for shard in &self.shards {
            let mut shard = shard.write();
            let private: Vec<_> =
                shard.drain().filter(|(_, copy)| copy.private.is_some()).collect();
            for (key, copy) in private {
                shard.insert(key, LocalCopy { expires: None, ..copy });
            }
        }
    }
}
