//! What the keys of one cached call have in common.

use std::borrow::Cow;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use super::verify::Compare;
use crate::base::time::{Instant, StoreTime};
use crate::format::entry::TagVersion;
use crate::format::generations::Generations;
use crate::format::key::Member;
use crate::format::raw_key::RawKey;
use crate::local::{AnyValue, Codec, Watched};
use crate::protocol::caller::Caller;
use crate::protocol::engine::Engine;
use crate::protocol::filter::Filter;
use crate::protocol::flight::SharedResult;
use crate::protocol::tags::{Tags, Unversioned};
use crate::stats::Counters;
use crate::store::Watch;

/// A call of more keys gives back the room that it took in the shared tables.
const HUGE_BATCH: usize = 16_384;

/// Several times what it takes to lock, encode and store one key of a batch.
const LOCK_TIME_PER_KEY: Duration = Duration::from_micros(100);

/// Without pushes, a `DEL` from another client goes unseen for so long.
const LIFE_WITHOUT_PUSHES: Duration = Duration::from_secs(1);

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
    /// If a hit is to run the body too.
    pub(crate) compare: Option<Compare>,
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
    pub(super) has_pushes: bool,
    /// `None` if the reply may not be believed.
    pub(super) generations: Option<Arc<Generations>>,
    pub(super) tags: Tags,
    pub(super) now: StoreTime,
}

/// What must not change between the lookup before a load and any read of its value.
#[derive(Default)]
pub(super) struct Versions {
    pub(super) tags: Vec<TagVersion>,
    pub(super) generations: Arc<Generations>,
    /// Those of what the value before depended on, sorted by name. The new one is likely to depend on
    /// the same, and for these it need not ask when they last changed.
    pub(super) expected: Vec<(RawKey, TagVersion)>,
    pub(super) occupant: Occupant,
}

/// What was at the key before a load.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Occupant {
    /// Nothing, or nothing that another process would miss.
    #[default]
    None,
    /// Other processes may have private values under its stamp.
    Placeholder {
        is_own: bool,
    },
    OtherBuild,
}

impl Request {
    /// The keys by which it can be evicted.
    pub(super) fn names(&self) -> impl Iterator<Item = &RawKey> + Clone {
        std::iter::once(&self.key).chain(&self.tags)
    }

    /// The same, with these as further tags.
    pub(super) fn depending_on(&self, names: &[RawKey]) -> Cow<'_, Self> {
        if names.is_empty() {
            return Cow::Borrowed(self);
        }
        let further = names.iter().filter(|name| !self.tags.contains(name));
        Cow::Owned(Self {
            tags: self.tags.iter().chain(further).cloned().collect(),
            ..self.clone()
        })
    }
}

impl Versions {
    pub(super) fn expected(&self, name: &RawKey) -> Option<TagVersion> {
        let index = self.expected.binary_search_by(|(own, _)| own.cmp(name)).ok()?;
        Some(self.expected[index].1)
    }
}

impl Proof {
    pub(super) fn versions(&self, request: &Request) -> Result<Versions, Unversioned> {
        let generations = self.generations.clone().ok_or(Unversioned::Unknown)?;
        if generations.is_off(request.names(), self.now) {
            return Err(Unversioned::Off);
        }
        Ok(Versions {
            tags: self.tags.versions(&request.tags)?,
            generations,
            expected: Vec::new(),
            occupant: Occupant::None,
        })
    }

    /// A value that the store held after the command was sent, and that lasts for `life`.
    pub(super) fn result(
        &self,
        (call, request): (&Call, &Request),
        value: AnyValue,
        is_stale: bool,
        life: Duration,
        watch: Option<Arc<Watch>>,
    ) -> SharedResult {
        let expires =
            self.sent + if self.has_pushes { life } else { life.min(LIFE_WITHOUT_PUSHES) };
        let dependencies = value.dependencies().unwrap_or_default();
        let tags = || self.tags.watches(request.depending_on(dependencies).tags.iter());
        let watched = watch.and_then(|key| Some((key, tags()?))).map(|(key, tags)| {
            Arc::new(Watched { key, tags, expires, local: call.engine.local.clone() })
        });
        SharedResult { value, is_stale, good_before: self.sent, watched }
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
