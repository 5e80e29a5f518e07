//! The protocol of a cached call, for any number of keys and any type of value.
//!
//! `copies` → `filter` → `turns` (the flight) → `lookup` (the store, as `judge` decides; then
//! maybe `obstacle` or `take_over`) → the caller's body → `store` (maybe by `dispatch`).
//!
//! A [`Read`] is also the guard that frees its locks and seats after an error, a panic or a
//! cancellation.

mod copies;
mod dispatch;
mod filter;
mod judge;
mod lookup;
mod obstacle;
mod peek;
mod slot;
mod store;
mod take_over;
mod turns;

use std::any::TypeId;
use std::sync::Arc;
use std::time::Duration;

use backon::ExponentialBackoff;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use smallvec::SmallVec;
use tokio::sync::{Notify, OwnedSemaphorePermit};

pub(crate) use self::peek::peek;
use self::slot::{Load, Slot, State};
pub(crate) use self::store::{Loaded, Results};
use crate::context::{Context, StoredBody};
use crate::engine::Engine;
use crate::flight::Ending;
use crate::key::Member;
use crate::local::{AnyValue, Lease};
use crate::lock::Lock;
use crate::name::{self, Name};
use crate::stats::{Counters, Event};
use crate::tags::Tags;
use crate::time::{Instant, StoreTime};
use crate::upkeep::Backlog;
use crate::{Bloom, Key};

/// A read of more keys gives back the room that it took in the shared tables.
const HUGE_BATCH: usize = 16_384;

/// What the protocol needs of the value's type.
pub(crate) struct Codec {
    pub(crate) type_id: TypeId,
    pub(crate) decode: fn(&[u8]) -> Option<AnyValue>,
    pub(crate) empty: fn() -> Option<AnyValue>,
    pub(crate) footprint: fn(&AnyValue) -> usize,
}

/// What to do about a value that is kept past its `ttl`.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(crate) enum OnExpiry {
    Reload,
    ReloadOrFallBack,
    RefreshInline,
    RefreshInBackground,
}

impl OnExpiry {
    pub(crate) fn serves_stale(self) -> bool {
        matches!(self, Self::RefreshInline | Self::RefreshInBackground)
    }
}

/// The function that is being called.
#[derive(Clone)]
pub(crate) struct Reader {
    pub(crate) codec: &'static Codec,
    pub(crate) fingerprint: u64,
    pub(crate) counters: Arc<Counters>,
    pub(crate) on_expiry: OnExpiry,
    pub(crate) patience: Duration,
    pub(crate) tag_life: Duration,
    pub(crate) keeps_copies: bool,
    /// Inside `refresh(..)`: nothing that is cached will do.
    pub(crate) is_forced: bool,
    pub(crate) bloom: Option<&'static Bloom>,
}

pub(crate) struct Read {
    pub(crate) engine: Arc<Engine>,
    pub(crate) reader: Reader,
    began: Instant,
    slots: SmallVec<[Slot; 1]>,
    /// That of a local copy which could not be served at once.
    pub(crate) lapsed_lease: Option<Arc<Lease>>,
    /// That of the connection which gave the last reply.
    last_lease: Option<Arc<Lease>>,
    progress: Progress,
    /// A heartbeat has used up this call's patience with the store.
    is_store_silent: bool,
    alarm: Option<Arc<Notify>>,
    backoff: Option<Box<ExponentialBackoff>>,
    refresh_permit: Option<OwnedSemaphorePermit>,
    load_began: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    Begun,
    LookedUp,
    /// It has met a lock or a mark, so it asks for pushes even if it keeps no copies.
    Blocked,
}

/// What one reply vouches for.
struct Evidence {
    sent: Instant,
    lease: Option<Arc<Lease>>,
    tags: Tags,
    now: StoreTime,
}

impl Read {
    pub(crate) fn new(engine: Arc<Engine>, reader: Reader, began: Instant) -> Self {
        Self {
            engine,
            reader,
            began,
            slots: SmallVec::new(),
            lapsed_lease: None,
            last_lease: None,
            progress: Progress::Begun,
            is_store_silent: false,
            alarm: None,
            backoff: None,
            refresh_permit: None,
            load_began: began,
        }
    }

    /// Adds a key, and returns its place, unless it names no entry.
    pub(crate) fn add(
        &mut self,
        key: &Key,
        tags: Box<[Name]>,
        member: Option<Member>,
    ) -> Option<usize> {
        let fingerprint = key.fingerprint(self.reader.fingerprint);
        self.slots.push(Slot::new(name::of_key(key)?, fingerprint, tags, member));
        Some(self.slots.len() - 1)
    }

    /// Runs until every key has a value, or some need the body. It never waits for others while it
    /// holds a lock, so overlapping batches cannot deadlock.
    ///
    /// Boxed, so that it adds little to the size and the compile time of each annotated function.
    pub(crate) fn advance(&mut self) -> BoxFuture<'_, ()> {
        async move {
            if let Some(lease) = self.lapsed_lease.take() {
                Box::pin(self.revive_copies(lease)).await;
            }
            if self.reader.bloom.is_some() && self.progress == Progress::Begun {
                Box::pin(self.ask_filter()).await;
            }
            loop {
                self.take_turns();
                if self.slots.iter().any(|slot| matches!(slot.state, State::Lookup)) {
                    self.look_up().await;
                } else if self.slots.iter().any(|slot| slot.load().is_some()) {
                    return self.step_aside();
                } else if !self.wait().await {
                    return self.audit_filter().await;
                }
            }
        }
        .boxed()
    }

    pub(crate) fn is_loading(&self, place: usize) -> bool {
        self.slots[place].load().is_some()
    }

    /// Call this just before the body, and run the body in the context that it returns.
    pub(crate) fn begin_load(&mut self, mut context: Context) -> Context {
        self.load_began = Instant::now();
        let loading = self.slots.iter().filter(|slot| slot.load().is_some());
        let keys = loading
            .inspect(|_| self.reader.counters.count(Event::Load))
            .map(|slot| slot.key.clone());
        context.add_busy(keys.collect());
        if self.slots.iter().filter_map(Slot::load).any(|load| load.fence.is_some()) {
            context.stored_body =
                Some(StoredBody { began: self.load_began, lease: self.last_lease.take() });
        }
        context
    }

    /// The body has failed. Returns whether the call can go on, with old values for all those keys.
    pub(crate) fn fail(&mut self) -> bool {
        let (now, mut releases) = (self.engine.store.now(), Vec::new());
        for slot in self.slots.iter_mut().filter(|slot| slot.load().is_some()) {
            slot.unlock(&self.engine, &mut releases, |lock| lock.release_after_failure(now));
        }
        // Before the followers wake, so that the next one finds the lock free.
        Backlog::release(&self.engine, releases);
        let (counters, mut is_covered) = (&self.reader.counters, true);
        for slot in self.slots.iter_mut().filter(|slot| slot.load().is_some()) {
            let stale = slot.refreshed_value(&self.reader);
            if stale.is_some() && counters.refresh_log.admits() {
                tracing::warn!(
                    template = counters.template,
                    "a refresh failed; the old value stays"
                );
            }
            is_covered &= stale.is_some();
            slot.state = stale.map_or(State::Queued, State::Done);
            slot.leave(&self.engine, Ending::Failed);
        }
        is_covered
    }

    /// The body's rows do not map to its ids, so they are neither stored nor shared.
    pub(crate) fn abandon(&mut self) {
        let counters = &self.reader.counters;
        counters.count(Event::Refused);
        if counters.refusal_log.admits() {
            tracing::warn!(
                template = counters.template,
                "a batch is not cached: it has several rows for one id, or a row that was not asked for"
            );
        }
        let loading: Vec<_> =
            (0..self.slots.len()).filter(|place| self.is_loading(*place)).collect();
        self.fail();
        for place in loading {
            self.slots[place].state = State::Abandoned;
        }
    }

    /// Gives the expired keys their old values, and returns their places and a read that
    /// refreshes them.
    pub(crate) fn split_refresh(&mut self) -> Option<(Vec<usize>, Self)> {
        let permit = self.refresh_permit.take()?;
        let mut refresh = self.offshoot();
        refresh.refresh_permit = Some(permit);
        refresh.last_lease.clone_from(&self.last_lease);
        let mut places = Vec::new();
        for (place, slot) in self.slots.iter_mut().enumerate() {
            if let Some(stale) = slot.refreshed_value(&self.reader) {
                self.reader.counters.count(Event::StaleHit);
                refresh.slots.push(slot.hand_over(stale));
                places.push(place);
            }
        }
        (!places.is_empty()).then_some((places, refresh))
    }

    /// A read without keys, to finish some of this one's after the call has returned.
    fn offshoot(&self) -> Self {
        let mut offshoot = Self::new(self.engine.clone(), self.reader.clone(), self.began);
        offshoot.load_began = self.load_began;
        offshoot
    }

    pub(crate) fn is_done(&self) -> bool {
        self.slots.iter().all(|slot| matches!(slot.state, State::Done(_)))
    }

    /// The value of a key that has one.
    pub(crate) fn take(&mut self, place: usize) -> AnyValue {
        match std::mem::replace(&mut self.slots[place].state, State::Queued) {
            State::Done(value) => value,
            _ => unreachable!("a value is taken once, after its key is done"),
        }
    }

    pub(crate) fn tag_count(&self, place: usize) -> usize {
        self.slots[place].tags.len()
    }
}

impl Drop for Read {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.fail();
        }
        let mut releases = Vec::new();
        for slot in &mut self.slots {
            slot.unlock(&self.engine, &mut releases, Lock::release);
        }
        Backlog::release(&self.engine, releases);
        for slot in &mut self.slots {
            slot.leave(&self.engine, Ending::Left);
        }
        if self.slots.len() > HUGE_BATCH {
            self.engine.flights.shrink();
            self.engine.local.watches.shrink();
        }
    }
}
