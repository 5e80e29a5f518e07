//! The counters and the span of one write.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use futures_util::FutureExt;
use tracing::Instrument;

use super::{Counters, Event, Templates, Timed, Trace};
use crate::format::key::{Role, Usage};

/// Stands for the template of `cache.evict(..)` and its like.
pub(crate) const DIRECT: &str = "(direct)";

pub(crate) struct WriteStats {
    counters: Arc<Counters>,
    pub(crate) trace: Trace,
}

impl Templates {
    pub(crate) fn begin_write(&self, template: &'static str) -> WriteStats {
        let counters = self.counters(as_read(template));
        counters.count(Event::Write);
        WriteStats { trace: Trace::of_write(counters.template), counters }
    }

    /// Takes the template of each key and tag that was evicted.
    pub(crate) fn count_evictions(&self, templates: &[&'static str]) {
        for alike in templates.chunk_by(|a, b| a == b) {
            self.counters(as_read(alike[0])).count_many(Event::Eviction, alike.len());
        }
    }
}

impl WriteStats {
    /// Awaits a part of the write that is the cache's own, and not the body.
    pub(crate) fn spend<F: Future>(&self, part: F) -> impl Future<Output = F::Output> {
        // Not an `async fn`, which would hold `part` twice.
        let timer = self.counters.time(Timed::Write);
        part.instrument(self.trace.span()).inspect(move |_| drop(timer))
    }
}

/// The template as its readers spell it, so that the evictions of `shop:<shop.id>` stand beside the
/// hits of `shop:<id>`.
fn as_read(written: &'static str) -> &'static str {
    static READ: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
        let mut readers: Vec<_> =
            Usage::all(&[Role::SingleKey, Role::BatchKey, Role::AttachedTag]).collect();
        readers.sort_by_key(|reader| std::cmp::Reverse(reader.template.text));
        let by_shape: HashMap<_, _> =
            readers.iter().map(|it| (it.shape(), it.template.text)).collect();
        let is_read = |text| readers.iter().any(|reader| reader.template.text == text);
        Usage::all(&[Role::EvictedKey, Role::EvictedTag, Role::PutKey])
            .filter(|writer| !is_read(writer.template.text))
            .filter_map(|writer| Some((writer.template.text, *by_shape.get(&writer.shape())?)))
            .collect()
    });
    READ.get(written).copied().unwrap_or(written)
}
