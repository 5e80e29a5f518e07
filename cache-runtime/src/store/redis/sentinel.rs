//! Finds the primary through Sentinel, and notices when it is replaced. A replaced primary takes
//! writes for seconds longer, so its own answers would not tell.

use std::time::Duration;

use futures_util::StreamExt;
use redis::{Client, ConnectionAddr, ConnectionInfo, RedisResult};
use tokio::time::timeout;

use super::Tls;
use super::connection::{describe, untimed};
use crate::Error;
use crate::store::Fault;

/// The address is asked again this often, in case an announcement was lost.
const RECHECK: Duration = Duration::from_secs(1);

pub(crate) struct Sentinels {
    clients: Vec<Client>,
    name: String,
    /// Everything about the primary but its address.
    template: Client,
}

impl Sentinels {
    pub(crate) fn new(
        sentinels: Vec<ConnectionInfo>,
        name: &str,
        primary: Option<ConnectionInfo>,
        tls: &Tls,
    ) -> Result<Self, Error> {
        let template = tls.client(primary.unwrap_or_else(|| sentinels[0].clone()))?;
        let client = |info: ConnectionInfo| {
            // A database in the URL is meant for the primary: Sentinel has none.
            let settings = info.redis_settings().clone().set_db(0);
            tls.client(info.set_redis_settings(settings))
        };
        let clients = sentinels
            .into_iter()
            .map(client)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            clients,
            name: name.to_owned(),
            template,
        })
    }

    pub(super) async fn primary(&self, patience: Duration) -> Result<Client, Fault> {
        let mut causes = Vec::new();
        for sentinel in &self.clients {
            match self.ask(sentinel, patience).await {
                Ok(info) => return Client::open(info).map_err(|error| error.to_string().into()),
                Err(fault) => causes.push(fault),
            }
        }
        Err(format!("no Sentinel named the primary: {}", causes.join("; ")).into())
    }

    pub(super) async fn replacement_of(&self, primary: &Client, patience: Duration) {
        let current = primary.get_connection_info().addr();
        for sentinel in self.clients.iter().cycle() {
            let subscribe = async {
                let mut events = sentinel.get_async_pubsub().await?;
                // The Sentinel that leads a failover knows of it well before its `+switch-master`.
                events
                    .subscribe(&["+switch-master", "+failover-state-reconf-slaves"])
                    .await?;
                RedisResult::Ok(events.into_on_message())
            };
            if let Ok(Ok(mut events)) = timeout(patience, subscribe).await {
                while let Ok(named) = self.ask(sentinel, patience).await {
                    if named.addr() != current {
                        return;
                    }
                    if let Ok(None) = timeout(RECHECK, events.next()).await {
                        break;
                    }
                }
            }
            tokio::time::sleep(RECHECK / 20).await;
        }
    }

    async fn ask(&self, sentinel: &Client, patience: Duration) -> Result<ConnectionInfo, Fault> {
        let question = async {
            let mut connection = sentinel
                .get_multiplexed_async_connection_with_config(&untimed())
                .await?;
            redis::cmd("SENTINEL")
                .arg("GET-MASTER-ADDR-BY-NAME")
                .arg(&self.name)
                .query_async(&mut connection)
                .await
        };
        let address = sentinel.get_connection_info().addr();
        let answer: Option<(String, u16)> = timeout(patience, question)
            .await
            .map_err(|_| format!("{address}: no reply within the timeout"))?
            .map_err(|error| describe(&error, sentinel))?;
        let (host, port) =
            answer.ok_or_else(|| format!("{address} monitors no `{}`", self.name))?;
        let template = self.template.get_connection_info().clone();
        let address = match template.addr().clone() {
            ConnectionAddr::TcpTls {
                insecure,
                tls_params,
                ..
            } => ConnectionAddr::TcpTls {
                host,
                port,
                insecure,
                tls_params,
            },
            _ => ConnectionAddr::Tcp(host, port),
        };
        Ok(template.set_addr(address))
    }
}
