//! The callers' end of a connection. A lone caller makes its own round trip, which spares it two
//! task switches. Concurrent callers go through the [`Queue`], which merges their steps.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::runtime;
use tokio::sync::{mpsc, oneshot};

use super::Shared;
use super::batch::{self, Request};
use super::connection::Connection;
use super::exchange::{Exchange, Health};
use super::queue::Queue;
use crate::local::Lease;
use crate::store::{Op, Outcome};

/// Dropping it closes the connection once the queue is empty.
pub(super) struct Link {
    /// Callers bound this queue: each awaits its reply, or is a guard that sends once.
    requests: mpsc::UnboundedSender<Request>,
    line: Arc<Line>,
}

/// What both ends of a link share.
pub(super) struct Line {
    pub(super) lease: Arc<Lease>,
    /// Whether the queue has had no work for more than one caller of late.
    pub(super) is_quiet: AtomicBool,
    /// A handle to the connection, unless a caller has it or the link has ended.
    pub(super) spare: Mutex<Option<Connection>>,
    /// How callers' own round trips went wrong.
    troubles: mpsc::UnboundedSender<Health>,
}

/// A caller's steps, on their way.
pub(super) enum Trip {
    Own { loan: Loan, ops: Vec<Op> },
    Queued(SmallVec<[(oneshot::Receiver<Vec<Outcome>>, usize); 1]>),
}

/// The spare handle, out with a caller.
pub(super) struct Loan {
    connection: Option<Connection>,
    line: Arc<Line>,
    is_answered: bool,
}

impl Link {
    pub(super) fn new(driver: Option<runtime::Id>) -> (Self, Queue) {
        let (requests, queued) = mpsc::unbounded_channel();
        let (troubles, reported) = mpsc::unbounded_channel();
        let lease = Arc::new(Lease::new(driver));
        let line = Arc::new(Line {
            lease,
            is_quiet: AtomicBool::new(true),
            spare: Mutex::new(None),
            troubles,
        });
        (Self { requests, line: line.clone() }, Queue::new(queued, reported, line))
    }

    pub(super) fn lease(&self) -> &Arc<Lease> {
        &self.line.lease
    }

    pub(super) fn is_closed(&self) -> bool {
        self.requests.is_closed()
    }

    pub(super) fn ask(&self, ops: Vec<Op>) -> Trip {
        if self.line.is_quiet.load(Ordering::Relaxed)
            && batch::fits_one_trip(&ops)
            && let connection @ Some(_) = self.line.spare.lock().take()
        {
            return Trip::Own {
                loan: Loan { connection, line: self.line.clone(), is_answered: false },
                ops,
            };
        }
        let mut pieces = SmallVec::new();
        batch::split(ops, |ops| {
            let (asker, reply) = oneshot::channel();
            pieces.push((reply, ops.len()));
            _ = self.requests.send(Request { ops, asker: Some(asker) });
        });
        Trip::Queued(pieces)
    }

    pub(super) fn tell(&self, ops: Vec<Op>) {
        // So that this caller's next step does not overtake these.
        self.line.is_quiet.store(false, Ordering::Relaxed);
        batch::split(ops, |ops| {
            _ = self.requests.send(Request { ops, asker: None });
        });
    }
}

impl Trip {
    pub(super) async fn outcomes(self, shared: &Shared) -> Vec<Outcome> {
        match self {
            Self::Own { loan, ops } => Box::pin(loan.run(ops, shared)).await,
            Self::Queued(pieces) => {
                let mut all = Vec::new();
                for (reply, steps) in pieces {
                    let dropped =
                        |_| vec![Outcome::Failed("the connection stopped answering".into()); steps];
                    let outcomes = reply.await.unwrap_or_else(dropped);
                    if all.is_empty() {
                        all = outcomes;
                    } else {
                        all.extend(outcomes);
                    }
                }
                all
            }
        }
    }
}

impl Loan {
    async fn run(mut self, ops: Vec<Op>, shared: &Shared) -> Vec<Outcome> {
        let connection = self.connection.as_mut().expect("it is returned only on drop");
        let (outcomes, health) =
            Exchange { connection, lease: &self.line.lease, shared }.run(&ops).await;
        self.is_answered = true;
        if !matches!(health, Health::Good) {
            _ = self.line.troubles.send(health);
        }
        outcomes
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if !self.is_answered {
            // Callers that give up before the timeout would otherwise hide a silent server.
            self.line.lease.want_heartbeat();
        }
        let mut spare = self.line.spare.lock();
        *spare = self.connection.take().filter(|_| !self.line.lease.has_ended());
    }
}
