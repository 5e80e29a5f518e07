//! One key of a read: where it stands, and what it holds.

use std::sync::Arc;

use super::Reader;
use crate::engine::Engine;
use crate::entry::{Stamp, TagVersion};
use crate::flight::{Ending, Landing, Seat};
use crate::key::Member;
use crate::local::{AnyValue, Watch};
use crate::lock::{Lock, Release};
use crate::name::Name;
use crate::time::Instant;
use crate::upkeep::Renewal;

pub(super) struct Slot {
    pub(super) key: Name,
    pub(super) fingerprint: u64,
    pub(super) tags: Box<[Name]>,
    /// Until the filter has been asked; and after, if the id is loaded although it was ruled out.
    pub(super) member: Option<Member>,
    pub(super) state: State,
    pub(super) seat: Option<Seat>,
    /// Set before the step that takes the lock is sent, so that a cancellation frees it.
    pub(super) lock: Option<Lock>,
    pub(super) renewal: Option<Renewal>,
    pub(super) has_waited: bool,
    /// Its turn lets it load although another caller holds the lock, however many lookups it takes.
    pub(super) overtakes: bool,
    /// This process owes an eviction of the key or one of its tags.
    pub(super) distrusts_store: bool,
    pub(super) lost_races: u8,
}

pub(super) enum State {
    /// Needs a turn in its flight.
    Queued,
    Following {
        until: Instant,
    },
    Lookup,
    /// Leads its flight, and waits for another's lock or mark to go.
    Blocked {
        until: Instant,
        watches: Vec<Arc<Watch>>,
    },
    Load(Load),
    Done(AnyValue),
    /// The caller has its value from elsewhere.
    Abandoned,
}

#[derive(Default)]
pub(super) struct Load {
    /// The value is stored if this is still at the key. Without one it is not stored.
    pub(super) fence: Option<Stamp>,
    pub(super) versions: Vec<TagVersion>,
    /// The expired value, if the function has a use for it.
    pub(super) stale: Option<AnyValue>,
}

impl Slot {
    pub(super) fn new(
        key: Name,
        fingerprint: u64,
        tags: Box<[Name]>,
        member: Option<Member>,
    ) -> Self {
        Self {
            key,
            fingerprint,
            tags,
            member,
            state: State::Queued,
            seat: None,
            lock: None,
            renewal: None,
            has_waited: false,
            overtakes: false,
            distrusts_store: false,
            lost_races: 0,
        }
    }

    pub(super) fn load(&self) -> Option<&Load> {
        match &self.state {
            State::Load(load) => Some(load),
            _ => None,
        }
    }

    /// The old value, if this load only refreshes it.
    pub(super) fn refreshed_value(&self, reader: &Reader) -> Option<AnyValue> {
        self.load()?.stale.clone().filter(|_| reader.on_expiry.serves_stale())
    }

    /// Takes `value`, and returns what was here, for another read to finish.
    pub(super) fn hand_over(&mut self, value: AnyValue) -> Self {
        let done = Self {
            state: State::Done(value),
            ..Self::new(self.key.clone(), self.fingerprint, Box::default(), None)
        };
        std::mem::replace(self, done)
    }

    pub(super) fn stop_renewing(&mut self, engine: &Engine) {
        if let Some(renewal) = self.renewal.take() {
            engine.renewals.stop(renewal);
        }
    }

    /// Stops holding the lock, and sends nothing.
    pub(super) fn forget_lock(&mut self, engine: &Engine) -> Option<Lock> {
        self.stop_renewing(engine);
        self.lock.take()
    }

    pub(super) fn unlock(
        &mut self,
        engine: &Engine,
        releases: &mut Vec<(Name, Release)>,
        release: impl FnOnce(Lock) -> Release,
    ) {
        releases.extend(self.forget_lock(engine).map(|lock| (self.key.clone(), release(lock))));
    }

    pub(super) fn leave(&mut self, engine: &Engine, ending: Ending) {
        if let Some(seat) = self.seat.take() {
            engine.flights.leave(&self.key, seat, ending);
        }
    }

    /// Takes a value, and offers it to the followers.
    pub(super) fn land(&mut self, engine: &Engine, landing: Landing) {
        self.state = State::Done(landing.value.clone());
        self.leave(engine, Ending::Landed(landing));
    }
}
