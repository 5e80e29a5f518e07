//! The steps that callers have started and that have not been sent yet.
//!
//! A call is cut into requests that each fit a round trip, and calls take turns, so a large one
//! holds up no other. Steps on one key still leave in the order of their calls. Otherwise a release
//! could overtake the claim that it undoes, or a later claim could meet a lock that was released.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::convert::Infallible;
use std::hash::BuildHasher;
use std::iter::Sum;
use std::ops::{Add, Range, Sub};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::ready;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::{Notify, oneshot};
use tokio::task::coop;

use super::error;
use super::progress::Progress;
use crate::base::random::RandomState;
use crate::base::time::Instant;
use crate::store::{Action, PendingReply, Reply, Step, Steps, StoreError};

/// The most that one round trip carries, so that no command holds Redis for long.
const ROUND_TRIP: Size = Size { steps: 128, bytes: 512 << 10 };
/// About what a step takes on the wire, besides its key and its value.
const STEP_BYTES: usize = 128;

/// How much some steps ask of Redis.
#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pub(super) steps: usize,
    pub(super) bytes: usize,
}

/// Steps of one call that fit a round trip.
pub(super) struct Request {
    pub(super) steps: Steps,
    pub(super) queued: Instant,
    pub(super) caller: oneshot::Sender<Reply>,
    pub(super) unwritten: Option<Unwritten>,
}

/// Shared by the requests of one call. The receiver wakes when the last of them lets go of it.
pub(super) type Unwritten = Arc<oneshot::Sender<Infallible>>;

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    hasher: RandomState,
    wake_sender: Notify,
    wake_expiry: Notify,
}

#[derive(Default)]
struct State {
    /// Numbered in the order of their arrival.
    requests: BTreeMap<u64, Request>,
    next_number: u64,
    /// The numbers of each call's requests. The call at the front sends next.
    turns: VecDeque<Range<u64>>,
    /// One for each call in `turns` that has several requests.
    indexes: Vec<KeyIndex>,
    /// The calls of one request that nobody awaits. A batch that is cancelled leaves one for each
    /// of its locks, so together they get only every other round trip.
    background: VecDeque<u64>,
    /// The hash of each key in `background`, and the number of its request.
    background_keys: BTreeSet<(u64, u64)>,
    is_background_next: bool,
    /// Why new steps fail at once, while there is no connection.
    outage: Option<StoreError>,
    is_closed: bool,
}

/// Finds the requests of one call that name a key.
struct KeyIndex {
    numbers: Range<u64>,
    /// The hash of each key, and its request's distance from the first. Sorted.
    keys: Vec<(u64, u64)>,
}

impl Queue {
    pub(super) fn push(&self, steps: Steps, unwritten: Option<&Unwritten>) -> PendingReply {
        let (count, pieces) = (steps.len(), split(steps));
        let keys = (pieces.len() > 1).then(|| self.hash_keys(&pieces));

        let mut state = self.state.lock();
        if let Some(error) = &state.outage {
            return ready(Reply::unsent(count, error)).boxed();
        }
        let (first, queued) = (state.next_number, Instant::now());
        let mut replies = SmallVec::<[_; 1]>::with_capacity(pieces.len());
        for steps in pieces {
            let (number, (caller, reply)) = (state.next_number, oneshot::channel());
            replies.push((steps.len(), reply));
            let request = Request { steps, queued, caller, unwritten: unwritten.cloned() };
            state.requests.insert(number, request);
            state.next_number += 1;
        }
        let numbers = first..state.next_number;
        state.indexes.extend(keys.map(|keys| KeyIndex { numbers: numbers.clone(), keys }));
        state.turns.push_back(numbers);
        drop(state);
        self.wake_sender.notify_one();
        self.wake_expiry.notify_one();

        let whole = async move {
            let mut whole: Option<Reply> = None;
            for (steps, reply) in replies {
                let piece = reply.await.unwrap_or_else(|_| Reply::failed(steps, &error::closed()));
                match &mut whole {
                    None => whole = Some(piece),
                    Some(whole) => append(whole, piece),
                }
            }
            whole.unwrap_or_else(|| Reply::new(SmallVec::new(), queued))
        };
        // Tokio's budget would make a complete reply of many pieces look pending.
        coop::unconstrained(whole).boxed()
    }

    /// Waits for the requests of the next round trip, at most `most` of them. `None` once the queue
    /// is closed and empty.
    pub(super) async fn pop(&self, most: usize) -> Option<Vec<Request>> {
        loop {
            {
                let mut state = self.state.lock();
                let batch = state.take_batch(most, &self.hasher);
                if !batch.is_empty() {
                    return Some(batch);
                } else if state.is_closed {
                    return None;
                }
            }
            self.wake_sender.notified().await;
        }
    }

    /// Fails each request that is still queued when its wait for Redis ends.
    pub(super) async fn expire(&self, progress: &Progress) -> Infallible {
        loop {
            let oldest =
                self.state.lock().requests.first_key_value().map(|(_, first)| first.queued);
            match oldest {
                Some(queued) => progress.stall(queued).await,
                None => self.wake_expiry.notified().await,
            }
            let now = Instant::now();
            self.fail_while(&StoreError::timed_out(), |queued| progress.deadline(queued) <= now);
        }
    }

    /// Fails what is queued, and whatever is pushed until [`Self::resume`].
    pub(super) fn suspend(&self, error: &StoreError) {
        self.state.lock().outage = Some(error.clone());
        self.fail_while(error, |_| true);
    }

    pub(super) fn resume(&self) {
        self.state.lock().outage = None;
    }

    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.wake_sender.notify_one();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    fn fail_while(&self, error: &StoreError, is_due: impl Fn(Instant) -> bool) {
        let mut state = self.state.lock();
        while let Some((&number, oldest)) = state.requests.first_key_value()
            && is_due(oldest.queued)
            && let Some(request) = state.remove(number, &self.hasher)
        {
            _ = request.caller.send(Reply::unsent(request.steps.len(), error));
        }
        if state.requests.is_empty() {
            state.turns.clear();
            state.indexes.clear();
            state.background.clear();
        }
    }

    fn hash_keys(&self, pieces: &[Steps]) -> Vec<(u64, u64)> {
        let mut keys = Vec::with_capacity(pieces.iter().map(Steps::len).sum());
        for (distance, steps) in (0..).zip(pieces) {
            keys.extend(steps.iter().map(|step| (self.hasher.hash_one(&step.key), distance)));
        }
        keys.sort_unstable();
        keys
    }
}

impl State {
    fn take_batch(&mut self, most: usize, hasher: &RandomState) -> Vec<Request> {
        self.move_to_background(hasher);
        self.is_background_next = !self.is_background_next;
        let (mut batch, mut size) = (Vec::new(), Size::default());
        while batch.len() < most
            && let Some(due) = self.next_due()
        {
            let mut next = due;
            while let Some(earlier) = self.predecessor(next, hasher) {
                next = earlier;
            }
            size = size + self.requests.get(&next).map(Request::size).unwrap_or_default();
            if !batch.is_empty() && !size.fits(ROUND_TRIP) {
                break;
            }
            batch.extend(self.remove(next, hasher));
            // A call of one request has no index, so later calls could not see that they share a
            // key with it. It keeps the front until it has left.
            let has_had_turn = |turn: &Range<u64>| turn.contains(&due) && turn.end - turn.start > 1;
            if self.turns.front().is_some_and(has_had_turn) {
                self.turns.rotate_left(1);
            }
        }
        batch
    }

    fn move_to_background(&mut self, hasher: &RandomState) {
        while let Some(number) = self.next_in_turn()
            && self.turns.front() == Some(&(number..number + 1))
            && let Some(request) = self.requests.get(&number).filter(|it| it.caller.is_closed())
        {
            let keys = request.steps.iter().map(|step| (hasher.hash_one(&step.key), number));
            self.background_keys.extend(keys);
            self.background.push_back(number);
            self.turns.pop_front();
        }
    }

    fn next_due(&mut self) -> Option<u64> {
        while self.background.pop_front_if(|number| !self.requests.contains_key(number)).is_some() {
        }
        let (background, in_turn) = (self.background.front().copied(), self.next_in_turn());
        if self.is_background_next { background.or(in_turn) } else { in_turn.or(background) }
    }

    /// The first request of the call at the front. Forgets calls that have none left.
    fn next_in_turn(&mut self) -> Option<u64> {
        loop {
            let turn = self.turns.front()?.clone();
            if let Some((number, _)) = self.requests.range(turn.clone()).next() {
                return Some(*number);
            }
            self.indexes.retain(|index| index.numbers != turn);
            self.turns.pop_front();
        }
    }

    /// A queued request that came before this one, and shares a key with it.
    fn predecessor(&self, number: u64, hasher: &RandomState) -> Option<u64> {
        self.requests.get(&number)?.steps.iter().find_map(|step| {
            let hash = hasher.hash_one(&step.key);
            let large_calls = self.indexes.iter().filter(|index| index.numbers.end <= number);
            let background = self.background_keys.range((hash, 0)..(hash, number));
            large_calls
                .flat_map(|index| index.find(hash))
                .chain(background.map(|(_, earlier)| *earlier))
                .find(|earlier| self.requests.contains_key(earlier))
        })
    }

    fn remove(&mut self, number: u64, hasher: &RandomState) -> Option<Request> {
        let request = self.requests.remove(&number)?;
        for step in request.steps.iter().filter(|_| !self.background.is_empty()) {
            self.background_keys.remove(&(hasher.hash_one(&step.key), number));
        }
        Some(request)
    }
}

impl KeyIndex {
    fn find(&self, hash: u64) -> impl Iterator<Item = u64> {
        let start = self.keys.partition_point(|(other, _)| *other < hash);
        let found = self.keys[start..].iter().take_while(move |(other, _)| *other == hash);
        found.map(|(_, distance)| self.numbers.start + distance)
    }
}

impl Request {
    pub(super) fn size(&self) -> Size {
        self.steps.iter().map(Size::of).sum()
    }

    /// Returns whether any are left.
    pub(super) fn keep_wanted_steps(&mut self) -> bool {
        self.steps.retain(|step| is_wanted(step, &self.caller));
        !self.steps.is_empty()
    }
}

/// Whether a step must still be sent. A caller that was cancelled has queued the release of its
/// locks, and a claim that is sent again after that release would stay until it lapses.
pub(super) fn is_wanted(step: &Step, caller: &oneshot::Sender<Reply>) -> bool {
    !(matches!(step.action, Action::Claim { .. }) && caller.is_closed())
}

fn split(steps: Steps) -> SmallVec<[Steps; 1]> {
    if steps.iter().map(Size::of).sum::<Size>().fits(ROUND_TRIP) {
        return [steps].into();
    }
    let (mut pieces, mut size) = (SmallVec::<[Steps; 1]>::new(), Size::default());
    for step in steps {
        size = size + Size::of(&step);
        match pieces.last_mut() {
            Some(piece) if size.fits(ROUND_TRIP) => piece.push(step),
            _ => {
                size = Size::of(&step);
                pieces.push([step].into());
            }
        }
    }
    pieces
}

fn append(whole: &mut Reply, piece: Reply) {
    whole.answers.extend(piece.answers);
    whole.sent = whole.sent.min(piece.sent);
    whole.has_pushes &= piece.has_pushes;
    whole.is_unsent &= piece.is_unsent;
    whole.was_resent |= piece.was_resent;
}

impl Size {
    fn of(step: &Step) -> Self {
        Self { steps: 1, bytes: STEP_BYTES + step.key.len() + step.weight() }
    }

    pub(super) fn fits(self, limit: Self) -> bool {
        self.steps <= limit.steps && self.bytes <= limit.bytes
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { steps: self.steps + other.steps, bytes: self.bytes + other.bytes }
    }
}

impl Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { steps: self.steps - other.steps, bytes: self.bytes - other.bytes }
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), Add::add)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;
    use crate::format::stamp::Head;
    use crate::store::Outcome;

    const TIMEOUT: Duration = Duration::from_millis(250);

    /// Claims whose life says which call they belong to.
    fn call(number: u64, keys: Range<u32>) -> Steps {
        let life = Duration::from_secs(number);
        keys.map(|key| Step::claim(&key.to_be_bytes().into(), Head::new(), life)).collect()
    }

    /// The steps of the next round trip, with the numbers of their calls.
    fn round_trip(queue: &Queue) -> Vec<(u64, Step)> {
        let batch = queue.pop(usize::MAX).now_or_never().flatten().unwrap_or_default();
        let numbered = |step: Step| match step.action {
            Action::Claim { life, .. } => (life.as_secs(), step),
            _ => unreachable!(),
        };
        batch.into_iter().flat_map(|request| request.steps).map(numbered).collect()
    }

    fn is_sent_within(queue: &Queue, key: u32, round_trips: usize) -> bool {
        let _reply = queue.push(call(1, key..key + 1), None);
        (0..round_trips).flat_map(|_| round_trip(queue)).any(|(number, _)| number == 1)
    }

    #[test]
    fn a_small_call_waits_for_two_round_trips_of_a_large_one_at_most() {
        for key in [99_999, 100_000] {
            let queue = Queue::default();
            drop(queue.push(call(0, 0..100_000), None));
            assert!(is_sent_within(&queue, key, 3));
        }
    }

    #[test]
    fn a_call_overtakes_a_flood_of_calls_that_nobody_awaits() {
        for key in [99_999, 100_000] {
            let queue = Queue::default();
            (0..100_000).for_each(|key| drop(queue.push(call(0, key..key + 1), None)));
            assert!(is_sent_within(&queue, key, 2));
        }
    }

    proptest! {
        #[test]
        fn every_step_is_sent_and_those_on_one_key_keep_their_order(
            calls in prop::collection::vec(
                (prop_oneof![0..5u32, 0..900u32], prop_oneof![1..4u32, 1..700u32], 0..2, any::<bool>()),
                1..30,
            ),
        ) {
            let (queue, mut sent, mut replies) = (Queue::default(), Vec::new(), Vec::new());
            for (number, (first, count, trips, is_awaited)) in (0..).zip(&calls) {
                let reply = queue.push(call(number, *first..first + count), None);
                replies.extend(is_awaited.then_some(reply));
                sent.extend((0..*trips).map(|_| round_trip(&queue)));
            }
            sent.extend(std::iter::repeat_with(|| round_trip(&queue)).take_while(|t| !t.is_empty()));

            let mut latest = HashMap::new();
            for (number, step) in sent.iter().flatten() {
                prop_assert!(latest.insert(step.key.clone(), *number) < Some(*number));
            }
            let pushed: usize = calls.iter().map(|(_, count, ..)| *count as usize).sum();
            prop_assert_eq!(sent.iter().map(Vec::len).sum::<usize>(), pushed);
            prop_assert!(sent.iter().all(|trip| trip.len() <= ROUND_TRIP.steps));
            let state = queue.state.lock();
            prop_assert!(state.indexes.is_empty() && state.background_keys.is_empty());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_queued_call_gives_up_one_timeout_after_the_last_reply() {
        let (queue, progress) = (Queue::default(), Progress::new(TIMEOUT));
        let began = Instant::now();
        let calls = async {
            let early = queue.push(call(0, 0..1000), None);
            for _ in 0..10 {
                tokio::time::sleep(TIMEOUT / 2).await;
                progress.record();
            }
            tokio::time::sleep(TIMEOUT / 2).await;
            let late = queue.push(call(1, 0..1), None);

            let reply = early.await;
            assert_eq!(began.elapsed(), 6 * TIMEOUT);
            assert!(reply.is_unsent);
            let timed_out = Outcome::Failed(StoreError::timed_out());
            assert_eq!(reply.outcomes().collect::<Vec<_>>(), vec![timed_out; 1000]);
            late.await;
            assert_eq!(began.elapsed(), 6 * TIMEOUT + TIMEOUT / 2);
        };
        tokio::select! { () = calls => {}, never = queue.expire(&progress) => match never {} }
    }
}
