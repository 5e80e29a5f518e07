//! The keys of a read that need the body: running it, and each way in which that can end.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{self, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, poll_fn};
use smallvec::SmallVec;
use tracing::{Instrument, Span};

use super::call::{Call, Request};
use super::filter;
use super::key_state::{Fence, LoadingKey, Purpose};
use super::pending_store::PendingStore;
use super::placement::refuse;
use super::verify::{self, Check};
use crate::base::time::Instant;
use crate::format::entry::Draft;
use crate::format::key::Key;
use crate::format::notice::{Name, Names};
use crate::local::{AnyValue, Dependencies};
use crate::protocol::context::Context;
use crate::protocol::dependencies::{self, Collector};
use crate::protocol::engine::Engine;
use crate::stats::{Counters, Event, Timed, Trace};
use crate::store::Since;

/// A hung background refresh is dropped after this, or after a longer `wait`.
const REFRESH_LIMIT: Duration = Duration::from_mins(1);

/// Each row of a batch lists all the dependencies of its body, so their number is a product.
const MOST_BATCH_DEPENDENCIES: usize = 100_000;

/// Values, each with the index of its request.
pub(crate) type Found = SmallVec<[(usize, AnyValue); 1]>;

/// What the body gave for one key.
pub(crate) struct Loaded {
    pub(crate) value: AnyValue,
    /// `None` if the value is not to be stored.
    pub(crate) draft: Option<Draft>,
    /// Those that the value names.
    pub(crate) tags: Vec<Key>,
    /// The bytes that it holds, if it has no payload.
    pub(crate) size: Option<usize>,
}

/// To drop it is to cancel it: its locks are freed, and waiters take over. It stays in its box, so
/// that the futures of annotated functions are small.
pub(crate) struct Load {
    keys: SmallVec<[LoadingKey; 1]>,
    /// The hits that run the body too.
    checks: Vec<Check>,
    /// When the body began.
    began: Since,
    collector: Option<Arc<Collector>>,
    /// In a task of its own, and so not under the caller's waker.
    is_background: bool,
    trace: Trace,
    call: Arc<Call>,
}

/// What surrounds each poll of a body that runs in its caller's task. It lasts as long as the body.
pub(crate) struct BodyScope {
    context: Context,
    span: Span,
    began: Instant,
    call: Arc<Call>,
}

impl BodyScope {
    /// Takes a `dyn Future`, so that it is compiled once for each type of output.
    #[inline(never)]
    pub(crate) fn poll<T>(
        &self,
        mut body: Pin<&mut dyn Future<Output = T>>,
        context: &mut task::Context<'_>,
    ) -> Poll<T> {
        let mut output = Poll::Pending;
        self.poll_with(context, &mut |context| {
            output = body.as_mut().poll(context);
            if output.is_ready() { Poll::Ready(()) } else { Poll::Pending }
        });
        output
    }

    fn poll_with(
        &self,
        context: &mut task::Context<'_>,
        poll: &mut dyn FnMut(&mut task::Context<'_>) -> Poll<()>,
    ) {
        let _entered = self.span.enter();
        let body = pin!(self.context.clone().around(poll_fn(poll)));
        _ = pin!(self.call.caller.watched(body)).poll(context);
    }
}

impl Drop for BodyScope {
    fn drop(&mut self) {
        self.call.options.counters.add_time(Timed::Load, self.began);
    }
}

/// Encodes the value of the request with this index.
pub(crate) trait Prepare: FnMut(usize, &Engine, &Counters) -> Loaded {}

impl<F: FnMut(usize, &Engine, &Counters) -> Loaded> Prepare for F {}

impl Load {
    pub(super) fn add(
        load: &mut Option<Box<Self>>,
        key: LoadingKey,
        call: &Arc<Call>,
        trace: &Trace,
    ) {
        load.get_or_insert_with(|| Box::new(Self::new(call, trace))).keys.push(key);
    }

    pub(super) fn add_checks(
        load: &mut Option<Box<Self>>,
        checks: Vec<Check>,
        call: &Arc<Call>,
        trace: &Trace,
    ) {
        load.get_or_insert_with(|| Box::new(Self::new(call, trace))).checks = checks;
    }

    fn new(call: &Arc<Call>, trace: &Trace) -> Self {
        Self {
            keys: SmallVec::new(),
            checks: Vec::new(),
            began: Since::now(),
            collector: None,
            is_background: false,
            trace: trace.clone(),
            call: call.clone(),
        }
    }

    pub(crate) fn indices(&self) -> impl Iterator<Item = usize> {
        self.requests().map(|request| request.index)
    }

    fn requests(&self) -> impl Iterator<Item = &Request> {
        let checked = self.checks.iter().map(|check| &check.request);
        self.keys.iter().map(|key| &key.request).chain(checked)
    }

    /// Runs the body in the caller's task.
    pub(crate) async fn run<F: Future>(&mut self, mut body: Pin<&mut F>) -> F::Output {
        let scope = self.enter();
        poll_fn(|context| scope.poll(body.as_mut(), context)).await
    }

    /// Begins the load, for a caller that polls the body itself.
    pub(crate) fn enter(&mut self) -> BodyScope {
        let context = self.begin(Context::current());
        BodyScope {
            context,
            span: self.trace.span(),
            began: Instant::now(),
            call: self.call.clone(),
        }
    }

    /// Stores what the body gave, and passes it to the waiters.
    ///
    /// The caller does not wait for the store's reply, unless an older value may be at the key, which
    /// its next call could then get.
    pub(crate) fn fill(mut self: Box<Self>, prepare: &mut dyn Prepare) -> BoxFuture<'static, ()> {
        let call = self.call.clone();
        let (mut pending, mut missed_by_filter) =
            (PendingStore::new(&call, self.began), Vec::new());
        let permit = self.keys.first().and_then(LoadingKey::refresh_permit);
        let mut awaits_reply = call.options.is_forced;
        let forced = self.keys.iter().filter(|_| call.options.is_forced);
        let forced: Names = forced.map(|key| Name::Key(&key.request.key)).collect();
        let of_body = self.dependencies();
        let trace = self.trace.clone();
        trace.set_outcome(if self.keys.is_empty() { "verified" } else { "loaded" });
        let suspects = self.checks.drain(..).filter_map(|check| {
            let fresh = prepare(check.request.index, &call.engine, &call.options.counters);
            check.compare(&fresh.value)
        });
        let suspects: Vec<_> = suspects.collect();
        for key in self.keys.drain(..) {
            let request = &key.request;
            let mut loaded = prepare(request.index, &call.engine, &call.options.counters);
            loaded.value.dependencies = dependencies::with_tags(of_body.as_ref(), &loaded.tags);
            missed_by_filter.extend(request.member.filter(|_| !loaded.value.is_empty));
            awaits_reply |= key.replaces_value();
            pending.fill(key, loaded);
        }
        let (is_background, span) = (self.is_background, trace.span());
        async move {
            let sent = pin!(async {
                pending.fill_unversioned().await;
                if awaits_reply || pending.has_private_value() {
                    _ = pending.send().await;
                } else {
                    pending.send_unawaited().await;
                }
                if call.options.is_forced {
                    _ = call.engine.fleet.post(forced).await;
                }
            });
            if is_background {
                sent.await;
            } else {
                call.caller.watched(sent).await;
            }
            filter::audit(&call, missed_by_filter).await;
            if !suspects.is_empty() {
                Box::pin(verify::settle(&call, suspects, &trace)).await;
            }
            drop(permit);
        }
        .instrument(span)
        .boxed()
    }

    /// The body has failed. Returns the expired values, if the load was only to refresh them all.
    pub(crate) fn fail(mut self: Box<Self>) -> Option<Found> {
        self.fail_keys()
    }

    /// The body has failed in a way that allows an expired value. Returns one if the store still
    /// holds it.
    pub(crate) fn fall_back(mut self: Box<Self>) -> BoxFuture<'static, Option<AnyValue>> {
        let mut pending = PendingStore::new(&self.call, self.began);
        let without_stale = self.keys.drain(..).filter_map(|key| pending.keep_stale(key).err());
        self.keys = without_stale.map(|key| *key).collect();
        self.fail_keys();
        let hit = self.checks.pop().map(|check| check.hit);
        async move { self.call.caller.watched(pin!(pending.send())).await.or(hit) }.boxed()
    }

    /// The body's rows do not map to its ids, so they are neither stored nor shared.
    pub(crate) fn discard(self: Box<Self>) {
        let reason = "a batch is not cached: it has several rows for one id, or a row that was not asked for";
        refuse(&self.call, reason);
        self.fail();
    }

    /// Runs `body` in a task that the cache owns. It gives `None` when it fails.
    pub(crate) fn spawn(
        mut self: Box<Self>,
        body: impl Future<Output = Option<impl Prepare>> + Send + 'static,
    ) {
        self.is_background = true;
        self.trace = Trace::of_refresh(self.call.options.counters.template, &self.trace);
        let (context, call) = (Context::detached(), self.call.clone());
        let limit = REFRESH_LIMIT.max(call.caller.wait);
        call.engine.tasks.spawn_refresh(async move {
            let body = self.begin(context).around(body).instrument(self.trace.span());
            let counters = self.call.options.counters.clone();
            let timed = async {
                let _timer = counters.time(Timed::Load);
                tokio::time::timeout(limit, body).await
            };
            let stored = match timed.await {
                Ok(Some(mut prepare)) => self.fill(&mut prepare),
                _ => return drop(self.fail()),
            };
            stored.await;
        });
    }

    /// What the body has turned out to depend on.
    fn dependencies(&mut self) -> Option<Arc<Dependencies>> {
        let dependencies = self.collector.take()?.take()?;
        let Dependencies::Known(names) = &*dependencies else { return Some(dependencies) };
        self.call.options.counters.has_dependencies.store(true, Ordering::Relaxed);
        if self.keys.len() > 1 && self.keys.len() * names.len() > MOST_BATCH_DEPENDENCIES {
            let reason =
                "a batch is not cached: its rows times its body's dependencies exceed 100,000";
            refuse(&self.call, reason);
            return Some(Arc::new(Dependencies::Unknown));
        }
        Some(dependencies)
    }

    /// Returns the context for the body.
    fn begin(&mut self, mut context: Context) -> Context {
        self.began = Since::now();
        context.collector = Some(Collector::inside(context.collector.take()));
        self.collector.clone_from(&context.collector);
        let counters = &self.call.options.counters;
        for key in &self.keys {
            counters.count_load(key.cause);
            self.trace.add_cause(key.cause);
        }
        self.checks.iter().for_each(|_| counters.count(Event::Verified));
        self.trace.set_outcome(Trace::CANCELLED);
        context.add_busy(self.requests().map(|request| request.key.clone()).collect());
        context
    }

    fn fail_keys(&mut self) -> Option<Found> {
        let (now, counters) = (self.call.engine.store.now(), &self.call.options.counters);
        let (count, mut found) = (self.keys.len(), Found::new());
        self.trace.set_outcome("failed");
        for LoadingKey { request, fence, purpose, .. } in self.keys.drain(..) {
            // Before the waiters wake, so that the next one finds the lock free.
            let mut holder = None;
            if let Fence::Stamp { lock: Some(guard), .. } = fence {
                holder = Some(guard.lock.holder());
                guard.release_after_failure(now);
            }
            match purpose {
                Purpose::Answer { flight, .. } => flight.fail(holder),
                Purpose::Refresh { stale, .. } => found.push((request.index, stale)),
            }
        }
        if !found.is_empty() && counters.refresh_log.admits() {
            tracing::warn!(template = counters.template, "a refresh failed; the old value stays");
        }
        (found.len() == count).then_some(found)
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.fail_keys();
        }
    }
}
