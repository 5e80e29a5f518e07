//! The store's steps inside one process.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::ready;
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::unsync::Cache;
use smallvec::SmallVec;

use super::step::MEMORY_WRITES;
use super::{
    Action, Answer, Change, FilterAction, Listener, MarkAction, Mode, Outcome, PendingReply, Reply,
    Since, Step, Steps, Store,
};
use crate::base::time::{Instant, StoreTime};
use crate::format::entry::{Entry, TagVersion};
use crate::format::filter::{self, Layout};
use crate::format::mark::{self, Mark, Slot};
use crate::format::raw_key::{self, RawKey};
use crate::format::stamp::{Kind, Stamp};

const ITEM_OVERHEAD: usize = 200;

pub(crate) struct MemoryStore {
    items: Mutex<Cache<RawKey, Item, ByBytes>>,
    listener: Arc<dyn Listener>,
    opened: Instant,
}

#[derive(Clone)]
struct Item {
    bytes: Vec<u8>,
    expires: StoreTime,
    /// For a version, its number among the [`MEMORY_WRITES`].
    written: u64,
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<RawKey, Item> for ByBytes {
    fn weight(&self, key: &RawKey, item: &Item) -> u64 {
        (ITEM_OVERHEAD + key.len() + item.bytes.capacity()) as u64
    }
}

impl MemoryStore {
    #[cfg(test)]
    pub(crate) fn keys(&self) -> Vec<RawKey> {
        self.items.lock().iter().map(|(key, _)| key.clone()).collect()
    }

    pub(crate) fn new(bytes: usize, listener: Arc<dyn Listener>) -> Self {
        let items = Cache::with_weighter(bytes as u64, ByBytes);
        Self { items: Mutex::new(items), listener, opened: Instant::now() }
    }

    /// Another store with the same entries and the same clock.
    #[cfg(test)]
    pub(crate) fn snapshot(&self) -> Self {
        let items = Mutex::new(self.items.lock().clone());
        Self { items, listener: self.listener.clone(), opened: self.opened }
    }

    #[cfg(test)]
    pub(crate) fn restore(&self, snapshot: Self) {
        *self.items.lock() = snapshot.items.into_inner();
    }

    fn answer(&self, step: Step) -> Answer {
        let mut items = self.items.lock();
        let micros = u64::try_from(self.opened.elapsed().as_micros()).unwrap_or(u64::MAX);
        let (listener, now) = (&*self.listener, StoreTime(micros / 1000));
        let mut keyspace = Keyspace { items: &mut items, listener, now, micros };
        let outcome = keyspace.apply(&step.key, step.action);
        // Still under the lock, so no change falls between the step and its watch.
        Answer { outcome, watch: step.track.then(|| self.listener.watch(&step.key)) }
    }
}

impl Store for MemoryStore {
    fn run(&self, steps: Steps) -> PendingReply {
        let sent = Instant::now();
        ready(Reply::new(steps.into_iter().map(|step| self.answer(step)).collect(), sent)).boxed()
    }

    fn now(&self) -> StoreTime {
        StoreTime(u64::try_from(self.opened.elapsed().as_millis()).unwrap_or(u64::MAX))
    }

    fn mode(&self) -> Mode {
        Mode::Memory
    }
}

/// The items at one moment.
struct Keyspace<'a> {
    items: &'a mut Cache<RawKey, Item, ByBytes>,
    listener: &'a dyn Listener,
    now: StoreTime,
    micros: u64,
}

impl Keyspace<'_> {
    fn apply(&mut self, key: &RawKey, action: Action) -> Outcome {
        match (action, self.get(key)) {
            (Action::Get | Action::Claim { .. }, Some(bytes)) => Outcome::Found(bytes.to_vec()),
            (Action::Get, None) => Outcome::Absent,
            (Action::Claim { head, life }, None) => self.set(key, head.to_vec(), Some(life)),
            (Action::Swap { expected, change }, current) => {
                let current = current.unwrap_or_default();
                if current.starts_with(&expected) && current.is_empty() == expected.is_empty() {
                    self.change(key, change)
                } else {
                    Outcome::Rejected
                }
            }
            (Action::Version { proposal, life, since }, _) => {
                self.version(key, proposal, life, since)
            }
            (Action::Mark { writer, action }, _) => self.mark(key, writer, action),
            (Action::Filter(action), _) => self.filter(key, action),
        }
    }

    fn change(&mut self, key: &RawKey, change: Change) -> Outcome {
        match change {
            Change::Set { bytes, life } => return self.set(key, bytes, life),
            Change::Patch { head, life } => {
                if let Some(mut item) = self.items.get_mut(key) {
                    item.bytes[..head.len()].copy_from_slice(&head);
                    item.expires = life.map_or(item.expires, |life| self.now.after(life));
                }
                self.listener.changed(key);
            }
            Change::Delete => drop(self.take(key)),
        }
        Outcome::Applied
    }

    /// The twin of `redis/scripts/version.lua`.
    fn version(
        &mut self,
        key: &RawKey,
        proposal: TagVersion,
        life: Duration,
        since: Option<Since>,
    ) -> Outcome {
        let changed =
            self.get(key).map_or(Some(proposal.changed), |found| match Entry::parse(found) {
                Entry::Tag(_) | Entry::Foreign => None,
                _ if found.starts_with(&Kind::Mark.head()) => {
                    let ends = Mark::parse(found).map(|mark| mark.ends());
                    ends.filter(|ends| *ends <= self.now).map(|ends| ends.0 * 1000)
                }
                _ => Some(self.micros),
            });
        if let Some(changed) = changed {
            self.set(key, TagVersion { changed, ..proposal }.head().to_vec(), Some(life));
        }
        let Some(item) = self.items.get(key) else { return Outcome::Full };
        match (Entry::parse(&item.bytes), since) {
            (Entry::Tag(version), Some(Since { instant, writes }))
                if item.written > writes
                    && !version.is_older_than(instant.elapsed(), self.micros) =>
            {
                Outcome::Rejected
            }
            _ => Outcome::Found(item.bytes.clone()),
        }
    }

    /// The twin of `redis/scripts/mark.lua`.
    fn mark(&mut self, key: &RawKey, writer: Stamp, action: MarkAction) -> Outcome {
        let now = self.now;
        let found = self.get(key).and_then(Mark::parse).filter(|mark| now < mark.ends());
        let existed = found.is_some();
        let mut mark = found.unwrap_or(Mark {
            is_shared: false,
            began: now,
            held_until: StoreTime::default(),
            slots: SmallVec::new(),
        });
        mark.slots.retain(|slot| now < slot.lapses);
        let own = mark.slots.iter().position(|slot| slot.token == writer);
        let mut outcome = Outcome::Applied;
        match (action, own) {
            (MarkAction::Join(life) | MarkAction::Renew(life), Some(own)) => {
                mark.slots[own].lapses = mark.slots[own].lapses.max(now.after(life));
            }
            (MarkAction::Join(life), None) => {
                mark.is_shared = existed;
                if let Some(last) = mark.slots.get_mut(mark::SLOTS - 1) {
                    (last.writers, last.lapses) =
                        (last.writers + 1, last.lapses.max(now.after(life)));
                    outcome = Outcome::JoinedAs(last.token);
                } else {
                    mark.slots.push(Slot { token: writer, writers: 1, lapses: now.after(life) });
                }
            }
            (MarkAction::Put { bytes, life }, Some(_)) if !mark.is_shared => {
                return self.set(key, bytes, life);
            }
            (MarkAction::Put { .. } | MarkAction::Leave, Some(own)) => mark.slots[own].writers -= 1,
            (MarkAction::Hold(life), own) => {
                (mark.is_shared, mark.held_until) = (true, mark.held_until.max(now.after(life)));
                match own {
                    Some(own) => mark.slots[own].writers -= 1,
                    None => outcome = Outcome::Rejected,
                }
            }
            (_, None) => return Outcome::Rejected,
        }
        mark.slots.retain(|slot| slot.writers > 0);
        let (ends, is_version) = (mark.ends(), raw_key::versioned(key).is_some());
        let lingers = if is_version { TagVersion::AFTER_WRITE } else { Duration::ZERO };
        if now < ends {
            self.set(key, mark.to_bytes(), Some(now.until(ends) + lingers));
        } else if is_version {
            let (stamp, changed) = (TagVersion::stamp_after(writer), self.micros.max(1));
            let version = TagVersion { stamp, expires: now.after(lingers), changed };
            self.set(key, version.head().to_vec(), Some(lingers));
        } else {
            self.take(key);
        }
        outcome
    }

    /// The twin of `redis/scripts/bloom.lua`.
    fn filter(&mut self, live: &RawKey, action: FilterAction) -> Outcome {
        match action {
            FilterAction::Test { generation, members } => {
                let bitmap = self.get(live).filter(|it| generation.admits(it)).unwrap_or_default();
                let unusable =
                    if filter::is_in_doubt(bitmap) { Outcome::Rejected } else { Outcome::Absent };
                Layout::of(bitmap).map_or(unusable, |layout| {
                    let verdict = |member| b'0' + u8::from(layout.contains(bitmap, member));
                    Outcome::Found(members.into_iter().map(verdict).collect())
                })
            }
            FilterAction::Insert(members) => self.update_filters(live, |bitmap, layout| {
                bitmap.resize(layout.len(), 0);
                for member in &members {
                    layout.insert(bitmap, *member);
                }
            }),
            FilterAction::Doubt => {
                self.update_filters(live, |bitmap, _| filter::put_in_doubt(bitmap))
            }
            FilterAction::Upload { rebuild, offset, bytes } => {
                self.take_upload(live, rebuild, offset).map_or(Outcome::Rejected, |mut upload| {
                    upload.extend(bytes);
                    self.set(&raw_key::upload_of(live), upload, Some(Layout::UPLOAD_LIFE))
                })
            }
            FilterAction::Publish { rebuild, length } => {
                self.take_upload(live, rebuild, length).map_or(Outcome::Rejected, |mut bitmap| {
                    let inserts = self.take(&raw_key::next_of(live)).map(|item| item.bytes);
                    for (byte, inserted) in bitmap.iter_mut().zip(inserts.unwrap_or_default()) {
                        *byte |= inserted;
                    }
                    bitmap.shrink_to_fit();
                    self.set(live, bitmap, None)
                })
            }
        }
    }

    /// Changes the live filter, and the one that is being built.
    fn update_filters(&mut self, live: &RawKey, update: impl Fn(&mut Vec<u8>, Layout)) -> Outcome {
        for key in [live, &raw_key::next_of(live)] {
            if let Some(mut item) = self.items.get_mut(key)
                && let Some(layout) = Layout::of(&item.bytes)
            {
                update(&mut item.bytes, layout);
            }
        }
        Outcome::Applied
    }

    fn take_upload(&mut self, live: &RawKey, rebuild: Stamp, length: usize) -> Option<Vec<u8>> {
        self.get(&raw_key::next_of(live)).filter(|next| next.starts_with(&rebuild.0))?;
        if length == 0 {
            return Some(Vec::new());
        }
        let upload = raw_key::upload_of(live);
        self.get(&upload).filter(|bytes| bytes.len() == length)?;
        self.take(&upload).map(|item| item.bytes)
    }

    fn get(&self, key: &RawKey) -> Option<&[u8]> {
        let item = self.items.get(key).filter(|item| self.now < item.expires)?;
        Some(&item.bytes)
    }

    fn set(&mut self, key: &RawKey, bytes: Vec<u8>, life: Option<Duration>) -> Outcome {
        let expires = life.map_or(StoreTime::NEVER, |life| self.now.after(life));
        let is_version = bytes.starts_with(&Kind::Tag.head());
        let written = if is_version { MEMORY_WRITES.fetch_add(1, Ordering::SeqCst) + 1 } else { 0 };
        self.items.insert(key.clone(), Item { bytes, expires, written });
        self.listener.changed(key);
        Outcome::Applied
    }

    fn take(&mut self, key: &RawKey) -> Option<Item> {
        self.listener.changed(key);
        let (_, item) = self.items.remove(key)?;
        (self.now < item.expires).then_some(item)
    }
}
