//! What these tests share.

use cache_runtime::{Builder, Cache, Mode};
use cache_tests::deployment::{add_user, as_user};
use cache_tests::shops::shop;
use cache_tests::{Db, Proxy, Server, connected, eventually, in_own_process, patient};
use tokio::runtime::{self, Runtime};

/// Two caches on one Redis, which stand for two processes.
pub struct Scene {
    pub db: &'static Db,
    /// Goes through the proxy, as a user whose rights a test can change.
    pub here: Cache,
    /// Goes straight to the server, and never times out.
    pub there: Cache,
    pub proxy: Proxy,
    pub server: Server,
}

impl Scene {
    pub async fn start() -> Self {
        Self::with(patient()).await
    }

    /// Builds `here` with `builder`.
    pub async fn with(builder: Builder) -> Self {
        let server = Server::start();
        add_user(&server, "allkeys allchannels allcommands");
        let proxy = Proxy::to(server.port());
        let there = builder.clone().timeout(cache_tests::PATIENCE);
        Self {
            db: Db::leaked(),
            here: connected(builder.redis(as_user(&proxy.url())).unwrap()).await,
            there: connected(there.redis(server.url()).unwrap()).await,
            proxy,
            server,
        }
    }

    /// Breaks the link of `here`, and waits until it has noticed.
    pub async fn cut_off(&self) {
        self.proxy.refuse();
        eventually(async || self.here.stats().mode == Mode::Unavailable).await;
    }
}

/// Checks that a call gives the row as it is now.
pub async fn assert_current(cache: &Cache, db: &Db, id: u64) {
    assert_eq!(cache.scope(shop(db, id)).await, Ok(db.row(id)));
}

/// How many connections the server has, besides the one that asks.
pub fn connections(server: &Server) -> usize {
    server.query::<String>(&["CLIENT", "LIST"]).lines().count() - 1
}

/// A runtime that runs nothing except inside `block_on`.
pub fn runtime() -> Runtime {
    let mut builder = runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap()
}

/// Runs `test` in a process of its own, so that it can count log events, threads or memory.
pub fn alone(test: impl Future<Output = ()>) {
    in_own_process(|| runtime().block_on(test));
}
