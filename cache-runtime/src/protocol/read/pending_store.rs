//! The round trip after the body: change each key under its fence, and tell the waiters.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use smallvec::SmallVec;

use super::call::{Call, Proof, Request, Versions};
use super::copies;
use super::key_state::{Fence, LoadingKey, Purpose};
use super::load::Loaded;
use crate::base::time::Instant;
use crate::format::entry::Header;
use crate::local::AnyValue;
use crate::protocol::background::LockGuard;
use crate::protocol::fleet::ReadsRecord;
use crate::protocol::flight::{FlightGuard, SharedResult};
use crate::protocol::tags::{self, Tags};
use crate::stats::Event;
use crate::store::{Answer, Change, Outcome, Reply, Step, Steps};

pub(super) struct PendingStore {
    keys: SmallVec<[PendingKey; 1]>,
    /// One for each of `keys`.
    steps: Steps,
    tag_extensions: Vec<Step>,
    /// The keys' tags, which are read again after the stores.
    tags: Tags,
    load_began: Instant,
    call: Arc<Call>,
}

struct PendingKey {
    request: Request,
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
    },
    Expired,
}

impl PendingStore {
    pub(super) fn new(call: &Arc<Call>, load_began: Instant) -> Self {
        Self {
            keys: SmallVec::new(),
            steps: Steps::new(),
            tag_extensions: Vec::new(),
            tags: Tags::default(),
            load_began,
            call: call.clone(),
        }
    }

    pub(super) fn fill(
        &mut self,
        LoadingKey { request, fence, purpose }: LoadingKey,
        Loaded { value, draft }: Loaded,
    ) {
        let flight = match purpose {
            Purpose::Answer { flight, .. } => Some(flight),
            Purpose::Refresh { .. } => None,
        };
        let now = self.call.engine.store.now();
        let fresh = draft.as_ref().map_or(Duration::ZERO, |draft| draft.life.fresh);
        let (stamp, versions, lock, change) = match (fence, draft) {
            (Fence::Stamp { stamp, versions, lock }, Some(draft)) => {
                self.tag_extensions.extend(tags::extensions(
                    &request.tags,
                    &versions.tags,
                    draft.life,
                    now,
                ));
                let life = draft.life.kept;
                let generation = versions.generations.of(request.names());
                let header = Header { fingerprint: request.fingerprint, generation };
                let bytes = draft.seal(now, header, &request.tags, &versions.tags);
                (stamp, versions, lock, Change::Set { bytes, life })
            }
            // An old value goes too: the body no longer gives it.
            (Fence::Stamp { stamp, versions, lock: lock @ Some(_) }, None) => {
                (stamp, versions, lock, Change::Delete)
            }
            _ => {
                if let Some(flight) = flight {
                    flight.publish(self.unconfirmed(value));
                }
                return;
            }
        };
        let track = self.call.options.keeps_copies && !fresh.is_zero();
        self.steps.push(Step::swap(&request.key, stamp.head(), change).tracked(track));
        self.keys.push(PendingKey {
            request,
            lock,
            flight,
            versions,
            value,
            origin: Origin::Loaded { fresh },
        });
    }

    /// Frees the lock and leaves the expired value. Gives the key back if it has none.
    pub(super) fn keep_stale(&mut self, key: LoadingKey) -> Result<(), Box<LoadingKey>> {
        let LoadingKey {
            request,
            fence: Fence::Stamp { stamp, versions, lock },
            purpose: Purpose::Answer { flight, stale: Some(value) },
        } = key
        else {
            return Err(Box::new(key));
        };
        // Without the lock, a patch that changes nothing asks whether the value is there.
        let probe = || {
            Step::swap(&request.key, stamp.head(), Change::Patch { head: stamp.head(), life: None })
        };
        self.steps.push(lock.as_ref().map_or_else(probe, |guard| guard.lock.release(&request.key)));
        let (flight, origin) = (Some(flight), Origin::Expired);
        self.keys.push(PendingKey { request, lock, flight, versions, value, origin });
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
        let mut reply = engine.store.submit(steps).await;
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
        tags.read(answers.drain(answers.len() - tags.len()..));
        let proof =
            Proof { sent, has_pushes, generations, tags, now: self.call.engine.store.now() };
        let keys = std::mem::take(&mut self.keys).into_iter().zip(answers);
        keys.fold(None, |stale, (key, answer)| self.confirm_key(key, answer, &proof).or(stale))
    }

    fn confirm_key(&self, key: PendingKey, answer: Answer, proof: &Proof) -> Option<AnyValue> {
        let PendingKey { request, lock, flight, versions, value, origin } = key;
        let options = &self.call.options;
        if let Outcome::Failed(_) = answer.outcome {
            options.counters.count(Event::Error);
            drop(lock);
        } else if let Some(lock) = lock {
            lock.forget();
        }
        let was_not_evicted = answer.outcome == Outcome::Applied
            && proof.versions(&request).is_ok_and(|now| {
                let generation = |of: &Versions| of.generations.of(request.names());
                generation(&now) == generation(&versions)
                    && versions.tags.iter().zip(now.tags).all(|(then, now)| then.stamp == now.stamp)
            });
        let asked = (&*self.call, &request);
        let (result, stale) = match (origin, was_not_evicted) {
            (Origin::Loaded { fresh }, true) => {
                let result = proof.result(asked, value, false, fresh, answer.watch);
                copies::keep(&self.call, &request, &result);
                // Under `refresh(..)` a caller wants a load that began after it did.
                (if options.is_forced { self.unconfirmed(result.value) } else { result }, None)
            }
            (Origin::Loaded { .. }, false) => (self.unconfirmed(value), None),
            (Origin::Expired, true) => {
                options.counters.count(Event::StaleHit);
                (proof.result(asked, value.clone(), true, Duration::ZERO, None), Some(value))
            }
            (Origin::Expired, false) => {
                flight?.fail();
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
        SharedResult { value, is_stale: false, good_before: self.load_began, watched: None }
    }
}
