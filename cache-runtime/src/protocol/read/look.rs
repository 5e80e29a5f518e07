//! A read that never loads, and so takes no lock and joins no flight.

use super::call::{Call, Request};
use super::copies;
use super::judge::{Judgement, Replacement, Verdict, judge};
use super::lookup::Lookup;
use crate::format::stamp::Kind;
use crate::local::AnyValue;
use crate::protocol::lock::{Holder, Lock};
use crate::stats::Event;
use crate::store::{Action, Step};

/// The value that a read would get from the store at once.
pub(super) async fn look(call: &Call, request: &Request) -> Option<AnyValue> {
    let Call { engine, options, .. } = call;
    if options.is_forced || engine.is_eviction_pending(&request.key, &request.tags) {
        return None;
    }
    let step = Step::new(&request.key, Action::Get).tracked(options.keeps_copies);
    let Lookup { mut answers, proof, .. } =
        Lookup::run(call, &[Some(request)], [step].into(), options.keeps_copies, false).await;
    let (answer, basis) = answers.pop()?;
    let unused = Lock::new(Kind::Lock, Holder::new(false));
    let Judgement { verdict, .. } = judge(&answer.outcome, &basis, unused, request, call, &proof);
    match verdict {
        Verdict::Serve { value, is_stale, until } => {
            let event = if is_stale { Event::StaleHit } else { Event::RedisHit };
            options.counters.count_hit(event, value.is_empty);
            let life = proof.now.until(until);
            let result = proof.result((call, request), value, is_stale, life, answer.watch);
            copies::keep(call, request, &result, basis.private.map(|(_, private)| private));
            Some(result.value)
        }
        Verdict::Replace(Replacement { stale: Some((value, _)), .. })
            if options.on_expiry.serves_stale() =>
        {
            options.counters.count(Event::StaleHit);
            Some(value)
        }
        Verdict::Unanswered => {
            options.counters.count(Event::Error);
            copies::in_grace(call, request).map(|result| result.value)
        }
        _ => None,
    }
}
