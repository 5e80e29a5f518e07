//! Decides where a loaded value goes: to the store, or to this process alone under a stamp there.

use std::sync::Arc;

use super::call::{Call, Occupant, Request, Versions};
use super::copies::Private;
use crate::base::time::StoreTime;
use crate::format::entry::{self, Draft, Header, Source};
use crate::format::stamp::{Kind, Stamp};
use crate::local::AnyValue;
use crate::stats::Event;
use crate::store::{Action, Change};

/// Each costs every reader of the entry a step, so a value with more stays in the process.
const MOST_DEPENDENCIES: usize = 1000;

/// A loaded value, with the versions of all its tags and dependencies.
pub(super) struct Placing<'a> {
    pub(super) request: &'a Request,
    pub(super) versions: &'a Versions,
    pub(super) fence: Stamp,
    pub(super) has_lock: bool,
    pub(super) value: &'a AnyValue,
    /// The bytes that it holds, if it is not encoded.
    pub(super) size: Option<usize>,
}

impl Placing<'_> {
    /// The step on the key, and what to keep if the store will not hold the value. `None` if it can
    /// be kept nowhere.
    pub(super) fn place(
        &self,
        mut draft: Draft,
        call: &Call,
        now: StoreTime,
    ) -> Option<(Action, Option<Private>)> {
        let Self { request, versions, fence, has_lock, .. } = *self;
        let (life, occupant) = (draft.life, versions.occupant);
        if self.value.dependencies().is_some_and(|names| names.len() > MOST_DEPENDENCIES)
            && draft.payload.take().is_some()
        {
            refuse(call, "a value is kept only in this process: it has over 1,000 dependencies");
        }
        let is_contest =
            matches!(occupant, Occupant::OtherBuild | Occupant::Placeholder { is_own: false });
        let header = Header {
            fingerprint: request.fingerprint,
            generation: versions.generations.of(request.names()),
            source: if is_contest { Source::Contest } else { Source::Load },
        };
        let set = |bytes| Action::Swap {
            expected: fence.head(),
            change: Change::Set { bytes, life: life.kept },
        };
        let is_beside = !has_lock && occupant != Occupant::None;
        if draft.payload.is_some() && !(is_beside && occupant == Occupant::OtherBuild) {
            return Some((set(draft.seal(now, header, &request.tags, &versions.tags)), None));
        }
        if !call.options.keeps_copies {
            return None;
        }

        let placeholder = || Draft { payload: None, life };
        let (action, stamp) = if is_beside {
            (Action::Get, fence)
        } else {
            let mut bytes = placeholder().seal(now, Header { generation: 0, ..header }, &[], &[]);
            // No write has come between, so the other processes' values under this stamp still count.
            if matches!(occupant, Occupant::Placeholder { .. }) && fence.is(Kind::Value) {
                entry::restamp(&mut bytes, fence);
            }
            let stamp = entry::stamp_of(&bytes);
            (set(bytes), stamp)
        };
        let mut entry = placeholder().seal(now, header, &request.tags, &versions.tags);
        entry::restamp(&mut entry, stamp);
        let value_bytes = self.size.unwrap_or_else(|| (call.options.codec.footprint)(self.value));
        Some((action, Some(Private { entry: Arc::new(entry), value_bytes })))
    }
}

pub(super) fn refuse(call: &Call, reason: &str) {
    let counters = &call.options.counters;
    counters.count(Event::Refused);
    if counters.refusal_log.admits() {
        tracing::warn!(template = counters.template, "{reason}");
    }
}
