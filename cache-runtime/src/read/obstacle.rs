//! What a leader does about another's lock or write mark: wait for a push or a retry, or load anyway.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

use super::lookup::Sequel;
use super::{Load, Progress, Read, State};
use crate::entry::Head;
use crate::flight::Turn;
use crate::local::Watch;
use crate::time::Instant;

/// With pushes, retries only cover a lock that lapses, whose push can be very late.
const BACKOFF_WITH_PUSHES: ExponentialBuilder =
    backoff(Duration::from_millis(100), Duration::from_millis(100));
const BACKOFF: ExponentialBuilder = backoff(Duration::from_millis(1), Duration::from_millis(32));

const fn backoff(first: Duration, longest: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(longest)
        .with_jitter()
        .without_max_times()
}

impl Read {
    pub(super) fn meet_mark(
        &mut self,
        place: usize,
        watches: Vec<Arc<Watch>>,
        sequel: &mut Sequel,
    ) {
        let slot = &mut self.slots[place];
        let until =
            slot.seat.as_mut().and_then(|seat| self.engine.flights.meet_mark(&slot.key, seat));
        match until {
            Some(until) => self.block(place, until, watches, sequel),
            None => self.load_unstored(place),
        }
    }

    pub(super) fn meet_lock(
        &mut self,
        place: usize,
        holder: Head,
        load: Load,
        watch: Option<Arc<Watch>>,
        sequel: &mut Sequel,
    ) {
        let slot = &mut self.slots[place];
        if !slot.overtakes
            && let Some(seat) = &mut slot.seat
        {
            match self.engine.flights.meet_lock(&slot.key, seat, holder, self.reader.patience) {
                Turn::Wait { until } => {
                    return self.block(place, until, watch.into_iter().collect(), sequel);
                }
                turn => {
                    self.reader
                        .note_overtaking(matches!(turn, Turn::Overtake { is_overdue: true }));
                }
            }
        }
        slot.state = State::Load(load);
    }

    fn block(
        &mut self,
        place: usize,
        deadline: Instant,
        watches: Vec<Arc<Watch>>,
        sequel: &mut Sequel,
    ) {
        let slot = &mut self.slots[place];
        slot.count_wait(&self.reader);
        self.progress = Progress::Blocked;
        if !sequel.was_tracked {
            // Looks again at once, this time asking for a push.
            return;
        }
        let retry_at = *sequel.retry_at.get_or_insert_with(|| {
            let policy = if watches.is_empty() { BACKOFF } else { BACKOFF_WITH_PUSHES };
            let delay = self.backoff.get_or_insert_with(|| Box::new(policy.build())).next();
            Instant::now() + delay.unwrap_or_default().min(self.engine.settings.lock_ttl / 4)
        });
        slot.state = State::Blocked { until: retry_at.min(deadline), watches };
    }
}
