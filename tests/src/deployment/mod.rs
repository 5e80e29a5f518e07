//! The ways in which people run Redis, each on loopback.

mod cluster;
mod sentinel;
mod tls;
mod topology;
mod twemproxy;

use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use cache_runtime::{Builder, Cache, Mode};
use redis::FromRedisValue;

pub use self::cluster::Cluster;
pub use self::sentinel::{SERVICE, Sentinel, replica_of};
pub use self::tls::Authority;
pub use self::topology::{Address, Links, RECORD, Topology};
pub use self::twemproxy::Twemproxy;
use crate::{PATIENCE, Proxy, Server};

/// Every command that the cache needs. The manual lists the same.
pub const PRIVILEGES: &str = "+client|tracking +client|caching +script|load +eval +evalsha +time \
    +mget +set +del +exists +getex +setrange +pexpire +info +publish +subscribe \
    +getrange +strlen +getbit +setbit +persist +append +bitop";

const DATABASE: &str = "5";

pub enum Deployment {
    Plain(Server),
    UnixSocket(Server),
    Database(Server),
    /// A user with [`PRIVILEGES`], on the keys that start with `test-`.
    LeastPrivileges(Server),
    /// A private authority, and a server that demands client certificates.
    Tls(Server, Box<Authority>),
    /// A server that cannot push.
    Polling(Server),
    /// One address that tracks, but where a command's keys must share a slot, as on a sharded
    /// Redis Enterprise.
    Sharded(Server, Proxy),
    Sentinel(Server, Box<Sentinel>),
    Cluster(Arc<Cluster>),
    Twemproxy(Box<Twemproxy>),
}

impl Deployment {
    /// `scripts/test-deployments` lists these names too.
    pub fn start(name: &str) -> Self {
        let without = |command| Server::with_arguments(&["--rename-command", command, ""]);
        match name {
            "plain" => Self::Plain(Server::start()),
            "unix-socket" => Self::UnixSocket(Server::start()),
            "database" => Self::Database(Server::start()),
            "least-privileges" => {
                let server = Server::start();
                add_user(&server, &format!("~test-* resetchannels &test-* {PRIVILEGES}"));
                Self::LeastPrivileges(server)
            }
            "tls" => {
                let authority = Authority::generate();
                Self::Tls(authority.server(&[]), Box::new(authority))
            }
            "no-tracking" => Self::Polling(without("CLIENT")),
            "no-resp3" => Self::Polling(without("HELLO")),
            "sharded" => {
                let node = cluster::lone_node();
                let proxy = Proxy::to(node.port());
                proxy.hide_cluster();
                Self::Sharded(node, proxy)
            }
            "sentinel" => {
                let primary = Server::start();
                let sentinel = Sentinel::watching(&primary);
                Self::Sentinel(primary, Box::new(sentinel))
            }
            "cluster" => Self::Cluster(shared_cluster()),
            "twemproxy" => Self::Twemproxy(Box::new(Twemproxy::start())),
            unknown => panic!("there is no deployment called {unknown}"),
        }
    }

    /// Ends `builder` as a user of this deployment would.
    pub fn cache(&self, builder: Builder) -> Cache {
        let cache = match self {
            Self::Plain(server) | Self::Polling(server) => builder.redis(server.url()),
            Self::UnixSocket(server) => {
                builder.redis(format!("redis+unix://{}", server.socket().display()))
            }
            Self::Database(server) => builder.redis(format!("{}/{DATABASE}", server.url())),
            Self::LeastPrivileges(server) => builder.redis(as_user(&server.url())),
            Self::Tls(server, authority) => authority.admit(builder).redis(over_tls(&server.url())),
            Self::Sharded(_, proxy) => builder.redis(proxy.url()),
            Self::Sentinel(_, sentinel) => builder.sentinel([sentinel.url()], SERVICE),
            Self::Cluster(cluster) => builder.cluster(cluster.urls()),
            Self::Twemproxy(proxy) => builder.redis(proxy.url()),
        };
        cache.unwrap()
    }

    /// What a connected cache reports.
    pub fn mode(&self) -> Mode {
        match self {
            Self::Polling(_) | Self::Twemproxy(_) => Mode::Polling,
            _ => Mode::Tracking,
        }
    }

    /// The servers that hold keys.
    pub fn servers(&self) -> &[Server] {
        match self {
            Self::Plain(server)
            | Self::UnixSocket(server)
            | Self::Database(server)
            | Self::LeastPrivileges(server)
            | Self::Tls(server, _)
            | Self::Polling(server)
            | Self::Sharded(server, _)
            | Self::Sentinel(server, _) => std::slice::from_ref(server),
            Self::Cluster(cluster) => &cluster.nodes,
            Self::Twemproxy(proxy) => &proxy.servers,
        }
    }

    /// Sends a command to the server that holds its first argument, a key.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        let holder = match self {
            Self::Cluster(cluster) => cluster.first_owner(command[1]),
            Self::Twemproxy(proxy) => return proxy.query(command),
            _ => 0,
        };
        self.query_on(&self.servers()[holder], command)
    }

    /// The keys that match `pattern`, on every server.
    pub fn keys(&self, pattern: &str) -> Vec<String> {
        let keys_on = |server| self.query_on::<Vec<String>>(server, &["KEYS", pattern]);
        self.servers().iter().flat_map(keys_on).collect()
    }

    #[track_caller]
    fn query_on<T: FromRedisValue>(&self, server: &Server, command: &[&str]) -> T {
        let mut connection = server.connect().unwrap();
        if let Self::Database(_) = self {
            let selected = redis::cmd("SELECT").arg(DATABASE).exec(&mut connection);
            selected.unwrap();
        }
        let reply = redis::Cmd::new().arg(command).query(&mut connection);
        reply.unwrap()
    }
}

/// Creates the user of [`as_user`], or adds these ACL rules to it.
pub fn add_user(server: &Server, rules: &str) {
    let command = format!("ACL SETUSER cache on >secret {rules}");
    server.run(&command.split_whitespace().collect::<Vec<_>>());
}

pub fn as_user(url: &str) -> String {
    url.replace("://", "://cache:secret@")
}

pub fn over_tls(url: &str) -> String {
    url.replace("redis://", "rediss://")
}

/// A cluster takes seconds to form, so tests that run at the same time share one.
fn shared_cluster() -> Arc<Cluster> {
    static RUNNING: Mutex<Weak<Cluster>> = Mutex::new(Weak::new());
    let mut running = RUNNING.lock().unwrap();
    let cluster = running.upgrade();
    let cluster = cluster.unwrap_or_else(|| Arc::new(Cluster::start()));
    *running = Arc::downgrade(&cluster);
    cluster
}

/// Blocks until servers have got somewhere by themselves.
#[track_caller]
fn settle(mut is_settled: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_settled() {
        assert!(Instant::now() < deadline, "the servers did not settle");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Whether the reply to `command` contains `text`.
fn reports(server: &Server, command: &[&str], text: &str) -> bool {
    server.query::<String>(command).contains(text)
}

/// Turns `async fn name(deployment: &str)` into one test for each deployment that follows it.
#[macro_export]
macro_rules! on_each {
    ($($test:ident: $($deployment:ident),+;)+) => {$(
        mod $test {
            $(
                #[tokio::test]
                async fn $deployment() {
                    super::$test(&stringify!($deployment).replace('_', "-")).await;
                }
            )+
        }
    )+};
}
