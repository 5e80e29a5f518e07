//! A database with a `shops` table, a Redis, and the processes that use them.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use cache_postgres::{Builder, Feed, Table};
use cache_runtime::{Bloom, Cache, cached};
use cache_tests::postgres::Postgres;
use cache_tests::{Child, PATIENCE, Parent, Server, connected, eventually};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, PgPool};

pub static SHOPS: Bloom = Bloom::new("shops", 10_000, 0.000_001);

/// What [`Process::evicted_by`] returns when both templates were cleared.
pub const EVERYTHING: &str = "1 2 3 4 Oslo Bergen Paris";

const SHOPS_TABLE: &str = "
    CREATE TABLE shops (id bigint PRIMARY KEY, city text, stock bigint NOT NULL DEFAULT 0, extra json);
    INSERT INTO shops (id, city) VALUES (1, 'Oslo'), (2, 'Oslo'), (3, 'Bergen')";

pub fn shops() -> Table {
    Table::new("shops").key("shop:<id>").tag("city:<city>")
}

/// A feed that evicts only in `sync`.
pub fn unpolled() -> Builder {
    Feed::builder().poll_interval(Duration::from_hours(1)).max_lag(Duration::MAX)
}

// Each load gives another number, so an eviction shows whether or not the row has changed.

#[cached(key = "shop:<id>", ttl = "1h")]
pub async fn shop(id: i64) -> u64 {
    rand::random::<u64>() ^ id.cast_unsigned()
}

#[cached(key = "page:<city>", tags = ["city:<city>"], ttl = "1h")]
pub async fn page(city: &str) -> (String, u64) {
    (city.to_owned(), rand::random())
}

#[cached(key = "weather", ttl = "1h")]
pub async fn unrelated() -> u64 {
    rand::random()
}

#[cached(key = "stock:<id>", ttl = "1h")]
pub async fn stock(db: &PgPool, id: i64) -> sqlx::Result<Option<i64>> {
    sqlx::query_scalar("SELECT stock FROM shops WHERE id = $1").bind(id).fetch_optional(db).await
}

pub struct Scene {
    pub postgres: Arc<Postgres>,
    pub redis: Server,
    /// Of the database, and of its owner, who is no superuser.
    pub name: String,
    pub url: String,
    pub db: PgPool,
}

/// A cache with its feed.
pub struct Process {
    pub cache: Cache,
    pub feed: Feed,
}

impl Scene {
    /// Tests that overlap share a server, since `initdb` takes a second.
    pub async fn new() -> Self {
        static SHARED: Mutex<Weak<Postgres>> = Mutex::new(Weak::new());
        let postgres = {
            let mut shared = SHARED.lock().unwrap();
            let postgres = shared.upgrade().unwrap_or_else(|| Arc::new(Postgres::start()));
            *shared = Arc::downgrade(&postgres);
            postgres
        };
        Self::on(postgres).await
    }

    /// For a test that restarts the server or holds back its snapshots.
    pub async fn with_own_server() -> Self {
        Self::on(Arc::new(Postgres::start())).await
    }

    pub async fn on(postgres: Arc<Postgres>) -> Self {
        let name = format!("test_{:08x}", rand::random::<u32>());
        let mut admin = PgConnection::connect(&postgres.url("postgres", "postgres")).await.unwrap();
        run(&mut admin, &format!("CREATE ROLE {name} LOGIN")).await;
        run(&mut admin, &format!("CREATE DATABASE {name} OWNER {name}")).await;
        let url = postgres.url(&name, &name);
        let db = PgPool::connect(&url).await.unwrap();
        let scene = Self { postgres, redis: Server::start(), name, url, db };
        scene.run(SHOPS_TABLE).await;
        scene
    }

    pub fn server(&mut self) -> &mut Postgres {
        Arc::get_mut(&mut self.postgres).expect("a server of its own")
    }

    pub async fn run(&self, sql: &str) {
        run(&mut self.db.acquire().await.unwrap(), sql).await;
    }

    pub async fn connect(&self, role: &str) -> PgConnection {
        PgConnection::connect(&self.postgres.url(role, &self.name)).await.unwrap()
    }

    /// Makes a role without any privilege, and returns its name.
    pub async fn other_role(&self) -> String {
        let role = format!("{}_other", self.name);
        run(&mut self.connect("postgres").await, &format!("CREATE ROLE {role} LOGIN")).await;
        role
    }

    pub async fn count(&self, source: &str) -> i64 {
        let sql = AssertSqlSafe(format!("SELECT count(*) FROM {source}"));
        sqlx::query_scalar(sql).fetch_one(&self.db).await.unwrap()
    }

    pub async fn backlog(&self) -> i64 {
        self.count("cache_feed.outbox").await
    }

    pub async fn cache(&self) -> Cache {
        cache(&self.redis.url()).await
    }

    /// Migrates, and starts a process whose feed evicts only in `sync`.
    pub async fn watch(&self, tables: &[Table]) -> Process {
        self.process(&unpolled(), tables).await
    }

    pub async fn process(&self, feed: &Builder, tables: &[Table]) -> Process {
        feed.migrate(&self.url, tables).await.unwrap();
        Process::start(self.cache().await, feed, &self.url, tables).await
    }
}

impl Process {
    pub async fn start(cache: Cache, feed: &Builder, url: &str, tables: &[Table]) -> Self {
        let feed = feed.start(&cache, url, tables).await.unwrap();
        feed.health().unwrap();
        Self { cache, feed }
    }

    /// The loads behind the shops 1 to 4, three cities' pages and an entry of no table.
    pub async fn loads(&self) -> Vec<(String, u64)> {
        let read = async {
            let mut loads = Vec::new();
            for id in 1..=4 {
                loads.push((id.to_string(), shop(id).await));
            }
            for city in ["Oslo", "Bergen", "Paris"] {
                loads.push(page(city).await);
            }
            loads.push(("weather".into(), unrelated().await));
            loads
        };
        self.cache.scope(read).await
    }

    /// Those of [`Self::loads`] that have been loaded again.
    pub async fn evicted_since(&self, before: &[(String, u64)]) -> String {
        let after = self.loads().await.into_iter().filter(|load| !before.contains(load));
        after.map(|(name, _)| name).collect::<Vec<_>>().join(" ")
    }

    /// What is evicted by `write` and a `sync`.
    pub async fn evicted_by(&self, write: impl Future<Output = ()>) -> String {
        let before = self.loads().await;
        write.await;
        self.feed.sync().await.unwrap();
        self.evicted_since(&before).await
    }

    /// Those of [`Self::loads`] that every call loads.
    pub async fn uncached(&self) -> String {
        self.evicted_since(&self.loads().await).await
    }

    pub async fn until_evicted(&self, before: &[(String, u64)], expected: &str) {
        eventually(async || self.evicted_since(before).await == expected).await;
    }

    pub async fn until_healthy(&self) {
        eventually(async || self.feed.health().is_ok()).await;
    }
}

/// A cache that waits for a slow Redis, so that a busy machine costs no entry.
pub async fn cache(url: &str) -> Cache {
    connected(Cache::builder().timeout(PATIENCE).redis(url).unwrap()).await
}

pub async fn run(connection: &mut PgConnection, sql: &str) {
    let result = connection.execute(AssertSqlSafe(sql.to_owned())).await;
    result.unwrap_or_else(|error| panic!("{sql}: {error}"));
}

/// Starts another OS process that drains the default feed. The test begins with [`drain_if_child`].
pub async fn spawn_drainer(redis_url: &str, url: &str) -> Child {
    let mut child = Child::spawn();
    child.send(&(redis_url, format!("{url}&application_name=drainer"))).await;
    child.receive::<()>().await;
    child
}

/// It declares no table, and takes its rules from the database as an older build does.
pub async fn drain_if_child() {
    if let Some(parent) = Parent::of_this_process() {
        let (redis_url, url): (String, String) = parent.receive().await;
        let cache = cache(&redis_url).await;
        Feed::start(&cache, url, []).await.unwrap();
        parent.send(&());
        parent.receive::<()>().await;
    }
}
