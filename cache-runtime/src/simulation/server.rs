//! The simulated Redis: the memory store's keyspace, with tracking and channels for several connections.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::history::{Moment, Recorder, Replacement, Span};
use super::record;
use super::scenario::Defect;
use super::wire::Wire;
use crate::base::random::random;
use crate::base::time::{StoreTime, millis};
use crate::format::generations::ServerId;
use crate::format::notice::{Notice, ProcessId};
use crate::format::raw_key::{RECORD, RawKey};
use crate::format::record::Record;
use crate::format::stamp::{Kind, head_of};
use crate::store::memory::MemoryStore;
use crate::store::{
    self, Action, Change, FilterAction, Listener, MarkAction, Outcome, RecordReply, RecordUpdate,
    Step, Store, Watch, Watches,
};

/// Room for everything, so that keys go only when the scenario drops them.
const BYTES: usize = 64 << 20;

/// What Redis sends to a client.
pub(super) enum Message {
    /// To the oldest request that has had none.
    Reply(Response),
    Push(RawKey),
}

pub(super) enum Response {
    Steps(Vec<Outcome>),
    Record(RecordReply),
    Identity(store::Server),
    Nothing,
}

pub(super) type Client = Arc<Wire<Message>>;

pub(super) struct Server {
    pub(super) keyspace: MemoryStore,
    pub(super) defect: Option<Defect>,
    pub(super) subscribers: Mutex<BTreeMap<ProcessId, Arc<Wire<Vec<u8>>>>>,
    pub(super) identity: Mutex<store::Server>,
    /// The tasks that serve connections, some of which their clients have closed.
    pub(super) connections: Mutex<Vec<AbortHandle>>,
    snapshot: Mutex<Option<(MemoryStore, Moment)>>,
    tracking: Arc<Tracking>,
    recorder: Recorder,
}

/// As in Redis, a push ends the tracking of its key. Expiry pushes nothing, since Redis may be
/// very late with that.
#[derive(Default)]
struct Tracking(Mutex<BTreeMap<RawKey, Vec<Client>>>);

impl Server {
    pub(super) fn new(defect: Option<Defect>, recorder: Recorder) -> Self {
        let tracking = Arc::<Tracking>::default();
        Self {
            keyspace: MemoryStore::new(BYTES, tracking.clone()),
            defect,
            subscribers: Mutex::default(),
            identity: Mutex::new(store::Server {
                id: ServerId(random()),
                was_promoted: Some(false),
                has_record: true,
            }),
            connections: Mutex::default(),
            snapshot: Mutex::default(),
            tracking,
            recorder,
        }
    }

    pub(super) fn update_record(&self, update: &RecordUpdate) -> RecordReply {
        let (key, now) = (RECORD.into(), self.keyspace.now());
        let found = Record::parse(&self.get(&key));
        let before = found.as_ref().map(|record| record.generations.clone());
        let mut record = record::update(found, update, now);
        if before.as_ref() != Some(&record.generations) {
            self.recorder.history().generations.push(self.recorder.now());
        }
        if self.defect == Some(Defect::NoBirthTime) && before.is_none() && now > StoreTime(250) {
            record.born = StoreTime::default();
        }
        self.overwrite(&key, Change::Set { bytes: record.to_bytes(), life: None });

        let subscribers = self.subscribers.lock();
        let body = update.notice.as_ref().filter(|body| !body.is_empty());
        if let Some(notice) = body.map(|body| Notice::whole(record.position, now, body)) {
            subscribers.values().for_each(|subscriber| subscriber.send(notice.clone()));
        }
        if update.notice.is_none() || self.defect == Some(Defect::NoAcks) {
            record.leases.clear();
        }
        RecordReply { record, now, listeners: body.map_or(0, |_| subscribers.len()) }
    }

    /// Keeps an earlier snapshot, if that has not been used.
    pub(super) fn take_snapshot(&self) {
        self.snapshot.lock().get_or_insert_with(|| (self.keyspace.snapshot(), self.recorder.now()));
    }

    /// Every client has been disconnected.
    pub(super) fn replace(&self, is_failover: bool) {
        let to = self.recorder.now();
        self.connections.lock().drain(..).for_each(|task| task.abort());
        let from = self.snapshot.lock().take().map_or(to, |(snapshot, taken)| {
            self.keyspace.restore(snapshot);
            taken
        });
        if self.defect != Some(Defect::NoIdentity) {
            let was_promoted = Some(is_failover);
            *self.identity.lock() =
                store::Server { id: ServerId(random()), was_promoted, has_record: true };
        }
        let replacement = Replacement { lost: Span { from, to }, is_failover };
        self.recorder.history().replacements.push(replacement);
        self.recorder.count(if is_failover { "failover" } else { "restart" }, 1);
    }

    pub(super) fn answer(&self, Step { key, action, track }: Step, client: &Client) -> Outcome {
        let on_mark =
            if let Action::Mark { action, .. } = &action { Some(action.clone()) } else { None };
        // A claim reads before it writes, so its own write ends its tracking. A swap reads last.
        let reads_first = matches!(action, Action::Claim { .. });
        if track && reads_first {
            self.tracking.add(&key, client);
        }
        let outcome = match self.defect {
            Some(defect) => self.apply_with(defect, &key, action),
            None => self.apply(&key, action),
        };
        if track && !reads_first {
            self.tracking.add(&key, client);
        }
        on_mark.inspect(|action| self.record_mark(&key, action, &outcome));
        outcome
    }

    fn record_mark(&self, key: &RawKey, action: &MarkAction, outcome: &Outcome) {
        let (from, mut history) = (self.recorder.now(), self.recorder.history());
        if let MarkAction::Join(_) | MarkAction::Hold(_) = action {
            history.marks.push((key.clone(), from));
        }
        if let (MarkAction::Join(life), Outcome::JoinedAs(_))
        | (MarkAction::Renew(life), Outcome::Applied) = (action, outcome)
        {
            history.extensions.push((key.clone(), Span { from, to: from.plus(millis(*life)) }));
        }
    }

    pub(super) fn drop_key(&self, key: &RawKey) {
        if let Some(kind) = self.kind_at(key) {
            self.overwrite(key, Change::Delete);
            self.recorder.history().dropped_keys.push((key.clone(), self.recorder.now()));
            self.recorder.count(
                match kind {
                    Kind::Lock => "dropped lock",
                    Kind::Mark => "dropped mark",
                    Kind::Value => "dropped value",
                    Kind::Tag => "dropped tag",
                    Kind::Bloom => "dropped filter",
                    Kind::Record => "dropped record",
                },
                1,
            );
        }
    }

    pub(super) fn keys(&self) -> Vec<RawKey> {
        self.keyspace.keys()
    }

    pub(super) fn kind_at(&self, key: &RawKey) -> Option<Kind> {
        Kind::of(&self.get(key))
    }

    fn get(&self, key: &RawKey) -> Vec<u8> {
        if let Outcome::Found(bytes) = self.apply(key, Action::Get) { bytes } else { Vec::new() }
    }

    fn overwrite(&self, key: &RawKey, change: Change) -> Outcome {
        self.apply(key, Action::Swap { expected: head_of(&self.get(key)), change })
    }

    fn apply(&self, key: &RawKey, action: Action) -> Outcome {
        let reply = self.keyspace.run([Step::new(key, action)].into()).now_or_never();
        reply.and_then(|reply| reply.outcomes().next()).expect("the memory store answers at once")
    }

    fn apply_with(&self, defect: Defect, key: &RawKey, action: Action) -> Outcome {
        let is_locked = self.kind_at(key) == Some(Kind::Lock);
        match (defect, action) {
            (Defect::NoFence, Action::Swap { change: Change::Set { bytes, life }, .. })
                if Kind::of(&bytes) == Some(Kind::Value) =>
            {
                self.overwrite(key, Change::Set { bytes, life })
            }
            (Defect::NoOverlapCheck, Action::Version { proposal, life, .. }) => {
                self.apply(key, Action::Version { proposal, life, since: None })
            }
            (Defect::NoKeyVersions, Action::Mark { .. }) if key.starts_with(b"%key:") => {
                Outcome::Applied
            }
            (Defect::NoMark, Action::Mark { .. }) => self.overwrite(key, Change::Delete),
            (Defect::NoSecondEviction, action @ Action::Mark { .. }) => {
                match self.apply(key, action) {
                    Outcome::Rejected => Outcome::Applied,
                    outcome => outcome,
                }
            }
            (Defect::NoLock, Action::Claim { head, life }) if is_locked => {
                self.overwrite(key, Change::Set { bytes: head.to_vec(), life: Some(life) })
            }
            (Defect::NoLockExpiry, Action::Claim { head, .. }) if self.get(key).is_empty() => {
                self.overwrite(key, Change::Set { bytes: head.to_vec(), life: None })
            }
            (Defect::NoRelease, Action::Swap { change: Change::Delete, .. })
            | (Defect::NoFilterInserts, Action::Filter(FilterAction::Insert(_))) => {
                Outcome::Applied
            }
            (Defect::MixedKeys, action @ Action::Claim { .. }) => {
                let mut next = key.to_vec();
                next[key.len() - 1] += 1;
                let next = RawKey::from(next);
                self.apply(
                    if self.kind_at(&next) == Some(Kind::Value) { &next } else { key },
                    action,
                )
            }
            (_, action) => self.apply(key, action),
        }
    }
}

impl Tracking {
    fn add(&self, key: &RawKey, client: &Client) {
        let mut tracking = self.0.lock();
        let clients = tracking.entry(key.clone()).or_default();
        if !clients.iter().any(|other| Arc::ptr_eq(other, client)) {
            clients.push(client.clone());
        }
    }
}

impl Listener for Tracking {
    /// Nobody reads it: a client's watches are made at its own end of the link.
    fn watch(&self, key: &RawKey) -> Arc<Watch> {
        Watches::default().watch(key)
    }

    fn changed(&self, key: &[u8]) {
        for client in self.0.lock().remove(key).unwrap_or_default() {
            client.send(Message::Push(key.into()));
        }
    }

    fn all_changed(&self) {
        let keys: Vec<_> = self.0.lock().keys().cloned().collect();
        for key in keys {
            self.changed(&key);
        }
    }
}
