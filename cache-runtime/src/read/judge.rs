//! Decides what an entry means to a reader. It has no effects.

use super::{OnExpiry, Reader};
use crate::entry::{Entry, Head, Kind, Stamp, Stored, TagVersion, head_of};
use crate::local::AnyValue;
use crate::lock::Lock;
use crate::time::StoreTime;

pub(super) enum Verdict {
    /// The lock that this reader asked for is at the key.
    Won,
    Serve {
        value: AnyValue,
        is_stale: bool,
        until: StoreTime,
    },
    /// Another caller is loading. Overtaking it may store under `fence`.
    Locked {
        holder: Head,
        fence: Stamp,
        stale: Option<AnyValue>,
    },
    Marked,
    TakeOver(TakeOver),
}

/// Put `lock` in place of `seen`, and load.
pub(super) struct TakeOver {
    pub(super) seen: Head,
    pub(super) lock: Lock,
    /// The expired value, and until when it is kept.
    pub(super) stale: Option<(AnyValue, StoreTime)>,
}

pub(super) fn judge(
    bytes: &[u8],
    own: Stamp,
    fingerprint: u64,
    versions: &[TagVersion],
    reader: &Reader,
    now: StoreTime,
) -> Verdict {
    match Entry::parse(bytes) {
        // A cluster client may send a claim twice.
        Entry::Lock(stamp) if stamp == own => Verdict::Won,
        Entry::Lock(stamp) => Verdict::Locked { holder: stamp.head(), fence: stamp, stale: None },
        Entry::Mark => Verdict::Marked,
        Entry::Value(stored) => judge_value(&stored, fingerprint, versions, reader, now)
            .unwrap_or_else(|| replace(stored.refresh.head(stored.stamp))),
        Entry::Tag(_) => replace(head_of(bytes)),
        Entry::Foreign(head) => replace(head),
    }
}

fn replace(seen: Head) -> Verdict {
    Verdict::TakeOver(TakeOver { seen, lock: Lock::new(Kind::Lock), stale: None })
}

/// `None` if the value is of no use.
fn judge_value(
    stored: &Stored<'_>,
    fingerprint: u64,
    versions: &[TagVersion],
    reader: &Reader,
    now: StoreTime,
) -> Option<Verdict> {
    let Stored { stamp, refresh, fresh_until, kept_until, .. } = *stored;
    if stored.fingerprint != fingerprint
        || !versions.iter().all(|tag| stored.was_loaded_under(*tag))
    {
        return None;
    }
    let take_over = |stamp, stale| {
        Verdict::TakeOver(TakeOver {
            seen: refresh.head(stored.stamp),
            lock: Lock::within_value(stamp, refresh.failures),
            stale,
        })
    };
    if reader.is_forced {
        // A new stamp, so that no refresh which began earlier can store first.
        return Some(take_over(Stamp::new(Kind::Value), None));
    }
    let decode = || (reader.codec.decode)(stored.payload);
    if now < fresh_until {
        return Some(Verdict::Serve { value: decode()?, is_stale: false, until: fresh_until });
    }
    let is_wanted = now < kept_until && reader.on_expiry != OnExpiry::Reload;
    let stale = if is_wanted { Some(decode()?) } else { None };
    let is_busy = now < refresh.until;
    Some(match stale {
        Some(value) if reader.on_expiry.serves_stale() && is_busy => {
            Verdict::Serve { value, is_stale: true, until: refresh.until.min(kept_until) }
        }
        // The same stamp, so that a refresh which is slower than `wait` can still store.
        Some(value) if reader.on_expiry.serves_stale() => {
            take_over(stamp, Some((value, kept_until)))
        }
        stale if is_busy && refresh.held => {
            Verdict::Locked { holder: refresh.holder_head(stamp), fence: stamp, stale }
        }
        _ if kept_until <= now => return None,
        stale => take_over(Stamp::new(Kind::Value), stale.map(|value| (value, kept_until))),
    })
}
