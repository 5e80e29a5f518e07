//! A TCP proxy that makes the link to Redis slow, silent or broken.

use std::net::{self, Ipv4Addr};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};

/// Forwards a loopback port to another, on a thread of its own so that neither a busy runtime nor
/// a paused clock affects it. Dropping it closes its connections.
pub struct Proxy {
    port: u16,
    link: watch::Sender<Link>,
    recording: Arc<Recording>,
    _stop: oneshot::Sender<()>,
}

#[derive(Clone, Default)]
struct Link {
    /// The port that new connections lead to.
    upstream: u16,
    /// Ports that replies name, and those that the client is told instead.
    aliases: Arc<[(u16, u16)]>,
    requests: Flow,
    replies: Flow,
    refusing: bool,
    hides_cluster: bool,
    /// Connections are numbered as they arrive; this is the next number.
    accepted: u64,
    cut_below: u64,
    abandoned_below: u64,
}

#[derive(Clone, Copy, Default)]
struct Flow {
    held: bool,
    delay: Duration,
}

/// While recording, the bytes that clients sent in each round trip.
type Recording = Mutex<Option<Vec<Vec<u8>>>>;

impl Proxy {
    /// Starts a proxy to the server on loopback port `upstream`.
    pub fn to(upstream: u16) -> Self {
        let listener = net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let (stop, stopped) = oneshot::channel();
        let proxy = Self {
            port: listener.local_addr().unwrap().port(),
            link: watch::Sender::new(Link { upstream, ..Link::default() }),
            recording: Arc::default(),
            _stop: stop,
        };
        let serving = serve(listener, proxy.link.clone(), proxy.recording.clone());
        thread::spawn(move || {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            let runtime = builder.enable_all().build().unwrap();
            runtime.spawn(serving);
            runtime.block_on(stopped).ok();
        });
        proxy
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Delivers replies and pushes this much later, in order.
    pub fn delay_replies(&self, delay: Duration) {
        self.link.send_modify(|link| link.replies.delay = delay);
    }

    /// Lets requests through and keeps replies and pushes back until [`Self::restore`].
    pub fn hold_replies(&self) {
        self.link.send_modify(|link| link.replies.held = true);
    }

    /// Keeps everything back, in both directions, until [`Self::restore`].
    pub fn go_silent(&self) {
        self.link.send_modify(|link| {
            link.requests.held = true;
            link.replies.held = true;
        });
    }

    /// Silences the open connections for good, without closing them. New ones work.
    pub fn abandon(&self) {
        self.link.send_modify(|link| link.abandoned_below = link.accepted);
    }

    /// Closes the open connections, losing whatever was kept back. New ones work.
    pub fn cut(&self) {
        self.link.send_modify(|link| link.cut_below = link.accepted);
    }

    /// Closes the open connections, and every new one until [`Self::restore`].
    pub fn refuse(&self) {
        self.link.send_modify(|link| link.refusing = true);
        self.cut();
    }

    /// Delivers what was kept back, and ends delays and refusals.
    pub fn restore(&self) {
        self.link.send_modify(|link| {
            link.requests = Flow::default();
            link.replies = Flow::default();
            link.refusing = false;
        });
    }

    /// Sends new connections to another port and leaves the open ones alone, as when a name moves.
    pub fn redirect(&self, upstream: u16) {
        self.link.send_modify(|link| link.upstream = upstream);
    }

    /// Where a reply names the first port of a pair, has it name the second.
    pub(crate) fn rename(&self, aliases: &[(u16, u16)]) {
        self.link.send_modify(|link| link.aliases = aliases.into());
    }

    /// Has a node of a cluster say in its `HELLO` that it is a single server.
    pub fn hide_cluster(&self) {
        self.link.send_modify(|link| link.hides_cluster = true);
    }

    /// How many connections have been made so far.
    pub fn connections(&self) -> u64 {
        self.link.borrow().accepted
    }

    /// Counts the round trips made during `work` whose requests mention `text`, which leaves out
    /// heartbeats. A round trip is all that a client sends before it next hears from the server.
    pub async fn round_trips<T>(&self, text: &str, work: impl Future<Output = T>) -> (T, usize) {
        *self.recording.lock().unwrap() = Some(Vec::new());
        let output = work.await;
        let trips = self.recording.lock().unwrap().take().unwrap_or_default();
        let mentions = |sent: &&Vec<u8>| String::from_utf8_lossy(sent).contains(text);
        (output, trips.iter().filter(mentions).count())
    }
}

async fn serve(listener: net::TcpListener, link: watch::Sender<Link>, recording: Arc<Recording>) {
    let listener = TcpListener::from_std(listener).unwrap();
    loop {
        let (client, _) = listener.accept().await.unwrap();
        let mut admitted = None;
        link.send_modify(|link| {
            admitted = (!link.refusing).then_some((link.accepted, link.upstream));
            link.accepted += 1;
        });
        if let Some((number, upstream)) = admitted {
            let connection = Connection {
                number,
                link: link.subscribe(),
                recording: recording.clone(),
                open_trip: Mutex::new(None),
            };
            tokio::spawn(connection.relay(client, upstream));
        }
    }
}

struct Connection {
    number: u64,
    link: watch::Receiver<Link>,
    recording: Arc<Recording>,
    /// The place in the recording of the round trip that has not been answered yet.
    open_trip: Mutex<Option<usize>>,
}

#[derive(Clone, Copy)]
enum Direction {
    Requests,
    Replies,
}

impl Link {
    fn flow(&self, direction: Direction) -> Flow {
        match direction {
            Direction::Requests => self.requests,
            Direction::Replies => self.replies,
        }
    }
}

impl Connection {
    async fn relay(self, mut client: TcpStream, upstream: u16) -> io::Result<()> {
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        tokio::select! {
            biased;
            () = self.until(|link| self.number < link.cut_below) => Ok(()),
            ended = self.pump(Direction::Requests, from_client, to_server) => ended,
            ended = self.pump(Direction::Replies, from_server, to_client) => ended,
        }
    }

    /// Reads apart from writing, so that the delays of successive chunks overlap.
    async fn pump(
        &self,
        direction: Direction,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
    ) -> io::Result<()> {
        let (queue, mut queued) = mpsc::unbounded_channel();
        let read = async move {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                let link = self.link.borrow().clone();
                let mut chunk = buffer[..length].to_vec();
                if link.hides_cluster {
                    hide_cluster(&mut chunk);
                }
                if matches!(direction, Direction::Replies) && !link.aliases.is_empty() {
                    rename_ports(&mut chunk, &link.aliases);
                }
                let delay = link.flow(direction).delay;
                let due = (!delay.is_zero()).then(|| Instant::now() + delay);
                queue.send((due, chunk)).ok();
            }
            Ok(())
        };
        let open = |link: &Link| self.number >= link.abandoned_below && !link.flow(direction).held;
        let write = async {
            while let Some((due, chunk)) = queued.recv().await {
                if let Some(due) = due {
                    sleep_until(due).await;
                }
                self.until(open).await;
                self.record(direction, &chunk);
                to.write_all(&chunk).await?;
            }
            // A silent link does not pass on the close either.
            self.until(open).await;
            Ok(())
        };
        tokio::try_join!(read, write).map(|((), ())| ())
    }

    async fn until(&self, condition: impl FnMut(&Link) -> bool) {
        self.link.clone().wait_for(condition).await.ok();
    }

    fn record(&self, direction: Direction, chunk: &[u8]) {
        let mut open_trip = self.open_trip.lock().unwrap();
        let mut recording = self.recording.lock().unwrap();
        let (Direction::Requests, Some(trips)) = (direction, &mut *recording) else {
            *open_trip = None;
            return;
        };
        if let Some(sent) = open_trip.and_then(|place| trips.get_mut(place)) {
            sent.extend_from_slice(chunk);
        } else {
            *open_trip = Some(trips.len());
            trips.push(chunk.to_vec());
        }
    }
}

fn hide_cluster(chunk: &mut Vec<u8>) {
    const MODE: &[u8] = b"mode\r\n$7\r\ncluster";
    if let Some(start) = chunk.windows(MODE.len()).position(|window| window == MODE) {
        chunk.splice(start..start + MODE.len(), *b"mode\r\n$10\r\nstandalone");
    }
}

/// Every port in the tests has five digits, so no length in the reply changes.
fn rename_ports(chunk: &mut [u8], aliases: &[(u16, u16)]) {
    const HOST: &[u8] = b"127.0.0.1";
    /// The farthest that a port ends behind its host, which is in `SENTINEL MASTER`.
    const REACH: usize = b"\r\n$4\r\nport\r\n$5\r\n12345".len();
    let find = |bytes: &[u8], text: &[u8]| bytes.windows(text.len()).position(|part| part == text);
    let mut rest = chunk;
    while let Some(host) = find(rest, HOST) {
        rest = &mut rest[host + HOST.len()..];
        for (port, alias) in aliases {
            if let Some(start) = find(&rest[..REACH.min(rest.len())], port.to_string().as_bytes()) {
                rest[start..start + 5].copy_from_slice(alias.to_string().as_bytes());
            }
        }
    }
}
