//! Finds the primary through Sentinel, and notices when it is replaced. A replaced primary takes
//! writes for seconds longer, so its own answers would not tell.
//!
//! Every Sentinel is heard, because one may be cut off together with the old primary, and the one
//! that leads a failover knows of it first. Where they differ, the latest epoch is right.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{join_all, select_all};
use redis::aio::PubSub;
use redis::{ConnectionAddr, ConnectionInfo, RedisResult};
use tokio::time;

use super::connection::untimed;
use super::connector::{Connector, Multiplexed, Security};
use super::error;
use crate::base::error::Error;
use crate::base::store_error::StoreErrorKind;
use crate::store::StoreError;

/// A Sentinel is asked again this often, in case an announcement or the Sentinel was lost.
const RECHECK: Duration = Duration::from_secs(1);
/// The leader of a failover announces the second well before the first.
const ANNOUNCEMENTS: [&str; 2] = ["+switch-master", "+failover-state-reconf-slaves"];

pub(crate) struct Sentinels {
    witnesses: Vec<(ConnectionInfo, Connector)>,
    name: String,
    /// Everything about the primary but its address.
    template: ConnectionInfo,
}

/// The server that one Sentinel takes for the primary.
pub(super) struct Primary {
    address: (String, u16),
    /// Rises with each failover.
    epoch: u64,
    /// The Sentinel's place in the list.
    witness: usize,
}

impl Primary {
    /// A Sentinel may also change its own word without a failover, when it is reconfigured.
    fn replaces(&self, old: &Self) -> bool {
        self.address != old.address && (self.epoch > old.epoch || self.witness == old.witness)
    }
}

impl Sentinels {
    pub(crate) fn new(
        sentinels: Vec<ConnectionInfo>,
        name: &str,
        template: ConnectionInfo,
        security: &Security,
    ) -> Result<Self, Error> {
        // The changing login and the database are meant for the primary.
        let mut security = security.clone();
        security.credentials = None;
        let prepare = |sentinel: ConnectionInfo| {
            let settings = sentinel.redis_settings().clone().set_db(0).set_skip_set_lib_name();
            let connector = security.connector(&sentinel)?;
            Ok((sentinel.set_redis_settings(settings), connector))
        };
        let witnesses = sentinels.into_iter().map(prepare).collect::<Result<_, Error>>()?;
        Ok(Self { witnesses, name: name.to_owned(), template })
    }

    pub(super) async fn primary(&self, timeout: Duration) -> Result<Primary, StoreError> {
        let ask = async |witness| {
            let mut connection = self.connect(witness, timeout).await?;
            self.ask(witness, &mut connection, timeout).await
        };
        let (mut named, mut causes) = (Vec::new(), Vec::new());
        for answer in join_all((0..self.witnesses.len()).map(ask)).await {
            match answer {
                Ok(primary) => named.push(primary),
                Err(cause) => causes.push(cause),
            }
        }
        let latest = named.into_iter().rev().max_by_key(|primary| primary.epoch);
        latest.ok_or_else(|| {
            // A Sentinel that answers with a refusal says more than one that is down.
            let mut kinds = causes.iter().map(StoreError::kind);
            let kind = kinds.find(|kind| *kind != StoreErrorKind::Unreachable);
            let causes: Vec<_> = causes.iter().map(StoreError::to_string).collect();
            let message = format!("no Sentinel named the primary: {}", causes.join("; "));
            StoreError::new(kind.unwrap_or(StoreErrorKind::Unreachable), message)
        })
    }

    pub(super) fn database(&self) -> i64 {
        self.template.redis_settings().db()
    }

    pub(super) fn server(&self, primary: &Primary) -> ConnectionInfo {
        let (host, port) = primary.address.clone();
        self.template.clone().set_addr(ConnectionAddr::Tcp(host, port))
    }

    /// Ends when any Sentinel names a successor.
    pub(super) async fn failover(&self, primary: Primary, timeout: Duration) -> StoreError {
        let primary = &primary;
        let watch = |witness| {
            Box::pin(async move {
                while let Err(cause) = self.listen(witness, primary, timeout).await {
                    tracing::debug!(%cause, "a Sentinel cannot be heard");
                    time::sleep(RECHECK).await;
                }
            })
        };
        select_all((0..self.witnesses.len()).map(watch)).await;
        StoreError::new(StoreErrorKind::Unreachable, "Sentinel has named another primary")
    }

    async fn listen(
        &self,
        witness: usize,
        old: &Primary,
        timeout: Duration,
    ) -> Result<(), StoreError> {
        let mut connection = self.connect(witness, timeout).await?;
        let subscribe = async {
            let (sentinel, connector) = &self.witnesses[witness];
            let socket = connector.socket(sentinel.addr()).await?;
            let mut events = PubSub::new(sentinel.redis_settings(), socket).await?;
            events.subscribe(&ANNOUNCEMENTS).await?;
            Ok(events.into_on_message())
        };
        // Asking is enough, if slower, for a user who may not subscribe.
        let mut events = self.within(witness, timeout, subscribe).await.ok();
        while !self.ask(witness, &mut connection, timeout).await?.replaces(old) {
            match &mut events {
                Some(stream) => {
                    if let Ok(None) = time::timeout(RECHECK, stream.next()).await {
                        events = None;
                    }
                }
                None => time::sleep(RECHECK).await,
            }
        }
        Ok(())
    }

    async fn connect(&self, witness: usize, timeout: Duration) -> Result<Multiplexed, StoreError> {
        let (sentinel, connector) = &self.witnesses[witness];
        self.within(witness, timeout, connector.connect(sentinel, untimed())).await
    }

    async fn ask(
        &self,
        witness: usize,
        connection: &mut Multiplexed,
        timeout: Duration,
    ) -> Result<Primary, StoreError> {
        // The report has the new epoch but the old address until a failover is complete.
        let mut questions = redis::pipe();
        for question in ["MASTER", "GET-MASTER-ADDR-BY-NAME"] {
            questions.cmd("SENTINEL").arg(question).arg(&self.name);
        }
        let answers = self.within(witness, timeout, questions.query_async(connection));
        let (report, address): (HashMap<String, String>, _) = answers.await?;
        let epoch = report.get("config-epoch").and_then(|epoch| epoch.parse().ok());
        Ok(Primary { address, epoch: epoch.unwrap_or_default(), witness })
    }

    async fn within<T>(
        &self,
        witness: usize,
        timeout: Duration,
        request: impl Future<Output = RedisResult<T>>,
    ) -> Result<T, StoreError> {
        let (sentinel, _) = &self.witnesses[witness];
        let cause = match time::timeout(timeout, request).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(cause)) => error::from_client(&cause),
            Err(_) => StoreError::timed_out(),
        };
        Err(error::about(sentinel.addr(), &cause))
    }
}
