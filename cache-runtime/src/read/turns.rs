//! A read's part in the flights of its keys: taking turns, and waiting.

use super::{Read, Reader, Slot, State};
use crate::engine::Engine;
use crate::flight::{Caller, Ending, Turn};
use crate::stats::Event;
use crate::time::Instant;

impl Read {
    pub(super) fn take_turns(&mut self) {
        let Self { engine, reader, .. } = self;
        for slot in &mut self.slots {
            match &slot.state {
                State::Queued | State::Following { .. } => {}
                State::Blocked { until, watches } => {
                    if watches.iter().any(|watch| watch.has_fired()) || *until <= Instant::now() {
                        (slot.state, slot.overtakes) = (State::Lookup, false);
                    }
                    continue;
                }
                _ => continue,
            }
            let caller = &mut Caller {
                began: self.began,
                patience: reader.patience,
                alarm: &mut self.alarm,
            };
            let turn = slot.turn(engine, reader, caller);
            slot.overtakes = matches!(turn, Turn::Overtake { .. });
            slot.state = match turn {
                Turn::Take(landing) => {
                    if landing.is_stale {
                        reader.counters.count(Event::StaleHit);
                    } else if !slot.has_waited {
                        reader.counters.count_result(Event::RedisHit, &landing.value);
                    }
                    slot.leave(engine, Ending::Left);
                    State::Done(landing.value)
                }
                Turn::Lead => State::Lookup,
                Turn::Overtake { is_overdue } => {
                    reader.note_overtaking(is_overdue);
                    State::Lookup
                }
                Turn::Wait { until } => {
                    slot.count_wait(reader);
                    State::Following { until }
                }
            };
        }
    }

    /// Before the body runs, lets others lead the keys that this read is only waiting for.
    pub(super) fn step_aside(&mut self) {
        for slot in &mut self.slots {
            if let (State::Blocked { .. }, Some(seat)) = (&slot.state, &slot.seat) {
                self.engine.flights.resign(&slot.key, seat);
                slot.state = State::Queued;
            }
        }
    }

    /// Sleeps until some key may have changed. Returns false if none is waiting.
    pub(super) async fn wait(&mut self) -> bool {
        let mut deadline = None;
        for slot in &self.slots {
            if let State::Blocked { watches, .. } = &slot.state {
                for watch in watches {
                    watch.wake(self.alarm.get_or_insert_default());
                }
            }
            if let State::Following { until } | State::Blocked { until, .. } = slot.state {
                deadline = Some(until.min(deadline.unwrap_or(until)));
            }
        }
        let Some(deadline) = deadline else {
            return false;
        };
        _ = Box::pin(tokio::time::timeout_at(
            deadline,
            self.alarm.get_or_insert_default().notified(),
        ))
        .await;
        true
    }
}

impl Slot {
    fn turn(&mut self, engine: &Engine, reader: &Reader, caller: &mut Caller<'_>) -> Turn {
        if let Some(seat) = &mut self.seat {
            return engine.flights.turn(&self.key, seat, caller);
        }
        // A call after an unconfirmed eviction must not join a flight that trusts the store.
        self.distrusts_store = engine.backlog.owes_eviction(&self.key, &self.tags);
        let Reader { codec, on_expiry, is_forced, .. } = reader;
        let class = engine.flights.class((
            codec.type_id,
            self.fingerprint,
            on_expiry,
            is_forced,
            &self.tags,
            self.distrusts_store,
        ));
        let (seat, turn) = engine.flights.join(&self.key, class, caller);
        self.seat = Some(seat);
        turn
    }

    pub(super) fn count_wait(&mut self, reader: &Reader) {
        if !std::mem::replace(&mut self.has_waited, true) {
            reader.counters.count(Event::Wait);
        }
    }
}

impl Reader {
    pub(super) fn note_overtaking(&self, is_overdue: bool) {
        if is_overdue && self.counters.slow_load_log.admits() {
            tracing::warn!(template = self.counters.template, wait = ?self.patience, "a load has outlasted `wait`; one more caller loads");
        }
    }
}
