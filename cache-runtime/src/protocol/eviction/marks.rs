//! Every eviction: mark the keys, post a notice, let the write commit, release the marks.
//!
//! While a key is marked nothing can be stored there, so a crash between the commit and the release
//! leaves nothing stale.

use std::sync::Arc;
use std::time::Duration;

use super::{FilterUpdate, Target};
use crate::base::store_error::StoreErrorKind;
use crate::base::time::Instant;
use crate::format::generations::{Generations, Selection};
use crate::format::notice::{Name, Names};
use crate::format::raw_key::{self, RawKey, Versioned};
use crate::format::stamp::{Kind, Stamp};
use crate::local::Local;
use crate::protocol::background::{Held, Renewal, Renewals};
use crate::protocol::fleet::{Acks, Fleet};
use crate::protocol::flight::Flights;
use crate::store::{Listener, MarkAction, Outcome, Reply, Step, Steps, Store, StoreError};

/// The marks of a hung write are renewed for no longer than this.
const RENEWAL_LIMIT: Duration = Duration::from_mins(1);

/// The parts of a cache that an eviction touches.
pub(crate) struct Marker {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) local: Arc<Local>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) flights: Arc<Flights>,
    pub(crate) renewals: Arc<Renewals>,
    pub(crate) lock_ttl: Duration,
    pub(crate) replica_lag: Duration,
}

/// One writer's marks and filter updates. If it is dropped, its commit may be still to come, so it
/// leaves the keys marked for `lock_ttl`.
pub(crate) struct Marks {
    marker: Arc<Marker>,
    keys: Vec<MarkedKey>,
    updates: Vec<FilterUpdate>,
    /// Those of `updates` that the store has not confirmed.
    unconfirmed_updates: Vec<FilterUpdate>,
    /// Those of `updates` that no notice has named.
    unannounced_updates: Vec<FilterUpdate>,
    /// They are cleared at the release, and then held until the time beside them.
    clears: Vec<(Selection, Option<Instant>)>,
    error: Option<StoreError>,
}

struct MarkedKey {
    key: RawKey,
    hold_until: Option<Instant>,
    state: KeyState,
    /// To the latest notice that named it.
    acks: Option<Acks>,
}

enum KeyState {
    Unmarked,
    /// The join was sent, and may or may not have happened.
    Unconfirmed {
        token: Stamp,
    },
    Marked {
        token: Stamp,
        _renewal: Renewal,
    },
}

/// A value to leave in place of one of the marks.
pub(crate) struct Put {
    pub(crate) key: RawKey,
    pub(crate) bytes: Vec<u8>,
    pub(crate) life: Option<Duration>,
    pub(crate) tag_extensions: Vec<Step>,
}

/// How a release went.
#[derive(Default)]
pub(crate) struct Released {
    pub(crate) unconfirmed: Vec<Target>,
    pub(crate) error: Option<StoreError>,
    /// Some key was released while another may have held an old value, from which it could be refilled.
    pub(crate) is_partial: bool,
}

impl Marks {
    pub(crate) fn new(marker: &Arc<Marker>) -> Self {
        Self {
            marker: marker.clone(),
            keys: Vec::new(),
            updates: Vec::new(),
            unconfirmed_updates: Vec::new(),
            unannounced_updates: Vec::new(),
            clears: Vec::new(),
            error: None,
        }
    }

    /// Evicts what no running write stands behind. Keys stay marked until the time beside them.
    pub(crate) async fn evict(
        marker: &Arc<Marker>,
        targets: impl IntoIterator<Item = (Target, Option<Instant>)>,
    ) -> Released {
        let mut marks = Self::new(marker);
        for (target, hold_until) in targets {
            marks.add(target, hold_until);
        }
        marks.place().await;
        marks.release(None).await
    }

    pub(crate) fn add(&mut self, target: Target, hold_until: Option<Instant>) {
        match target {
            Target::Key(key) => {
                // The values that are built on an entry are evicted by its version.
                let is_entry = raw_key::versioned(&key).is_none();
                let version = is_entry.then(|| Versioned::Key(&key).raw_key());
                let unmarked =
                    |key| MarkedKey { key, hold_until, state: KeyState::Unmarked, acks: None };
                self.keys.extend([key].into_iter().chain(version).map(unmarked));
            }
            Target::Filter(update) => {
                self.updates.push(update.clone());
                self.unannounced_updates.push(update.clone());
                self.unconfirmed_updates.push(update);
            }
            Target::Clear(selection) => self.clears.push((selection, hold_until)),
        }
    }

    /// Makes another writer's marks this one's.
    pub(crate) fn absorb(&mut self, mut other: Self) {
        self.keys.append(&mut other.keys);
        self.updates.append(&mut other.updates);
        self.unconfirmed_updates.append(&mut other.unconfirmed_updates);
        self.unannounced_updates.append(&mut other.unannounced_updates);
        self.clears.append(&mut other.clears);
    }

    /// Has the release leave every key marked until then.
    pub(crate) fn hold_until(&mut self, until: Instant) {
        for key in &mut self.keys {
            key.hold_until = Some(until);
        }
    }

    pub(crate) fn marked(&self) -> impl Iterator<Item = &RawKey> {
        self.keys.iter().filter(|key| key.is_marked()).map(|key| &key.key)
    }

    pub(crate) fn unconfirmed(&self) -> Vec<Target> {
        let keys = self.keys.iter().filter(|key| !key.is_marked());
        let updates = self.unconfirmed_updates.iter().cloned().map(Target::Filter);
        let clears = self.clears.iter().map(|(selection, _)| Target::Clear(selection.clone()));
        targets_of(keys).chain(updates).chain(clears).collect()
    }

    /// Marks the keys and updates the filters, so that a crash after the commit hides no row either.
    pub(crate) async fn place_before_commit(&mut self) -> Result<(), StoreError> {
        let updates = self.unconfirmed_updates.clone();
        self.place_with(&updates).await;
        self.error.clone().map_or(Ok(()), Err)
    }

    /// Marks the keys that are not marked yet.
    pub(crate) async fn place(&mut self) {
        self.place_with(&[]).await;
    }

    /// Waits until no process serves a local copy from before the marks.
    pub(crate) async fn await_acks(&self) {
        for acks in self.keys.iter().filter_map(|key| key.acks.as_ref()) {
            if acks.peek().is_none() {
                _ = acks.clone().await;
            }
        }
    }

    /// Ends the write, whose keys have been placed. Filters are updated again, for a rebuild that
    /// began after the first update and read the table before the commit.
    pub(crate) async fn release(mut self, put: Option<Put>) -> Released {
        // D is built on A. If A's version were released before the acks, a reader could refill D
        // from a local copy of the old A, and store it under the new version.
        self.await_acks().await;
        let updates = std::mem::take(&mut self.updates);
        let mut outcomes = self.leave(put, &updates).await;
        // Redis dropped A's mark, and a reader stored the old A. The release has just freed D, which
        // another reader may refill from that A. So every key is evicted again, and not only A.
        if outcomes.contains(&Some(Outcome::Rejected)) && self.error.is_none() {
            self.place().await;
            self.await_acks().await;
            outcomes = self.leave(None, &[]).await;
        }

        let is_evicted = |(key, outcome): &(&MarkedKey, &Option<Outcome>)| match outcome {
            _ if key.notice_error().is_some() => false,
            Some(Outcome::Applied) => true,
            // Lost twice, but the second mark came after the commit, so it has done its work.
            Some(Outcome::Rejected) => self.error.is_none(),
            _ => false,
        };
        let (evicted, left): (Vec<_>, Vec<_>) =
            self.keys.iter().zip(&outcomes).partition(is_evicted);
        let keys = targets_of(left.iter().map(|(key, _)| *key));
        let updates = self.unconfirmed_updates.iter().cloned().map(Target::Filter);
        let mut unconfirmed: Vec<_> = keys.chain(updates).collect();
        let has_missed = outcomes.iter().any(|outcome| *outcome != Some(Outcome::Applied));
        let is_partial = has_missed && outcomes.len() > 1 && !evicted.is_empty();
        let mut error =
            self.error.take().or_else(|| self.keys.iter().find_map(MarkedKey::notice_error));
        self.keys.clear();
        if let Err(cause) = self.clear().await {
            error = Some(cause);
            unconfirmed
                .extend(self.clears.drain(..).map(|(selection, _)| Target::Clear(selection)));
        }
        Released { unconfirmed, error, is_partial }
    }

    async fn clear(&self) -> Result<(), StoreError> {
        if self.clears.is_empty() {
            return Ok(());
        }
        let Marker { fleet, store, replica_lag, .. } = &*self.marker;
        let clear_all = |generations: &mut Generations| {
            for (selection, hold_until) in &self.clears {
                let hold = hold_for(*hold_until, *replica_lag);
                generations
                    .clear(selection, hold.map(|hold| store.now().after(hold)).unwrap_or_default());
            }
        };
        Box::pin(fleet.change(clear_all)).await
    }

    /// Ends the write without waiting for the store.
    pub(crate) fn release_unawaited(mut self) {
        self.send_last_steps();
    }

    fn send_last_steps(&mut self) {
        let lag = self.marker.replica_lag;
        let leave = |key: &MarkedKey| {
            key.leave_step(key.token().unwrap_or_else(|| Stamp::new(Kind::Mark)), lag)
        };
        let updates = FilterUpdate::steps(&self.updates).map(|(_, step)| step);
        self.marker.store.send(self.keys.iter().map(leave).chain(updates).collect());
        self.keys.clear();
        self.updates.clear();
    }

    async fn place_with(&mut self, updates: &[FilterUpdate]) {
        let (marker, new_token) = (self.marker.clone(), Stamp::new(Kind::Mark));
        let join = |key: &mut MarkedKey| {
            let token = key.token().unwrap_or(new_token);
            key.state = KeyState::Unconfirmed { token };
            Step::mark(&key.key, token, MarkAction::Join(marker.lock_ttl))
        };
        let joins = self.keys.iter_mut().filter(|key| !key.is_marked()).map(join).collect();
        self.error = None;
        let names = self.unannounced();
        let (steps, groups) = with_updates(joins, updates);
        // The notice must follow the marks, or a holder that has dropped its copy could read the old
        // value again. It is posted whether or not they are placed.
        let (sent, reply) = marker.store.submit(steps);
        let mut acks = names.clone().map(|names| marker.fleet.post_behind(sent, names));
        let reply = reply.await;
        if reply.was_resent {
            acks = names.map(|names| marker.fleet.post(names));
        }
        let outcomes = self.take_reply(reply, groups);
        for (key, outcome) in self.keys.iter_mut().filter(|key| !key.is_marked()).zip(outcomes) {
            key.acks.clone_from(&acks);
            let token = match outcome {
                Outcome::Applied => key.token(),
                Outcome::JoinedAs(token) => Some(token),
                // This join did not happen, so there is no token to withdraw at the end.
                Outcome::Failed(error)
                    if error.kind() == StoreErrorKind::PermissionDenied
                        && key.token() == Some(new_token) =>
                {
                    key.state = KeyState::Unmarked;
                    None
                }
                _ => None,
            };
            if let Some(token) = token {
                let renewal =
                    marker.renewals.start(&key.key, Held::Mark { writer: token }, RENEWAL_LIMIT);
                key.state = KeyState::Marked { token, _renewal: renewal };
            }
            // A process does not apply its own notices.
            marker.local.changed(&key.key);
            marker.flights.clear_leaders(&key.key);
        }
    }

    /// What the next notice must name, if anything.
    fn unannounced(&mut self) -> Option<Names> {
        let updates = std::mem::take(&mut self.unannounced_updates);
        let keys = self.keys.iter().filter(|key| !key.is_marked()).map(|key| Name::Key(&key.key));
        let names = keys.chain(updates.iter().map(FilterUpdate::name)).collect();
        Some(names).filter(|names| *names != Names::default())
    }

    /// Returns each key's outcome, or `None` if it was not marked.
    async fn leave(
        &mut self,
        mut put: Option<Put>,
        updates: &[FilterUpdate],
    ) -> Vec<Option<Outcome>> {
        let lag = self.marker.replica_lag;
        // Within the lag the mark must stay, or a reader could replace the value with an old one.
        put.take_if(|_| !lag.is_zero());
        let extensions = put.as_mut().map(|put| std::mem::take(&mut put.tag_extensions));
        let leave = |key: &MarkedKey| {
            let token = key.token().filter(|_| key.is_marked())?;
            Some(match put.take_if(|put| put.key == key.key) {
                Some(Put { bytes, life, .. }) => {
                    Step::mark(&key.key, token, MarkAction::Put { bytes, life })
                }
                None => key.leave_step(token, lag),
            })
        };
        let steps = self.keys.iter().filter_map(leave).chain(extensions.into_iter().flatten());
        let (steps, groups) = with_updates(steps.collect(), updates);
        let reply = self.marker.store.run(steps).await;
        let mut outcomes = self.take_reply(reply, groups).into_iter();

        // A token is never used again. A put that timed out can still reach Redis after the retry
        // queue has marked the key anew. Under the same token it would take that mark for its own,
        // and store an old value. So the old token is only asked to leave.
        let mut leftovers = Vec::new();
        let outcome = |key: &mut MarkedKey| {
            let outcome = key.is_marked().then(|| outcomes.next()).flatten();
            if let (None | Some(Outcome::Failed(_)), Some(token)) = (&outcome, key.token()) {
                leftovers.push(Step::mark(&key.key, token, MarkAction::Leave));
            }
            key.state = KeyState::Unmarked;
            outcome
        };
        let outcomes = self.keys.iter_mut().map(outcome).collect();
        if !leftovers.is_empty() {
            self.marker.renewals.release_later(leftovers);
        }
        outcomes
    }

    /// Returns the outcomes of the steps that came before those of `groups`.
    fn take_reply(&mut self, reply: Reply, groups: Vec<&[FilterUpdate]>) -> Vec<Outcome> {
        self.error = reply.error().or(self.error.take());
        let mut outcomes: Vec<_> = reply.outcomes().collect();
        if !groups.is_empty() {
            let of_updates = outcomes.drain(outcomes.len() - groups.len()..);
            let failed = groups.into_iter().zip(of_updates);
            let failed = failed.filter(|(_, outcome)| *outcome != Outcome::Applied);
            self.unconfirmed_updates = failed.flat_map(|(group, _)| group).cloned().collect();
        }
        outcomes
    }
}

impl Drop for Marks {
    fn drop(&mut self) {
        if !(self.keys.is_empty() && self.updates.is_empty()) {
            self.hold_until(Instant::now() + self.marker.lock_ttl);
            self.send_last_steps();
        }
    }
}

impl MarkedKey {
    fn is_marked(&self) -> bool {
        matches!(self.state, KeyState::Marked { .. })
    }

    fn token(&self) -> Option<Stamp> {
        match self.state {
            KeyState::Unmarked => None,
            KeyState::Unconfirmed { token } | KeyState::Marked { token, .. } => Some(token),
        }
    }

    fn notice_error(&self) -> Option<StoreError> {
        self.acks.as_ref()?.peek()?.clone().err()
    }

    fn leave_step(&self, token: Stamp, lag: Duration) -> Step {
        let hold = hold_for(self.hold_until, lag);
        Step::mark(&self.key, token, hold.map_or(MarkAction::Leave, MarkAction::Hold))
    }
}

/// Appends a step for each group of updates.
fn with_updates(mut steps: Steps, updates: &[FilterUpdate]) -> (Steps, Vec<&[FilterUpdate]>) {
    let (groups, update_steps): (_, Vec<_>) = FilterUpdate::steps(updates).unzip();
    steps.extend(update_steps);
    (steps, groups)
}

/// An entry and its version, which stand side by side, are one target.
fn targets_of<'a>(keys: impl Iterator<Item = &'a MarkedKey>) -> impl Iterator<Item = Target> {
    let mut keys: Vec<_> = keys.map(|key| raw_key::evicted_as(&key.key)).collect();
    keys.dedup();
    keys.into_iter().map(Target::Key)
}

/// How long from now nothing may be stored: until the commit is due, and has reached the replicas.
fn hold_for(commit_due: Option<Instant>, replica_lag: Duration) -> Option<Duration> {
    let until_commit = commit_due.map(|due| due.saturating_duration_since(Instant::now()));
    Some(until_commit.unwrap_or_default() + replica_lag).filter(|hold| !hold.is_zero())
}
