//! Evicts again after a write whose commit may land later than its end, such as an `UPDATE` that
//! was waiting for a row lock when the client hung up.
//!
//! Writes are grouped by the second in which they ended, and groups are evicted on whole seconds. So
//! a key is evicted at most once a second however often it fails, and always together with the other
//! keys of its write, which may be built on it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Marker, Marks, Target};
use crate::base::time::Instant;
use crate::protocol::background::{Job, Next, Worker};
use crate::store::Mode;

/// In seconds after a group's own. Each gap is at most three times the age at which it begins.
const DELAYS: [i64; 5] = [0, 1, 4, 16, 64];
const LAST_DELAY: i64 = DELAYS[DELAYS.len() - 1];
/// No repeat comes later than this after its write, while the store is up.
pub(crate) const LAST_REPEAT: Duration = Duration::from_secs(LAST_DELAY.unsigned_abs() + 1);
/// Beyond so many targets the oldest are dropped.
const LIMIT: usize = 250_000;

pub(crate) struct Repeats {
    marker: Arc<Marker>,
    schedule: Mutex<Schedule>,
    worker: Worker,
}

struct Schedule {
    /// Seconds count from this.
    origin: Instant,
    groups: BTreeMap<i64, BTreeSet<Target>>,
    len: usize,
    /// Everything that was due up to this second has been taken.
    taken_until: i64,
}

impl Repeats {
    pub(crate) fn new(marker: Arc<Marker>) -> Self {
        Self {
            marker,
            schedule: Mutex::new(Schedule::new(Instant::now())),
            worker: Worker::default(),
        }
    }

    pub(crate) fn add(self: &Arc<Self>, targets: Vec<Target>) {
        self.schedule.lock().add(targets, Instant::now());
        self.worker.wake(self, &*self.marker.store);
    }

    /// Evicts everything once, ahead of its time.
    pub(crate) async fn send_all(&self) {
        let all = self.schedule.lock().groups.values().flatten().cloned().collect();
        self.evict(all).await;
    }

    /// Returns the targets that the store did not confirm.
    async fn evict(&self, targets: BTreeSet<Target>) -> Vec<Target> {
        Marks::evict(&self.marker, targets.into_iter().map(|target| (target, None)))
            .await
            .unconfirmed
    }
}

impl Job for Repeats {
    async fn pass(self: Arc<Self>) -> Next {
        if self.marker.store.mode() != Mode::Unavailable {
            let due = self.schedule.lock().take_due(Instant::now());
            let unconfirmed = self.evict(due).await;
            self.schedule.lock().add_for_next_second(unconfirmed);
        }
        self.schedule.lock().pause(Instant::now()).map_or(Next::WhenWoken, Next::After)
    }
}

impl Schedule {
    fn new(origin: Instant) -> Self {
        Self { origin, groups: BTreeMap::new(), len: 0, taken_until: 0 }
    }

    fn add(&mut self, targets: Vec<Target>, now: Instant) {
        if self.groups.is_empty() {
            *self = Self::new(now);
        }
        let (second, past) = self.position(now);
        self.add_to_group(second + i64::from(!past.is_zero()), targets);
    }

    /// They join the group whose last repeat that is, which is also the first to be dropped.
    fn add_for_next_second(&mut self, targets: Vec<Target>) {
        self.add_to_group(self.taken_until + 1 - LAST_DELAY, targets);
    }

    fn add_to_group(&mut self, second: i64, targets: Vec<Target>) {
        for target in targets {
            self.len += usize::from(self.groups.entry(second).or_default().insert(target));
            if self.len > LIMIT
                && let Some(mut oldest) = self.groups.first_entry()
            {
                oldest.get_mut().pop_last();
                self.len -= 1;
                if oldest.get().is_empty() {
                    oldest.remove();
                }
            }
        }
    }

    fn take_due(&mut self, now: Instant) -> BTreeSet<Target> {
        let (second, _) = self.position(now);
        let due_seconds = std::mem::replace(&mut self.taken_until, second) + 1..=second;
        let is_due = |group: i64| DELAYS.iter().any(|delay| due_seconds.contains(&(group + delay)));
        let due = self.groups.iter().filter(|(group, _)| is_due(**group));
        let due = due.flat_map(|(_, targets)| targets).cloned().collect();
        self.groups.retain(|group, _| second < group + LAST_DELAY);
        self.len = self.groups.values().map(BTreeSet::len).sum();
        due
    }

    /// The time to the next whole second, unless nothing is left.
    fn pause(&self, now: Instant) -> Option<Duration> {
        let (_, past) = self.position(now);
        (!self.groups.is_empty()).then(|| Duration::from_secs(1).saturating_sub(past))
    }

    /// The last whole second, and the time since.
    fn position(&self, now: Instant) -> (i64, Duration) {
        let elapsed = now.saturating_duration_since(self.origin);
        (elapsed.as_secs().cast_signed(), Duration::from_nanos(elapsed.subsec_nanos().into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(id: usize) -> Target {
        Target::Key(id.to_be_bytes().into())
    }

    /// The seconds after `origin` at which `target` is due.
    fn repeats_of(schedule: &mut Schedule, origin: Instant, target: &Target) -> Vec<u64> {
        let is_due = |second: &u64| {
            schedule.take_due(origin + Duration::from_secs(*second)).contains(target)
        };
        (1..100).filter(is_due).collect()
    }

    #[test]
    fn a_lone_write_is_repeated_four_times() {
        let (origin, mut schedule) = (Instant::now(), Schedule::new(Instant::now()));
        schedule.add(vec![key(1)], origin);
        assert_eq!(repeats_of(&mut schedule, origin, &key(1)), [1, 4, 16, 64]);
        assert_eq!(schedule.pause(origin), None);
    }

    #[test]
    fn a_write_between_whole_seconds_is_repeated_within_one() {
        let (origin, mut schedule) = (Instant::now(), Schedule::new(Instant::now()));
        schedule.add(vec![key(1)], origin);
        schedule.add(vec![key(2)], origin + Duration::from_millis(300));
        assert_eq!(repeats_of(&mut schedule, origin, &key(2)), [1, 2, 5, 17, 65]);
    }

    #[test]
    fn the_oldest_targets_make_room() {
        let (origin, mut schedule) = (Instant::now(), Schedule::new(Instant::now()));
        schedule.add(vec![key(LIMIT)], origin);
        schedule.add((0..LIMIT).map(key).collect(), origin + Duration::from_secs(1));
        let due = schedule.take_due(origin + Duration::from_secs(1));
        assert_eq!(due.len(), LIMIT);
        assert!(!due.contains(&key(LIMIT)));
    }
}
