//! Watches a cluster's primaries: who each is, which are silent, and whether one has been replaced.
//!
//! A primary is reached through one of its keys, so that the client connects to it if need be.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use redis::cluster_routing::RoutingInfo;
use redis::{Cmd, ConnectionAddr, ConnectionInfo};
use tokio::time::{sleep, timeout};

use super::super::connection::{decode, track_on};
use super::super::identity::identify;
use super::breakers::Breaker;
use super::{Nodes, Seeds, route_to, unreachable};
use crate::format::generations::ServerId;
use crate::format::raw_key::{HEARTBEAT, RECORD};
use crate::store::{Server, StoreError};

/// While commands go unanswered, the layout is fetched this often.
const RECHECK: Duration = Duration::from_millis(250);
/// And this often while they are answered, for a primary that is replaced but stays up.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Nodes {
    pub(in crate::store::redis) async fn identify(
        &self,
        known: &[ServerId],
        seed: u64,
    ) -> Result<Vec<Option<Server>>, StoreError> {
        if !self.has_same_primaries().await? {
            self.state.layout_doubted.notify_one();
            return Err(replaced());
        }
        let of_record = self.breakers.of(&[&self.state.prefix, RECORD].concat());
        let servers = self.primaries_by_key().map(async |(key, breaker)| {
            let server = self.identify_one(&key, known, seed).await.ok();
            if server.is_none() {
                breaker.open();
                self.state.layout_doubted.notify_one();
            } else if let Some(failing_since) = breaker.close() {
                // Other processes may still have evictions for it queued.
                self.state.trust.doubt(Some(failing_since));
            }
            let has_record = of_record.is_some_and(|it| std::ptr::eq(it, breaker));
            server.map(|server| Server { has_record, ..server })
        });
        Ok(join_all(servers).await)
    }

    /// Ends when the primaries are no longer those that the connection began with.
    pub(in crate::store::redis) async fn failover(self) -> StoreError {
        let state = &self.state;
        loop {
            let is_doubted = timeout(CHECK_INTERVAL, state.layout_doubted.notified()).await.is_ok();
            if !(is_doubted || state.is_used.swap(false, Ordering::Relaxed)) {
                continue;
            }
            if self.has_same_primaries().await == Ok(false) {
                return replaced();
            }
            let silent = self.primaries_by_key().filter(|(_, breaker)| breaker.is_open());
            let is_back =
                async |(key, _)| decode::<()>(self.send_one(&Cmd::exists(key)).await).is_ok();
            let are_back = join_all(silent.map(is_back)).await;
            if are_back.contains(&true) {
                state.trust.doubt(None);
            }
            if !are_back.is_empty() {
                state.layout_doubted.notify_one();
            }
            sleep(RECHECK).await;
        }
    }

    /// Where to subscribe: first the node that publishes the notices, which the others only pass on.
    pub(in crate::store::redis) fn subscribable(
        &self,
        Seeds(seeds): &Seeds,
        record_key: &[u8],
    ) -> Vec<ConnectionInfo> {
        let owner = self.layout.owner_of(record_key).and_then(|(host, port)| {
            Some(seeds[0].clone().set_addr(ConnectionAddr::Tcp(host.clone()?, *port)))
        });
        owner.into_iter().chain([seeds[0].clone()]).collect()
    }

    /// Only this turns tracking on. So a connection that refuses to track a read is one whose server
    /// has not been identified.
    async fn identify_one(
        &self,
        key: &[u8],
        known: &[ServerId],
        seed: u64,
    ) -> Result<Server, StoreError> {
        let send = |command| async move { self.send_one(&command).await };
        let server = identify(send, key, known, seed).await?;
        if self.tracks {
            decode::<()>(self.send_to(RoutingInfo::SingleNode(route_to(key)), track_on()).await)?;
        }
        Ok(server)
    }

    async fn has_same_primaries(&self) -> Result<bool, StoreError> {
        Ok(self.layout().await?.primaries() == self.layout.primaries())
    }

    fn primaries_by_key(&self) -> impl Iterator<Item = (Vec<u8>, &Breaker)> {
        let keys = self.breakers.key_for_each(&[&self.state.prefix, HEARTBEAT].concat());
        keys.into_iter().filter_map(|key| self.breakers.of(&key).map(|breaker| (key, breaker)))
    }
}

fn replaced() -> StoreError {
    unreachable("the cluster's primaries have changed")
}
