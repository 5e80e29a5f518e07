//! What was written in the last minute, by this process and by those whose notices it heard. A
//! failover may undo those evictions, and they are then made again.

use std::collections::VecDeque;
use std::time::Duration;

use crate::base::time::Instant;
use crate::format::notice::{Name, Names};
use crate::format::record::Position;

const KEPT_FOR: Duration = Duration::from_mins(1);
const MOST_BYTES: usize = 8 << 20;
/// Writes that are so close together share one list.
const GROUP_TIME: Duration = Duration::from_millis(250);
/// A replica is taken to lack no write that is older than this, where the record cannot tell.
const LONGEST_LAG: Duration = Duration::from_secs(10);
/// The subscription may end so much sooner than the outage that ends it is noticed.
pub(super) const SAME_OUTAGE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct History {
    writes: VecDeque<Group>,
    bytes: usize,
    reach: Reach,
    /// As it was when an outage began. What is missed during the outage was not undone by it.
    before_outage: Option<Reach>,
    /// When this process last wrote something that is not kept by name.
    own_unnamed: Option<Instant>,
}

/// One write or several. It has the time of the first, and the number of the last.
struct Group {
    at: Instant,
    number: u64,
    is_own: bool,
    names: Names,
}

/// How much of what other processes wrote is known.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reach {
    /// Every notice after this one is kept.
    after: Option<Position>,
    /// When the latest notice that was missed had been posted, at the latest.
    last_gap: Option<Instant>,
    last_unnamed: Option<Instant>,
    subscription: Subscription,
}

#[derive(Clone, Copy, Default)]
enum Subscription {
    #[default]
    Never,
    Open,
    Ended(Instant),
}

impl History {
    pub(super) fn add(&mut self, names: &Names, number: u64, is_own: bool) {
        let at = Instant::now();
        let Names::Listed(list) = names else {
            return self.forget(&Group { at, number, is_own, names: Names::Everything });
        };
        self.bytes += list.len();
        let mut latest = self.writes.iter_mut().rev().take(2);
        if let Some(Group { number: highest, names: Names::Listed(listed), .. }) =
            latest.find(|it| it.is_own == is_own && at < it.at + GROUP_TIME)
        {
            *highest = number;
            listed.extend(list);
        } else {
            // `bytes` does not count spare room.
            for earlier in self.writes.iter_mut().rev().take(2) {
                if let Names::Listed(listed) = &mut earlier.names {
                    listed.shrink_to_fit();
                }
            }
            self.writes.push_back(Group { at, number, is_own, names: names.clone() });
        }
        let is_due = |oldest: &Group, bytes| bytes > MOST_BYTES || at - oldest.at > KEPT_FOR;
        while let Some(oldest) = self.writes.pop_front_if(|oldest| is_due(oldest, self.bytes)) {
            self.bytes -= oldest.names.bytes();
            self.forget(&oldest);
        }
    }

    /// Notices up to this one were missed.
    pub(super) fn skip_to(&mut self, position: Position) {
        self.reach.after = Some(position);
        self.reach.last_gap = (position.number > 0).then(Instant::now);
    }

    pub(crate) fn is_subscribed(&self) -> bool {
        matches!(self.reach.subscription, Subscription::Open)
    }

    pub(super) fn set_subscribed(&mut self, is_subscribed: bool) {
        self.reach.subscription = match self.reach.subscription {
            _ if is_subscribed => Subscription::Open,
            Subscription::Open => Subscription::Ended(Instant::now()),
            unchanged => unchanged,
        };
    }

    pub(super) fn begin_outage(&mut self) {
        self.before_outage.get_or_insert(self.reach);
    }

    pub(crate) fn end_outage(&mut self) {
        self.before_outage = None;
    }

    pub(crate) fn reach(&self) -> Reach {
        self.before_outage.unwrap_or(self.reach)
    }

    /// Whether [`Self::writes`] names all that this process wrote shortly before an outage, and since.
    pub(crate) fn names_own_writes(&self, outage_began: Instant) -> bool {
        self.own_unnamed.is_none_or(|at| at + LONGEST_LAG < outage_began)
    }

    /// The writes from the minute before an outage and since: when, whether by this process, and what.
    pub(crate) fn writes(
        &self,
        outage_began: Instant,
    ) -> impl Iterator<Item = (Instant, bool, &Names)> {
        let writes = self.writes.iter().filter(move |write| write.at + KEPT_FOR > outage_began);
        writes.map(|write| (write.at, write.is_own, &write.names))
    }

    /// The keys that writes have named since then.
    pub(crate) fn keys_since(&self, since: Instant) -> impl Iterator<Item = &[u8]> {
        let writes = self.writes.iter().rev().take_while(move |write| write.at >= since);
        let names = writes.flat_map(|write| write.names.iter());
        names.filter_map(|name| if let Name::Key(key) = name { Some(key) } else { None })
    }

    fn forget(&mut self, write: &Group) {
        if let Some(after) = &mut self.reach.after {
            after.number = after.number.max(write.number);
        }
        self.reach.last_unnamed = self.reach.last_unnamed.max(Some(write.at));
        if write.is_own {
            self.own_unnamed = self.own_unnamed.max(Some(write.at));
        }
    }
}

impl Reach {
    /// Whether every write is known that a new primary may lack, if its record has come this far. The
    /// record shows nothing of a cluster's other nodes.
    pub(crate) fn covers(self, replicated: Option<Position>, outage_began: Instant) -> bool {
        let was_listening = match self.subscription {
            Subscription::Never => false,
            Subscription::Open => true,
            Subscription::Ended(at) => at + SAME_OUTAGE > outage_began,
        };
        let is_long_ago = |at: Option<Instant>| at.is_none_or(|at| at + LONGEST_LAG < outage_began);
        was_listening
            && outage_began.elapsed() < KEPT_FOR
            && self.after.is_some_and(|after| {
                replicated.map_or(is_long_ago(self.last_gap), |it| it.has_reached(after))
            })
            && is_long_ago(self.last_unnamed)
    }
}
