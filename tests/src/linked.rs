//! A plain Redis that one of two caches reaches through a proxy.

use cache_runtime::{Builder, Cache};

use crate::{Db, Proxy, Server, connected, patient};

pub struct Linked {
    pub db: &'static Db,
    pub direct: Cache,
    pub proxied: Cache,
    pub proxy: Proxy,
    pub server: Server,
}

impl Linked {
    pub async fn start() -> Self {
        Self::with(patient()).await
    }

    /// Builds the proxied cache with `builder`.
    pub async fn with(builder: Builder) -> Self {
        let server = Server::start();
        let proxy = Proxy::to(server.port());
        let direct = connected(patient().redis(server.url()).unwrap()).await;
        let proxied = connected(builder.redis(proxy.url()).unwrap()).await;
        Self { db: Db::leaked(), direct, proxied, proxy, server }
    }
}
