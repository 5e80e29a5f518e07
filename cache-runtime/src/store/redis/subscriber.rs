//! The connection that hears notices and acks. It is apart from the other one because Redis drops
//! a subscriber whose replies pile up, and because without RESP3 a subscriber can do nothing else.

use std::convert::Infallible;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use redis::aio::PubSub;
use redis::{ConnectionInfo, Msg, ProtocolVersion, PushInfo, PushKind, RedisResult};
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};

use super::connection::{Connection, handshake, untimed};
use super::{Shared, error};
use crate::base::random::random;
use crate::format::notice::ProcessId;
use crate::store::{Signal, StoreError};

/// A subscriber that has died silently would make this process's writes wait for leases to end.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// A server that refuses subscriptions is asked again now and then, in case its ACL has changed.
const RESUBSCRIBE: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_secs(10))
    .with_jitter()
    .without_max_times();

/// It ends when its connection does.
pub(super) type Subscription = BoxStream<'static, Vec<u8>>;

pub(super) struct Channels {
    pub(super) process: ProcessId,
    pub(super) notices: Vec<u8>,
    signals: mpsc::UnboundedSender<Signal>,
    check_wanted: Notify,
}

impl Channels {
    /// Channels ignore `SELECT`, so their names have the database.
    pub(super) fn new(prefix: &[u8], database: i64) -> (Self, mpsc::UnboundedReceiver<Signal>) {
        let notices = [prefix, format!("%notices:{database}").as_bytes()].concat();
        let (signals, heard) = mpsc::unbounded_channel();
        (
            Self { process: ProcessId(random()), notices, signals, check_wanted: Notify::new() },
            heard,
        )
    }

    /// The channel on which a process hears its acks.
    pub(super) fn of(&self, process: ProcessId) -> Vec<u8> {
        [&self.notices[..], format!(":{:016x}", process.0).as_bytes()].concat()
    }

    pub(super) fn check_soon(&self) {
        self.check_wanted.notify_one();
    }

    pub(super) fn signal(&self, signal: Signal) {
        _ = self.signals.send(signal);
    }
}

/// Subscribes for one connection.
pub(super) struct Subscriber<'a> {
    pub(super) shared: &'a Shared,
    pub(super) connection: Connection,
    /// Any of them will do. The first is the nearest to the record.
    pub(super) servers: Vec<ConnectionInfo>,
}

impl Subscriber<'_> {
    pub(super) async fn subscribe(&self) -> Result<Subscription, StoreError> {
        let mut subscribed = Err(error::closed());
        for server in &self.servers {
            subscribed = self.subscribe_to(server).await;
            if subscribed.is_ok() {
                break;
            }
        }
        let signal = if subscribed.is_ok() { Signal::Subscribed } else { Signal::Unsubscribed };
        self.shared.channels.signal(signal);
        subscribed
    }

    /// Passes messages on, and subscribes again whenever that is needed.
    pub(super) async fn listen(&self, mut subscription: Option<Subscription>) -> Infallible {
        let mut backoff = RESUBSCRIBE.build();
        loop {
            if let Some(mut messages) = subscription {
                while self.listen_until_checked(&mut messages).await.is_ok() {
                    backoff = RESUBSCRIBE.build();
                }
                self.shared.channels.signal(Signal::Unsubscribed);
            }
            sleep(backoff.next().unwrap_or_default()).await;
            subscription = self.subscribe().await.ok();
        }
    }

    async fn subscribe_to(&self, server: &ConnectionInfo) -> Result<Subscription, StoreError> {
        let opening = async {
            match self.open_resp3(server).await {
                Err(refusal) if refusal.code() != Some("NOPERM") => self.open_resp2(server).await,
                opened => opened,
            }
        };
        let opened = timeout(self.shared.config.connect_timeout(), opening).await;
        let opened = opened.map_err(|_| StoreError::timed_out())?;
        let mut messages = opened.map_err(|cause| error::from_client(&cause))?;
        self.check(&mut messages).await.map(|()| messages)
    }

    async fn listen_until_checked(&self, messages: &mut Subscription) -> Result<(), StoreError> {
        tokio::select! {
            biased;
            _ = timeout(CHECK_INTERVAL, self.shared.channels.check_wanted.notified()) => {}
            ended = async { loop { self.forward_until_echo(messages).await? } } => return ended,
        }
        self.check(messages).await
    }

    /// Sends this process an empty message. So it also proves that its acks can reach others.
    async fn check(&self, messages: &mut Subscription) -> Result<(), StoreError> {
        let Shared { channels, config, .. } = self.shared;
        let published = self.shared.publish(&self.connection, channels.process, &[]);
        let heard = async {
            let heard = timeout(config.connect_timeout(), self.forward_until_echo(messages)).await;
            heard.unwrap_or_else(|_| Err(StoreError::timed_out()))
        };
        tokio::try_join!(published, heard).map(drop)
    }

    async fn forward_until_echo(&self, messages: &mut Subscription) -> Result<(), StoreError> {
        while let Some(message) = messages.next().await {
            if message.is_empty() {
                return Ok(());
            }
            self.shared.channels.signal(Signal::Message(message));
        }
        Err(error::closed())
    }

    fn names(&self) -> [Vec<u8>; 2] {
        let channels = &self.shared.channels;
        [channels.notices.clone(), channels.of(channels.process)]
    }

    /// Unlike the other kind, it can log in again when its credentials change.
    async fn open_resp3(&self, server: &ConnectionInfo) -> RedisResult<Subscription> {
        let (sender, receiver) = mpsc::unbounded_channel::<PushInfo>();
        let (connector, config) =
            (&self.shared.config.connector, untimed().set_push_sender(sender));
        let mut connection = handshake(connector, server, ProtocolVersion::RESP3, config).await?;
        for name in self.names() {
            connection.subscribe(name).await?;
        }
        let pushes = stream::unfold((receiver, connection), async |mut open| {
            let push = open.0.recv().await.filter(|push| push.kind != PushKind::Disconnection)?;
            Some((Msg::from_push_info(push), open))
        });
        Ok(pushes.filter_map(async |message| message.as_ref().map(payload)).boxed())
    }

    async fn open_resp2(&self, server: &ConnectionInfo) -> RedisResult<Subscription> {
        let settings = server.redis_settings().clone().set_protocol(ProtocolVersion::RESP2);
        let socket = self.shared.config.connector.socket(server.addr()).await?;
        let mut connection = PubSub::new(&settings.set_skip_set_lib_name(), socket).await?;
        for name in self.names() {
            connection.subscribe(name).await?;
        }
        Ok(connection.into_on_message().map(|message| payload(&message)).boxed())
    }
}

fn payload(message: &Msg) -> Vec<u8> {
    message.get_payload_bytes().to_vec()
}
