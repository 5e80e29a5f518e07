//! The round trip after the body: change each key under its fence, and tell the waiters.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use smallvec::SmallVec;

use super::call::{Call, Proof, Request, Versions};
use super::copies::{self, Private};
use super::key_state::{Fence, LoadingKey, Purpose};
use super::load::Loaded;
use super::placement::Placing;
use crate::base::time::{Instant, StoreTime, millis};
use crate::format::raw_key::RawKey;
use crate::format::stamp::Stamp;
use crate::local::AnyValue;
use crate::protocol::background::LockGuard;
use crate::protocol::fleet::ReadsRecord;
use crate::protocol::flight::{FlightGuard, SharedResult};
use crate::protocol::tags::{self, Tags};
use crate::stats::Event;
use crate::store::{Answer, Change, Outcome, Reply, Since, Step, Steps};

/// A write that began longer than this before a load has most likely ended before it too.
const USUAL_WRITE: Duration = Duration::from_secs(3);
/// Twice this is less than the age of a version that a reader has made.
const MOST_RECENTLY: Duration = Duration::from_secs(20);

pub(super) struct PendingStore {
    keys: SmallVec<[PendingKey; 1]>,
    /// One for each of `keys`.
    steps: Steps,
    tag_extensions: Vec<Step>,
    /// The keys' tags, which are read again after the stores.
    tags: Tags,
    /// The keys that wait for [`Self::fill_unversioned`].
    unversioned: Vec<(LoadingKey, Loaded)>,
    load_began: Since,
    call: Arc<Call>,
}

struct PendingKey {
    /// With the value's dependencies among its tags.
    request: Request,
    /// The fence.
    stamp: Stamp,
    lock: Option<LockGuard>,
    flight: Option<FlightGuard>,
    versions: Versions,
    value: AnyValue,
    origin: Origin,
}

enum Origin {
    /// It is fresh for so long, which is zero if it is not being stored.
    Loaded {
        fresh: Duration,
        private: Option<Private>,
    },
    /// It is not being stored, and a write on what it depends on would not show.
    Unchecked,
    Expired,
}

impl PendingStore {
    pub(super) fn new(call: &Arc<Call>, load_began: Since) -> Self {
        Self {
            keys: SmallVec::new(),
            steps: Steps::new(),
            tag_extensions: Vec::new(),
            tags: Tags::default(),
            unversioned: Vec::new(),
            load_began,
            call: call.clone(),
        }
    }

    pub(super) fn fill(&mut self, key: LoadingKey, loaded: Loaded) {
        if unexpected(&key, &loaded).next().is_some() {
            self.unversioned.push((key, loaded));
        } else {
            self.fill_versioned(key, loaded, &Tags::default());
        }
    }

    /// One round trip, if the body has named dependencies whose versions were not read before it.
    /// A write that overlapped the load may have changed what it read, so such a tag gets no version.
    pub(super) async fn fill_unversioned(&mut self) {
        let keys = std::mem::take(&mut self.unversioned);
        let lives = keys.iter().filter_map(|(_, loaded)| loaded.draft.as_ref());
        let Some(life) = lives.map(|draft| tags::life_for(draft.life)).max() else { return };
        let mut late = Tags::new(keys.iter().flat_map(|(key, loaded)| unexpected(key, loaded)));
        let engine = &self.call.engine;
        Box::pin(late.establish_since(self.load_began, life, &*engine.store)).await;

        // Redis may drop the version that a write has left, as it may any key. The notices still tell.
        let recently = (self.load_began.instant.elapsed() + USUAL_WRITE).min(MOST_RECENTLY);
        if let Some((history, since)) =
            engine.fleet.history().zip(Instant::now().checked_sub(recently))
        {
            let before = StoreTime(engine.store.now().0.saturating_sub(millis(2 * MOST_RECENTLY)));
            history.lock().keys_since(since).for_each(|name| late.doubt_unwritten(name, before));
        }
        for (key, loaded) in keys {
            self.fill_versioned(key, loaded, &late);
        }
    }

    /// The caller's next call would load again if it came before the private value is kept.
    pub(super) fn has_private_value(&self) -> bool {
        self.keys.iter().any(|key| matches!(key.origin, Origin::Loaded { private: Some(_), .. }))
    }

    fn fill_versioned(
        &mut self,
        LoadingKey { mut request, fence, purpose, .. }: LoadingKey,
        Loaded { value, draft, size, .. }: Loaded,
        late: &Tags,
    ) {
        let flight = match purpose {
            Purpose::Answer { flight, .. } => Some(flight),
            Purpose::Refresh { .. } => None,
        };
        let Fence::Stamp { stamp, mut versions, lock } = fence else {
            return self.publish_unconfirmed(flight, value);
        };
        let now = self.call.engine.store.now();
        let is_versioned = add_dependencies(&mut request, &mut versions, &value, late)
            && !versions.generations.is_off(request.names(), now);
        let placed = draft.filter(|_| is_versioned).and_then(|draft| {
            let (life, has_lock) = (draft.life, lock.is_some());
            let placing = Placing {
                request: &request,
                versions: &versions,
                fence: stamp,
                has_lock,
                value: &value,
                size,
            };
            Some((life, placing.place(draft, &self.call, now)?))
        });
        let (step, origin) = match placed {
            Some((life, (action, private))) => {
                self.tag_extensions.extend(tags::extensions(
                    &request.tags,
                    &versions.tags,
                    life,
                    now,
                ));
                self.call.engine.expiries.note(&request.key, now.after(life.fresh));
                let step = Step::new(&request.key, action).tracked(self.call.options.keeps_copies);
                (step, Origin::Loaded { fresh: life.fresh, private })
            }
            // An old value goes too: the body no longer gives it.
            None if lock.is_some() => {
                let unstored = Origin::Loaded { fresh: Duration::ZERO, private: None };
                let origin = if is_versioned { unstored } else { Origin::Unchecked };
                (Step::swap(&request.key, stamp.head(), Change::Delete), origin)
            }
            None => return self.publish_unconfirmed(flight, value),
        };
        self.steps.push(step);
        self.keys.push(PendingKey { request, stamp, lock, flight, versions, value, origin });
    }

    fn publish_unconfirmed(&self, flight: Option<FlightGuard>, value: AnyValue) {
        if let Some(flight) = flight {
            flight.publish(self.unconfirmed(value));
        }
    }

    /// Frees the lock and leaves the expired value. Gives the key back if it has none.
    pub(super) fn keep_stale(&mut self, key: LoadingKey) -> Result<(), Box<LoadingKey>> {
        let LoadingKey {
            mut request,
            fence: Fence::Stamp { stamp, mut versions, lock },
            purpose: Purpose::Answer { flight, stale: Some(value) },
            ..
        } = key
        else {
            return Err(Box::new(key));
        };
        // The expired value was judged by these versions, so it has them all.
        add_dependencies(&mut request, &mut versions, &value, &Tags::default());
        // Without the lock, a patch that changes nothing asks whether the value is there.
        let probe = || {
            Step::swap(&request.key, stamp.head(), Change::Patch { head: stamp.head(), life: None })
        };
        self.steps.push(lock.as_ref().map_or_else(probe, |guard| guard.lock.release(&request.key)));
        let (flight, origin) = (Some(flight), Origin::Expired);
        self.keys.push(PendingKey { request, stamp, lock, flight, versions, value, origin });
        Ok(())
    }

    /// Returns the expired value that the store turned out still to hold, if any.
    pub(super) async fn send(mut self) -> Option<AnyValue> {
        if self.keys.is_empty() {
            return None;
        }
        let (steps, reads_record) = self.take_steps();
        let reply = self.call.engine.store.run(steps).await;
        self.confirm(reply, reads_record)
    }

    /// Returns once the steps have left the process. A task of the cache deals with the reply.
    pub(super) async fn send_unawaited(mut self) {
        if self.keys.is_empty() {
            return;
        }
        let ((steps, reads_record), engine) = (self.take_steps(), self.call.engine.clone());
        let (sent, mut reply) = engine.store.submit(steps);
        sent.await;
        if let Some(reply) = (&mut reply).now_or_never() {
            self.confirm(reply, reads_record);
        } else if let Some(runtime) = engine.store.runtime() {
            // A caller that comes now does better to ask the store, behind these steps.
            self.keys.iter_mut().for_each(|key| _ = key.flight.take_if(|flight| flight.is_alone()));
            engine.tasks.spawn_store(
                &runtime,
                reply.map(move |reply| _ = self.confirm(reply, reads_record)),
            );
        }
    }

    fn take_steps(&mut self) -> (Steps, ReadsRecord) {
        let (mut steps, mut extensions) =
            (std::mem::take(&mut self.steps), std::mem::take(&mut self.tag_extensions));
        let track = steps.iter().any(|step| step.track);
        extensions.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        extensions.dedup_by(|a, b| a.key == b.key);
        self.tags = Tags::new(self.keys.iter().flat_map(|key| &key.request.tags));
        steps.extend(extensions.into_iter().chain(self.tags.reads(track)));
        let reads_record = self.call.engine.fleet.add_record_step(&mut steps);
        (steps, reads_record)
    }

    fn confirm(mut self, mut reply: Reply, reads_record: ReadsRecord) -> Option<AnyValue> {
        let generations = self.call.engine.fleet.generations_for(&mut reply, reads_record);
        let Reply { mut answers, sent, has_pushes, .. } = reply;
        let mut tags = std::mem::take(&mut self.tags);
        tags.read(answers.drain(answers.len() - tags.len()..), self.call.engine.store.now());
        let proof =
            Proof { sent, has_pushes, generations, tags, now: self.call.engine.store.now() };
        let keys = std::mem::take(&mut self.keys).into_iter().zip(answers);
        keys.fold(None, |stale, (key, answer)| self.confirm_key(key, answer, &proof).or(stale))
    }

    fn confirm_key(&self, key: PendingKey, answer: Answer, proof: &Proof) -> Option<AnyValue> {
        let PendingKey { request, stamp, lock, flight, versions, value, origin } = key;
        let options = &self.call.options;
        if let Outcome::Failed(_) = answer.outcome {
            options.counters.count(Event::Error);
            drop(lock);
        } else if let Some(lock) = lock {
            lock.forget();
        }
        let was_fenced = match &answer.outcome {
            Outcome::Found(bytes) => bytes.starts_with(&stamp.0),
            outcome => *outcome == Outcome::Applied,
        };
        let was_not_evicted = was_fenced
            && proof.versions(&request).is_ok_and(|now| {
                let generation = |of: &Versions| of.generations.of(request.names());
                generation(&now) == generation(&versions)
                    && versions.tags.iter().zip(now.tags).all(|(then, now)| then.id() == now.id())
            });
        let asked = (&*self.call, &request);
        let (result, stale) = match (origin, was_not_evicted) {
            (Origin::Loaded { fresh, private }, true) => {
                let result = proof.result(asked, value, false, fresh, answer.watch);
                copies::keep(&self.call, &request, &result, private);
                // Under `refresh(..)` a caller wants a load that began after it did.
                (if options.is_forced { self.unconfirmed(result.value) } else { result }, None)
            }
            // The reply may only have come without a lease. The next read judges the value as it
            // would one in the store, and need not load it again.
            (Origin::Loaded { private: private @ Some(_), .. }, false) if was_fenced => {
                let result = self.unconfirmed(value);
                copies::keep(&self.call, &request, &result, private);
                (result, None)
            }
            (Origin::Loaded { .. }, false) | (Origin::Unchecked, _) => {
                (self.unconfirmed(value), None)
            }
            (Origin::Expired, true) => {
                options.counters.count(Event::StaleHit);
                (proof.result(asked, value.clone(), true, Duration::ZERO, None), Some(value))
            }
            (Origin::Expired, false) => {
                flight?.fail(None);
                return None;
            }
        };
        if let Some(flight) = flight {
            flight.publish(result);
        }
        stale
    }

    /// A value that the store has not confirmed suits only the calls that began before its load.
    fn unconfirmed(&self, value: AnyValue) -> SharedResult {
        SharedResult { value, is_stale: false, good_before: self.load_began.instant, watched: None }
    }
}

/// The dependencies of a value that is to be stored, whose versions were not read before its load.
fn unexpected<'a>(key: &'a LoadingKey, loaded: &'a Loaded) -> impl Iterator<Item = &'a RawKey> {
    let versions = match (&key.fence, &loaded.draft) {
        (Fence::Stamp { versions, .. }, Some(_)) => Some(versions),
        _ => None,
    };
    versions.into_iter().flat_map(|versions| {
        let names = loaded.value.dependencies().unwrap_or_default().iter();
        names.filter(|name| !key.request.tags.contains(name) && versions.expected(name).is_none())
    })
}

/// Makes a value's dependencies further tags of its request. Returns false, and changes nothing, if
/// one has no version.
fn add_dependencies(
    request: &mut Request,
    versions: &mut Versions,
    value: &AnyValue,
    late: &Tags,
) -> bool {
    let Some(dependencies) = value.dependencies() else { return false };
    let Cow::Owned(extended) = request.depending_on(dependencies) else { return true };
    let further = extended.tags[request.tags.len()..].iter();
    let further = further.map(|name| versions.expected(name).or_else(|| late.version(name).ok()));
    let Some(further) = further.collect::<Option<Vec<_>>>() else { return false };
    versions.tags.extend(further);
    *request = extended;
    true
}
