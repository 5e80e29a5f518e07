//! A read's use of its Bloom filter.

use super::Found;
use super::call::{Call, Request};
use crate::format::key::Member;
use crate::protocol::filter::Filter;
use crate::stats::Event;

/// Answers the requests that `filter` rules out. A sample of them goes on, and keeps its member.
pub(super) async fn reject(
    Call { engine, options, .. }: &Call,
    filter: Option<&Filter>,
    requests: &mut Vec<Request>,
    found: &mut Found,
) {
    let members: Vec<_> = requests.iter().filter_map(|request| request.member).collect();
    let empty = (options.codec.empty)();
    if empty.is_none() && options.counters.refusal_log.admits() {
        tracing::warn!(
            template = options.counters.template,
            "`bloom` has no effect: return an `Option` or a collection, or set `not_found`"
        );
    }
    let Some((filter, empty)) = filter.zip(empty) else {
        return requests.iter_mut().for_each(|request| request.member = None);
    };
    let mut verdicts = filter.rules_out(engine, &members).await.into_iter();
    let (generations, now) =
        (engine.fleet.last_generations().unwrap_or_default(), engine.store.now());
    requests.retain_mut(|request| {
        let is_off = generations.is_off(request.names(), now);
        request.member.take_if(|_| verdicts.next() != Some(true) || is_off);
        let is_rejected = request.member.is_some() && !engine.filter_samples.admits();
        if is_rejected {
            options.counters.count(Event::BloomRejection);
            found.push((request.index, empty.clone()));
        }
        !is_rejected
    });
}

/// These sampled ids turned out to exist.
pub(super) async fn audit(call: &Call, missed: Vec<Member>) {
    if let Some(filter) = call.options.filter.filter(|_| !missed.is_empty()) {
        Box::pin(filter.audit(&call.engine, &missed)).await;
    }
}
