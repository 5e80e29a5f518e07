//! What a call inherits from the futures around it.

use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use smallvec::SmallVec;

use super::dependencies::Collector;
use super::engine::EngineRef;
use super::write::Transaction;
use crate::format::key::Key;
use crate::format::raw_key::{self, RawKey};

pub(crate) static INSTALLED: OnceLock<EngineRef> = OnceLock::new();

tokio::task_local! {
    static CONTEXT: Context;
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reads {
    Cached,
    Reloaded,
    Uncached,
}

#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) cache: Option<EngineRef>,
    pub(crate) reads: Reads,
    pub(crate) transaction: Option<Arc<Transaction>>,
    /// Inside the body of a write, whose connections may see rows that it has not committed.
    pub(crate) is_in_write: bool,
    busy: Option<Arc<Busy>>,
    /// That of the innermost body whose value may be stored.
    pub(crate) collector: Option<Arc<Collector>>,
}

/// The keys and tags that enclosing bodies are loading or writing.
struct Busy {
    sorted: SmallVec<[RawKey; 1]>,
    outer: Option<Arc<Busy>>,
}

impl Busy {
    fn holds(&self, key: &[u8], tags: &[Key]) -> bool {
        std::iter::successors(Some(self), |busy| busy.outer.as_deref()).any(|busy| {
            let holds =
                |name: &[u8]| busy.sorted.binary_search_by(|held| (**held).cmp(name)).is_ok();
            holds(key) || tags.iter().filter_map(raw_key::of_tag).any(|tag| holds(&tag))
        })
    }
}

static OUTERMOST: Context = Context {
    cache: None,
    reads: Reads::Cached,
    transaction: None,
    is_in_write: false,
    busy: None,
    collector: None,
};

impl Context {
    #[inline]
    pub(crate) fn with<T>(mut read: impl FnMut(&Self) -> T) -> T {
        CONTEXT.try_with(&mut read).unwrap_or_else(|_| read(&OUTERMOST))
    }

    #[inline]
    pub(crate) fn cache(&self) -> Option<&EngineRef> {
        self.cache.as_ref().or_else(|| INSTALLED.get())
    }

    /// Whether reading this would wait for a body that is waiting for the reader.
    #[inline]
    pub(crate) fn is_busy(&self, key: &[u8], tags: &[Key]) -> bool {
        self.busy.as_ref().is_some_and(|busy| busy.holds(key, tags))
    }

    pub(crate) fn current_transaction() -> Option<Arc<Transaction>> {
        Self::with(|context| context.transaction.clone())
    }

    pub(crate) fn add_busy(&mut self, mut names: SmallVec<[RawKey; 1]>) {
        names.sort_unstable();
        self.busy = Some(Arc::new(Busy { sorted: names, outer: self.busy.take() }));
    }

    pub(crate) fn current() -> Self {
        Self::with(Self::clone)
    }

    /// For a background task, which keeps the cache but outlives the rest.
    pub(crate) fn detached() -> Self {
        Self {
            cache: Self::with(|context| context.cache.as_ref().map(EngineRef::unowned)),
            ..OUTERMOST.clone()
        }
    }

    pub(crate) fn changed(change: impl FnOnce(&mut Self)) -> Self {
        let mut context = Self::current();
        change(&mut context);
        context
    }

    pub(crate) fn around<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        CONTEXT.scope(self, future)
    }
}

/// Changes the context for `future`. The outer context is read at the first poll, since in
/// `a(b(future))` it does not exist before. Not an `async fn`, which would hold `future` twice.
pub(crate) fn enter<F: Future>(
    change: impl FnOnce(&mut Context),
    future: F,
) -> impl Future<Output = F::Output> {
    futures_util::future::lazy(|_| Context::changed(change).around(future)).flatten()
}
