//! A read's use of the local tier, beyond the hit that needs no waiting.

use tokio::time::error::Elapsed;
use tokio::time::timeout;

use super::Found;
use super::call::{Call, Request};
use crate::format::raw_key;
use crate::local::{LocalCopy, Usable, Wanted};
use crate::protocol::flight::SharedResult;

/// Waits for the lease to be renewed, and then answers the requests that have current copies.
pub(super) async fn revive(
    call: &Call,
    requests: &mut Vec<Request>,
    found: &mut Found,
) -> Result<(), Elapsed> {
    let renewed =
        timeout(call.engine.settings.timeout, call.engine.local.lease.renewal(call.caller.began))
            .await;
    requests.retain(|request| {
        let Some(copy) = take(call, request, false) else { return true };
        found.push((request.index, copy.value));
        false
    });
    renewed
}

/// The copy that `outage_grace` allows for a key that the store has failed.
pub(super) fn in_grace(call: &Call, request: &Request) -> Option<SharedResult> {
    let grace = call.engine.settings.outage_grace;
    let is_allowed = !grace.is_zero() && call.options.keeps_copies && !call.options.is_forced;
    // An outage that only this call has met so far has just begun.
    let is_in_grace =
        || call.engine.local.lease.outage_began().is_none_or(|it| it.elapsed() < grace);
    is_allowed.then(|| take(call, request, is_in_grace()))?
}

pub(super) fn keep(Call { engine, options, .. }: &Call, request: &Request, result: &SharedResult) {
    if options.keeps_copies
        && let Some(watched) = &result.watched
        && engine.local.lease.is_available()
        && !engine.is_eviction_pending(&request.key, &request.tags)
    {
        let copy = LocalCopy {
            value: result.value.clone(),
            fingerprint: request.fingerprint,
            is_stale: result.is_stale,
            expires: watched.expires,
            tags: watched.tags.clone(),
            counters: options.counters.clone(),
            value_bytes: (options.codec.footprint)(&result.value),
        };
        engine.local.keep(&watched.key, copy);
    }
}

fn take(
    Call { engine, options, caller, .. }: &Call,
    request: &Request,
    allows_lapsed: bool,
) -> Option<SharedResult> {
    let wanted = Wanted {
        type_id: options.codec.type_id,
        fingerprint: request.fingerprint,
        serves_stale: options.on_expiry.serves_stale(),
        began: caller.began,
    };
    engine.local.read(&request.key, |copy| {
        let tags = request.tags.iter().filter_map(|tag| raw_key::tag_text(tag));
        match copy.usable(&engine.local.lease, wanted, tags) {
            Usable::Yes => {}
            Usable::Lapsed if allows_lapsed => {}
            _ => return None,
        }
        copy.count_hit(&options.counters);
        Some(SharedResult {
            value: copy.value.clone(),
            is_stale: copy.is_stale,
            good_before: caller.began,
            watched: None,
        })
    })
}
