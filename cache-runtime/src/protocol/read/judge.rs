//! Decides what the answer to a claim means to a reader. It has no effects.

use std::sync::atomic::Ordering;

use super::call::{Call, Occupant, OnExpiry, Proof, Request, Versions};
use super::lookup::Basis;
use crate::base::random::random;
use crate::base::time::StoreTime;
use crate::format::entry::{Entry, Stored};
use crate::format::raw_key::RawKey;
use crate::format::stamp::{Head, Kind, Stamp, head_of};
use crate::local::{AnyValue, Dependencies};
use crate::protocol::lock::{Lock, LockHolder};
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
        holder: LockHolder,
        stamp: Stamp,
        stale: Option<AnyValue>,
    },
    /// What is at the key is of no use to this reader, but must stay. It loads without a lock, and
    /// keeps the value to itself for as long as `stamp` is there.
    Beside {
        stamp: Stamp,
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

pub(super) struct Judgement {
    pub(super) verdict: Verdict,
    /// For the load, if the verdict leads to one.
    pub(super) versions: Versions,
}

pub(super) fn judge(
    outcome: &Outcome,
    basis: &Basis,
    own: Lock,
    request: &Request,
    call: &Call,
    proof: &Proof,
) -> Judgement {
    let mut versions = match proof.versions(request) {
        Ok(versions) => versions,
        Err(obstacle) => {
            return Judgement { verdict: obstacle.into(), versions: Versions::default() };
        }
    };
    let replace = |seen| Verdict::Replace(Replacement { seen, lock: own, stale: None });
    let verdict = match outcome {
        Outcome::Applied => Verdict::Won,
        Outcome::Found(bytes) => match Entry::parse(bytes) {
            // A cluster client may send a claim twice.
            Entry::Lock(stamp) if stamp == own.stamp => Verdict::Won,
            Entry::Lock(stamp) => {
                Verdict::Locked { holder: LockHolder::of(stamp), stamp, stale: None }
            }
            Entry::Mark { lone_write } => Verdict::Marked { lone_write },
            Entry::Value(stored) => {
                let reader = Reader { basis, request, call, proof };
                let verdict = reader.judge(&stored, &mut versions);
                verdict.unwrap_or_else(|| replace(stored.refresh.head(stored.stamp)))
            }
            Entry::Tag(_) => replace(head_of(bytes)),
            Entry::Unreadable(head) => replace(head),
            Entry::Foreign => Verdict::Foreign,
        },
        // Another Redis type, or an entry that came between the read and the claim. A swap can tell.
        Outcome::Absent => replace(Head::new()),
        Outcome::Foreign => Verdict::Foreign,
        _ => Verdict::Unanswered,
    };
    Judgement { verdict, versions }
}

/// The same for a plain read, which has asked for no lock.
pub(super) fn judge_unclaimed(
    outcome: &Outcome,
    basis: &Basis,
    request: &Request,
    call: &Call,
    proof: &Proof,
) -> Verdict {
    let unused = Lock::new(Kind::Lock, LockHolder::new(false));
    judge(outcome, basis, unused, request, call, proof).verdict
}

impl From<Unversioned> for Verdict {
    fn from(obstacle: Unversioned) -> Self {
        match obstacle {
            Unversioned::Marked { lone_write } => Self::Marked { lone_write },
            Unversioned::Off => Self::Off,
            Unversioned::Foreign => Self::Foreign,
            Unversioned::Unknown | Unversioned::Missing => Self::Unanswered,
        }
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    basis: &'a Basis,
    request: &'a Request,
    call: &'a Call,
    proof: &'a Proof,
}

impl Reader<'_> {
    /// `None` if the value is to be replaced. It adds what a load should know to `versions`.
    fn judge(&self, stored: &Stored<'_>, versions: &mut Versions) -> Option<Verdict> {
        let (Self { basis, request, call, proof }, options) = (*self, &self.call.options);
        let is_own = stored.header.fingerprint == request.fingerprint;
        // A put does not know what this function's loads have turned out to be built on.
        let lacks_dependencies = !stored.tells_dependencies()
            && options.counters.has_dependencies.load(Ordering::Relaxed);
        versions.occupant = if stored.is_placeholder() {
            Occupant::Placeholder { is_own }
        } else if !is_own
            || (stored.is_contested() && (lacks_dependencies || basis.private.is_some()))
        {
            Occupant::OtherBuild
        } else {
            Occupant::None
        };
        let with_version = |name: &RawKey| Some((name.clone(), proof.tags.version(name).ok()?));
        versions.expected = basis.dependencies.iter().filter_map(with_version).collect();
        versions.expected.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));

        let private = basis.private.as_ref();
        let candidate = match private {
            Some((_, private)) => Stored::parse(&private.entry).map(|own| own.under(stored)),
            None => {
                Some(*stored).filter(|_| versions.occupant == Occupant::None && !lacks_dependencies)
            }
        };
        if let Some(candidate) = candidate {
            let decode = || {
                let value = match private {
                    Some((value, _)) => value.clone(),
                    None => (options.codec.decode)(stored.payload)?,
                };
                Some(AnyValue {
                    dependencies: Dependencies::of(basis.dependencies.iter().cloned()),
                    ..value
                })
            };
            match self.is_current(&candidate, versions) {
                Ok(true) => match judge_value(&candidate, decode, call, proof.now) {
                    // It does not decode, so its type differs in a way that no fingerprint shows.
                    None if private.is_none() && proof.now < stored.fresh_until => {
                        versions.occupant = Occupant::OtherBuild;
                    }
                    None => {}
                    verdict => return verdict,
                },
                Ok(false) => {}
                Err(obstacle) => return Some(obstacle.into()),
            }
        }
        let stays_until = match versions.occupant {
            Occupant::Placeholder { .. } => stored.kept_until,
            Occupant::OtherBuild if stored.is_contested() && options.keeps_copies => {
                stored.fresh_until
            }
            _ => return None,
        };
        (proof.now < stays_until && !options.is_forced)
            .then_some(Verdict::Beside { stamp: stored.stamp })
    }

    /// Whether nothing that the value depends on has been evicted. `declared` are the versions of
    /// the reader's own tags.
    fn is_current(&self, stored: &Stored<'_>, declared: &Versions) -> Result<bool, Unversioned> {
        let matches = |request: &Request, versions: &Versions| {
            versions.generations.admit(stored.header.generation, request.names())
                && stored.tags.has_all(&request.tags, &versions.tags)
        };
        let dependencies = &self.basis.dependencies;
        if dependencies.is_empty() {
            return Ok(matches(self.request, declared));
        }
        if self.call.engine.is_eviction_pending(&self.request.key, dependencies) {
            return Err(Unversioned::Off);
        }
        let request = self.request.depending_on(dependencies);
        match self.proof.versions(&request) {
            Ok(versions) => Ok(matches(&request, &versions)),
            Err(Unversioned::Missing | Unversioned::Foreign) => Ok(false),
            Err(obstacle) => Err(obstacle),
        }
    }
}

/// `None` if the value is of no use.
fn judge_value(
    stored: &Stored<'_>,
    decode: impl Fn() -> Option<AnyValue>,
    call: &Call,
    now: StoreTime,
) -> Option<Verdict> {
    let (Stored { stamp, refresh, fresh_until, kept_until, .. }, options) =
        (*stored, &call.options);
    let replace = |new_stamp, stale| {
        let holder = LockHolder::new(call.caller.holds_connection);
        let lock = Lock::within_value(new_stamp, holder, refresh, kept_until);
        Verdict::Replace(Replacement { seen: refresh.head(stamp), lock, stale })
    };
    if options.is_forced {
        // A new stamp, so that no refresh which began earlier can store first.
        return Some(replace(stamp.ending_in(random()), None));
    }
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
            Verdict::Locked { holder: LockHolder(refresh.holder), stamp, stale }
        }
        _ if kept_until <= now => return None,
        stale => replace(stamp.ending_in(random()), stale.map(|value| (value, kept_until))),
    })
}
