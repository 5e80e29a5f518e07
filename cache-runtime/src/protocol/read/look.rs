//! A read that never loads, and so takes no lock and joins no flight.

use std::sync::Arc;

use super::call::{Call, Request};
use super::copies;
use super::judge::{Replacement, Verdict, judge_unclaimed};
use super::lookup::Lookup;
use crate::local::AnyValue;
use crate::protocol::flight::SharedResult;
use crate::stats::Event;
use crate::store::{Action, Step, Watch};

pub(super) enum Fetched {
    /// It has become a local copy, if it may.
    Value(SharedResult),
    /// It may be served, but needs a refresh that nobody has begun.
    Expired(AnyValue),
    /// Nothing of use, at least until the watch fires.
    Nothing(Option<Arc<Watch>>),
    Unanswered,
}

/// The value that a read would get from the store at once.
pub(super) async fn look(call: &Call, request: &Request) -> Option<AnyValue> {
    let counters = &call.options.counters;
    match fetch(call, request).await {
        Fetched::Value(SharedResult { value, is_stale, .. }) => {
            let event = if is_stale { Event::StaleHit } else { Event::RedisHit };
            counters.count_hit(event, value.is_empty);
            Some(value)
        }
        Fetched::Expired(value) => {
            counters.count(Event::StaleHit);
            Some(value)
        }
        Fetched::Nothing(_) => None,
        Fetched::Unanswered => {
            counters.count(Event::Error);
            copies::in_grace(call, request).map(|result| result.value)
        }
    }
}

pub(super) async fn fetch(call: &Call, request: &Request) -> Fetched {
    let Call { engine, options, .. } = call;
    if options.is_forced || engine.is_eviction_pending(&request.key, &request.tags) {
        return Fetched::Nothing(None);
    }
    let step = Step::new(&request.key, Action::Get).tracked(options.keeps_copies);
    let Lookup { mut answers, proof, .. } =
        Lookup::run(call, &[Some(request)], [step].into(), options.keeps_copies, false).await;
    let Some((answer, basis)) = answers.pop() else { return Fetched::Unanswered };
    match judge_unclaimed(&answer.outcome, &basis, request, call, &proof) {
        Verdict::Serve { value, is_stale, until } => {
            engine.expiries.note(&request.key, until);
            let life = proof.now.until(until);
            let result = proof.result((call, request), value, is_stale, life, answer.watch);
            copies::keep(call, request, &result, basis.private.map(|(_, private)| private));
            Fetched::Value(result)
        }
        Verdict::Replace(Replacement { stale: Some((value, _)), .. })
            if options.on_expiry.serves_stale() =>
        {
            Fetched::Expired(value)
        }
        Verdict::Unanswered => Fetched::Unanswered,
        _ => Fetched::Nothing(answer.watch),
    }
}
