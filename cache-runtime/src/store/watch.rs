//! Tells whether a key has changed since it was read.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;
use tokio::sync::Notify;

use crate::base::random::RandomState;
use crate::base::sync::{AtomicBool, AtomicU64, DashMap, Mutex};
use crate::format::raw_key::RawKey;

/// Hears from a store which keys have changed.
pub(crate) trait Listener: Send + Sync {
    /// Called for each tracked step, before the step can take effect.
    fn watch(&self, key: &RawKey) -> Arc<Watch>;

    fn changed(&self, key: &[u8]);

    /// Any key may have changed.
    fn all_changed(&self);
}

/// The keys that someone in this process is watching.
#[derive(Clone, Default)]
pub(crate) struct Watches(Arc<Table>);

struct Table {
    by_key: DashMap<RawKey, Weak<Watch>, RandomState>,
    firings: CachePadded<AtomicU64>,
}

impl Default for Table {
    fn default() -> Self {
        Self { by_key: DashMap::default(), firings: AtomicU64::new(0).into() }
    }
}

/// Fires once, at the first change to its key. It must exist before the read that it guards is
/// sent, because a push can be handled before the reader resumes.
pub(crate) struct Watch {
    fired: AtomicBool,
    pub(crate) key: RawKey,
    waiters: Mutex<Vec<Weak<Notify>>>,
    watches: Watches,
}

impl Watches {
    pub(crate) fn watch(&self, key: &RawKey) -> Arc<Watch> {
        let mut registered = self.0.by_key.entry(key.clone()).or_default();
        registered.upgrade().unwrap_or_else(|| {
            let watch = Arc::new(Watch {
                fired: AtomicBool::new(false),
                key: key.clone(),
                waiters: Mutex::default(),
                watches: self.clone(),
            });
            *registered = Arc::downgrade(&watch);
            watch
        })
    }

    /// How many have fired. While it stays the same, those that had not fired still have not.
    #[inline]
    pub(crate) fn firings(&self) -> u64 {
        self.0.firings.load(Ordering::Acquire)
    }

    pub(crate) fn shrink(&self) {
        self.0.by_key.shrink_to_fit();
    }

    pub(crate) fn fire(&self, key: &[u8]) {
        // Fired under the map's lock, so that the notice of a change that was also pushed
        // cannot find the watch gone but not yet fired. Dropped outside it, as that locks too.
        let mut fired = None;
        self.0.by_key.remove_if(key, |_, watch| {
            fired = Watch::fire(watch);
            true
        });
    }

    pub(crate) fn fire_all(&self) {
        let mut fired = Vec::new();
        self.0.by_key.retain(|_, watch| {
            fired.extend(Watch::fire(watch));
            false
        });
    }
}

impl Watch {
    #[inline]
    pub(crate) fn has_fired(&self) -> bool {
        self.fired.load(Ordering::Acquire)
    }

    /// Wakes `waiter` when this fires, or at once if it has.
    pub(crate) fn wake(&self, waiter: &Arc<Notify>) {
        let mut waiters = self.waiters.lock();
        waiters.retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(waiter));
        waiters.push(Arc::downgrade(waiter));
        if self.has_fired() {
            waiter.notify_one();
        }
    }

    fn fire(watch: &Weak<Self>) -> Option<Arc<Self>> {
        let watch = watch.upgrade()?;
        watch.fired.store(true, Ordering::Release);
        watch.watches.0.firings.fetch_add(1, Ordering::Release);
        for waiter in watch.waiters.lock().iter().filter_map(Weak::upgrade) {
            waiter.notify_one();
        }
        Some(watch)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if !self.has_fired() {
            self.watches.0.by_key.remove_if(&self.key, |_, watch| watch.strong_count() == 0);
        }
    }
}
