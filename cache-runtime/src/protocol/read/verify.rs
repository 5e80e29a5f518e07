//! Hits that run the body too, to find the writes that evict nothing.
//!
//! A difference may only mean that a write overlapped the body. But such a write replaces the entry,
//! or one of its versions, and no stamp comes back. So a difference is reported only if the entry
//! that was there before the body is still a hit after it.

use std::sync::Arc;
use std::time::Duration;

use super::call::{Call, Request};
use super::judge::{Verdict, judge_unclaimed};
use super::lookup::Lookup;
use crate::base::random::random;
use crate::base::time::StoreTime;
use crate::format::codec::Difference;
use crate::format::entry::Stored;
use crate::format::stamp::Stamp;
use crate::local::AnyValue;
use crate::protocol::engine::Engine;
use crate::protocol::eviction::Target;
use crate::protocol::write::{Ending, Write};
use crate::stats::{Event, Trace};
use crate::store::{Action, Outcome, Step};

/// A write that learns its keys from its result, or that calls `evict` itself, commits first and
/// marks afterwards. It gets this long for that.
const GRACE: Duration = Duration::from_millis(50);

/// Compares a cached value with a fresh one, in that order.
pub(crate) type Compare = Arc<dyn Fn(&AnyValue, &AnyValue) -> Option<Difference> + Send + Sync>;

#[inline]
pub(crate) fn is_sampled(engine: &Engine) -> bool {
    engine.settings.verify > 0.0 && draw(engine.settings.verify)
}

#[cold]
fn draw(share: f64) -> bool {
    random::<f64>() < share
}

/// A hit whose body is to run.
pub(super) struct Check {
    pub(super) request: Request,
    pub(super) hit: AnyValue,
    /// What the store vouched for just before the body. A write may have replaced `hit` by then.
    before: Option<Fresh>,
}

/// A check that has found a difference.
pub(super) struct Suspect {
    request: Request,
    before: Fresh,
    difference: Difference,
}

/// A value that is a hit, and within its `ttl`.
struct Fresh {
    value: AnyValue,
    stamp: Stamp,
    stored_at: Option<StoreTime>,
    /// It is kept in this process, which may load it again under the same stamp.
    is_private: bool,
}

pub(super) async fn prepare(call: &Call, hits: Vec<(Request, AnyValue)>) -> Vec<Check> {
    let before = look_up(call, hits.iter().map(|(request, _)| request).collect()).await;
    let checks = hits.into_iter().zip(before);
    checks.map(|((request, hit), before)| Check { request, hit, before }).collect()
}

impl Check {
    pub(super) fn compare(self, loaded: &AnyValue) -> Option<Suspect> {
        let (request, before) = (self.request, self.before?);
        let difference = request.compare.as_ref()?(&before.value, loaded)?;
        Some(Suspect { request, before, difference })
    }
}

/// Reports and evicts the suspects that no write explains.
pub(super) async fn settle(call: &Call, suspects: Vec<Suspect>, trace: &Trace) {
    let Call { engine, options, .. } = call;
    tokio::time::sleep(GRACE).await;
    let after = look_up(call, suspects.iter().map(|suspect| &suspect.request).collect()).await;
    let is_unchanged = |(suspect, after): &(Suspect, Option<Fresh>)| {
        after.as_ref().is_some_and(|after| after.is_same_entry(&suspect.before))
    };
    let mut stale = Vec::new();
    for (suspect, _) in suspects.into_iter().zip(after).filter(is_unchanged) {
        options.counters.count(Event::Mismatch);
        if options.counters.mismatch_log.admits() {
            let age = suspect.before.stored_at.map(|stored_at| stored_at.until(engine.store.now()));
            tracing::error!(
                template = options.counters.template,
                age = age.map(tracing::field::debug),
                field = %suspect.difference,
                "a cached value differs from what its body returns; look for a write that does not evict it"
            );
        }
        stale.push(Target::Key(suspect.request.key));
    }
    if !stale.is_empty() {
        trace.set_outcome("mismatch");
        // What the store does not confirm is logged and queued.
        let write = Write::new(engine.clone(), None);
        _ = write.finish(Ending::Committed, stale, None).await;
    }
}

/// Judges each key as a read would, but takes no lock and counts nothing.
async fn look_up(call: &Call, requests: Vec<&Request>) -> Vec<Option<Fresh>> {
    let steps = requests.iter().map(|request| Step::new(&request.key, Action::Get)).collect();
    let reading: Vec<_> = requests.iter().copied().map(Some).collect();
    let Lookup { answers, proof, .. } = Lookup::run(call, &reading, steps, false, false).await;
    let fresh = requests.into_iter().zip(answers).map(|(request, (answer, basis))| {
        let verdict = judge_unclaimed(&answer.outcome, &basis, request, call, &proof);
        let (Verdict::Serve { value, is_stale: false, .. }, Outcome::Found(bytes)) =
            (verdict, answer.outcome)
        else {
            return None;
        };
        let stored = Stored::parse(&bytes)?;
        let private = basis.private.as_ref().and_then(|(_, private)| Stored::parse(&private.entry));
        let (stored_at, is_private) = (private.unwrap_or(stored).stored_at(), private.is_some());
        let is_evicted = call.engine.is_eviction_pending(&request.key, &request.tags);
        (!is_evicted).then_some(Fresh { value, stamp: stored.stamp, stored_at, is_private })
    });
    fresh.collect()
}

impl Fresh {
    fn is_same_entry(&self, other: &Self) -> bool {
        self.stamp == other.stamp
            && (!(self.is_private || other.is_private)
                || Arc::ptr_eq(&self.value.value, &other.value.value))
    }
}
