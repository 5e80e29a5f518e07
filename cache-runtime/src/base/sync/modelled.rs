//! Twins of the real types, which loom sees if they are made inside [`model`]. Elsewhere they are
//! the real types, so the models need no build of their own.

use std::borrow::Borrow;
use std::cell::Cell;
use std::hash::{BuildHasher, Hash};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering;

use crossbeam_utils::sync::{ShardedLockReadGuard, ShardedLockWriteGuard};
use dashmap::mapref::one::RefMut;

use crate::base::read_mostly;

/// Loom's own stacks are too small for a build without optimization.
const STACK_BYTES: usize = 256 << 10;
/// `DashMap`'s own number depends on the machine, and so would the order in which watches fire.
const MAP_SHARDS: usize = 4;

thread_local! {
    /// Loom runs all the threads of a model on the thread of its test.
    static IS_IN_MODEL: Cell<bool> = const { Cell::new(false) };
}

/// Runs `test` under every schedule, and with every old value that the orderings let a load see.
pub(crate) fn model(test: fn()) {
    IS_IN_MODEL.set(true);
    loom::model::Builder::new().check(move || {
        let main = loom::thread::Builder::new().stack_size(STACK_BYTES).spawn(test);
        main.unwrap().join().unwrap();
    });
    IS_IN_MODEL.set(false);
}

macro_rules! atomic {
    ($name:ident($value:ty): $($method:ident($($argument:ident)?) -> $output:ty),+) => {
        pub(crate) enum $name {
            Real(std::sync::atomic::$name),
            Modelled(loom::sync::atomic::$name),
        }

        impl $name {
            pub(crate) fn new(value: $value) -> Self {
                if IS_IN_MODEL.get() { Self::Modelled(value.into()) } else { Self::Real(value.into()) }
            }

            $(pub(crate) fn $method(&self, $($argument: $value,)? order: Ordering) -> $output {
                match self {
                    Self::Real(atomic) => atomic.$method($($argument,)? order),
                    Self::Modelled(atomic) => atomic.$method($($argument,)? order),
                }
            })+
        }
    };
}

atomic!(AtomicBool(bool): load() -> bool, store(value) -> ());
atomic!(AtomicU64(u64): load() -> u64, store(value) -> (), fetch_add(value) -> u64);

/// A real lock behind one of loom's. Threads wait at loom's, so the real one is always free.
pub(crate) struct Gated<T> {
    real: T,
    gate: Option<loom::sync::Mutex<()>>,
}

pub(crate) struct Guard<'a, G> {
    real: G,
    gate: Option<loom::sync::MutexGuard<'a, ()>>,
}

pub(crate) type Mutex<T> = Gated<parking_lot::Mutex<T>>;
pub(crate) type ReadMostly<T> = Gated<read_mostly::ReadMostly<T>>;
pub(crate) type DashMap<K, V, S> = Gated<dashmap::DashMap<K, V, S>>;

impl<T> Gated<T> {
    fn around(real: T) -> Self {
        Self { real, gate: IS_IN_MODEL.get().then(loom::sync::Mutex::default) }
    }

    fn enter<'a, G>(&'a self, lock: impl FnOnce(&'a T) -> G) -> Guard<'a, G> {
        let gate = self.gate.as_ref().map(|gate| gate.lock().unwrap());
        Guard { real: lock(&self.real), gate }
    }
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Self::around(parking_lot::Mutex::default())
    }
}

impl<T> Mutex<T> {
    pub(crate) fn lock(&self) -> Guard<'_, parking_lot::MutexGuard<'_, T>> {
        self.enter(parking_lot::Mutex::lock)
    }
}

impl<T> ReadMostly<T> {
    pub(crate) fn new(value: T) -> Self {
        Self::around(read_mostly::ReadMostly::new(value))
    }

    pub(crate) fn read(&self) -> Guard<'_, ShardedLockReadGuard<'_, T>> {
        self.enter(read_mostly::ReadMostly::read)
    }

    pub(crate) fn write(&self) -> Guard<'_, ShardedLockWriteGuard<'_, T>> {
        self.enter(read_mostly::ReadMostly::write)
    }
}

impl<K: Eq + Hash, V, S: BuildHasher + Clone + Default> Default for DashMap<K, V, S> {
    fn default() -> Self {
        Self::around(dashmap::DashMap::with_hasher_and_shard_amount(S::default(), MAP_SHARDS))
    }
}

impl<K: Eq + Hash, V, S: BuildHasher + Clone> DashMap<K, V, S> {
    pub(crate) fn entry(&self, key: K) -> Guard<'_, dashmap::Entry<'_, K, V>> {
        self.enter(|map| map.entry(key))
    }

    pub(crate) fn remove_if<Q: Eq + Hash + ?Sized>(
        &self,
        key: &Q,
        test: impl FnOnce(&K, &V) -> bool,
    ) where
        K: Borrow<Q>,
    {
        self.enter(|map| map.remove_if(key, test));
    }

    pub(crate) fn retain(&self, test: impl FnMut(&K, &mut V) -> bool) {
        self.enter(|map| map.retain(test));
    }

    pub(crate) fn shrink_to_fit(&self) {
        self.enter(dashmap::DashMap::shrink_to_fit);
    }
}

impl<'a, K: Eq + Hash, V: Default> Guard<'a, dashmap::Entry<'a, K, V>> {
    pub(crate) fn or_default(self) -> Guard<'a, RefMut<'a, K, V>> {
        Guard { real: self.real.or_default(), gate: self.gate }
    }
}

impl<G: Deref> Deref for Guard<'_, G> {
    type Target = G::Target;

    fn deref(&self) -> &Self::Target {
        &self.real
    }
}

impl<G: DerefMut> DerefMut for Guard<'_, G> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.real
    }
}
