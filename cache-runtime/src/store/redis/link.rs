//! The queue in front of a connection. It merges concurrent callers' steps into round trips, sends
//! the heartbeats, and gives the connection up when it stops answering.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::runtime;
use tokio::sync::{mpsc, oneshot};

use super::Shared;
use super::connection::{Connection, NoReply};
use super::exchange::{Exchange, Health};
use crate::local::Lease;
use crate::store::{Action, Fault, Op, Outcome};
use crate::time::Instant;

/// A round trip stops growing at these sizes, so that no script stalls Redis.
const BATCH_STEPS: usize = 256;
const BATCH_BYTES: usize = 512 << 10;
/// Enough to fill a link, and few enough that the last still gets its reply within the timeout.
const TRIPS_IN_FLIGHT: usize = 8;
/// On a cluster callers' steps are not merged, so that a slow node delays only its own keys.
const CLUSTER_STEPS_IN_FLIGHT: usize = 1024;
/// Timeouts in a row after which the connection is given up.
const STRIKES: u32 = 3;
/// Servers and firewalls close idle connections, and the home one is idle even in a busy process.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

struct Request {
    ops: Vec<Op>,
    reply: Option<oneshot::Sender<Vec<Outcome>>>,
}

/// A part of a caller's steps, on its way.
pub(super) struct Pending {
    steps: usize,
    reply: oneshot::Receiver<Vec<Outcome>>,
}

impl Pending {
    pub(super) async fn outcomes(self) -> Vec<Outcome> {
        let dropped =
            |_| vec![Outcome::Failed("the connection stopped answering".into()); self.steps];
        self.reply.await.unwrap_or_else(dropped)
    }
}

/// The callers' end. Dropping it closes the connection once the queue is empty.
pub(super) struct Link {
    requests: mpsc::UnboundedSender<Request>,
    pub(super) lease: Arc<Lease>,
}

/// The connection's end. Dropping it fails whatever is queued.
pub(super) struct Queue {
    requests: mpsc::UnboundedReceiver<Request>,
    lease: Arc<Lease>,
}

impl Link {
    pub(super) fn new(driver: Option<runtime::Id>) -> (Self, Queue) {
        // Callers bound this queue: each awaits its reply, or is a guard that sends once.
        let (sender, receiver) = mpsc::unbounded_channel();
        let lease = Arc::new(Lease::new(driver));
        (
            Self {
                requests: sender,
                lease: lease.clone(),
            },
            Queue {
                requests: receiver,
                lease,
            },
        )
    }

    pub(super) fn is_closed(&self) -> bool {
        self.requests.is_closed()
    }

    pub(super) fn ask(&self, ops: Vec<Op>) -> smallvec::SmallVec<[Pending; 1]> {
        let ask = |ops: Vec<Op>| {
            let (sender, reply) = oneshot::channel();
            let steps = ops.len();
            _ = self.requests.send(Request {
                ops,
                reply: Some(sender),
            });
            Pending { steps, reply }
        };
        split(ops).map(ask).collect()
    }

    pub(super) fn tell(&self, ops: Vec<Op>) {
        for ops in split(ops) {
            _ = self.requests.send(Request { ops, reply: None });
        }
    }
}

fn split(ops: Vec<Op>) -> impl Iterator<Item = Vec<Op>> {
    let (mut whole, mut rest) = if ops.len() == 1 {
        (Some(ops), Vec::new().into_iter())
    } else {
        (None, ops.into_iter())
    };
    std::iter::from_fn(move || {
        whole.take().or_else(|| {
            let mut batch = Batch::default();
            while !batch.is_full()
                && let Some(op) = rest.next()
            {
                batch.push(op);
            }
            Some(batch.ops).filter(|ops| !ops.is_empty())
        })
    })
}

#[derive(Default)]
struct Batch {
    ops: Vec<Op>,
    bytes: usize,
    /// Who asked for how many of the steps, in order.
    askers: Vec<(Option<oneshot::Sender<Vec<Outcome>>>, usize)>,
}

impl Batch {
    fn is_full(&self) -> bool {
        self.ops.len() >= BATCH_STEPS || self.bytes >= BATCH_BYTES
    }

    fn push(&mut self, op: Op) {
        self.bytes += op.payload_len();
        self.ops.push(op);
    }

    fn add(&mut self, request: Request) {
        // A cancelled caller's claim would outlive the release that its guard has sent.
        let is_cancelled = request
            .reply
            .as_ref()
            .is_some_and(oneshot::Sender::is_closed);
        if !(is_cancelled
            && request
                .ops
                .iter()
                .any(|op| matches!(op.action, Action::Claim { .. })))
        {
            self.askers.push((request.reply, request.ops.len()));
            request.ops.into_iter().for_each(|op| self.push(op));
        }
    }

    async fn run(self, exchange: Exchange<'_>) -> Health {
        let (outcomes, health) = exchange.run(&self.ops).await;
        let mut outcomes = outcomes.into_iter();
        for (asker, steps) in self.askers {
            let outcomes = outcomes.by_ref().take(steps).collect();
            if let Some(asker) = asker {
                _ = asker.send(outcomes);
            }
        }
        health
    }
}

impl Queue {
    pub(super) async fn greet(
        &self,
        connection: &Connection,
        shared: &Shared,
    ) -> Result<(), Fault> {
        Exchange {
            connection: connection.clone(),
            lease: &self.lease,
            shared,
        }
        .greet()
        .await
    }

    /// Serves until the link is dropped or the connection fails. `on_doubt` hears of trouble early.
    pub(super) async fn serve(
        mut self,
        connection: &Connection,
        shared: &Shared,
        on_doubt: impl Fn(),
    ) -> Result<(), Fault> {
        let lease = self.lease.clone();
        let exchange = || Exchange {
            connection: connection.clone(),
            lease: &lease,
            shared,
        };
        let merges = !connection.is_cluster();
        let limit = if merges {
            TRIPS_IN_FLIGHT
        } else {
            CLUSTER_STEPS_IN_FLIGHT
        };
        let mut in_flight = 0;
        let (mut trips, mut heartbeats) = (FuturesUnordered::new(), FuturesUnordered::new());
        let (mut strikes, mut last_strike) = (0, Instant::now());
        let mut is_busy = false;
        let mut closed = std::pin::pin!(connection.closed());
        let mut keep_alive = std::pin::pin!(tokio::time::sleep(KEEP_ALIVE));
        loop {
            let health = tokio::select! {
                biased;
                Some(health) = heartbeats.next() => health,
                Some((health, weight)) = trips.next() => {
                    in_flight -= weight;
                    health
                }
                () = lease.heartbeat_wanted() => {
                    heartbeats.push(exchange().heartbeat());
                    continue;
                }
                request = self.requests.recv(), if in_flight < limit => {
                    let Some(request) = request else { break };
                    if merges && (is_busy || !trips.is_empty()) {
                        // Lets the callers that are ready to run join this round trip.
                        tokio::task::yield_now().await;
                    }
                    let batch = self.gather(request, merges);
                    is_busy = batch.askers.len() > 1;
                    if !batch.ops.is_empty() {
                        let weight = if merges { 1 } else { batch.ops.len() };
                        in_flight += weight;
                        trips.push(batch.run(exchange()).map(move |health| (health, weight)));
                    }
                    continue;
                }
                () = &mut keep_alive => {
                    keep_alive.as_mut().reset(Instant::now() + KEEP_ALIVE);
                    lease.want_heartbeat();
                    continue;
                }
                () = &mut closed => return Err("the connection was closed".into()),
            };
            match health {
                Health::Good => strikes = 0,
                Health::Broken(fault) => return Err(fault),
                // Round trips that were in flight together count once.
                Health::Silent { sent } if sent < last_strike => {}
                Health::Doubtful => lease.want_heartbeat(),
                Health::Silent { .. } => {
                    (strikes, last_strike) = (strikes + 1, Instant::now());
                    if strikes == STRIKES {
                        return Err(NoReply::TimedOut.fault());
                    }
                    // Whoever is queued has waited too. The heartbeat tells a slow key from a
                    // silent server.
                    while merges && self.requests.try_recv().is_ok() {}
                    lease.want_heartbeat();
                    on_doubt();
                }
            }
        }
        while trips.next().await.is_some() {}
        Ok(())
    }

    fn gather(&mut self, first: Request, merges: bool) -> Batch {
        let mut batch = Batch::default();
        batch.add(first);
        while merges
            && !batch.is_full()
            && let Ok(request) = self.requests.try_recv()
        {
            batch.add(request);
        }
        batch
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.lease.end();
    }
}
