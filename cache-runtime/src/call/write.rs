//! One call of an `#[evict]` or `#[put]` function.

use std::pin::Pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{Access, Storing};
use crate::codec::Value;
use crate::context::{Context, Reads, StoredBody};
use crate::engine::Engine;
use crate::entry::TagVersion;
use crate::name::{self, Name};
use crate::store::MarkStep;
use crate::tags::{self, Tags};
use crate::time::Instant;
use crate::write::{Marks, Put, Targets};
use crate::{Cache, Error, Key};

#[must_use]
pub struct Write {
    /// `None` when the cache is disabled.
    marks: Option<Box<Marks>>,
}

/// Where a `#[put]` may store, as established before its body.
struct Destination {
    key: Name,
    tags: Vec<Name>,
    versions: Vec<TagVersion>,
}

impl Write {
    /// # Panics
    /// If there is no cache: skipping the eviction would leave other processes stale.
    #[track_caller]
    pub fn new(cache: Option<&Cache>, targets: Targets) -> Self {
        let Some(cache) = cache.cloned().or_else(Cache::current) else {
            panic!("this write cannot evict: {}", Error::NotInstalled);
        };
        Self { marks: cache.engine.map(|engine| Box::new(Marks::new(engine, targets))) }
    }

    /// Through anything but a pool, the commit may come after the function returns.
    pub fn through(mut self, access: Access) -> Self {
        if let Some(marks) = &mut self.marks {
            marks.lingers |= access != Access::Pool;
        }
        self
    }

    /// `late` adds the targets that only the result names.
    ///
    /// # Errors
    /// Only the body's.
    pub async fn evict<T, E>(
        self,
        body: Pin<&mut impl Future<Output = Result<T, E>>>,
        late: impl FnOnce(&T, &mut Targets),
    ) -> Result<T, E> {
        let Some(mut marks) = self.marks else {
            return body.await;
        };
        place(&mut marks).await;
        let output = marks.context().around(body).await?;
        finish(*marks, |targets| late(&output, targets), None).await;
        Ok(output)
    }

    /// Evicts `key` like any other, and leaves the returned value there if that is safe.
    ///
    /// # Errors
    /// Only the body's.
    pub async fn put<V: Value, E>(
        self,
        storing: Storing<V>,
        key: &Key,
        tags: &[Key],
        body: Pin<&mut impl Future<Output = Result<V, E>>>,
        late: impl FnOnce(&V, &mut Targets),
    ) -> Result<V, E> {
        let Some(mut marks) = self.marks else {
            return body.await;
        };
        let destination = place_for_put(&mut marks, key, tags, storing.tag_life()).await;
        let mut context = marks.context();
        context.stored_body = Some(StoredBody { began: Instant::now(), lease: None });
        let value = context.around(body).await?;
        let put = destination
            .and_then(|destination| destination.put(&storing, key, &value, &marks.engine));
        finish(*marks, |targets| late(&value, targets), put).await;
        Ok(value)
    }
}

// These are boxed, so that they add little to the size and the compile time of each function.

fn place(marks: &mut Marks) -> BoxFuture<'_, ()> {
    marks.place().boxed()
}

fn place_for_put<'a>(
    marks: &'a mut Marks,
    key: &'a Key,
    tags: &'a [Key],
    tag_life: Duration,
) -> BoxFuture<'a, Option<Destination>> {
    let mut target = Targets::default();
    target.key(key);
    marks.add(target);
    let engine = marks.engine.clone();
    let may_store = !marks.lingers && Context::with(|context| context.reads != Reads::Uncached);
    let destination = async move {
        let key = name::of_key(key).filter(|_| may_store)?;
        let names: Vec<_> = tags.iter().map(name::of_tag).collect::<Option<_>>()?;
        let mut tags = Tags::new(names.iter());
        let reply = engine.store.run(tags.claims(&engine.store, tag_life, false).collect()).await;
        tags.establish(reply.answers.into_iter(), &engine.store).await;
        Some(Destination { key, versions: tags.versions(&names).ok()?, tags: names })
    };
    futures_util::future::join(marks.place(), destination)
        .map(|((), destination)| destination)
        .boxed()
}

/// What Redis does not confirm is logged and queued: the write itself has succeeded.
fn finish(
    mut marks: Marks,
    late: impl FnOnce(&mut Targets),
    put: Option<Put>,
) -> BoxFuture<'static, ()> {
    let mut targets = Targets::default();
    late(&mut targets);
    marks.add(targets);
    marks.finish(put).map(drop).boxed()
}

impl Destination {
    fn put<V: Value>(
        self,
        storing: &Storing<V>,
        key: &Key,
        value: &V,
        engine: &Engine,
    ) -> Option<Put> {
        let counters = engine.templates.counters(storing.template);
        let draft = storing.prepare(value, self.tags.len(), engine, &counters).draft?;
        Some(Put {
            key: self.key,
            tag_extensions: tags::extensions(&self.tags, &self.versions, draft.life, &engine.store)
                .collect(),
            step: MarkStep::Put {
                life: draft.life.kept,
                bytes: draft.seal(
                    engine.store.now(),
                    key.fingerprint(storing.fingerprint),
                    &self.versions,
                ),
            },
        })
    }
}
