//! One call of an `#[evict]` or `#[put]` function.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join};
use smallvec::SmallVec;
use tracing::Instrument;

use super::errors::ErrorStash;
use super::{Access, Storing};
use crate::api::{Bloom, Cache};
use crate::base::error::Error;
use crate::format::codec::Value;
use crate::format::entry::{Header, Source, TagVersion};
use crate::format::key::{Key, Member};
use crate::format::raw_key::{self, RawKey};
use crate::protocol::context::{Context, Reads};
use crate::protocol::dependencies::Collector;
use crate::protocol::engine::Engine;
use crate::protocol::eviction::{Put, Target};
use crate::protocol::tags::{self, Tags};
use crate::protocol::uncommitted;
use crate::protocol::write::{self, Ending};
use crate::stats::WriteStats;

/// What a write invalidates.
#[derive(Default)]
pub struct Targets {
    known: Vec<Target>,
    blind_filters: Vec<&'static str>,
    /// That of each key and tag.
    templates: SmallVec<[&'static str; 2]>,
}

impl Targets {
    pub fn key(&mut self, key: &Key, template: &'static str) {
        self.known.extend(Target::entries(key));
        self.templates.push(template);
    }

    pub fn tag(&mut self, tag: &Key, template: &'static str) {
        self.known.extend(Target::tags(tag));
        self.templates.push(template);
    }

    pub fn member(&mut self, filter: &Bloom, member: Option<Member>) {
        self.known.extend(member.map(|member| filter.0.update(Some(member))));
    }

    /// Only the result will name this filter's new members.
    pub fn late_members(&mut self, filter: &Bloom) {
        self.blind_filters.push(filter.0.name);
    }
}

#[must_use]
pub struct Write {
    cache: Cache,
    /// The first that the function names.
    template: &'static str,
    targets: Targets,
    access: Access,
}

/// A write whose marks have been placed.
struct Running {
    write: write::Write,
    /// The commit may come after the function has returned.
    is_open: bool,
    stats: WriteStats,
}

/// Where a `#[put]` may store, as established before its body.
struct Destination {
    key: RawKey,
    tags: Vec<RawKey>,
    versions: Vec<TagVersion>,
    generation: u64,
}

impl Write {
    /// # Panics
    /// If there is no cache: skipping the eviction would leave other processes stale.
    #[track_caller]
    pub fn new(cache: Option<&Cache>, template: &'static str, targets: Targets) -> Self {
        let Some(cache) = cache.cloned().or_else(Cache::current) else {
            panic!("this write cannot evict: {}", Error::NotInstalled);
        };
        Self { cache, template, targets, access: Access::Pool }
    }

    /// Through anything but a pool, the commit may come after the function returns.
    pub fn through(self, access: Access) -> Self {
        Self { access: access.max(self.access), ..self }
    }

    /// `late` adds the targets that only the result names.
    ///
    /// # Errors
    /// Only the body's.
    pub async fn evict<T, E, H>(
        self,
        stash: ErrorStash<E, H>,
        body: Pin<&mut impl Future<Output = Result<T, E>>>,
        late: impl FnOnce(&T, &mut Targets),
    ) -> Result<T, E> {
        let Some(engine) = self.cache.engine() else { return body.await };
        let running =
            Running::begin(engine, self.template, self.targets, self.access, stash.can_hold).await;
        let context = running.context();
        running.run(context, stash, body, late, |_, _| None).await
    }

    /// Evicts `key` like any other, and leaves the returned value there if that is safe.
    ///
    /// # Errors
    /// Only the body's.
    pub async fn put<V: Value, E, H>(
        mut self,
        storing: Storing<V>,
        (key, tags): (&Key, &[Key]),
        stash: ErrorStash<E, H>,
        body: Pin<&mut impl Future<Output = Result<V, E>>>,
        late: impl FnOnce(&V, &mut Targets),
    ) -> Result<V, E> {
        let Some(engine) = self.cache.engine() else { return body.await };
        self.targets.key(key, self.template);
        let destination =
            Destination::establish(engine, self.access, key, tags, storing.tag_life());
        let running =
            Running::begin(engine, self.template, self.targets, self.access, stash.can_hold);
        let (running, destination) = join(running, destination).await;
        let mut context = running.context();
        let collector = Collector::inside(context.collector.take());
        context.collector = Some(collector.clone());
        let put = |value: &V, engine: &Engine| {
            // To check their versions would take the write another round trip.
            let has_dependencies = collector.take().is_some();
            destination.filter(|_| !has_dependencies)?.put(&storing, key, value, engine)
        };
        running.run(context, stash, body, late, put).await
    }
}

// The futures below are boxed, so that they add little to each function's size and compile time.

impl Running {
    fn begin(
        engine: &Arc<Engine>,
        template: &'static str,
        targets: Targets,
        access: Access,
        can_await_failure: bool,
    ) -> BoxFuture<'static, Box<Self>> {
        let (engine, transaction) = (engine.clone(), Context::current_transaction());
        let is_open = access != Access::Pool && transaction.is_none();
        async move {
            if is_open {
                uncommitted::note_write();
            }
            let stats = engine.templates.begin_write(template);
            engine.templates.count_evictions(&targets.templates);
            let Targets { known, blind_filters, .. } = targets;
            let write =
                stats.spend(write::Write::begin(engine, transaction, known, blind_filters)).await;
            if !can_await_failure {
                // A body that commits and then fails must not return before the acks either.
                stats.spend(write.await_acks()).await;
            }
            Box::new(Self { write, is_open, stats })
        }
        .boxed()
    }

    /// The context for the body, in which reading a marked key does not wait for the mark.
    fn context(&self) -> Context {
        Context::changed(|context| {
            context.is_in_write = true;
            context.add_busy(self.write.keys().cloned().collect());
        })
    }

    async fn run<T, E, H>(
        self: Box<Self>,
        context: Context,
        ErrorStash { hold, restore, .. }: ErrorStash<E, H>,
        body: Pin<&mut impl Future<Output = Result<T, E>>>,
        late: impl FnOnce(&T, &mut Targets),
        put: impl FnOnce(&T, &Engine) -> Option<Put>,
    ) -> Result<T, E> {
        let outcome =
            match context.around(body).instrument(self.stats.trace.span()).await.map_err(hold) {
                Ok(value) => Ok(value),
                Err(Ok(held)) => Err(held),
                Err(Err(error)) => {
                    let ending = self.ending(Ending::Failed);
                    self.stats.trace.set_outcome("failed");
                    self.write.fail_unawaited(ending);
                    return Err(error);
                }
            };
        let mut targets = Targets::default();
        let finished = if let Ok(value) = &outcome {
            late(value, &mut targets);
            let put = put(value, self.write.engine());
            self.finish(Ending::Committed, targets, put)
        } else {
            self.finish(Ending::Failed, targets, None)
        };
        finished.await;
        outcome.map_err(restore)
    }

    /// What Redis does not confirm is logged and queued, and is no error of the function.
    fn finish(self, of_body: Ending, late: Targets, put: Option<Put>) -> BoxFuture<'static, ()> {
        let ending = self.ending(of_body);
        let Self { write, stats, .. } = self;
        write.engine().templates.count_evictions(&late.templates);
        async move {
            let finished = stats.spend(write.finish(ending, late.known, put)).await;
            stats.trace.set_outcome(match finished {
                Err(_) => "queued",
                Ok(()) if of_body == Ending::Failed => "failed",
                Ok(()) => "evicted",
            });
        }
        .boxed()
    }

    fn ending(&self, of_body: Ending) -> Ending {
        if self.is_open {
            uncommitted::note_write();
            return Ending::Open;
        }
        of_body
    }
}

impl Destination {
    /// `None` if the put may only evict.
    fn establish<'a>(
        engine: &'a Engine,
        access: Access,
        key: &'a Key,
        tags: &'a [Key],
        tag_life: Duration,
    ) -> BoxFuture<'a, Option<Self>> {
        let may_store =
            access == Access::Pool && Context::with(|context| context.reads != Reads::Uncached);
        async move {
            let key = raw_key::of_key(key).filter(|_| may_store)?;
            let names: Vec<_> = tags.iter().map(raw_key::of_tag).collect::<Option<_>>()?;
            let mut tags = Tags::new(names.iter());
            let claims = tags.claims(engine.store.now(), tag_life, false).collect();
            let (reply, generations) = engine.fleet.read(claims).await;
            tags.establish(reply.answers.into_iter(), &*engine.store).await;
            let all_names = names.iter().chain([&key]);
            let generations =
                generations.filter(|it| !it.is_off(all_names.clone(), engine.store.now()))?;
            let generation = generations.of(all_names);
            Some(Self { key, versions: tags.versions(&names).ok()?, tags: names, generation })
        }
        .boxed()
    }

    fn put<V: Value>(
        self,
        storing: &Storing<V>,
        key: &Key,
        value: &V,
        engine: &Engine,
    ) -> Option<Put> {
        let (counters, now) = (engine.templates.counters(storing.template), engine.store.now());
        let draft = storing.prepare(value, &[], engine, &counters).draft;
        let draft = draft.filter(|draft| draft.payload.is_some())?;
        let header = Header {
            fingerprint: key.fingerprint(storing.fingerprint),
            generation: self.generation,
            source: Source::Put,
        };
        Some(Put {
            key: self.key,
            tag_extensions: tags::extensions(&self.tags, &self.versions, draft.life, now).collect(),
            life: draft.life.kept,
            bytes: draft.seal(now, header, &self.tags, &self.versions),
        })
    }
}
