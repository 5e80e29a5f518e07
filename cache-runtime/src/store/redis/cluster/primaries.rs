//! Watches a cluster's primaries: who each is, which are silent, and whether one has been replaced.
//!
//! A primary is reached through one of its keys, so that the client connects to it if need be.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use redis::cluster_routing::RoutingInfo;
use redis::{Cmd, ConnectionAddr, ConnectionInfo, ProtocolVersion};
use tokio::time::{sleep, timeout};

use super::super::Config;
use super::super::connection::{decode, handshake, track_on, untimed};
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

#[derive(PartialEq)]
enum NodeState {
    Up,
    Down,
    /// It answers only new connections. The client never gives up one that merely times out, as
    /// after a firewall has forgotten it.
    HalfOpen,
}

impl Nodes {
    pub(in crate::store::redis) async fn identify(
        &self,
        known: &[ServerId],
        seed: u64,
    ) -> Result<Vec<Option<Server>>, StoreError> {
        if !self.follow_layout().await? {
            self.state.layout_doubted.notify_one();
            return Err(replaced());
        }
        let of_record = self.breakers.of(&[&self.state.prefix, RECORD].concat());
        let servers = self.primaries_by_key().map(async |(key, breaker)| {
            if breaker.is_silent() {
                return None;
            }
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

    /// Ends when these connections must be replaced, although none has closed.
    pub(in crate::store::redis) async fn failover(
        self,
        seeds: &Seeds,
        config: &Config,
    ) -> StoreError {
        tokio::select! {
            error = self.replacement() => error,
            error = self.watch_silent_nodes(seeds, config) => error,
        }
    }

    /// Ends when the primaries are no longer those that the connection began with.
    async fn replacement(&self) -> StoreError {
        let state = &self.state;
        loop {
            let is_doubted = timeout(CHECK_INTERVAL, state.layout_doubted.notified()).await.is_ok();
            if !(is_doubted || state.is_used.swap(false, Ordering::Relaxed)) {
                continue;
            }
            if self.follow_layout().await == Ok(false) {
                return replaced();
            }
            if self.breakers.any_is_open() {
                state.layout_doubted.notify_one();
            }
            sleep(RECHECK).await;
        }
    }

    /// Has each silent node identified again once it is back. Ends if all are down, or one is back
    /// only for new connections.
    async fn watch_silent_nodes(&self, seeds: &Seeds, config: &Config) -> StoreError {
        // Not through the client, which holds up every node's commands while it connects to one.
        let answers_anew = async |key: &[u8]| {
            let Some(node) = self.address_of(seeds, key) else { return false };
            let connecting = handshake(&config.connector, &node, ProtocolVersion::RESP2, untimed());
            let Ok(mut connection) = connecting.await else { return false };
            let reply = Cmd::exists(key).exec_async(&mut connection).await;
            reply.err().is_none_or(|refusal| refusal.redirect_node().is_some())
        };
        let probe = async |(key, breaker): (Vec<u8>, &Breaker)| {
            if !breaker.is_open() {
                return NodeState::Up;
            }
            if timeout(config.connect_timeout(), answers_anew(&key)).await != Ok(true) {
                return NodeState::Down;
            }
            if self.send_one(&Cmd::exists(key)).await.is_err() {
                return NodeState::HalfOpen;
            }
            breaker.note_return();
            self.state.trust.doubt(None);
            NodeState::Up
        };
        loop {
            sleep(RECHECK).await;
            if self.breakers.any_is_open() {
                let nodes = join_all(self.primaries_by_key().map(probe)).await;
                if nodes.contains(&NodeState::HalfOpen) {
                    return unreachable("the connection to a node has gone silent");
                } else if nodes.iter().all(|node| *node == NodeState::Down) {
                    return unreachable("no primary of the cluster serves its keys");
                }
            }
        }
    }

    fn address_of(&self, Seeds(seeds): &Seeds, key: &[u8]) -> Option<ConnectionInfo> {
        let (host, port) = &self.breakers.of(key)?.address;
        // A cluster that announces no host is reached at the one that was asked.
        let host = match (host, seeds[0].addr()) {
            (Some(host), _) if !host.is_empty() => host,
            (_, ConnectionAddr::Tcp(host, _)) => host,
            _ => return None,
        };
        Some(seeds[0].clone().set_addr(ConnectionAddr::Tcp(host.clone(), *port)))
    }

    /// Where to subscribe: first the node that publishes the notices, which the others only pass on.
    pub(in crate::store::redis) fn subscribable(
        &self,
        seeds: &Seeds,
        record_key: &[u8],
    ) -> Vec<ConnectionInfo> {
        self.address_of(seeds, record_key).into_iter().chain([seeds.0[0].clone()]).collect()
    }

    /// Only this turns tracking on. So a connection that refuses to track a read is one whose server
    /// has not been identified.
    async fn identify_one(
        &self,
        key: &[u8],
        known: &[ServerId],
        seed: u64,
    ) -> Result<Server, StoreError> {
        let ask = |command| async move { self.send_one(&command).await };
        let server = identify(ask, key, known, seed).await?;
        if self.tracks {
            decode::<()>(self.send_to(RoutingInfo::SingleNode(route_to(key)), track_on()).await)?;
        }
        Ok(server)
    }

    /// A key whose primary serves it, if there is one. A process that waited for one particular node
    /// could not evict from the others, where processes that connected earlier go on reading.
    pub(super) async fn find_served_key(&self, usual: Vec<u8>) -> Vec<u8> {
        let served = async |key: Vec<u8>| {
            decode::<()>(self.send_one(&Cmd::exists(&key)).await).is_ok().then_some(key)
        };
        if let Some(usual) = served(usual.clone()).await {
            return usual;
        }
        let others = join_all(self.primaries_by_key().map(|(key, _)| served(key))).await;
        others.into_iter().flatten().next().unwrap_or(usual)
    }

    /// Returns whether the primaries are still the same.
    async fn follow_layout(&self) -> Result<bool, StoreError> {
        Ok(self.breakers.follow(self.layout().await?))
    }

    fn primaries_by_key(&self) -> impl Iterator<Item = (Vec<u8>, &Breaker)> {
        self.breakers.with_keys(&[&self.state.prefix, HEARTBEAT].concat())
    }
}

fn replaced() -> StoreError {
    unreachable("the cluster's primaries have changed")
}
