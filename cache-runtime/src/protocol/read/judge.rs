//! Decides what the answer to a claim means to a reader. It has no effects.

use super::call::{Call, OnExpiry, Request, Versions};
use crate::base::random::random;
use crate::base::time::StoreTime;
use crate::format::entry::{Entry, Stored};
use crate::format::stamp::{Head, Stamp, head_of};
use crate::local::AnyValue;
use crate::protocol::lock::{Holder, Lock};
use crate::protocol::tags::Unversioned;
use crate::store::Outcome;

pub(super) enum Verdict {
    /// The lock that this reader asked for is at the key.
    Won,
    Serve {
        value: AnyValue,
        is_stale: bool,
        until: StoreTime,
    },
    /// Another caller is loading. A load beside it may store under `stamp`.
    Locked {
        holder: Holder,
        stamp: Stamp,
        stale: Option<AnyValue>,
    },
    /// The key or one of its tags is being written.
    Marked {
        lone_write: Option<StoreTime>,
    },
    Replace(Replacement),
    /// The key or one of its tags holds another program's data.
    Foreign,
    /// Reads of it skip the cache for now.
    Off,
    Unanswered,
}

/// Put `lock` in place of `seen`, and load.
pub(super) struct Replacement {
    pub(super) seen: Head,
    pub(super) lock: Lock,
    /// The expired value, and until when it is kept.
    pub(super) stale: Option<(AnyValue, StoreTime)>,
}

pub(super) fn judge(
    outcome: &Outcome,
    versions: &Result<Versions, Unversioned>,
    own: Lock,
    request: &Request,
    call: &Call,
    now: StoreTime,
) -> Verdict {
    let versions = match versions {
        Ok(versions) => versions,
        Err(Unversioned::Marked { lone_write }) => {
            return Verdict::Marked { lone_write: *lone_write };
        }
        Err(Unversioned::Off) => return Verdict::Off,
        Err(Unversioned::Foreign) => return Verdict::Foreign,
        Err(Unversioned::Unknown) => return Verdict::Unanswered,
    };
    let replace = |seen| Verdict::Replace(Replacement { seen, lock: own, stale: None });
    let bytes = match outcome {
        Outcome::Applied => return Verdict::Won,
        Outcome::Found(bytes) => bytes,
        // Another Redis type, or an entry that came between the read and the claim. A swap can tell.
        Outcome::Absent => return replace(Head::new()),
        Outcome::Foreign => return Verdict::Foreign,
        _ => return Verdict::Unanswered,
    };
    match Entry::parse(bytes) {
        // A cluster client may send a claim twice.
        Entry::Lock(stamp) if stamp == own.stamp => Verdict::Won,
        Entry::Lock(stamp) => Verdict::Locked { holder: Holder::of(stamp), stamp, stale: None },
        Entry::Mark { lone_write } => Verdict::Marked { lone_write },
        Entry::Value(stored) => {
            let is_same_call = stored.header.fingerprint == request.fingerprint
                && versions.generations.admit(stored.header.generation, request.names())
                && request
                    .tags
                    .iter()
                    .zip(&versions.tags)
                    .all(|(tag, now)| stored.tags.has(tag, *now));
            let verdict = is_same_call.then(|| judge_value(&stored, call, now)).flatten();
            verdict.unwrap_or_else(|| replace(stored.refresh.head(stored.stamp)))
        }
        Entry::Tag(_) => replace(head_of(bytes)),
        Entry::Unreadable(head) => replace(head),
        Entry::Foreign => Verdict::Foreign,
    }
}

/// `None` if the value is of no use.
fn judge_value(stored: &Stored<'_>, call: &Call, now: StoreTime) -> Option<Verdict> {
    let (Stored { stamp, refresh, fresh_until, kept_until, .. }, options) =
        (*stored, &call.options);
    let replace = |new_stamp, stale| {
        let holder = Holder::new(call.caller.holds_connection);
        let lock = Lock::within_value(new_stamp, holder, refresh, kept_until);
        Verdict::Replace(Replacement { seen: refresh.head(stamp), lock, stale })
    };
    if options.is_forced {
        // A new stamp, so that no refresh which began earlier can store first.
        return Some(replace(stamp.ending_in(random()), None));
    }
    let decode = || (options.codec.decode)(stored.payload);
    if now < fresh_until {
        return Some(Verdict::Serve { value: decode()?, is_stale: false, until: fresh_until });
    }
    let is_wanted = now < kept_until && options.on_expiry != OnExpiry::Reload;
    let stale = if is_wanted { Some(decode()?) } else { None };
    let is_busy = now < refresh.until;
    Some(match stale {
        Some(value) if options.on_expiry.serves_stale() && is_busy => {
            Verdict::Serve { value, is_stale: true, until: refresh.until.min(kept_until) }
        }
        // The same stamp, so that a refresh which is slower than `wait` can still store.
        Some(value) if options.on_expiry.serves_stale() => {
            replace(stamp, Some((value, kept_until)))
        }
        stale if is_busy && refresh.held => {
            Verdict::Locked { holder: Holder(refresh.holder), stamp, stale }
        }
        _ if kept_until <= now => return None,
        stale => replace(stamp.ending_in(random()), stale.map(|value| (value, kept_until))),
    })
}
