//! How far a call gets without waiting: to a local copy, or to the start of a read.

use std::sync::{Arc, Once};

use super::storing::{Storing, restore};
use super::{Access, Cached};
use crate::codec::Value;
use crate::context::{Context, Reads};
use crate::engine::Engine;
use crate::key::Member;
use crate::local::Lease;
use crate::read::{Read, Reader};
use crate::time::{Instant, LONGEST};
use crate::{Error, Key, name};

pub struct Target<'a> {
    pub key: &'a Key,
    pub tags: &'a [Key],
    pub member: Option<Member>,
}

/// What is left of a call that no local copy has answered: a read, unless it runs uncached.
pub struct Pending(pub(super) Option<Box<Read>>);

/// What to do when no local copy was served.
pub(super) enum Miss {
    Read,
    /// There is a copy, which a heartbeat on this lease may make current.
    Revive(Arc<Lease>),
    RunUncached,
}

impl<V: Value> Cached<'_, V> {
    /// Fills `hit` from a local copy. It is not returned, as each layer would copy a large row.
    ///
    /// Compiled once for each type of value, and not for each function.
    #[inline(never)]
    pub fn start(&self, target: &Target<'_>, hit: &mut Option<V>) -> Pending {
        Pending(Context::with(|context| self.start_in(context, target, hit)))
    }

    #[inline]
    fn start_in(
        &self,
        context: &Context,
        target: &Target<'_>,
        hit: &mut Option<V>,
    ) -> Option<Box<Read>> {
        let engine = self.engine(context)?;
        let began = context.call_began();
        let miss = self.try_copy(context, engine, target, began, hit).err()?;
        let mut read = self.read(context, engine, began);
        target.add_to(&mut read, miss).map(|_| read)
    }

    /// `None` if calls run uncached here.
    #[inline]
    pub(super) fn engine<'c>(&'c self, context: &'c Context) -> Option<&'c Arc<Engine>> {
        let Some(cache) = self.cache.or_else(|| context.cache()) else {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                tracing::warn!("cached functions run uncached: {}", Error::NotInstalled);
            });
            return None;
        };
        let is_cached = self.access != Access::Transaction && context.reads != Reads::Uncached;
        cache.engine.as_ref().filter(|_| is_cached)
    }

    /// The hit path, which fills `hit`. It allocates nothing but the clone.
    #[inline]
    pub(super) fn try_copy(
        &self,
        context: &Context,
        engine: &Engine,
        target: &Target<'_>,
        began: Instant,
        hit: &mut Option<V>,
    ) -> Result<(), Miss> {
        let key = target.cacheable_key(context).ok_or(Miss::RunUncached)?;
        if !self.keeps_copies || context.reads != Reads::Cached {
            return Err(Miss::Read);
        }
        let Storing { template, fingerprint, lifetime, .. } = &self.storing;
        let fingerprint = target.key.fingerprint(*fingerprint);
        let found = engine.local.read(key, |copy| {
            let value = copy.value.value.downcast_ref::<V>()?;
            let has_tag = |tag| copy.tags.iter().any(|watch| name::is_tag(&watch.key, tag));
            if !(copy.suits(fingerprint, lifetime.is_logical) && target.tags.iter().all(has_tag)) {
                return None;
            }
            let began = context.call_began_for(copy, began);
            if !copy.is_current(began) {
                let lease = copy.lease.clone().filter(|_| copy.is_unchanged(began))?;
                return Some(Err(Miss::Revive(lease)));
            }
            if std::ptr::eq(copy.counters.template, *template)
                || copy.counters.template == *template
            {
                copy.count_hit(&copy.counters);
            } else {
                copy.count_hit(&engine.templates.counters(template));
            }
            if !copy.is_quick_to_clone() {
                return Some(Ok(Some(copy.value.clone())));
            }
            *hit = Some(value.clone());
            Some(Ok(None))
        });
        if let Some(large) = found.ok_or(Miss::Read)?? {
            *hit = Some(restore(large));
        }
        Ok(())
    }

    #[cold]
    pub(super) fn read(
        &self,
        context: &Context,
        engine: &Arc<Engine>,
        began: Instant,
    ) -> Box<Read> {
        let reader = Reader {
            codec: Storing::<V>::CODEC,
            fingerprint: self.storing.fingerprint,
            counters: engine.templates.counters(self.storing.template),
            on_expiry: self.on_expiry(),
            patience: self.patience.min(LONGEST),
            tag_life: self.storing.tag_life(),
            keeps_copies: self.keeps_copies && engine.settings.local_bytes > 0,
            is_forced: context.reads == Reads::Reloaded,
            bloom: self.bloom,
        };
        Box::new(Read::new(engine.clone(), reader, began))
    }
}

impl Target<'_> {
    #[inline]
    pub(super) fn cacheable_key(&self, context: &Context) -> Option<&[u8]> {
        self.key.bytes().filter(|key| !context.is_busy(key, self.tags))
    }

    /// Returns its place in the read, or `None` if it runs uncached.
    pub(super) fn add_to(&self, read: &mut Read, miss: Miss) -> Option<usize> {
        match miss {
            Miss::Read => {}
            Miss::Revive(lease) => read.lapsed_lease = Some(lease),
            Miss::RunUncached => return None,
        }
        let tags = self.tags.iter().map(name::of_tag).collect::<Option<_>>()?;
        read.add(self.key, tags, self.member)
    }
}
