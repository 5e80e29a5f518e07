//! The loop that serves one connection. It sends the queued steps as fast as Redis answers them,
//! sends the heartbeats, and gives the connection up when it stops answering.

use std::pin::pin;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::task::{coop, yield_now};

use super::Shared;
use super::dispatcher::{Dispatcher, Health, is_about_commands};
use super::queue::{Request, Size};
use crate::base::time::Instant;
use crate::store::StoreError;

/// Enough to fill a link. What is in flight cannot be overtaken, so the rest stays in the queue.
const IN_FLIGHT: Size = Size { steps: 1024, bytes: 4 << 20 };
/// On a cluster each step is a command, which its client times from when it was handed over. So the
/// last of them must get its reply within the timeout, however steadily the others come.
const CLUSTER_IN_FLIGHT: Size = Size { steps: 192, ..IN_FLIGHT };
/// A socket takes this much at once, even if the other end is not reading.
const SOCKET_BYTES: usize = 32 << 10;
/// Timeouts in a row after which the connection is given up.
const STRIKES: u32 = 3;
/// Servers and firewalls close idle connections.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// Serves until the queue is closed and empty, or the connection fails.
pub(super) async fn serve(shared: &Shared, dispatcher: &Dispatcher<'_>) -> Result<(), StoreError> {
    let Shared { queue, progress, .. } = shared;
    let connection = &dispatcher.connection;
    // On a cluster each call travels alone, so that a slow node delays only its own keys.
    let (requests_per_trip, most_in_flight) =
        if connection.is_cluster() { (1, CLUSTER_IN_FLIGHT) } else { (usize::MAX, IN_FLIGHT) };
    let (mut trips, mut large_reads) = (FuturesUnordered::new(), FuturesUnordered::new());
    let (mut heartbeats, mut probes) = (FuturesUnordered::new(), FuturesUnordered::new());
    let (mut in_flight, mut strikes) = (Size::default(), Strikes::new());
    let mut closed = pin!(connection.closed());
    let mut heartbeat_wanted = pin!(shared.heartbeat_wanted.notified());
    let mut keep_alive = pin!(tokio::time::sleep(KEEP_ALIVE));
    loop {
        let health = tokio::select! {
            biased;
            Some(health) = heartbeats.next() => health,
            Some((size, (health, partial_replies))) = trips.next() => {
                in_flight = in_flight - size;
                for reply in partial_replies {
                    large_reads.push(dispatcher.complete(reply));
                }
                health
            }
            Some(()) = large_reads.next() => continue,
            Some(verdict) = probes.next() => match verdict {
                Ok(()) => continue,
                Err(error) => Health::Broken(error),
            },
            cause = &mut closed => Health::Broken(cause),
            () = &mut heartbeat_wanted, if heartbeats.is_empty() => {
                heartbeat_wanted.set(shared.heartbeat_wanted.notified());
                heartbeats.push(dispatcher.heartbeat());
                continue;
            }
            () = &mut keep_alive => {
                keep_alive.as_mut().reset(Instant::now() + KEEP_ALIVE);
                heartbeats.push(dispatcher.heartbeat());
                continue;
            }
            requests = queue.pop(requests_per_trip), if in_flight.fits(most_in_flight) => {
                let Some(mut requests) = requests else { break };
                requests.retain_mut(Request::keep_wanted_steps);
                if requests.is_empty() {
                    continue;
                }
                if trips.is_empty() && strikes.count == 0 {
                    // Redis owes no reply. If these have waited, it is this thread that was held up.
                    progress.record();
                }
                let size = requests.iter().map(Request::size).sum();
                in_flight = in_flight + size;
                // With several servers a later command may run first, and a socket may be full. In
                // those cases the steps count as sent only once they have their reply.
                let is_written_at_once = dispatcher.is_one_server() && in_flight.bytes <= SOCKET_BYTES;
                let unwritten: Vec<_> = requests
                    .iter_mut()
                    .filter_map(|request| request.unwritten.take_if(|_| is_written_at_once))
                    .collect();
                trips.push(begin(dispatcher.run(requests)).map(move |ended| (size, ended)));
                if !unwritten.is_empty() {
                    // The client's task is on this thread and is now ready. It writes and flushes
                    // whatever it has been handed before this task resumes.
                    yield_now().await;
                }
                continue;
            }
        };
        // A heartbeat tells a bad or slow key from a bad server.
        match health {
            Health::Good => strikes.count = 0,
            Health::Broken(error) => return Err(error),
            Health::Silent { sent } => {
                if strikes.add(sent)? {
                    // Other processes' evictions may have timed out too. A cluster has breakers.
                    if !connection.is_cluster() {
                        shared.trust.doubt(Some(Instant::now()));
                    }
                    heartbeats.push(dispatcher.heartbeat());
                }
            }
            Health::Suspect(kind) => {
                if heartbeats.is_empty() {
                    heartbeats.push(dispatcher.heartbeat());
                }
                if is_about_commands(kind) && probes.is_empty() {
                    probes.push(dispatcher.probe_again());
                }
            }
        }
    }
    while trips.next().await.is_some() {}
    Ok(())
}

/// Runs a round trip until it has handed its commands to the client, so that they are written in
/// the order of the queue. Tokio's budget could otherwise hold one back and let the next pass.
fn begin<F: Future>(trip: F) -> impl Future<Output = F::Output> {
    let mut trip = Box::pin(trip);
    let ended = coop::unconstrained(&mut trip).now_or_never();
    async move {
        match ended {
            Some(output) => output,
            None => trip.await,
        }
    }
}

/// The timeouts since the last reply.
struct Strikes {
    count: u32,
    latest: Instant,
}

impl Strikes {
    fn new() -> Self {
        Self { count: 0, latest: Instant::now() }
    }

    /// Returns whether the timeout counted. Round trips that were in flight together count once.
    fn add(&mut self, sent: Instant) -> Result<bool, StoreError> {
        let is_new = sent >= self.latest;
        if is_new {
            *self = Self { count: self.count + 1, latest: Instant::now() };
        }
        if self.count < STRIKES { Ok(is_new) } else { Err(StoreError::timed_out()) }
    }
}
