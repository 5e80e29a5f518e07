//! The servers behind one fleet, and the work that they have done.

use std::slice;
use std::time::Duration;

use anyhow::{Context, Result};
use peers::{Name, Setup, Topology};

use crate::link::Link;
use crate::support::{Cluster, Sentinel, Server};

/// A way to run Redis. All but Sentinel say how long a round trip takes, in milliseconds.
#[derive(Clone, Copy)]
pub enum Hosting {
    Server(u64),
    WithoutTracking(u64),
    Cluster(u64),
    Sentinel,
}

pub struct Deployment {
    servers: Servers,
    /// Reaches it, with the defaults for all else.
    pub setup: Setup,
}

enum Servers {
    One(Server, #[expect(dead_code, reason = "runs until it is dropped")] Option<Sentinel>),
    Cluster(Cluster),
}

impl Hosting {
    pub fn suits(self, name: Name) -> bool {
        name.uses_redis()
            && match self {
                Self::Cluster(_) => name.knows_cluster(),
                // That server has no `CLIENT` command, with which amalgam names its connections.
                Self::WithoutTracking(_) => !name.needs_tracking() && name != Name::Amalgam,
                Self::Server(_) | Self::Sentinel => true,
            }
    }

    pub fn start(self) -> Result<Deployment> {
        match self {
            Self::Server(millis) => one(Server::start(), millis),
            Self::WithoutTracking(millis) => {
                one(Server::with_arguments(&["--rename-command", "CLIENT", ""]), millis)
            }
            Self::Cluster(millis) => {
                let cluster = Cluster::of(|arguments| {
                    let node = Server::with_arguments(arguments);
                    let link = link_to(&node, millis).expect("a free port").port.to_string();
                    node.run(&["CONFIG", "SET", "cluster-announce-port", &link]);
                    node
                });
                let url = link_to(&cluster.nodes[0], millis)?.url();
                let setup = Setup { topology: Topology::ClusterNode, ..Setup::new(url) };
                Ok(Deployment { servers: Servers::Cluster(cluster), setup })
            }
            Self::Sentinel => {
                let primary = Server::start();
                let sentinel = Sentinel::watching(&primary);
                let topology = Topology::Primary { sentinel: sentinel.url() };
                let setup = Setup { topology, ..Setup::new(primary.url()) };
                Ok(Deployment { servers: Servers::One(primary, Some(sentinel)), setup })
            }
        }
    }
}

fn one(server: Server, millis: u64) -> Result<Deployment> {
    let url = if millis == 0 { server.url() } else { link_to(&server, millis)?.url() };
    Ok(Deployment { servers: Servers::One(server, None), setup: Setup::new(url) })
}

fn link_to(server: &Server, millis: u64) -> Result<Link> {
    Ok(Link::to(server.port(), Duration::from_millis(millis))?)
}

impl Deployment {
    /// How many commands have run, with those that scripts ran.
    pub fn commands(&self) -> u64 {
        self.servers().iter().flat_map(|server| server.commands().into_values()).sum()
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        self.servers().iter().map(cpu_seconds).sum()
    }

    fn servers(&self) -> &[Server] {
        match &self.servers {
            Servers::One(server, _) => slice::from_ref(server),
            Servers::Cluster(cluster) => &cluster.nodes,
        }
    }
}

/// The processor time that the server has used.
pub fn cpu_seconds(server: &Server) -> Result<f64> {
    let cpu: redis::InfoDict = server.query(&["INFO", "cpu"]);
    let parts = ["used_cpu_sys", "used_cpu_user"].map(|part| cpu.get::<f64>(part));
    parts.into_iter().sum::<Option<f64>>().context("Redis reports no processor time")
}
