//! The handle that users hold, and its settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cache_runtime::Cache;
use cache_runtime::external::Source;
use parking_lot::Mutex;
use sqlx::{AssertSqlSafe, Connection, Executor};
use tokio::sync::{mpsc, oneshot};

use crate::database::Database;
use crate::drainer::{Drainer, Waiter};
use crate::error::Error;
use crate::outbox::Outbox;
use crate::schema::{OtherBuilds, Schema};
use crate::status::{Stats, Status};
use crate::table::{Declaration, Table};

/// Callers of `sync` that can share one pass. More wait for the next.
const MOST_WAITERS: usize = 65_536;
const LONGEST_SETTING: Duration = Duration::from_hours(24 * 365);

/// Evicts what changes in some tables. Start one in every process; clones share it.
///
/// It runs until its cache is shut down or dropped, whether or not this handle is kept.
#[derive(Clone)]
pub struct Feed(Option<Running>);

#[derive(Clone)]
struct Running {
    syncs: mpsc::Sender<Waiter>,
    status: Arc<Mutex<Status>>,
}

/// A feed with a name or other settings. Its methods are those of [`Feed`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    name: Option<String>,
    poll_interval: Duration,
    max_lag: Duration,
}

impl Feed {
    /// The default feed, for other settings than the default ones.
    pub fn builder() -> Builder {
        Builder {
            name: None,
            poll_interval: Duration::from_millis(50),
            max_lag: Duration::from_secs(5),
        }
    }

    /// A feed of its own, in the schema `cache_feed_NAME`. Each cache that watches a database needs one.
    pub fn named(name: impl Into<String>) -> Builder {
        Builder { name: Some(name.into()), ..Self::builder() }
    }

    /// The SQL that installs the outbox and the triggers, for your own migrations. It is safe to
    /// run again, and keeps what other builds have declared.
    ///
    /// # Errors
    /// If a table's declaration cannot be used.
    pub fn migration(tables: impl AsRef<[Table]>) -> Result<String, Error> {
        Self::builder().migration(tables)
    }

    /// Runs the SQL of [`migration`](Self::migration), as a role that owns the tables.
    ///
    /// # Errors
    /// If a table or a column is missing, a column's type cannot be in a key, or PostgreSQL refuses.
    pub async fn migrate(
        database: impl Into<Database>,
        tables: impl AsRef<[Table]>,
    ) -> Result<(), Error> {
        Self::builder().migrate(database, tables).await
    }

    /// Like [`migration`](Self::migration), but the SQL also drops the templates and tables that
    /// only other builds declared. Run it once those builds are gone.
    ///
    /// # Errors
    /// If a table's declaration cannot be used.
    pub fn cleanup(tables: impl AsRef<[Table]>) -> Result<String, Error> {
        Self::builder().cleanup(tables)
    }

    /// The SQL that removes the default feed's schema and triggers.
    #[must_use]
    pub fn removal() -> String {
        Schema::default().removal()
    }

    /// Checks the database against `tables`, evicts what is waiting, and goes on in a task of the
    /// current tokio runtime. With [`Cache::disabled`] it does nothing.
    ///
    /// # Errors
    /// If PostgreSQL is unreachable or does not match; the message says what to run. An unreachable
    /// Redis is no error. The tables are then read uncached until the feed has caught up.
    pub async fn start(
        cache: &Cache,
        database: impl Into<Database>,
        tables: impl AsRef<[Table]>,
    ) -> Result<Self, Error> {
        Self::builder().start(cache, database, tables).await
    }

    /// Evicts every commit so far. Once it returns `Ok`, no call in any process gets a value from
    /// before them. Concurrent callers share the work.
    ///
    /// # Errors
    /// If PostgreSQL or Redis fails, or a trigger is missing. The changes stay in the outbox, and
    /// are evicted later.
    pub async fn sync(&self) -> Result<(), Error> {
        let Some(running) = &self.0 else { return Ok(()) };
        let (waiter, result) = oneshot::channel();
        running.syncs.send(waiter).await.map_err(|_| Error::Stopped)?;
        result.await.unwrap_or(Err(Error::Stopped))
    }

    /// A health check, from what the last poll found.
    ///
    /// # Errors
    /// If that poll failed, or the feed is more than [`max_lag`](Builder::max_lag) behind.
    pub fn health(&self) -> Result<(), Error> {
        self.0.as_ref().map_or(Ok(()), |running| running.status.lock().health())
    }

    /// The lag, the backlog, and what this process has done so far.
    #[must_use]
    pub fn stats(&self) -> Stats {
        self.0.as_ref().map(|running| running.status.lock().stats()).unwrap_or_default()
    }
}

#[expect(clippy::missing_errors_doc, reason = "each links to its twin")]
impl Builder {
    /// How often this process looks for changes. The default is 50 ms.
    pub fn poll_interval(self, poll_interval: Duration) -> Self {
        Self { poll_interval, ..self }
    }

    /// How far the feed may fall behind before this process reads its tables uncached. The default
    /// is 5 s, and it must be at least twice the poll interval.
    pub fn max_lag(self, max_lag: Duration) -> Self {
        Self { max_lag: max_lag.min(LONGEST_SETTING), ..self }
    }

    /// See [`Feed::migration`].
    pub fn migration(&self, tables: impl AsRef<[Table]>) -> Result<String, Error> {
        Ok(self.schema()?.migration(&Declaration::of(tables.as_ref())?, OtherBuilds::Keep))
    }

    /// See [`Feed::migrate`].
    pub async fn migrate(
        &self,
        database: impl Into<Database>,
        tables: impl AsRef<[Table]>,
    ) -> Result<(), Error> {
        // At a stricter level, a process that waited for its turn would not see the other's work.
        let sql =
            format!("BEGIN ISOLATION LEVEL READ COMMITTED; {} COMMIT", self.migration(tables)?);
        let mut connection = database.into().connect().await?;
        connection.execute(AssertSqlSafe(sql)).await.map_err(Schema::explain_migration)?;
        Ok(connection.close().await?)
    }

    /// See [`Feed::cleanup`].
    pub fn cleanup(&self, tables: impl AsRef<[Table]>) -> Result<String, Error> {
        Ok(self.schema()?.migration(&Declaration::of(tables.as_ref())?, OtherBuilds::Forget))
    }

    /// See [`Feed::removal`]. It fails if the name cannot be used.
    pub fn removal(&self) -> Result<String, Error> {
        Ok(self.schema()?.removal())
    }

    /// See [`Feed::start`].
    pub async fn start(
        &self,
        cache: &Cache,
        database: impl Into<Database>,
        tables: impl AsRef<[Table]>,
    ) -> Result<Feed, Error> {
        let (schema, declaration) = (self.schema()?, Declaration::of(tables.as_ref())?);
        if self.poll_interval.is_zero() || self.max_lag / 2 < self.poll_interval {
            let problem = "`poll_interval` must be above zero, and at most half of `max_lag`";
            return Err(Error::Setting(problem.into()));
        }
        // A disabled cache must not consume the changes, which other processes may need.
        let Some(source) = Source::of(cache) else { return Ok(Feed(None)) };
        let mut outbox = Outbox::new(database.into(), schema);
        if let Some(mismatch) = outbox.inspect(&declaration).await?.mismatch {
            return Err(Error::Mismatch(mismatch));
        }

        let trust = source.trust(outbox.schema.name(), declaration.rules());
        let status = Arc::new(Mutex::new(Status::new(trust, self.max_lag)));
        let (syncs, waiters) = mpsc::channel(MOST_WAITERS);
        let drainer = Drainer::new(source.clone(), outbox, declaration, status.clone());
        source.spawn(drainer.run(waiters, self.poll_interval));
        let feed = Feed(Some(Running { syncs, status }));
        // A sync vouches for the time at which it began, which after a long backlog is too old to
        // trust. The drainer logs any failure, and tries again.
        if feed.sync().await.is_ok() && !feed.stats().is_trusted {
            _ = feed.sync().await;
        }
        Ok(feed)
    }

    fn schema(&self) -> Result<Schema, Error> {
        self.name.as_deref().map_or_else(|| Ok(Schema::default()), Schema::of_feed)
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Feed").field(&self.stats()).finish()
    }
}
