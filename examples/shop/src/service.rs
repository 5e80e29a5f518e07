//! What the axum and Actix apps share: start-up, query strings and the status of an error.

use std::env;
use std::net::TcpListener;

use anyhow::Context;
use cache_runtime::Cache;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use serde::{Deserialize, Deserializer, de};
use sqlx::SqlitePool;

use crate::{SHOPS, database, shop_ids};

const SAMPLE_SHOPS: i64 = 30;

/// The state of an app.
#[derive(Clone)]
pub struct Service {
    pub db: SqlitePool,
    pub cache: Cache,
    pub metrics: PrometheusHandle,
}

impl Service {
    /// Installs the cache, opens the database and binds the address, which it prints.
    pub async fn start() -> anyhow::Result<(Self, TcpListener)> {
        tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        // Before the first cached call, which registers its counters.
        let metrics = PrometheusBuilder::new().install_recorder()?;

        let builder = Cache::builder().prefix("example-shop:");
        let cache = match env::var("REDIS_URL") {
            _ if env::var("SHOP_CACHE").is_ok_and(|it| it == "off") => Cache::disabled(),
            Ok(url) => builder.redis(url).context("REDIS_URL")?,
            Err(_) => builder.memory(),
        };
        cache.install()?;

        let path = env::var("SHOP_DATABASE").unwrap_or_else(|_| "shops.db".into());
        let db = database::open(path.as_ref(), SAMPLE_SHOPS)
            .await
            .with_context(|| format!("cannot open {path}"))?;
        // Until the filter is built it lets every id through, so the app need not wait for it.
        let pool = db.clone();
        tokio::spawn(async move { SHOPS.keep_built(|| shop_ids(&pool)).await });

        let address = env::var("SHOP_ADDRESS").unwrap_or_else(|_| "127.0.0.1:3000".into());
        let listener =
            TcpListener::bind(&address).with_context(|| format!("cannot listen on {address}"))?;
        listener.set_nonblocking(true)?;
        println!("http://{}", listener.local_addr()?);
        Ok((Self { db, cache, metrics }, listener))
    }

    /// The cache's counters as a table, or why Redis cannot be used.
    pub async fn health(&self) -> Result<String, String> {
        match self.cache.ready().await {
            Ok(()) => Ok(self.cache.stats().to_string()),
            Err(error) => Err(error.to_string()),
        }
    }
}

/// `?ids=1,2,3`
#[derive(Deserialize)]
pub struct Ids {
    #[serde(deserialize_with = "comma_separated")]
    pub ids: Vec<i64>,
}

fn comma_separated<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<i64>, D::Error> {
    let list = String::deserialize(deserializer)?;
    list.split_terminator(',').map(|id| id.parse().map_err(de::Error::custom)).collect()
}

/// `?page=2`
#[derive(Deserialize)]
pub struct Page {
    #[serde(default)]
    pub page: u32,
}

/// `?viewer=7&page=2`
#[derive(Deserialize)]
pub struct View {
    pub viewer: i64,
    #[serde(default)]
    pub page: u32,
}

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("no such shop")]
    NoSuchShop,
    #[error("no such owner")]
    NoSuchOwner,
    #[error("stock would be out of range")]
    StockOutOfRange,
    #[error("the database failed")]
    Database,
}

impl Failure {
    #[must_use]
    pub fn status(&self) -> u16 {
        match self {
            Self::NoSuchShop | Self::NoSuchOwner => 404,
            Self::StockOutOfRange => 409,
            Self::Database => 500,
        }
    }
}

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::RowNotFound => Self::NoSuchShop,
            sqlx::Error::Database(error) if error.is_check_violation() => Self::StockOutOfRange,
            error => {
                tracing::error!(%error, "a query failed");
                Self::Database
            }
        }
    }
}
