//! The store's steps inside one process.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::unsync::Cache;

use super::{Action, Answer, BloomStep, Change, MarkStep, Op, Outcome, Reply, Steps};
use crate::bloom::Layout;
use crate::entry::{Kind, Stamp};
use crate::local::Local;
use crate::name::{self, Name};
use crate::time::{Instant, StoreTime};

const RECORD_OVERHEAD: usize = 200;

pub(crate) struct MemoryStore {
    records: Mutex<Cache<Name, Record, ByBytes>>,
    local: Arc<Local>,
    opened: Instant,
}

struct Record {
    bytes: Vec<u8>,
    expires: StoreTime,
    mark: Mark,
}

#[derive(Default)]
struct Mark {
    writers: Vec<(Stamp, StoreTime)>,
    was_shared: bool,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Name, Record> for ByBytes {
    fn weight(&self, key: &Name, record: &Record) -> u64 {
        (RECORD_OVERHEAD + key.len() + record.bytes.capacity()) as u64
    }
}

impl MemoryStore {
    pub(crate) fn new(bytes: usize, local: Arc<Local>) -> Self {
        let records = Cache::with_weighter(bytes as u64, ByBytes);
        Self { records: Mutex::new(records), local, opened: Instant::now() }
    }

    pub(super) fn now(&self) -> StoreTime {
        StoreTime(u64::try_from(self.opened.elapsed().as_millis()).unwrap_or(u64::MAX))
    }

    pub(super) fn keys(&self) -> Vec<Name> {
        self.records.lock().iter().map(|(key, _)| key.clone()).collect()
    }

    pub(super) fn run(&self, ops: Steps) -> Reply {
        let sent = Instant::now();
        let answer = |op: Op| {
            let mut records = self.records.lock();
            let mut keyspace =
                Keyspace { records: &mut records, local: &self.local, now: self.now() };
            let outcome = keyspace.apply(&op.key, op.action);
            // Still under the lock, so no change falls between the step and its watch.
            Answer { outcome, watch: op.track.then(|| self.local.watches.watch(&op.key)) }
        };
        Reply::new(ops.into_iter().map(answer).collect(), sent)
    }
}

/// The records at one moment.
struct Keyspace<'a> {
    records: &'a mut Cache<Name, Record, ByBytes>,
    local: &'a Local,
    now: StoreTime,
}

impl Keyspace<'_> {
    fn apply(&mut self, key: &Name, action: Action) -> Outcome {
        match (action, self.get(key)) {
            (Action::Get | Action::Claim { .. }, Some(bytes)) => Outcome::Found(bytes.to_vec()),
            (Action::Get, None) => Outcome::Absent,
            (Action::Claim { head, life, .. }, None) => self.set(key, head.to_vec(), Some(life)),
            (Action::Swap { expected, change }, current) => {
                let current = current.unwrap_or_default();
                if current.starts_with(&expected) && current.is_empty() == expected.is_empty() {
                    self.change(key, change)
                } else {
                    Outcome::Rejected
                }
            }
            (Action::Mark { writer, step }, _) => self.mark(key, writer, step),
            (Action::Bloom(step), _) => self.bloom(key, step),
        }
    }

    fn change(&mut self, key: &Name, change: Change) -> Outcome {
        match change {
            Change::Set { bytes, life } => return self.set(key, bytes, life),
            Change::Patch { head, life } => {
                if let Some(mut record) = self.records.get_mut(key) {
                    record.bytes[..head.len()].copy_from_slice(&head);
                    record.expires = record.expires.max(self.now.after(life));
                }
                self.local.changed(key);
            }
            Change::Delete => drop(self.take(key)),
        }
        Outcome::Applied
    }

    fn mark(&mut self, key: &Name, writer: Stamp, step: MarkStep) -> Outcome {
        let is_member = self.records.peek(key).is_some_and(|record| {
            record.mark.writers.iter().any(|(stamp, lapses)| *stamp == writer && self.now < *lapses)
        });
        if !is_member && !matches!(step, MarkStep::Join(_)) {
            return Outcome::Rejected;
        }
        let mut mark = self.take(key).map(|record| record.mark).unwrap_or_default();
        mark.writers.retain(|(stamp, lapses)| *stamp != writer && self.now < *lapses);
        mark.was_shared |= !mark.writers.is_empty();
        match step {
            MarkStep::Join(life) | MarkStep::Renew(life) => {
                mark.writers.push((writer, self.now.after(life)));
            }
            MarkStep::Put { bytes, life } if !mark.was_shared => return self.set(key, bytes, life),
            MarkStep::Put { .. } | MarkStep::Leave => {}
        }
        if let Some(expires) = mark.writers.iter().map(|(_, lapses)| *lapses).max() {
            let bytes = Stamp::new(Kind::Mark).0.to_vec();
            self.records.insert(key.clone(), Record { bytes, expires, mark });
        }
        Outcome::Applied
    }

    fn bloom(&mut self, live: &Name, step: BloomStep) -> Outcome {
        match step {
            BloomStep::Test(members) => {
                let bitmap = self.get(live).unwrap_or_default();
                Layout::of(bitmap).map_or(Outcome::Absent, |layout| {
                    let verdict = |member| b'0' + u8::from(layout.contains(bitmap, member));
                    Outcome::Found(members.into_iter().map(verdict).collect())
                })
            }
            BloomStep::Insert(members) => {
                for key in [live, &name::next_of(live)] {
                    if let Some(mut record) = self.records.get_mut(key)
                        && let Some(layout) = Layout::of(&record.bytes)
                    {
                        record.bytes.resize(layout.len(), 0);
                        for member in &members {
                            layout.insert(&mut record.bytes, *member);
                        }
                    }
                }
                Outcome::Applied
            }
            BloomStep::Upload { rebuild, offset, bytes } => {
                self.take_upload(live, rebuild, offset).map_or(Outcome::Rejected, |mut upload| {
                    upload.extend(bytes);
                    self.set(&name::upload_of(live), upload, Some(Layout::UPLOAD_LIFE))
                })
            }
            BloomStep::Publish { rebuild, length } => {
                self.take_upload(live, rebuild, length).map_or(Outcome::Rejected, |mut bitmap| {
                    let inserts = self.take(&name::next_of(live)).map(|record| record.bytes);
                    for (byte, inserted) in bitmap.iter_mut().zip(inserts.unwrap_or_default()) {
                        *byte |= inserted;
                    }
                    bitmap.shrink_to_fit();
                    self.set(live, bitmap, None)
                })
            }
        }
    }

    fn take_upload(&mut self, live: &Name, rebuild: Stamp, length: usize) -> Option<Vec<u8>> {
        self.get(&name::next_of(live)).filter(|next| next.starts_with(&rebuild.0))?;
        let upload = self.take(&name::upload_of(live)).filter(|_| length > 0);
        Some(upload.map(|record| record.bytes).unwrap_or_default())
            .filter(|bytes| bytes.len() == length)
    }

    fn get(&self, key: &Name) -> Option<&[u8]> {
        let record = self.records.get(key).filter(|record| self.now < record.expires)?;
        Some(&record.bytes)
    }

    fn set(&mut self, key: &Name, bytes: Vec<u8>, life: Option<Duration>) -> Outcome {
        let expires = life.map_or(StoreTime::NEVER, |life| self.now.after(life));
        self.records.insert(key.clone(), Record { bytes, expires, mark: Mark::default() });
        self.local.changed(key);
        Outcome::Applied
    }

    fn take(&mut self, key: &Name) -> Option<Record> {
        self.local.changed(key);
        let (_, record) = self.records.remove(key)?;
        (self.now < record.expires).then_some(record)
    }
}
