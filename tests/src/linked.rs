//! A plain Redis that one of two caches reaches through a proxy.

use cache_runtime::{Builder, Cache};

use crate::shops::{save_shop, shops};
use crate::{Db, Proxy, Server, eventually, patient};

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
        let direct = patient().redis(server.url()).unwrap();
        await_own_connection(&server, &direct).await;
        let proxied = builder.redis(proxy.url()).unwrap();
        await_own_connection(&server, &proxied).await;
        Self { db: Db::leaked(), direct, proxied, proxy, server }
    }

    /// Has Redis load the scripts, which costs their first use one more round trip.
    pub async fn load_scripts(&self) {
        let (db, unused) = (Db::leaked(), [999_998, 999_999]);
        self.direct.scope(shops(db, &unused)).await.unwrap();
        self.direct.scope(save_shop(db, unused[0])).await.unwrap();
    }
}

/// Returns once this runtime has a connection of its own to `cache`, as it soon has in any
/// program. Caches that connected earlier must have one each too.
pub async fn await_own_connection(server: &Server, cache: &Cache) {
    eventually(async || {
        _ = cache.ready().await;
        // Oldest first, so a runtime's connection follows that of its cache's thread.
        let clients: String = server.query(&["CLIENT", "LIST"]);
        let clients: Vec<_> = clients.lines().filter(|client| client.contains("resp=3")).collect();
        clients.len().is_multiple_of(2)
            && clients.last().is_some_and(|own| own.contains("cmd=evalsha"))
    })
    .await;
}
