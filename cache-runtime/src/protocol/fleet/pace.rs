//! Spaces the notices of a large fleet, so that its writes get slower and Redis is not overloaded.
//!
//! Every process hears every notice, so each can tell by itself how much of Redis's time they take.

use std::time::Duration;

use super::LEASE;
use crate::base::time::Instant;

/// Twice what it costs Redis to deliver a notice to one process and to pass on the ack. So
/// notices take no more than half of its time.
const TIME_PER_PROCESS: Duration = Duration::from_micros(40);
/// So much of that time can be saved up.
const BURST: Duration = Duration::from_millis(50);

pub(super) struct Pace {
    /// The processes that got this one's last notice.
    audience: u32,
    /// Whether any other held a lease then.
    has_holders: bool,
    /// When the notices so far would be through, at the rate that is allowed.
    busy_until: Instant,
    last_published: Option<Instant>,
}

pub(super) enum Turn {
    At(Instant),
    /// The turn is further off than the end of the leases. So the notice only takes a number, the
    /// writers wait for the leases to end, and each holder drops all its copies.
    Unpublished,
}

impl Pace {
    pub(super) fn new() -> Self {
        Self { audience: 0, has_holders: false, busy_until: Instant::now(), last_published: None }
    }

    pub(super) fn count_notice(&mut self, now: Instant) {
        let saved = now.checked_sub(BURST).unwrap_or(now);
        self.busy_until = (self.busy_until.max(saved) + self.cost()).min(now + self.cycle());
    }

    pub(super) fn published(&mut self, sent: Instant, holders: usize, listeners: usize) {
        self.audience = u32::try_from(holders.max(listeners.saturating_sub(1))).unwrap_or(u32::MAX);
        (self.has_holders, self.last_published) = (holders > 0, Some(sent));
    }

    /// A process always gets its share, however much the others post.
    pub(super) fn turn(&self, now: Instant) -> Turn {
        let at = self.last_published.map_or(now, |last| self.busy_until.min(last + self.cycle()));
        let patience = if self.has_holders { LEASE } else { BURST };
        if at > now + patience { Turn::Unpublished } else { Turn::At(at) }
    }

    fn cost(&self) -> Duration {
        TIME_PER_PROCESS * self.audience
    }

    /// The time for one notice from each process.
    fn cycle(&self) -> Duration {
        self.cost().saturating_mul(self.audience.saturating_add(1)).min(Duration::from_hours(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The notices that are published in ten seconds, if each process always has one to post.
    fn notices_of(processes: usize) -> usize {
        let mut paces: Vec<_> = (0..processes).map(|_| Pace::new()).collect();
        let (start, mut count) = (Instant::now(), 0);
        for pace in &mut paces {
            pace.published(start, processes - 1, processes);
        }
        for now in (0..10_000).map(|time| start + Duration::from_millis(time)) {
            for writer in 0..processes {
                if matches!(paces[writer].turn(now), Turn::At(at) if at <= now) {
                    paces[writer].published(now, processes - 1, processes);
                    for pace in &mut paces {
                        pace.count_notice(now);
                    }
                    count += 1;
                }
            }
        }
        count
    }

    #[test]
    fn a_small_fleet_is_not_held_back() {
        assert!(notices_of(4) > 4 * 9_990);
    }

    #[test]
    fn a_large_fleet_gives_redis_the_same_work_whatever_its_size() {
        for processes in [16, 64, 200] {
            let deliveries = notices_of(processes) * (processes - 1);
            assert!((200_000..=500_000).contains(&deliveries), "{processes}: {deliveries}");
        }
    }
}
