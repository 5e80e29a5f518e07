//! This process as a reader: which notices it has applied, and when its lease counts and is renewed.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::LEASE;
use crate::base::random::random;
use crate::base::time::{Instant, LONGEST, StoreTime};
use crate::format::notice::{Ack, Name, Names, Notice};
use crate::format::record::{LeaseId, Position};
use crate::local::{Local, Term};
use crate::store::{Listener, RecordReply};

/// The lease is kept for so long after the last cached call.
const IDLE_AFTER: Duration = Duration::from_secs(3);
/// A renewal leaves this early, besides two round trips, so that a busy thread makes it in time.
const RENEWAL_MARGIN: Duration = Duration::from_millis(50);
/// The record counts whole milliseconds, on a clock that may run a little faster than this one.
const CLOCK_MARGIN: Duration = Duration::from_millis(3);
/// Notices and replies come on two connections, so a reply may be ahead by this much.
const NOTICE_DELAY: Duration = Duration::from_millis(20);
/// A notice that is applied so long after its posting, besides a round trip, has delayed a write.
const LATE: Duration = Duration::from_millis(20);
/// The lease of a process that keeps being late, besides a round trip.
const SHORT_LEASE: Duration = Duration::from_millis(15);
/// It is late twice within this time, and then has short leases for as long.
const PROBATION: Duration = Duration::from_secs(5);

pub(super) struct Holder {
    local: Arc<Local>,
    id: LeaseId,
    /// Every notice up to here has been applied, or else every copy was dropped after it.
    applied: Option<Position>,
    /// The generations may have changed with the notice of this number, so no earlier reply counts.
    least_number: u64,
    /// Renewals that the record has granted, and that count once their notices are applied.
    grants: VecDeque<Grant>,
    last_used: Option<Instant>,
    renew_at: Instant,
    /// The record may list the lease until then, so writers may be waiting for acks.
    listed_until: Instant,
    round_trip: Duration,
    /// A reading of the record's clock, and when it arrived.
    clock: (StoreTime, Instant),
    last_late: Option<Instant>,
    short_until: Instant,
}

/// A renewal on its way.
#[derive(Clone, Copy)]
pub(super) struct LeaseRenewal {
    pub(super) lease: (LeaseId, Duration),
    term: Term,
}

struct Grant {
    position: Position,
    term: Term,
    /// Its notices count as lost if they have not come by then.
    due: Instant,
}

/// Whether the process can still name all that was written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Continuity {
    Unbroken,
    Gap,
}

impl Holder {
    pub(super) fn new(local: Arc<Local>) -> Self {
        let now = Instant::now();
        Self {
            local,
            id: LeaseId(random()),
            applied: None,
            least_number: 0,
            grants: VecDeque::new(),
            last_used: None,
            renew_at: now,
            listed_until: now,
            round_trip: Duration::MAX,
            clock: (StoreTime::default(), now),
            last_late: None,
            short_until: now,
        }
    }

    pub(super) fn id(&self) -> LeaseId {
        self.id
    }

    pub(super) fn applied(&self) -> Option<Position> {
        self.applied
    }

    /// When to renew, if the lease is wanted. A short one is renewed only while calls need it,
    /// or a fleet that is late because it is overloaded would add to its load.
    pub(super) fn renewal_due(&self, now: Instant) -> Option<Instant> {
        let is_active = self.last_used.is_some_and(|used| now < used + IDLE_AFTER);
        let is_wanted = self.local.lease.is_used() || is_active && self.short_until <= now;
        is_wanted.then_some(self.renew_at)
    }

    pub(super) fn renew(&mut self, now: Instant) -> LeaseRenewal {
        if self.local.lease.take_use() {
            self.last_used = Some(now);
        }
        let round_trip = self.round_trip.min(LEASE);
        let length = if now < self.short_until { self.short_lease() } else { LEASE };
        self.renew_at =
            now + length.saturating_sub(RENEWAL_MARGIN + 2 * round_trip).max(length / 3);
        self.listed_until = now + LONGEST;
        LeaseRenewal {
            lease: (self.id, length),
            term: Term::from_now(length.saturating_sub(CLOCK_MARGIN)),
        }
    }

    /// Returns the lease to strike from the record, if that may list it. The next one has another
    /// id, or this striking could arrive after its renewal and hide it from writers.
    pub(super) fn give_up(&mut self, now: Instant) -> Option<LeaseId> {
        self.stop_serving(now);
        self.local.lease.take_use();
        self.last_used = None;
        let was_listed = now < std::mem::replace(&mut self.listed_until, now);
        Some(std::mem::replace(&mut self.id, LeaseId(random()))).filter(|_| was_listed)
    }

    /// An update of the record has ended, with a reply or without.
    pub(super) fn end_update(&mut self, now: Instant) {
        self.listed_until = self.listed_until.min(now + LEASE);
    }

    /// The generations of the reply have been taken up.
    pub(super) fn take_reply(
        &mut self,
        RecordReply { record, now: record_time, .. }: &RecordReply,
        renewal: Option<LeaseRenewal>,
        sent: Instant,
    ) -> Continuity {
        let (now, position) = (Instant::now(), record.position);
        self.clock = (*record_time, now);
        // It falls at once and rises slowly, so that one stall does not count as distance.
        let most = self.round_trip.saturating_add(self.round_trip / 4 + Duration::from_micros(50));
        self.round_trip = (now - sent).min(most);

        let is_known = self.applied.is_some_and(|applied| applied.record == position.record);
        if !is_known {
            self.start_again(position, now);
        }
        if let Some(LeaseRenewal { lease: (id, _), term }) = renewal
            && id == self.id
        {
            if position.number >= self.least_number {
                let due = (now + NOTICE_DELAY).max(self.local.lease.until());
                self.grants.push_back(Grant { position, term, due });
                self.use_grants();
            } else {
                self.stop_serving(now);
            }
        }
        if is_known { Continuity::Unbroken } else { Continuity::Gap }
    }

    /// The writer has dropped its own copies, so it only counts its own notices.
    pub(super) fn apply(&mut self, notice: &Notice, is_own: bool) -> Continuity {
        let (now, position) = (Instant::now(), notice.position);
        let before = Position { number: position.number.saturating_sub(1), ..position };
        let Some(applied) = self.applied.as_mut().filter(|it| it.has_reached(before)) else {
            self.start_again(position, now);
            return Continuity::Gap;
        };
        applied.number = applied.number.max(position.number);
        match &notice.names {
            _ if is_own => {}
            Names::Everything => {
                self.least_number = self.least_number.max(position.number);
                self.stop_serving(now);
                self.local.all_changed();
            }
            names @ Names::Listed(_) => {
                for name in names.iter() {
                    if let Name::Key(key) = name {
                        self.local.changed(key);
                    }
                }
            }
        }
        self.use_grants();
        Continuity::Unbroken
    }

    /// The ack of a notice that has been applied, if its writer may be waiting for one.
    pub(super) fn ack(&mut self, notice: &Notice) -> Option<Ack> {
        let now = Instant::now();
        (now < self.listed_until).then(|| {
            self.judge_delay(notice.posted, now);
            Ack { lease: self.id, position: notice.position }
        })
    }

    /// Whether it has been late again and again, and yet still holds a lease that could delay writers.
    pub(super) fn holds_too_long(&self, now: Instant) -> bool {
        now < self.short_until && self.local.lease.until() > now + self.short_lease()
    }

    pub(super) fn notices_due(&self) -> Option<Instant> {
        self.grants.front().map(|grant| grant.due)
    }

    /// Does without the notices that a grant has waited for too long. Returns the position after them.
    pub(super) fn skip_lost_notices(&mut self, now: Instant) -> Option<Position> {
        self.notices_due().filter(|due| *due <= now)?;
        // The generations came with the grant, so nothing but the copies can be out of date.
        self.local.all_changed();
        self.applied = self.grants.back().map(|grant| grant.position);
        self.use_grants();
        self.applied
    }

    /// Ends the lease here. The next renewal, which brings the generations, is due at once.
    pub(super) fn stop_serving(&mut self, now: Instant) {
        self.grants.clear();
        self.renew_at = now;
        self.local.lease.end();
    }

    /// Nothing is known of what was written before `position`.
    pub(super) fn start_again(&mut self, position: Position, now: Instant) {
        (self.applied, self.least_number) = (Some(position), position.number);
        if !self.grants.is_empty() || now < self.local.lease.until() {
            self.stop_serving(now);
        }
        self.local.all_changed();
    }

    fn short_lease(&self) -> Duration {
        LEASE.min(SHORT_LEASE.saturating_add(self.round_trip))
    }

    fn use_grants(&mut self) {
        let applied = self.applied;
        let is_due = |grant: &mut Grant| applied.is_some_and(|it| it.has_reached(grant.position));
        while let Some(grant) = self.grants.pop_front_if(is_due) {
            self.local.lease.extend(grant.term);
        }
    }

    fn judge_delay(&mut self, posted: StoreTime, now: Instant) {
        let (read, at) = self.clock;
        let delay = posted.until(read.after(now - at));
        // The notices that one stall has held up count once.
        let is_new = self.last_late.is_none_or(|late| now - late > delay);
        if is_new && delay > LATE.saturating_add(self.round_trip) {
            if self.last_late.is_some_and(|late| now - late < PROBATION) {
                self.short_until = now + PROBATION;
            }
            self.last_late = Some(now);
        }
    }
}
