//! One server, Sentinel and Cluster behind one set of steps: fail over, restart, move a slot.

use std::collections::HashMap;

use cache_runtime::{Builder, Cache};
use serde::{Deserialize, Serialize};

use super::{Cluster, SERVICE, Sentinel, replica_of, reports, settle};
use crate::{Proxy, Server};

/// The key that lists the holders of leases, after the prefix.
pub const RECORD: &str = "%leases";

/// Shards, each a primary and its replica. Only a cluster has more than one.
pub struct Topology(Parts);

enum Parts {
    /// Nothing tells a cache of the replica.
    Server([Server; 2]),
    Sentinel([Server; 2], Box<[Sentinel; 3]>),
    /// With the shards that slots have moved to.
    Cluster(Cluster, HashMap<usize, usize>),
}

impl Topology {
    pub fn start(name: &str) -> Self {
        let pair = || {
            let primary = Server::with_arguments(&["--repl-diskless-sync-delay", "0"]);
            let replica = replica_of(&primary);
            [primary, replica]
        };
        Self(match name {
            "server" => Parts::Server(pair()),
            "sentinel" => {
                let servers = pair();
                let sentinels = Sentinel::trio(&servers[0]);
                Parts::Sentinel(servers, Box::new(sentinels))
            }
            "cluster" => Parts::Cluster(Cluster::replicated(), HashMap::new()),
            unknown => panic!("there is no topology called {unknown}"),
        })
    }

    pub fn address(&self) -> Address {
        match &self.0 {
            Parts::Server([primary, _]) => Address::Server(primary.port()),
            Parts::Sentinel(_, sentinels) => {
                Address::Sentinel(sentinels.iter().map(Sentinel::port).collect())
            }
            Parts::Cluster(..) => {
                Address::Cluster(self.primaries().iter().map(Server::port).collect())
            }
        }
    }

    /// A proxy in front of every server, for one cache.
    pub fn links(&self) -> Links {
        let address = self.address();
        let mut ports: Vec<_> = self.servers().iter().map(Server::port).collect();
        if let Address::Sentinel(sentinels) = &address {
            ports.extend(sentinels);
        }
        let proxies: HashMap<_, _> = ports.iter().map(|&port| (port, Proxy::to(port))).collect();
        let alias = |port: &u16| proxies[port].port();
        let aliases: Vec<_> = ports.iter().map(|port| (*port, alias(port))).collect();
        let address = match address {
            Address::Server(port) => Address::Server(alias(&port)),
            Address::Sentinel(ports) => Address::Sentinel(ports.iter().map(alias).collect()),
            Address::Cluster(ports) => Address::Cluster(ports.iter().map(alias).collect()),
        };
        if !matches!(address, Address::Server(_)) {
            for proxy in proxies.values() {
                proxy.rename(&aliases);
            }
        }
        Links { address, proxies }
    }

    /// By shard. A failover changes them.
    pub fn primaries(&self) -> &[Server] {
        &self.servers()[..self.shards()]
    }

    pub fn shards(&self) -> usize {
        self.servers().len() / 2
    }

    pub fn shard_of(&self, key: &str) -> usize {
        let Parts::Cluster(cluster, moved) = &self.0 else { return 0 };
        moved.get(&cluster.slot(key)).copied().unwrap_or_else(|| cluster.first_owner(key))
    }

    pub fn primary_of(&self, key: &str) -> &Server {
        &self.primaries()[self.shard_of(key)]
    }

    /// Lets the replica catch up, and then keeps every further write from it.
    pub fn stop_replication(&self, shard: usize) {
        self.await_replica(shard);
        // A refused PSYNC would do too, but on Redis 6.2 the replica then forgets that it was one.
        self.replica(shard).run(&["CONFIG", "SET", "masterauth", "wrong"]);
        self.primaries()[shard].run(&["CLIENT", "KILL", "TYPE", "replica"]);
    }

    /// Waits until the replica has all that was written so far.
    pub fn await_replica(&self, shard: usize) {
        let offset = |server: &Server| -> u64 {
            let report: String = server.query(&["INFO", "replication"]);
            let field = report.lines().find_map(|line| line.strip_prefix("master_repl_offset:"));
            field.unwrap().parse().unwrap()
        };
        let (written, replica) = (offset(&self.primaries()[shard]), self.replica(shard));
        settle(|| reports(replica, &["INFO", "replication"], "master_link_status:up"));
        settle(|| offset(replica) >= written);
    }

    pub fn kill(&mut self, shard: usize) {
        self.servers_mut()[shard].kill();
    }

    /// Starts the primary again, with what it held at its last `SAVE`.
    pub fn restart(&mut self, shard: usize) {
        self.servers_mut()[shard].restart();
        if let Parts::Cluster(cluster, _) = &self.0 {
            cluster.await_health();
        }
    }

    /// Promotes the replica with whatever it has, whether the primary is dead or well.
    pub fn fail_over(&mut self, shard: usize) {
        let replica = self.replica(shard);
        match &self.0 {
            Parts::Server(_) => panic!("nothing would tell the caches of the new primary"),
            Parts::Sentinel(_, sentinels) => {
                sentinels[2].force_failover();
                settle(|| sentinels.iter().all(|each| each.primary_port() == replica.port()));
            }
            Parts::Cluster(..) => replica.run(&["CLUSTER", "FAILOVER", "TAKEOVER"]),
        }
        let replica = shard + self.shards();
        self.servers_mut().swap(shard, replica);
    }

    /// After a failover, makes the old primary the replica, and starts it first if it was killed.
    pub fn rejoin(&mut self, shard: usize) {
        let place = shard + self.shards();
        if self.replica(shard).connect().is_err() {
            self.servers_mut()[place].restart();
        }
        let (primary, replica) = (&self.primaries()[shard], self.replica(shard));
        primary.run(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
        primary.run(&["CONFIG", "SET", "masterauth", ""]);
        if let Parts::Cluster(cluster, _) = &self.0 {
            cluster.announce(primary);
            self.await_replica(shard);
            cluster.announce(replica);
            cluster.await_health();
        } else {
            replica.run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
            self.await_replica(shard);
        }
    }

    /// Moves the slots of these keys to the shard after the first key's. `meanwhile` runs when all
    /// are half way.
    ///
    /// With several receivers, their epochs could race and leave the nodes disagreeing for good.
    pub async fn move_slots(&mut self, keys: &[String], meanwhile: impl Future<Output = ()>) {
        let shards: Vec<_> = keys.iter().map(|key| self.shard_of(key)).collect();
        let to = (shards[0] + 1) % self.shards();
        let Parts::Cluster(cluster, moved) = &mut self.0 else {
            panic!("only a cluster has slots")
        };
        let slots = keys.iter().map(|key| cluster.slot(key)).zip(shards);
        let slots: HashMap<_, _> = slots.filter(|(_, from)| *from != to).collect();
        for (&slot, &from) in &slots {
            cluster.begin_move(slot, from, to);
        }
        meanwhile.await;
        for (&slot, &from) in &slots {
            cluster.finish_move(slot, from, to);
            moved.insert(slot, to);
        }
        cluster.announce(&cluster.nodes[to]);
        cluster.await_agreement();
    }

    fn replica(&self, shard: usize) -> &Server {
        &self.servers()[shard + self.shards()]
    }

    /// The primaries, and then their replicas.
    fn servers(&self) -> &[Server] {
        match &self.0 {
            Parts::Server(servers) | Parts::Sentinel(servers, _) => servers,
            Parts::Cluster(cluster, _) => &cluster.nodes,
        }
    }

    fn servers_mut(&mut self) -> &mut [Server] {
        match &mut self.0 {
            Parts::Server(servers) | Parts::Sentinel(servers, _) => servers,
            Parts::Cluster(cluster, _) => &mut cluster.nodes,
        }
    }
}

/// The loopback ports that a cache is given, in a form that can be sent to another process.
#[derive(Clone, Serialize, Deserialize)]
pub enum Address {
    Server(u16),
    Sentinel(Vec<u16>),
    Cluster(Vec<u16>),
}

impl Address {
    pub fn cache(&self, builder: Builder) -> Cache {
        let url = |port: &u16| format!("redis://127.0.0.1:{port}");
        let cache = match self {
            Self::Server(port) => builder.redis(url(port)),
            Self::Sentinel(ports) => builder.sentinel(ports.iter().map(url), SERVICE),
            Self::Cluster(ports) => builder.cluster(ports.iter().map(url)),
        };
        cache.unwrap()
    }
}

/// One cache's links to a topology. Replies name the proxies, so the cache cannot go round them.
pub struct Links {
    pub address: Address,
    proxies: HashMap<u16, Proxy>,
}

impl Links {
    pub fn to(&self, server: &Server) -> &Proxy {
        &self.proxies[&server.port()]
    }

    pub fn each(&self, change: impl Fn(&Proxy)) {
        self.proxies.values().for_each(change);
    }
}
