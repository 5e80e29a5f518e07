//! Whether what the store returns may be believed. A server that has restarted or taken over may
//! lack evictions, and after any outage other processes may still have theirs queued.
//!
//! The store raises a doubt before it uses a server that may be another one. The protocol finds out
//! what has happened, and then restores the trust.

use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::Notify;

use crate::base::time::Instant;

#[derive(Default)]
pub(crate) struct Trust {
    state: RwLock<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    latest: Doubt,
    is_settled: bool,
    /// Steps that were sent from then on are believed.
    from: Option<Instant>,
    /// The doubt follows trouble, or could not be settled at once. So calls do not wait for it.
    may_last: bool,
}

/// The default one is earlier than any that is raised.
#[derive(Clone, Copy, Default)]
pub(crate) struct Doubt {
    number: u64,
    /// `None` for a new connection that follows no trouble.
    pub(crate) trouble_began: Option<Instant>,
}

impl State {
    fn is_settling(&self) -> bool {
        !(self.is_settled || self.may_last)
    }
}

impl Trust {
    /// Asked after the reply, as the server may have changed while the steps were on their way.
    pub(crate) fn covers(&self, sent: Instant) -> bool {
        let state = self.state.read();
        state.is_settled && state.from.is_some_and(|from| from <= sent)
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.state.read().is_settled
    }

    pub(crate) fn doubt(&self, trouble_began: Option<Instant>) {
        self.change(|State { latest, is_settled, may_last, .. }| {
            *may_last = trouble_began.is_some() || *may_last && !*is_settled;
            let earlier = latest.trouble_began.filter(|_| !*is_settled);
            let trouble_began = earlier.into_iter().chain(trouble_began).min();
            (*latest, *is_settled) = (Doubt { number: latest.number + 1, trouble_began }, false);
        });
    }

    pub(crate) fn latest_doubt(&self) -> Doubt {
        self.state.read().latest
    }

    /// Waits until there has been a doubt after `seen`, and returns the latest.
    pub(crate) async fn doubt_after(&self, seen: Doubt) -> Doubt {
        self.until(|state| state.latest.number > seen.number).await;
        self.latest_doubt()
    }

    /// Returns false if another doubt has been raised since this one.
    pub(crate) fn restore(&self, doubt: Doubt, pause: Duration) -> bool {
        self.change(|state| {
            let is_latest = state.latest.number == doubt.number;
            if is_latest {
                (state.is_settled, state.from) =
                    (true, state.from.max(Some(Instant::now() + pause)));
            }
            is_latest
        })
    }

    /// The doubt cannot be settled now.
    pub(crate) fn release_waiters(&self) {
        self.change(|state| state.may_last = true);
    }

    /// Whether there is a doubt that a few round trips should settle, as after the first connection.
    pub(crate) fn is_settling(&self) -> bool {
        self.state.read().is_settling()
    }

    pub(crate) async fn settling(&self) {
        self.until(|state| !state.is_settling()).await;
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let output = change(&mut self.state.write());
        self.changed.notify_waiters();
        output
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&self.state.read()) {
                return;
            }
            changed.await;
        }
    }
}
