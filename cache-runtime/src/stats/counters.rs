//! Counting, cheaply enough for the hit path.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use thread_local::ThreadLocal;

use super::{Cause, LoadCauses, TemplateStats};
use crate::base::read_mostly::ReadMostly;
use crate::base::throttle::Throttle;
use crate::base::time::Instant;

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
    Verified,
    Mismatch,
    Eviction,
    Write,
}

/// What time is spent on, in the order of [`TemplateStats::TIMES`].
#[derive(Clone, Copy)]
pub(crate) enum Timed {
    Load,
    Wait,
    Write,
}

// The events come first, then the causes, then the times in microseconds.
const CAUSES_AT: usize = TemplateStats::NAMES.len();
const TIMES_AT: usize = CAUSES_AT + LoadCauses::NAMES.len();
const COUNTS: usize = TIMES_AT + TemplateStats::TIMES.len();

/// What one template's calls have done, and when they last warned of it.
pub(crate) struct Counters {
    pub(crate) template: &'static str,
    /// Each thread writes only its own, which needs no locked instruction. A new thread carries on
    /// with those of one that has ended.
    counts: ThreadLocal<CachePadded<[AtomicU64; COUNTS]>>,
    #[cfg(feature = "metrics")]
    metrics: [metrics::Counter; COUNTS],
    /// Whether any of its values has had dependencies.
    pub(crate) has_dependencies: AtomicBool,
    pub(crate) foreign_key_log: Throttle,
    pub(crate) mismatch_log: Throttle,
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
            metrics: std::array::from_fn(|index| metric(index, template)),
            has_dependencies: AtomicBool::new(false),
            foreign_key_log: Throttle::for_logs(),
            mismatch_log: Throttle::new(10, Duration::from_mins(1)),
            refusal_log: Throttle::for_logs(),
            refresh_log: Throttle::for_logs(),
            slow_load_log: Throttle::new(10, Duration::from_mins(1)),
        }
    }

    #[inline]
    pub(crate) fn count(&self, event: Event) {
        self.add(event as usize, 1);
        let source = match event {
            Event::LocalHit => "local",
            Event::RedisHit => "redis",
            Event::StaleHit => "stale",
            _ => return,
        };
        if tracing::enabled!(tracing::Level::DEBUG) {
            self.log_hit(source);
        }
    }

    #[inline]
    pub(crate) fn count_hit(&self, event: Event, is_empty: bool) {
        self.count(event);
        if is_empty {
            self.count(Event::Empty);
        }
    }

    pub(crate) fn count_load(&self, cause: Cause) {
        self.count(Event::Load);
        self.add(CAUSES_AT + cause as usize, 1);
    }

    pub(super) fn count_many(&self, event: Event, count: usize) {
        self.add(event as usize, count as u64);
    }

    pub(crate) fn time(&self, timed: Timed) -> Timer<'_> {
        Timer { counters: self, timed, began: Instant::now() }
    }

    pub(crate) fn add_time(&self, timed: Timed, began: Instant) {
        let micros = began.elapsed().as_micros().try_into().unwrap_or(u64::MAX);
        self.add(TIMES_AT + timed as usize, micros);
    }

    #[inline]
    fn add(&self, index: usize, amount: u64) {
        let count = &self.counts.get_or_default()[index];
        count.store(count.load(Ordering::Relaxed).wrapping_add(amount), Ordering::Relaxed);
        #[cfg(feature = "metrics")]
        self.metrics[index].increment(amount);
    }

    #[cold]
    fn log_hit(&self, source: &str) {
        tracing::debug!(template = self.template, source, "cache hit");
    }

    fn snapshot(&self) -> TemplateStats {
        let sum = |index: usize| {
            let counts = self.counts.iter().map(|counts| counts[index].load(Ordering::Relaxed));
            counts.fold(0, u64::wrapping_add)
        };
        let total = |event: Event| sum(event as usize);
        let loads = |cause: Cause| sum(CAUSES_AT + cause as usize);
        let time = |timed: Timed| Duration::from_micros(sum(TIMES_AT + timed as usize));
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
            verified: total(Event::Verified),
            mismatches: total(Event::Mismatch),
            evictions: total(Event::Eviction),
            writes: total(Event::Write),
            causes: LoadCauses {
                cold: loads(Cause::Cold),
                expired: loads(Cause::Expired),
                evicted: loads(Cause::Evicted),
                dependency: loads(Cause::Dependency),
                other_build: loads(Cause::OtherBuild),
                write_in_progress: loads(Cause::WriteInProgress),
                redis_down: loads(Cause::RedisDown),
                switched_off: loads(Cause::SwitchedOff),
                other: loads(Cause::Other),
            },
            load_time: time(Timed::Load),
            wait_time: time(Timed::Wait),
            write_time: time(Timed::Write),
        }
    }
}

/// Adds the time until it is dropped, so that a cancelled call counts too.
pub(crate) struct Timer<'a> {
    counters: &'a Counters,
    timed: Timed,
    began: Instant,
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.counters.add_time(self.timed, self.began);
    }
}

/// Times are counters, not histograms: an exporter may keep every sample until it is scraped.
#[cfg(feature = "metrics")]
fn metric(index: usize, template: &'static str) -> metrics::Counter {
    let name = match index {
        ..CAUSES_AT => format!("cache_{}_total", TemplateStats::NAMES[index]),
        CAUSES_AT..TIMES_AT => {
            let cause = LoadCauses::NAMES[index - CAUSES_AT];
            return metrics::counter!("cache_load_causes_total", "template" => template, "cause" => cause);
        }
        _ => format!("cache_{}_microseconds_total", TemplateStats::TIMES[index - TIMES_AT]),
    };
    metrics::counter!(name, "template" => template)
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
