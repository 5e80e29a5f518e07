//! What the keys of one cached call have in common.

use std::any::TypeId;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use crate::base::time::{Instant, StoreTime, WINDOW};
use crate::format::key::Member;
use crate::format::raw_key::RawKey;
use crate::local::AnyValue;
use crate::protocol::caller::Caller;
use crate::protocol::engine::Engine;
use crate::protocol::filter::Filter;
use crate::protocol::flight::SharedResult;
use crate::protocol::tags::Tags;
use crate::stats::Counters;
use crate::store::Lease;

/// A call of more keys gives back the room that it took in the shared tables.
const HUGE_BATCH: usize = 16_384;

/// Several times what it takes to lock, encode and store one key of a batch.
const LOCK_TIME_PER_KEY: Duration = Duration::from_micros(100);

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

/// The options of the function that is being called.
pub(crate) struct Options {
    pub(crate) codec: &'static Codec,
    pub(crate) counters: Arc<Counters>,
    pub(crate) on_expiry: OnExpiry,
    pub(crate) tag_life: Duration,
    pub(crate) keeps_copies: bool,
    /// Inside `refresh(..)`: nothing that is cached will do.
    pub(crate) is_forced: bool,
    pub(crate) filter: Option<&'static Filter>,
}

/// One key of a call.
#[derive(Clone)]
pub(crate) struct Request {
    /// The caller's number for it, which comes back with its value.
    pub(crate) index: usize,
    pub(crate) key: RawKey,
    pub(crate) fingerprint: u64,
    pub(crate) tags: Box<[RawKey]>,
    /// Until the filter has been asked; and after, if the id is loaded although it was ruled out.
    pub(crate) member: Option<Member>,
}

pub(super) struct Call {
    pub(super) engine: Arc<Engine>,
    pub(super) options: Options,
    pub(super) caller: Arc<Caller>,
    pub(super) key_count: AtomicUsize,
    refresh_permit: Mutex<Weak<OwnedSemaphorePermit>>,
}

/// What a reply from the store shows, besides each step's outcome.
pub(super) struct Proof {
    pub(super) sent: Instant,
    pub(super) lease: Option<Arc<Lease>>,
    pub(super) tags: Tags,
    pub(super) now: StoreTime,
}

impl Proof {
    /// A value that the store held when the command was sent. A write that came later returns a
    /// window after that at the soonest, so calls that begin before then may have it.
    pub(super) fn result(&self, value: AnyValue, is_stale: bool, life: Duration) -> SharedResult {
        SharedResult { value, is_stale, good_before: self.sent + life.min(WINDOW) }
    }
}

impl Call {
    pub(super) fn new(engine: Arc<Engine>, options: Options, caller: Arc<Caller>) -> Self {
        Self {
            engine,
            options,
            caller,
            key_count: AtomicUsize::new(0),
            refresh_permit: Mutex::default(),
        }
    }

    /// A huge batch's locks last longer. Otherwise one round of renewals would take more time than it
    /// adds, the locks would lapse, and no value could be stored.
    pub(super) fn lock_ttl(&self) -> Duration {
        let keys = u32::try_from(self.key_count.load(Ordering::Relaxed)).unwrap_or(u32::MAX);
        self.engine.settings.lock_ttl.max(keys * LOCK_TIME_PER_KEY)
    }

    /// The keys of a batch share one, as they share one run of the body.
    pub(super) fn refresh_permit(&self) -> Option<Arc<OwnedSemaphorePermit>> {
        let mut shared = self.refresh_permit.lock();
        let permit =
            shared.upgrade().or_else(|| self.engine.tasks.refresh_permit().map(Arc::new))?;
        *shared = Arc::downgrade(&permit);
        Some(permit)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.key_count.load(Ordering::Relaxed) > HUGE_BATCH {
            self.engine.flights.shrink();
            self.engine.local.watches.shrink();
        }
    }
}
