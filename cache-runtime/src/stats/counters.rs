//! Counting, cheaply enough for the hit path.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crossbeam_utils::CachePadded;
use thread_local::ThreadLocal;

use super::TemplateStats;
use crate::base::read_mostly::ReadMostly;
use crate::base::throttle::Throttle;

/// In the order of [`TemplateStats::NAMES`].
#[derive(Clone, Copy)]
pub(crate) enum Event {
    LocalHit,
    RedisHit,
    StaleHit,
    Empty,
    Load,
    Wait,
    Refused,
    BloomRejection,
    Error,
    Uncached,
    ForeignKey,
}

const EVENTS: usize = TemplateStats::NAMES.len();

/// What one template's calls have done, and when they last warned of it.
pub(crate) struct Counters {
    pub(crate) template: &'static str,
    /// Each thread writes only its own, which needs no locked instruction. A new thread carries on
    /// with those of one that has ended.
    counts: ThreadLocal<CachePadded<[AtomicU64; EVENTS]>>,
    #[cfg(feature = "metrics")]
    metrics: [metrics::Counter; EVENTS],
    /// Whether any of its values has had dependencies.
    pub(crate) has_dependencies: AtomicBool,
    pub(crate) foreign_key_log: Throttle,
    pub(crate) refusal_log: Throttle,
    pub(crate) refresh_log: Throttle,
    pub(crate) slow_load_log: Throttle,
}

impl Counters {
    fn new(template: &'static str) -> Self {
        Self {
            template,
            counts: ThreadLocal::new(),
            #[cfg(feature = "metrics")]
            metrics: TemplateStats::NAMES.map(
                |name| metrics::counter!(format!("cache_{name}_total"), "template" => template),
            ),
            has_dependencies: AtomicBool::new(false),
            foreign_key_log: Throttle::for_logs(),
            refusal_log: Throttle::for_logs(),
            refresh_log: Throttle::for_logs(),
            slow_load_log: Throttle::new(10, std::time::Duration::from_mins(1)),
        }
    }

    #[inline]
    pub(crate) fn count(&self, event: Event) {
        let count = &self.counts.get_or_default()[event as usize];
        count.store(count.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
        #[cfg(feature = "metrics")]
        self.metrics[event as usize].increment(1);
    }

    #[inline]
    pub(crate) fn count_hit(&self, event: Event, is_empty: bool) {
        self.count(event);
        if is_empty {
            self.count(Event::Empty);
        }
    }

    fn snapshot(&self) -> TemplateStats {
        let total = |event: Event| {
            self.counts.iter().map(|counts| counts[event as usize].load(Ordering::Relaxed)).sum()
        };
        TemplateStats {
            local_hits: total(Event::LocalHit),
            redis_hits: total(Event::RedisHit),
            stale_hits: total(Event::StaleHit),
            empties: total(Event::Empty),
            loads: total(Event::Load),
            waits: total(Event::Wait),
            refused: total(Event::Refused),
            bloom_rejections: total(Event::BloomRejection),
            errors: total(Event::Error),
            uncached: total(Event::Uncached),
            foreign_keys: total(Event::ForeignKey),
        }
    }
}

#[derive(Default)]
pub(crate) struct Templates(ReadMostly<foldhash::HashMap<&'static str, Arc<Counters>>>);

impl Templates {
    pub(crate) fn counters(&self, template: &'static str) -> Arc<Counters> {
        let known = self.0.read().get(template).cloned();
        known.unwrap_or_else(|| {
            let mut templates = self.0.write();
            templates.entry(template).or_insert_with(|| Arc::new(Counters::new(template))).clone()
        })
    }

    pub(crate) fn snapshot(&self) -> BTreeMap<&'static str, TemplateStats> {
        let templates = self.0.read();
        templates.iter().map(|(template, counters)| (*template, counters.snapshot())).collect()
    }
}
