//! A plain Redis that one of two caches reaches through a proxy.

use cache_runtime::{Builder, Cache};

use crate::shops::{save_shop, shops};
use crate::{Db, Proxy, Server, patient};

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
        server.await_own_connection(&direct).await;
        let proxied = builder.redis(proxy.url()).unwrap();
        server.await_own_connection(&proxied).await;
        Self { db: Db::leaked(), direct, proxied, proxy, server }
    }

    /// Has Redis load the scripts, which costs their first use one more round trip.
    pub async fn load_scripts(&self) {
        let (db, unused) = (Db::leaked(), [999_998, 999_999]);
        self.direct.scope(shops(db, &unused)).await.unwrap();
        self.direct.scope(save_shop(db, unused[0])).await.unwrap();
    }
}
