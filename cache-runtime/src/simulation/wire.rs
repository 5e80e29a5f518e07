//! One direction of a connection: messages take a random time, and arrive in order.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::yield_now;
use tokio::time::{sleep, sleep_until};

use super::dice::one_in;
use super::schema::Millis;
use crate::base::random::random_range;
use crate::base::time::{Instant, millis};

pub(super) struct Wire<T> {
    messages: UnboundedSender<(Instant, T)>,
    latency: Millis,
    stalled_until: Arc<Mutex<Instant>>,
}

pub(super) struct FarEnd<T> {
    messages: UnboundedReceiver<(Instant, T)>,
    stalled_until: Arc<Mutex<Instant>>,
}

/// Takes no time, and no turn, for zero.
pub(super) async fn pause(time: Millis) {
    if time > 0 {
        sleep(Duration::from_millis(time)).await;
    }
}

impl<T> Wire<T> {
    pub(super) fn new(latency: Millis) -> (Arc<Self>, FarEnd<T>) {
        let (sender, receiver) = unbounded_channel();
        let stalled_until = Arc::new(Mutex::new(Instant::now()));
        let far_end = FarEnd { messages: receiver, stalled_until: stalled_until.clone() };
        (Arc::new(Self { messages: sender, latency, stalled_until }), far_end)
    }

    /// The message is lost if the far end is gone.
    pub(super) fn send(&self, message: T) {
        let due = Instant::now() + Duration::from_millis(random_range(0..=self.latency));
        _ = self.messages.send((due, message));
    }

    pub(super) fn stall(&self, lasts: Millis) {
        let mut until = self.stalled_until.lock();
        *until = (*until).max(Instant::now() + Duration::from_millis(lasts));
    }

    /// How long until all that has been sent has arrived.
    pub(super) fn backlog(&self) -> Millis {
        millis(*self.stalled_until.lock() - Instant::now()) + self.latency
    }
}

impl<T> FarEnd<T> {
    pub(super) async fn receive(&mut self) -> Option<T> {
        let (due, message) = self.messages.recv().await?;
        // The clock counts whole milliseconds, so this varies the order within one.
        while one_in(4) {
            yield_now().await;
        }
        loop {
            let due = due.max(*self.stalled_until.lock());
            if due <= Instant::now() {
                return Some(message);
            }
            sleep_until(due).await;
        }
    }
}
