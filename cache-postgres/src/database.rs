//! How to reach PostgreSQL.

use std::fmt;

use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, PgConnection, PgPool};

use crate::error::Error;

/// A `postgres://` URL, a [`PgPool`] or [`PgConnectOptions`]. It must reach the primary.
///
/// A feed keeps one connection. It takes that out of a pool for good and the pool opens another, so
/// that busy requests never hold up the evictions.
#[derive(Clone)]
pub struct Database(Source);

#[derive(Clone)]
enum Source {
    Url(String),
    Options(Box<PgConnectOptions>),
    Pool(PgPool),
}

impl Database {
    pub(crate) async fn connect(&self) -> Result<PgConnection, Error> {
        let options = match &self.0 {
            Source::Pool(pool) => return Ok(pool.acquire().await?.detach()),
            Source::Options(options) => (**options).clone(),
            Source::Url(url) => parse(url.trim())?,
        };
        // PgBouncer refuses `extra_float_digits` unless it is told to ignore it.
        Ok(options.extra_float_digits(None).disable_statement_logging().connect().await?)
    }
}

fn parse(url: &str) -> Result<PgConnectOptions, Error> {
    let scheme = url.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    if !matches!(scheme.as_deref(), Some("postgres" | "postgresql")) {
        return Err(Error::Setting("the database's URL must start with `postgres://`".into()));
    }
    url.parse().map_err(|error| Error::Setting(format!("the database's URL: {error}")))
}

impl From<String> for Database {
    fn from(url: String) -> Self {
        Self(Source::Url(url))
    }
}

impl From<&String> for Database {
    fn from(url: &String) -> Self {
        url.clone().into()
    }
}

impl From<&str> for Database {
    fn from(url: &str) -> Self {
        url.to_owned().into()
    }
}

impl From<PgPool> for Database {
    fn from(pool: PgPool) -> Self {
        Self(Source::Pool(pool))
    }
}

impl From<&PgPool> for Database {
    fn from(pool: &PgPool) -> Self {
        pool.clone().into()
    }
}

impl From<PgConnectOptions> for Database {
    fn from(options: PgConnectOptions) -> Self {
        Self(Source::Options(Box::new(options)))
    }
}

// Each source may hold a password.
impl fmt::Debug for Database {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Database").finish_non_exhaustive()
    }
}
