//! A read's use of the local tier, beyond the hit that needs no waiting.

use std::sync::Arc;

use tokio::time::error::Elapsed;
use tokio::time::timeout;

use super::Found;
use super::call::{Call, Request};
use crate::base::sync::AtomicU64;
use crate::format::raw_key;
use crate::format::stamp::Stamp;
use crate::local::{AnyValue, Dependencies, LocalCopy, Usable, Wanted};
use crate::protocol::flight::SharedResult;

/// What is kept beside a value that the store does not hold.
#[derive(Clone)]
pub(super) struct Private {
    /// The entry that it would have had, without a payload and under the stamp that is at its key.
    pub(super) entry: Arc<Vec<u8>>,
    pub(super) value_bytes: usize,
}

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
    let mut result = is_allowed.then(|| take(call, request, is_in_grace()))??;
    // It may predate a write that has long ended, which no version would show.
    result.value.dependencies = Some(Arc::new(Dependencies::Unknown));
    Some(result)
}

/// `private` is the entry of a value that the store does not hold, and that is kept in any case.
pub(super) fn keep(
    call: &Call,
    request: &Request,
    result: &SharedResult,
    private: Option<Private>,
) {
    let Call { engine, options, .. } = call;
    let dependencies = result.value.dependencies().unwrap_or_default();
    let watched = result.watched.as_ref().filter(|_| {
        engine.local.lease.is_available()
            && !engine.is_eviction_pending(&request.key, &request.tags)
            && !engine.is_eviction_pending(&request.key, dependencies)
    });
    if !options.keeps_copies || (watched.is_none() && private.is_none()) {
        return;
    }
    let value_bytes = private.as_ref().map(|private| private.value_bytes);
    let copy = LocalCopy {
        value: AnyValue { dependencies: None, ..result.value.clone() },
        fingerprint: request.fingerprint,
        is_stale: result.is_stale,
        expires: watched.map(|watched| watched.expires),
        tags: watched.map(|watched| watched.tags.clone()).unwrap_or_default(),
        checked_at: AtomicU64::new(LocalCopy::NEVER_CHECKED),
        private: private.map(|private| private.entry),
        codec: options.codec,
        was_hit: false.into(),
        counters: options.counters.clone(),
        value_bytes: value_bytes.unwrap_or_else(|| (options.codec.footprint)(&result.value)),
    };
    match watched.map(|watched| &*watched.key) {
        Some(watch) if copy.private.is_none() => engine.local.keep(watch, copy),
        watch => engine.local.keep_private(&request.key, watch, copy),
    }
}

/// The value that this process has loaded for the request while `stamp` was at its key.
pub(super) fn private(call: &Call, request: &Request, stamp: Stamp) -> Option<(AnyValue, Private)> {
    call.engine.local.read(&request.key, |copy| {
        let entry = copy.private.as_ref().filter(|entry| entry.starts_with(&stamp.0))?;
        let suits = call.options.keeps_copies
            && copy.fingerprint == request.fingerprint
            && (*copy.value.value).type_id() == call.options.codec.type_id;
        suits.then(|| {
            (copy.value.clone(), Private { entry: entry.clone(), value_bytes: copy.value_bytes })
        })
    })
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
        match copy.usable(&engine.local, wanted, tags) {
            Usable::Yes => {}
            Usable::Lapsed if allows_lapsed => {}
            _ => return None,
        }
        copy.count_hit(&options.counters);
        let dependencies = Dependencies::of(copy.tags.iter().map(|tag| tag.key.clone()));
        Some(SharedResult {
            value: AnyValue { dependencies, ..copy.value.clone() },
            is_stale: copy.is_stale,
            good_before: caller.began,
            watched: None,
        })
    })
}
