//! A read's use of the local tier, beyond the hit that needs no waiting.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::error::Elapsed;
use tokio::time::timeout;

use super::Found;
use super::call::{Call, Proof, Request};
use crate::format::raw_key;
use crate::local::{LocalCopy, Usable, Wanted};
use crate::protocol::flight::SharedResult;
use crate::store::{Lease, Watch};

/// Waits for a heartbeat on `lease`, and then answers the requests that have current copies.
pub(super) async fn revive(
    call: &Call,
    lease: Arc<Lease>,
    requests: &mut Vec<Request>,
    found: &mut Found,
) -> Result<(), Elapsed> {
    let renewed = timeout(call.engine.settings.timeout, lease.renewal(call.caller.began)).await;
    requests.retain(|request| {
        let Some(copy) = take(call, request, |_| false) else { return true };
        found.push((request.index, copy.value));
        false
    });
    renewed
}

/// The copy that `outage_grace` allows for a key that the store has failed.
pub(super) fn in_grace(call: &Call, request: &Request) -> Option<SharedResult> {
    let grace = call.engine.settings.outage_grace;
    let is_allowed = !grace.is_zero() && call.options.keeps_copies && !call.options.is_forced;
    is_allowed.then(|| take(call, request, |lease| lease.lapsed_within(grace)))?
}

pub(super) fn keep(
    Call { engine, options, .. }: &Call,
    request: &Request,
    result: &SharedResult,
    life: Duration,
    watch: Option<Arc<Watch>>,
    proof: &Proof,
) {
    if options.keeps_copies
        && let (Some(watch), Some(tags)) = (watch, proof.tags.watches(&request.tags))
        && !engine.is_eviction_pending(&request.key, &request.tags)
    {
        let copy = LocalCopy {
            value: result.value.clone(),
            fingerprint: request.fingerprint,
            is_stale: result.is_stale,
            expires: proof.sent + life,
            lease: proof.lease.clone(),
            tags,
            counters: options.counters.clone(),
            value_bytes: (options.codec.footprint)(&result.value),
        };
        engine.local.keep(&watch, copy);
    }
}

fn take(
    Call { engine, options, caller, .. }: &Call,
    request: &Request,
    allows_lapsed: impl FnOnce(&Lease) -> bool,
) -> Option<SharedResult> {
    let wanted = Wanted {
        type_id: options.codec.type_id,
        fingerprint: request.fingerprint,
        serves_stale: options.on_expiry.serves_stale(),
        began: caller.began,
    };
    engine.local.read(&request.key, |copy| {
        match copy.usable(wanted, request.tags.iter().filter_map(|tag| raw_key::tag_text(tag))) {
            Usable::Yes => {}
            Usable::Lapsed(lease) if allows_lapsed(lease) => {}
            _ => return None,
        }
        copy.count_hit(&options.counters);
        Some(SharedResult {
            value: copy.value.clone(),
            is_stale: copy.is_stale,
            good_before: caller.began,
        })
    })
}
