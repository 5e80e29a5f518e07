//! One cached call, as the calls that may wait for it see it.
//!
//! A future can be *parked*: woken, but never polled. `stream.buffered(n)` does that to its futures
//! while the consumer is busy. If the consumer then waits for a key that a parked call is loading,
//! neither can go on. So a call runs under its own waker, which shows whether a wake was answered.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{self, Wake, Waker};
use std::thread::{self, ThreadId};
use std::time::Duration;

use futures_util::future::poll_fn;
use futures_util::task::AtomicWaker;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::base::time::Instant;

const WOKEN: u64 = 1;
const RUNNING: u64 = 2;
/// The bits above the flags count polls.
const POLL: u64 = 4;

/// A tokio task, or else the thread that is inside `block_on`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum TaskId {
    Task(tokio::task::Id),
    Thread(ThreadId),
}

impl TaskId {
    pub(crate) fn current() -> Self {
        tokio::task::try_id().map_or_else(|| Self::Thread(thread::current().id()), Self::Task)
    }
}

pub(crate) struct Caller {
    pub(crate) began: Instant,
    /// How long it waits for another caller's load.
    pub(crate) wait: Duration,
    /// Whether it keeps a database connection from others while it waits.
    pub(crate) holds_connection: bool,
    pub(crate) task: TaskId,
    pub(crate) runtime: Option<Handle>,
    alarm: OnceLock<Arc<Notify>>,
    state: AtomicU64,
    waker: AtomicWaker,
}

/// A wake that no poll has followed yet. To see the same one twice is to see no poll in between.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct PendingWake(u64);

impl Caller {
    pub(crate) fn new(began: Instant, wait: Duration, holds_connection: bool) -> Arc<Self> {
        Arc::new(Self {
            began,
            wait,
            holds_connection,
            task: TaskId::current(),
            runtime: Handle::try_current().ok(),
            alarm: OnceLock::new(),
            state: AtomicU64::new(RUNNING),
            waker: AtomicWaker::new(),
        })
    }

    /// Ends the caller's sleep, when a key that it waits for may have changed.
    pub(crate) fn alarm(&self) -> &Arc<Notify> {
        self.alarm.get_or_init(Arc::default)
    }

    /// Awaits `future` so that others can tell if the call is parked meanwhile.
    pub(crate) fn watched<F: Future + ?Sized>(
        self: &Arc<Self>,
        mut future: Pin<&mut F>,
    ) -> impl Future<Output = F::Output> {
        let waker = Waker::from(self.clone());
        poll_fn(move |context| {
            self.waker.register(context.waker());
            let polls = self.state.load(Ordering::Relaxed) & !(WOKEN | RUNNING);
            self.state.store((polls + POLL) | RUNNING, Ordering::Relaxed);
            let polled = future.as_mut().poll(&mut task::Context::from_waker(&waker));
            if polled.is_pending() {
                self.state.fetch_and(!RUNNING, Ordering::Relaxed);
            }
            polled
        })
    }

    pub(crate) fn shares_runtime_with(&self, other: &Self) -> bool {
        self.runtime.as_ref().map(Handle::id) == other.runtime.as_ref().map(Handle::id)
    }

    pub(crate) fn pending_wake(&self) -> Option<PendingWake> {
        let state = self.state.load(Ordering::Relaxed);
        (state & (WOKEN | RUNNING) == WOKEN).then_some(PendingWake(state))
    }
}

impl Wake for Caller {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.state.fetch_or(WOKEN, Ordering::Relaxed);
        self.waker.wake();
    }
}
