//! Where entries live. A store runs atomic steps and announces changes; it holds no policy.

mod bus;
pub(crate) mod memory;
pub(crate) mod redis;
mod step;
mod trust;
mod watch;

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use tokio::runtime::Handle;

pub(crate) use self::bus::{Bus, GenerationsSwap, RecordReply, RecordUpdate, Server, Signal};
pub(crate) use self::step::{
    Action, Answer, Change, FilterAction, MarkAction, Outcome, Reply, Since, Step, Steps,
};
pub(crate) use self::trust::{Doubt, Trust};
pub(crate) use self::watch::{Listener, Watch, Watches};
pub(crate) use crate::base::store_error::StoreError;
use crate::base::time::StoreTime;

/// How a cache is working right now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// It caches nothing.
    #[default]
    Disabled,
    /// Entries live in this process.
    Memory,
    /// Redis pushes changes, so a `DEL` from any client drops the local copies at once.
    Tracking,
    /// Redis does not push changes: a local copy lives a second, and waiters retry with a backoff.
    Polling,
    /// There is no usable connection, or one has only just come back, so calls run their bodies.
    Unavailable,
}

pub(crate) type PendingReply = BoxFuture<'static, Reply>;
/// Resolves once some steps have left the process, and nothing that it sends later can overtake
/// them. The exception is a reply that [`was_resent`](Reply::was_resent).
pub(crate) type Sent = BoxFuture<'static, ()>;

pub(crate) trait Store: Send + Sync {
    /// Starts independent steps, which go on whether or not the future is polled. Only claims may
    /// be left out once it is dropped.
    fn run(&self, steps: Steps) -> PendingReply;

    /// Like `run`, for a caller that goes on before the reply has come.
    fn submit(&self, steps: Steps) -> (Sent, PendingReply) {
        (ready(()).boxed(), self.run(steps))
    }

    /// What only an operator asks. `None` unless the store is Redis.
    fn survey(&self) -> Option<redis::Survey<'_>> {
        None
    }

    fn now(&self) -> StoreTime;

    fn mode(&self) -> Mode;

    /// Waits until the first attempt to connect has ended, one way or the other.
    fn first_attempt(&self) -> BoxFuture<'_, ()> {
        ready(()).boxed()
    }

    /// Fails unless the store can do every kind of step right now.
    fn check(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        ready(Ok(())).boxed()
    }

    /// Where the cache's background tasks run. By default that is the caller's runtime, so that
    /// they follow its clock when a test pauses it.
    fn runtime(&self) -> Option<Handle> {
        Handle::try_current().ok()
    }

    /// `None` if no other process can use the store.
    fn bus(&self) -> Option<Arc<dyn Bus>> {
        None
    }
}

impl dyn Store {
    pub(crate) async fn run_one(&self, step: Step) -> Result<Outcome, StoreError> {
        let reply = self.run([step].into()).await;
        reply.error().map_or_else(|| Ok(reply.outcomes().next().unwrap_or(Outcome::Absent)), Err)
    }

    /// Starts steps whose reply nobody awaits, as from a drop guard.
    pub(crate) fn send(&self, steps: Steps) {
        drop(self.run(steps));
    }
}
