//! Why a key needs its body. Only the statistics depend on this.

use super::call::{Call, Proof, Request};
use super::judge::Verdict;
use crate::format::entry::{Entry, Stored};
use crate::stats::Cause;
use crate::store::Outcome;

/// What a load would be put down to, if the key came to one after this answer.
pub(super) fn after_answer(
    (verdict, outcome): (&Verdict, &Outcome),
    earlier: Option<Cause>,
    (call, request): (&Call, &Request),
    proof: &Proof,
) -> Cause {
    let expiries = &call.engine.expiries;
    match (verdict, outcome) {
        (Verdict::Serve { until, .. }, _) => {
            expiries.note(&request.key, *until);
            Cause::Other
        }
        (Verdict::Marked { .. }, _) => Cause::WriteInProgress,
        (Verdict::Unanswered, _) => Cause::RedisDown,
        (Verdict::Off, _) => Cause::SwitchedOff,
        _ if call.options.is_forced => Cause::Other,
        (Verdict::Locked { .. } | Verdict::Foreign, _) => Cause::Other,
        (Verdict::Replace(_) | Verdict::Beside { .. }, Outcome::Found(bytes)) => {
            match Entry::parse(bytes) {
                // What it stands for was in this process, if anywhere.
                Entry::Value(stored) if stored.is_placeholder() => {
                    expiries.explain_absence(&request.key, proof.now)
                }
                Entry::Value(stored) => of_useless(&stored, request, proof),
                _ => Cause::OtherBuild,
            }
        }
        (Verdict::Won | Verdict::Replace(_) | Verdict::Beside { .. }, _) => {
            let remembered = expiries.explain_absence(&request.key, proof.now);
            if earlier == Some(Cause::WriteInProgress) { Cause::Evicted } else { remembered }
        }
    }
}

/// For a key that is loaded although the store has said nothing of it.
pub(super) fn without_answer(call: &Call, request: &Request) -> Cause {
    let is_off = call.engine.fleet.is_off(request.names(), call.caller.began);
    if is_off { Cause::SwitchedOff } else { Cause::RedisDown }
}

fn of_useless(stored: &Stored<'_>, request: &Request, proof: &Proof) -> Cause {
    let versions = stored.tags.named().map(|(name, _)| name.raw_key());
    let names: Vec<_> = request.names().cloned().chain(versions).collect();
    let generations = proof.generations.as_ref();
    if stored.header.fingerprint != request.fingerprint {
        Cause::OtherBuild
    } else if generations.is_some_and(|it| !it.admit(stored.header.generation, names.iter())) {
        Cause::Evicted
    } else if stored.fresh_until <= proof.now {
        Cause::Expired
    } else if names.len() > 1 {
        Cause::Dependency
    } else {
        // Only its payload is left to blame.
        Cause::OtherBuild
    }
}
