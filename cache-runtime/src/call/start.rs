//! How far a call gets without waiting: to a local copy, or to the start of a read.

use std::any::TypeId;
use std::sync::{Arc, Once};

use super::driver::Stage;
use super::storing::{Storing, restore};
use super::{Access, Cached, Shareable};
use crate::base::error::Error;
use crate::base::time::{Instant, LONGEST};
use crate::format::key::{Key, Member};
use crate::format::raw_key;
use crate::local::{Usable, Wanted};
use crate::protocol::caller::Caller;
use crate::protocol::context::{Context, Reads};
use crate::protocol::engine::Engine;
use crate::protocol::read::{Options, Progress, Read, Request, verify};
use crate::protocol::uncommitted;
use crate::stats::Event;

pub struct Target<'a> {
    pub key: &'a Key,
    pub tags: &'a [Key],
    pub member: Option<Member>,
}

/// What is left of a call that no local copy has answered: a read, unless it runs uncached.
pub struct Pending(Option<Box<Read>>);

/// What to do when no local copy was served.
#[derive(Clone, Copy)]
pub(super) enum Miss {
    Read,
    /// There is a copy, which a renewal of the lease may make current.
    Revive,
    /// A hit is to run the body too.
    Verify,
    RunUncached,
}

impl Pending {
    /// The value, if the store has one. It never loads.
    pub(crate) async fn look<V: Shareable>(self) -> Option<V> {
        restore(self.0?.look().await?)
    }

    pub(super) async fn advance(self) -> Progress {
        match self.0 {
            Some(read) => read.finish().await,
            None => Progress::default(),
        }
    }

    pub(super) fn into_stage<V>(self) -> Stage<V> {
        self.0.map_or(Stage::Uncached, |read| Stage::Reading(read.finish()))
    }
}

impl<V: Shareable> Cached<'_, V> {
    /// Fills `hit` from a local copy. It is not returned, as each layer would copy a large row.
    ///
    /// Compiled once for each type of value, and not for each function.
    #[inline(never)]
    pub fn start(&self, target: &Target<'_>, hit: &mut Option<V>) -> Pending {
        Pending(Context::with(|context| self.start_in(context, target, hit)))
    }

    /// `Context::with` calls this from two places.
    #[inline(never)]
    fn start_in(
        &self,
        context: &Context,
        target: &Target<'_>,
        hit: &mut Option<V>,
    ) -> Option<Box<Read>> {
        let (engine, began) = (self.engine(context)?, Instant::now());
        let key = self.cacheable_key(context, target);
        let miss =
            key.and_then(|key| self.try_copy(context, engine, key, target, began, hit)).err()?;
        let mut read = None;
        self.request(&mut read, (context, engine, began), target, 0, miss);
        read
    }

    /// `None` if there is no cache, or it is disabled.
    #[inline]
    pub(super) fn engine<'c>(&'c self, context: &'c Context) -> Option<&'c Arc<Engine>> {
        let Some(cache) = self.cache.map(|cache| &cache.0).or_else(|| context.cache()) else {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                tracing::warn!("cached functions run uncached: {}", Error::NotInstalled);
            });
            return None;
        };
        cache.engine.as_ref()
    }

    /// The key's text, unless the call must skip the cache. Either way, a load that encloses the call
    /// now depends on it.
    #[inline]
    pub(super) fn cacheable_key<'k>(
        &self,
        context: &Context,
        target: &Target<'k>,
    ) -> Result<&'k [u8], Miss> {
        if let Some(collector) = &context.collector {
            collector.add_call(target.key, target.tags);
        }
        let may_see_uncommitted_rows = match self.access {
            Access::Pool => false,
            Access::Connection => context.is_in_write || uncommitted::may_be_visible(),
            Access::Transaction => true,
        };
        let is_cached = !may_see_uncommitted_rows
            && context.reads != Reads::Uncached
            && target.tags.iter().all(|tag| tag.bytes().is_some());
        let key = target.key.bytes().filter(|key| is_cached && !context.is_busy(key, target.tags));
        key.ok_or(Miss::RunUncached)
    }

    /// The hit path, which fills `hit`. It allocates nothing but the clone.
    #[inline]
    pub(super) fn try_copy(
        &self,
        context: &Context,
        engine: &Engine,
        key: &[u8],
        target: &Target<'_>,
        began: Instant,
        hit: &mut Option<V>,
    ) -> Result<(), Miss> {
        if verify::is_sampled(engine) && context.reads == Reads::Cached {
            return Err(Miss::Verify);
        }
        if !self.keeps_copies || context.reads != Reads::Cached {
            return Err(Miss::Read);
        }
        let Storing { template, fingerprint, lifetime, .. } = &self.storing;
        let found = engine.local.read(key, |copy| {
            let wanted = Wanted {
                type_id: TypeId::of::<V>(),
                fingerprint: target.key.fingerprint(*fingerprint),
                serves_stale: lifetime.is_logical,
                began,
            };
            match copy.usable(&engine.local, wanted, target.tags.iter().filter_map(Key::bytes)) {
                Usable::Yes => {}
                Usable::Lapsed => return Some(Err(Miss::Revive)),
                Usable::No => return None,
            }
            if std::ptr::eq(copy.counters.template, *template)
                || copy.counters.template == *template
            {
                copy.count_hit(&copy.counters);
            } else {
                copy.count_hit(&engine.templates.counters(template));
            }
            if let Some(collector) = &context.collector {
                collector.add(copy.tags.iter().map(|tag| &tag.key));
            }
            if !copy.is_quick_to_clone() {
                return Some(Ok(Some(copy.value.clone())));
            }
            *hit = Some(copy.value.value.downcast_ref::<V>()?.clone());
            Some(Ok(None))
        });
        if let Some(large) = found.ok_or(Miss::Read)?? {
            *hit = Some(restore(large).ok_or(Miss::Read)?);
        }
        Ok(())
    }

    /// Adds the target to `read` under `index`. Returns false if it runs uncached instead.
    #[cold]
    pub(super) fn request(
        &self,
        read: &mut Option<Box<Read>>,
        (context, engine, began): (&Context, &Arc<Engine>, Instant),
        target: &Target<'_>,
        index: usize,
        miss: Miss,
    ) -> bool {
        let Some(key) = raw_key::of_key(target.key).filter(|_| !matches!(miss, Miss::RunUncached))
        else {
            engine.templates.counters(self.storing.template).count(Event::Uncached);
            return false;
        };
        let read = read.get_or_insert_with(|| Box::new(self.new_read(context, engine, began)));
        read.has_lapsed_copy |= matches!(miss, Miss::Revive);
        read.add(Request {
            index,
            key,
            fingerprint: target.key.fingerprint(self.storing.fingerprint),
            tags: target.tags.iter().filter_map(raw_key::of_tag).collect(),
            member: target.member,
            compare: matches!(miss, Miss::Verify).then(|| self.storing.comparison()),
        });
        true
    }

    fn new_read(&self, context: &Context, engine: &Arc<Engine>, began: Instant) -> Read {
        let options = Options {
            codec: self.storing.medium.codec,
            counters: engine.templates.counters(self.storing.template),
            on_expiry: self.on_expiry(),
            tag_life: self.storing.tag_life(),
            keeps_copies: self.keeps_copies && engine.settings.local_bytes > 0,
            is_forced: context.reads == Reads::Reloaded,
            filter: self.bloom.map(|bloom| &bloom.0),
        };
        let caller = Caller::new(began, self.wait.min(LONGEST), self.access == Access::Connection);
        Read::new(engine.clone(), options, caller)
    }
}
