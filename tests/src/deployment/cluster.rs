//! A Redis Cluster of three primaries.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{reports, settle};
use crate::Server;

const PRIMARIES: usize = 3;
const SLOTS: usize = 16_384;

/// The bus listens on the address that the server binds. No node is declared dead unless a test
/// shortens the timeout, so a busy machine causes no failover.
const ARGUMENTS: &str = "--cluster-enabled yes --cluster-announce-ip 127.0.0.1 \
    --cluster-node-timeout 60000 --cluster-replica-validity-factor 0 \
    --cluster-allow-replica-migration no --repl-diskless-sync-delay 0";

pub struct Cluster {
    /// The primaries in the order of their slots, and then any replicas.
    pub nodes: Vec<Server>,
}

impl Cluster {
    pub fn start() -> Self {
        Self::of(Server::with_arguments)
    }

    /// Forms a cluster from the servers that `start` gives for these arguments.
    pub fn of(start: impl Fn(&[&str]) -> Server) -> Self {
        let cluster = Self::forming(start);
        cluster.await_health();
        cluster
    }

    /// Each primary has a replica, three places behind it.
    pub fn replicated() -> Self {
        let mut cluster = Self::forming(Server::with_arguments);
        cluster.add_replicas(&[0, 1, 2]);
        cluster
    }

    fn forming(start: impl Fn(&[&str]) -> Server) -> Self {
        let mut cluster = Self { nodes: Vec::new() };
        for place in 0..PRIMARIES {
            let node = start(&ARGUMENTS.split_whitespace().collect::<Vec<_>>());
            add_slots(&node, Self::first_slots(place));
            node.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(place + 1).to_string()]);
            cluster.admit(node);
        }
        cluster
    }

    /// Gives a primary a replica, and returns its place.
    pub fn add_replica(&mut self, primary: usize) -> usize {
        self.add_replicas(&[primary]);
        self.nodes.len() - 1
    }

    fn add_replicas(&mut self, primaries: &[usize]) {
        let first = self.nodes.len();
        for _ in primaries {
            self.admit(Server::with_arguments(&ARGUMENTS.split_whitespace().collect::<Vec<_>>()));
        }
        self.await_members();
        for (replica, &primary) in self.nodes[first..].iter().zip(primaries) {
            replica.run(&["CLUSTER", "REPLICATE", &self.id(primary)]);
            self.announce(replica);
        }
        for (replica, &primary) in self.nodes[first..].iter().zip(primaries) {
            settle(|| reports(replica, &["INFO", "replication"], "master_link_status:up"));
            self.await_everywhere(&["CLUSTER", "NODES"], &format!("slave {}", self.id(primary)));
        }
        self.await_health();
    }

    /// Has `node` tell the others of its role and slots now. Pings are rare with so long a timeout.
    pub(super) fn announce(&self, node: &Server) {
        for other in self.nodes.iter().filter(|other| other.port() != node.port()) {
            node.run(&["CLUSTER", "MEET", "127.0.0.1", &other.port().to_string()]);
        }
    }

    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(Server::url).collect()
    }

    /// The slots with which a primary starts.
    pub fn first_slots(place: usize) -> Range<usize> {
        place * SLOTS / PRIMARIES..(place + 1) * SLOTS / PRIMARIES
    }

    pub fn slot(&self, key: &str) -> usize {
        self.nodes[0].query(&["CLUSTER", "KEYSLOT", key])
    }

    /// The place of the node that holds `key` until its slot moves.
    pub fn first_owner(&self, key: &str) -> usize {
        let slot = self.slot(key);
        let owner = (0..PRIMARIES).find(|place| Self::first_slots(*place).contains(&slot));
        owner.expect("every slot has an owner")
    }

    /// How long a node may be silent before the others replace it.
    pub fn set_node_timeout(&self, millis: u32) {
        for node in &self.nodes {
            node.run(&["CONFIG", "SET", "cluster-node-timeout", &millis.to_string()]);
        }
    }

    /// Starts to move a slot: its absent keys are redirected, and the others stay where they are.
    pub fn begin_move(&self, slot: usize, from: usize, to: usize) {
        let slot = slot.to_string();
        self.nodes[to].run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &self.id(from)]);
        self.nodes[from].run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &self.id(to)]);
    }

    /// Moves the slot's keys and hands it over.
    pub fn finish_move(&self, slot: usize, from: usize, to: usize) {
        let (source, target) = (&self.nodes[from], &self.nodes[to]);
        let (slot, port) = (slot.to_string(), target.port().to_string());
        let list = ["CLUSTER", "GETKEYSINSLOT", &slot, "1"];
        while let Some(key) = source.query::<Vec<String>>(&list).pop() {
            source.run(&["MIGRATE", "127.0.0.1", &port, &key, "0", "30000"]);
        }
        for node in [target, source] {
            node.run(&["CLUSTER", "SETSLOT", &slot, "NODE", &self.id(to)]);
        }
    }

    fn id(&self, place: usize) -> String {
        self.nodes[place].query(&["CLUSTER", "MYID"])
    }

    fn admit(&mut self, node: Server) {
        self.announce(&node);
        self.nodes.push(node);
    }

    pub(super) fn await_health(&self) {
        self.await_everywhere(&["CLUSTER", "INFO"], "cluster_state:ok");
        self.await_members();
        self.await_agreement();
    }

    /// Waits until every node gives each slot to the same primary.
    pub(super) fn await_agreement(&self) {
        let view = |node: &Server| {
            let report: String = node.query(&["CLUSTER", "NODES"]);
            let fields = report.lines().map(|line| line.split(' ').collect::<Vec<_>>());
            let owners = fields.filter(|fields| fields.len() > 8);
            owners.map(|fields| (fields[0].to_owned(), fields[8..].join(" "))).collect()
        };
        settle(|| self.nodes.iter().map(view).collect::<BTreeSet<BTreeSet<_>>>().len() == 1);
    }

    fn await_members(&self) {
        for place in 0..self.nodes.len() {
            self.await_everywhere(&["CLUSTER", "NODES"], &self.id(place));
        }
    }

    fn await_everywhere(&self, command: &[&str], text: &str) {
        settle(|| self.nodes.iter().all(|node| reports(node, command, text)));
    }
}

/// A node that serves every slot, but refuses a command whose keys are in several.
pub(super) fn lone_node() -> Server {
    let node = Server::with_arguments(&ARGUMENTS.split_whitespace().collect::<Vec<_>>());
    add_slots(&node, 0..SLOTS);
    settle(|| reports(&node, &["CLUSTER", "INFO"], "cluster_state:ok"));
    node
}

fn add_slots(node: &Server, slots: Range<usize>) {
    let slots: Vec<_> = slots.collect();
    redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots).exec(&mut node.connect().unwrap()).unwrap();
}
