//! The task behind a link. It merges concurrent callers' steps into round trips, sends the
//! heartbeats, and gives the connection up when it stops answering.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::mpsc::error::TryRecvError;

use super::Shared;
use super::batch::{Batch, Request};
use super::connection::{Connection, NoReply};
use super::exchange::{Exchange, Health};
use super::link::Line;
use crate::base::time::Instant;
use crate::store::StoreError;

/// Enough to fill a link, and few enough that the last still gets its reply within the timeout.
const TRIPS_IN_FLIGHT: usize = 8;
/// On a cluster callers' steps are not merged, so that a slow node delays only its own keys.
const CLUSTER_STEPS_IN_FLIGHT: usize = 1024;
/// Timeouts in a row after which the connection is given up.
const STRIKES: u32 = 3;
/// Servers and firewalls close idle connections, and the home one is idle even in a busy process.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// Dropping it fails whatever is queued.
pub(super) struct Queue {
    requests: UnboundedReceiver<Request>,
    line: Arc<Line>,
    strikes: u32,
    last_strike: Instant,
}

impl Queue {
    pub(super) fn new(requests: UnboundedReceiver<Request>, line: Arc<Line>) -> Self {
        Self { requests, line, strikes: 0, last_strike: Instant::now() }
    }

    pub(super) async fn greet(
        &self,
        connection: &Connection,
        shared: &Shared,
    ) -> Result<(), StoreError> {
        Exchange { connection: &mut connection.clone(), lease: &self.line.lease, shared }
            .greet()
            .await
    }

    /// Serves until the link is dropped or the connection fails. `on_doubt` hears of trouble early.
    pub(super) async fn serve(
        mut self,
        connection: &Connection,
        shared: &Shared,
        on_doubt: impl Fn(),
    ) -> Result<(), StoreError> {
        let line = self.line.clone();
        let lease = &line.lease;
        let merges = !connection.is_cluster();
        let limit = if merges { TRIPS_IN_FLIGHT } else { CLUSTER_STEPS_IN_FLIGHT };
        let (mut trips, mut heartbeats) = (FuturesUnordered::new(), FuturesUnordered::new());
        let mut in_flight = 0;
        let mut heartbeat_wanted = pin!(lease.heartbeat_wanted());
        let mut keep_alive = pin!(tokio::time::sleep(KEEP_ALIVE));
        let heartbeat = |mut connection: Connection| async move {
            Exchange { connection: &mut connection, lease, shared }.heartbeat().await
        };
        let trip = |batch: Batch, weight: usize, mut connection: Connection| async move {
            (batch.run(Exchange { connection: &mut connection, lease, shared }).await, weight)
        };
        loop {
            let health = tokio::select! {
                biased;
                Some(health) = heartbeats.next() => health,
                Some((health, weight)) = trips.next() => {
                    in_flight -= weight;
                    health
                }
                () = &mut heartbeat_wanted => {
                    heartbeat_wanted.set(lease.heartbeat_wanted());
                    heartbeats.push(heartbeat(connection.clone()));
                    continue;
                }
                request = self.requests.recv(), if in_flight < limit => {
                    let Some(request) = request else { break };
                    if merges && line.waiting.load(Ordering::Relaxed) > 1 {
                        // Lets the callers that are ready to run join this round trip.
                        tokio::task::yield_now().await;
                    }
                    let batch = self.gather(request, merges);
                    if batch.steps() > 0 {
                        // Orphans hold up nothing, as no caller is left to send the next ones.
                        let is_awaited = !batch.is_orphaned();
                        let weight = if merges { is_awaited.into() } else { batch.steps() };
                        in_flight += weight;
                        trips.push(trip(batch, weight, connection.clone()));
                    }
                    continue;
                }
                () = &mut keep_alive => {
                    keep_alive.as_mut().reset(Instant::now() + KEEP_ALIVE);
                    lease.want_heartbeat();
                    continue;
                }
            };
            if self.is_new_strike(health)? {
                // Whoever is queued has waited too.
                while merges && self.requests.try_recv().is_ok() {}
                on_doubt();
            }
        }
        while trips.next().await.is_some() {}
        Ok(())
    }

    fn gather(&mut self, first: Request, merges: bool) -> Batch {
        let mut batch = Batch::with_room(1 + if merges { self.requests.len() } else { 0 });
        batch.add(first);
        while merges
            && !batch.is_full()
            && let Ok(request) = self.requests.try_recv()
        {
            batch.add(request);
        }
        batch
    }

    /// Any trouble asks for a heartbeat, which tells a bad or slow key from a bad server.
    fn is_new_strike(&mut self, health: Health) -> Result<bool, StoreError> {
        match health {
            Health::Good => self.strikes = 0,
            Health::Broken(fault) => return Err(fault),
            Health::Doubtful => self.line.lease.want_heartbeat(),
            // Round trips that were in flight together count once.
            Health::Silent { sent } if sent < self.last_strike => {}
            Health::Silent { .. } => {
                (self.strikes, self.last_strike) = (self.strikes + 1, Instant::now());
                self.line.lease.want_heartbeat();
                return if self.strikes < STRIKES {
                    Ok(true)
                } else {
                    Err(NoReply::TimedOut.fault())
                };
            }
        }
        Ok(false)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.line.lease.end();
        // The receiver's own drop misses a request that is being sent, whose caller would hang.
        self.requests.close();
        while !matches!(self.requests.try_recv(), Err(TryRecvError::Disconnected)) {}
    }
}
