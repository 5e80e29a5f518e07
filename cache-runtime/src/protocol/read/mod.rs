//! A cached call, for any number of keys. [`Read::advance`] is the whole loop and does all its I/O.
//! `key_state` decides each key's next move, and a [`Load`] takes the keys that need the body.

mod call;
mod cause;
mod copies;
mod filter;
mod judge;
mod key_state;
mod load;
mod look;
mod lookup;
mod pending_store;
mod placement;
pub(crate) mod prefetch;
pub(crate) mod verify;

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use smallvec::SmallVec;
use tracing::Instrument;

use self::call::Call;
pub(crate) use self::call::{OnExpiry, Options, Request};
use self::key_state::{Event, KeyRead, Next};
pub(crate) use self::load::{BodyScope, Found, Load, Loaded, Prepare};
use self::lookup::Lookup;
use super::caller::Caller;
use super::engine::Engine;
use crate::base::random::random;
use crate::base::time::Instant;
use crate::local::AnyValue;
use crate::stats::{Timed, Trace};
use crate::store::{Mode, Steps};

/// A larger batch takes several round trips, so that no lock is taken long before its reply is read.
const KEYS_PER_LOOKUP: usize = 4096;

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

type Keys = SmallVec<[KeyRead; 1]>;

pub(crate) struct Read {
    /// The keys that have not had their first turn.
    requests: Vec<Request>,
    /// A renewal of the lease may make a local copy current.
    pub(crate) has_lapsed_copy: bool,
    /// The keys whose move it is.
    ready: VecDeque<KeyRead>,
    /// The keys that wait for another caller, a lock or a write.
    waiting: Vec<KeyRead>,
    /// That renewal has used up this call's `timeout`, so it does not ask the store again.
    is_store_silent: bool,
    asks_for_pushes: bool,
    retry: Option<Box<Retry>>,
    trace: Trace,
    call: Arc<Call>,
}

/// When to look again at the keys that another process has locked or marked.
struct Retry {
    backoff: ExponentialBackoff,
    at: Option<Instant>,
}

/// How far a read has come.
#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) found: Found,
    /// The keys that need the body now.
    pub(crate) load: Option<Box<Load>>,
    /// The keys to reload in the background. Their expired values are in `found`.
    pub(crate) refresh: Option<Box<Load>>,
}

impl Read {
    pub(crate) fn new(engine: Arc<Engine>, options: Options, caller: Arc<Caller>) -> Self {
        engine.local.lease.note_use();
        Self {
            requests: Vec::new(),
            has_lapsed_copy: false,
            ready: VecDeque::new(),
            waiting: Vec::new(),
            is_store_silent: false,
            asks_for_pushes: options.keeps_copies,
            retry: None,
            trace: Trace::of_read(options.counters.template),
            call: Arc::new(Call::new(engine, options, caller)),
        }
    }

    pub(crate) fn add(&mut self, request: Request) {
        self.requests.push(request);
    }

    /// Runs until every key has a value, or some need the body. It never waits for others while it
    /// holds a lock, so overlapping batches cannot deadlock.
    ///
    /// Boxed, so that it adds little to the size and the compile time of each annotated function.
    pub(crate) fn advance(&mut self) -> BoxFuture<'_, Progress> {
        self.run_watched().boxed()
    }

    /// [`Self::advance`] for one key, which needs no second run.
    pub(crate) fn finish(mut self: Box<Self>) -> BoxFuture<'static, Progress> {
        async move { self.run_watched().await }.boxed()
    }

    async fn run_watched(&mut self) -> Progress {
        let (caller, span) = (self.call.caller.clone(), self.trace.span());
        caller.watched(pin!(self.run())).instrument(span).await
    }

    /// The value of the one key, if it can be had without a load or a wait.
    pub(crate) fn look(mut self: Box<Self>) -> BoxFuture<'static, Option<AnyValue>> {
        async move {
            let request = self.requests.pop()?;
            let value = look::look(&self.call, &request).instrument(self.trace.span()).await;
            self.trace.set_outcome(if value.is_some() { "hit" } else { "missed" });
            value
        }
        .boxed()
    }

    async fn run(&mut self) -> Progress {
        let (call, mut progress) = (self.call.clone(), Progress::default());

        // Local copies and the Bloom filter may answer a key before it takes part in a flight.
        let mut requests = std::mem::take(&mut self.requests);
        call.key_count.fetch_add(requests.len(), Ordering::Relaxed);
        if std::mem::take(&mut self.has_lapsed_copy) {
            let revived = copies::revive(&call, &mut requests, &mut progress.found);
            self.is_store_silent = Box::pin(revived).await.is_err();
        }
        if let Some(filter) = call.options.filter {
            let filter = Some(filter).filter(|_| !self.is_store_silent);
            Box::pin(filter::reject(&call, filter, &mut requests, &mut progress.found)).await;
        }
        let mut requests = requests.into_iter();
        self.ready.extend(self.waiting.drain(..));

        let (mut missed_by_filter, mut sampled, mut outcome) = (Vec::new(), Vec::new(), "hit");
        loop {
            // Each key moves as far as it can without the store.
            let (mut asking, mut steps) = (Keys::new(), Steps::new());
            while asking.len() < KEYS_PER_LOOKUP
                && let Some(key) =
                    self.ready.pop_front().or_else(|| requests.next().map(KeyRead::new))
            {
                match key.on(Event::Turn, &call).next(&call, self.asks_for_pushes) {
                    Next::Ask(key, step) => {
                        asking.push(key);
                        steps.push(step);
                    }
                    Next::Wait(key) => self.waiting.push(key),
                    Next::Done(request, value) if request.compare.is_some() => {
                        sampled.push((request, value));
                    }
                    Next::Done(request, value) => {
                        missed_by_filter.extend(request.member.filter(|_| !value.is_empty));
                        progress.found.push((request.index, value));
                    }
                    Next::Load(key) => Load::add(&mut progress.load, key, &call, &self.trace),
                    Next::Refresh(key, stale) => {
                        progress.found.push((key.request.index, stale));
                        Load::add(&mut progress.refresh, key, &call, &self.trace);
                    }
                }
            }

            if !asking.is_empty() {
                self.look_up(asking, steps).await;
            } else if progress.load.is_none()
                && progress.refresh.is_none()
                && !self.waiting.is_empty()
            {
                let _timer = call.options.counters.time(Timed::Wait);
                outcome = "waited";
                let is_retry_due = self.sleep().await;
                let wake =
                    |key: KeyRead| if is_retry_due { key.on(Event::Retry, &call) } else { key };
                self.ready.extend(self.waiting.drain(..).map(wake));
            } else {
                break;
            }
        }

        // While the body runs, others lead the keys that this read is only waiting for.
        self.ready.extend(self.waiting.drain(..).map(|key| key.on(Event::StepAside, &call)));
        filter::audit(&call, missed_by_filter).await;
        if !sampled.is_empty() {
            let checks = Box::pin(verify::prepare(&call, sampled)).await;
            Load::add_checks(&mut progress.load, checks, &call, &self.trace);
        }
        if progress.load.is_none() {
            self.trace.default_outcome(outcome);
        }
        progress
    }

    /// Reads or locks each key, and reads its tags.
    async fn look_up(&mut self, keys: Keys, steps: Steps) {
        let requests: SmallVec<[_; 1]> = keys.iter().map(KeyRead::claiming).collect();
        let Lookup { answers, proof, is_unsent } =
            Lookup::run(&self.call, &requests, steps, self.asks_for_pushes, self.is_store_silent)
                .await;
        drop(requests);
        for (key, (answer, basis)) in keys.into_iter().zip(answers).rev() {
            let key = key.on(Event::Answer { answer, basis, is_unsent, proof: &proof }, &self.call);
            self.ready.push_front(key);
        }
    }

    /// Sleeps until some waiting key may have changed. Returns whether it is time to ask the store
    /// again about those that are locked or marked.
    async fn sleep(&mut self) -> bool {
        let Call { engine, caller, .. } = &*self.call;
        let mut blocked = self.waiting.iter().filter_map(KeyRead::watches).peekable();
        if let Some(watches) = blocked.peek() {
            if !std::mem::replace(&mut self.asks_for_pushes, true) {
                return true;
            }
            let is_pushed = !watches.is_empty() && engine.store.mode() != Mode::Polling;
            let policy = if is_pushed { BACKOFF_WITH_PUSHES } else { BACKOFF };
            let new_retry =
                || Box::new(Retry { backoff: policy.with_jitter_seed(random()).build(), at: None });
            let Retry { backoff, at } = &mut **self.retry.get_or_insert_with(new_retry);
            at.get_or_insert_with(|| {
                Instant::now()
                    + backoff.next().unwrap_or_default().min(engine.settings.lock_ttl / 4)
            });
        }
        blocked.flatten().for_each(|watch| watch.wake(caller.alarm()));

        let retry_at = self.retry.as_ref().and_then(|retry| retry.at);
        let deadlines = self.waiting.iter().filter_map(KeyRead::deadline);
        if let Some(deadline) = deadlines.chain(retry_at).min() {
            _ = Box::pin(tokio::time::timeout_at(deadline, caller.alarm().notified())).await;
        }
        let retry = self.retry.as_mut();
        retry.and_then(|retry| retry.at.take_if(|at| *at <= Instant::now())).is_some()
    }
}
