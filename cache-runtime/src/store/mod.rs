//! Where entries live. A store holds no policy, so the protocol is the same on both.

mod memory;
mod op;
pub(crate) mod redis;

use futures_util::future::ready;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use tokio::runtime::Handle;

pub(crate) use self::memory::MemoryStore;
pub(crate) use self::op::{
    Action, Answer, Answers, BloomStep, Change, Expect, Fault, MarkStep, Op, Outcome, Reply, Steps,
};
pub(crate) use self::redis::Express;
use self::redis::RedisStore;
use crate::Mode;
use crate::name::Name;
use crate::time::{Instant, StoreTime, WINDOW};

pub(crate) enum Store {
    Memory(Box<MemoryStore>),
    Redis(RedisStore),
}

impl Store {
    /// Runs independent steps in one round trip. It may begin before the future is polled.
    pub(crate) fn run(&self, ops: Steps) -> impl Future<Output = Reply> {
        match self {
            _ if ops.is_empty() => ready(Reply::new(Answers::new(), Instant::now())).left_future(),
            Self::Memory(store) => ready(store.run(ops)).left_future(),
            Self::Redis(store) => store.run(ops).right_future(),
        }
    }

    /// A way to have these steps on the wire at once, for a caller that need not await their reply.
    pub(crate) fn express(&self, ops: &[Op]) -> Option<Express> {
        match self {
            Self::Memory(_) => None,
            Self::Redis(store) => store.express(ops),
        }
    }

    pub(crate) async fn run_one(&self, op: Op) -> Result<Outcome, Fault> {
        match self.run([op].into()).await.outcomes().next() {
            Some(Outcome::Failed(fault)) => Err(fault),
            outcome => Ok(outcome.expect("every step is answered")),
        }
    }

    /// Sends steps without waiting for them, for drop guards.
    pub(crate) fn send(&self, ops: Steps) {
        match self {
            Self::Memory(store) => drop(store.run(ops)),
            Self::Redis(store) => store.send(ops),
        }
    }

    /// Every key under the prefix, a page at a time.
    pub(crate) fn scan(&self) -> BoxStream<'_, Result<Vec<Name>, Fault>> {
        match self {
            Self::Memory(store) => stream::iter([Ok(store.keys())]).boxed(),
            Self::Redis(store) => store.scan(),
        }
    }

    pub(crate) fn now(&self) -> StoreTime {
        match self {
            Self::Memory(store) => store.now(),
            Self::Redis(store) => store.now(),
        }
    }

    /// Waits until a window has passed since `confirmed`.
    pub(crate) async fn wait_out_window(&self, confirmed: Instant) {
        let rest = move || WINDOW.saturating_sub(confirmed.elapsed());
        // Tokio's timer adds up to 2 ms, but only it follows a test's paused clock.
        if let Self::Redis(store) = self
            && !rest().is_zero()
        {
            _ = store.runtime().spawn_blocking(move || std::thread::sleep(rest())).await;
        }
        if !rest().is_zero() {
            tokio::time::sleep(rest()).await;
        }
    }

    pub(crate) fn mode(&self) -> Mode {
        match self {
            Self::Memory(_) => Mode::Memory,
            Self::Redis(store) => store.mode(),
        }
    }

    /// Waits until the first attempt to connect has ended, one way or the other.
    pub(crate) async fn first_attempt(&self) {
        if let Self::Redis(store) = self {
            store.first_attempt().await;
        }
    }

    /// Where upkeep runs. Redis has a thread that busy callers cannot starve. The memory store
    /// uses the caller's runtime, so that it follows a paused clock.
    pub(crate) fn runtime(&self) -> Option<Handle> {
        match self {
            Self::Memory(_) => Handle::try_current().ok(),
            Self::Redis(store) => Some(store.runtime()),
        }
    }
}
