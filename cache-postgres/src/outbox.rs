//! The feed's connection, and typed calls to the functions in its schema.
//!
//! Every exchange is one simple query, and nothing outlives a transaction. So a pooler may hand
//! each transaction to another server connection.

use std::time::Duration;

use futures_util::TryStreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use sqlx::{AssertSqlSafe, Executor, PgConnection, Row};
use tokio::time::timeout;

use crate::column::Column;
use crate::database::Database;
use crate::error::Error;
use crate::schema::Schema;
use crate::table::{Declaration, RuleText};

/// A connection that is silent for so long is replaced.
const TIMEOUT: Duration = Duration::from_secs(5);

/// The role's default isolation may be stricter, and `READ WRITE` makes a replica refuse at once.
/// The timeouts make the server free the locks of a drainer that is frozen or cut off. A delete
/// that a crash undoes costs only a second eviction, so no commit waits for the disk.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; \
                     SET LOCAL synchronous_commit = off; SET LOCAL statement_timeout = '5s'; \
                     SET LOCAL idle_in_transaction_session_timeout = '5s'";

pub(crate) struct Outbox {
    database: Database,
    pub(crate) schema: Schema,
    connection: Option<PgConnection>,
    /// From the last survey. Only the database reads it.
    bookmark: Value,
}

/// Stands for the rules, the tables and the cache that a feed had at one time.
#[derive(Clone, PartialEq, Eq, Deserialize)]
pub(crate) struct Revision(String);

#[derive(Deserialize)]
pub(crate) struct Inspection {
    /// Why the feed misses changes that the declaration needs.
    pub(crate) mismatch: Option<String>,
    pub(crate) feed: Description,
}

#[derive(Deserialize)]
pub(crate) struct Description {
    pub(crate) revision: Revision,
    pub(crate) cache: Option<String>,
    pub(crate) rules: Vec<StoredRule>,
}

#[derive(Deserialize)]
pub(crate) struct StoredRule {
    pub(crate) id: i32,
    pub(crate) table_id: i32,
    #[serde(flatten)]
    pub(crate) text: RuleText,
    pub(crate) columns: Vec<Column>,
}

#[derive(Deserialize)]
pub(crate) struct Survey {
    pub(crate) revision: Revision,
    pub(crate) count: usize,
    /// Seconds since the oldest of the counted changes was written.
    pub(crate) age: f64,
    first: i64,
    /// Every transaction that had committed is below this.
    pub(crate) horizon: i64,
    bookmark: Value,
}

/// A place in the outbox's order, which is not the order of the commits.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub(crate) xid: i64,
    pub(crate) id: i64,
}

/// The watched columns of a row, by name.
pub(crate) type Values = Map<String, Value>;

/// Without old and new values, it stands for every row of the table.
#[derive(Deserialize)]
pub(crate) struct Change {
    pub(crate) xid: i64,
    pub(crate) id: i64,
    pub(crate) table_id: i32,
    pub(crate) rule_id: Option<i32>,
    pub(crate) old_values: Option<Values>,
    pub(crate) new_values: Option<Values>,
}

/// Whether a batch keeps other drainers off its changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Locking {
    /// It skips the locked changes, and locks its own until [`Outbox::remove`].
    SkipLocked,
    None,
}

impl Survey {
    /// Just before the first waiting change.
    pub(crate) fn start(&self) -> Position {
        Position { xid: self.first, id: 0 }
    }
}

impl Outbox {
    pub(crate) fn new(database: Database, schema: Schema) -> Self {
        Self { database, schema, connection: None, bookmark: Value::Null }
    }

    pub(crate) async fn inspect(&mut self, declaration: &Declaration) -> Result<Inspection, Error> {
        let (feed, declaration) = (&self.schema, declaration.to_sql());
        self.ask(format!(
            "SELECT json_build_object(\
                'mismatch', {feed}.mismatch({declaration}), 'feed', {feed}.describe())::text"
        ))
        .await
    }

    /// `identity` is hexadecimal.
    pub(crate) async fn take_over(&mut self, identity: &str) -> Result<(), Error> {
        let feed = &self.schema;
        self.run(format!("{BEGIN}; SELECT {feed}.take_over('{identity}'); COMMIT")).await
    }

    /// Counts up to `most` changes. With `compares_tables`, those that fired no trigger count too.
    pub(crate) async fn survey(
        &mut self,
        most: usize,
        compares_tables: bool,
    ) -> Result<Survey, Error> {
        let (feed, bookmark) = (&self.schema, &self.bookmark);
        let mut sql = format!("SELECT {feed}.survey($json${bookmark}$json$, {most})::text");
        if compares_tables {
            sql = format!("SELECT {feed}.notice_changes(); {sql}");
        }
        let mut survey: Survey = self.ask(sql).await?;
        self.bookmark = survey.bookmark.take();
        Ok(survey)
    }

    /// Hands over the changes one at a time, since their values may be large.
    pub(crate) async fn read(
        &mut self,
        Position { xid, id }: Position,
        most: usize,
        locking: Locking,
        mut take: impl FnMut(Change, Revision) + Send,
    ) -> Result<(), Error> {
        let (feed, locks) = (&self.schema, locking == Locking::SkipLocked);
        let sql = format!(
            "{BEGIN}; SELECT json_build_array(change, revision)::text \
             FROM {feed}.changes({xid}, {id}, {most}, {locks}); {}",
            if locks { "" } else { "COMMIT" }
        );
        self.exchange(sql, |(change, revision)| take(change, revision)).await
    }

    /// Deletes the changes, and ends a batch that has locks.
    pub(crate) async fn remove(
        &mut self,
        evicted: &[Position],
        locking: Locking,
    ) -> Result<(), Error> {
        let (xids, ids): (Vec<_>, Vec<_>) =
            evicted.iter().map(|it| (it.xid.to_string(), it.id.to_string())).unzip();
        let [xids, ids] = [xids, ids].map(|list| format!("'{{{}}}'", list.join(",")));
        let begin = if locking == Locking::SkipLocked { "" } else { BEGIN };
        let feed = &self.schema;
        self.run(format!("{begin}; SELECT {feed}.remove({xids}, {ids}); COMMIT")).await
    }

    /// It has a connection of its own, so that it holds up no eviction. PostgreSQL skips it unless
    /// the role owns the outbox, which leaves autovacuum.
    pub(crate) fn vacuum(&self) -> impl Future<Output = ()> + use<> {
        let mut own = Self::new(self.database.clone(), self.schema.clone());
        async move {
            if let Err(error) = own.run(format!("VACUUM (SKIP_LOCKED) {}.outbox", own.schema)).await
            {
                tracing::warn!(cause = %error, "the outbox was not vacuumed");
            }
        }
    }

    async fn run(&mut self, sql: String) -> Result<(), Error> {
        self.exchange(sql, |()| {}).await
    }

    /// Runs statements in a transaction of their own, and returns the answer of the last.
    async fn ask<T: DeserializeOwned + Send>(&mut self, statements: String) -> Result<T, Error> {
        let mut answer = None;
        self.exchange(format!("{BEGIN}; {statements}; COMMIT"), |it| answer = Some(it)).await?;
        Ok(answer.ok_or(sqlx::Error::RowNotFound)?)
    }

    /// Each answer is a row with JSON text. The connection is out of `self` meanwhile, so an error
    /// or a cancellation closes it, and no transaction is left half done.
    async fn exchange<T: DeserializeOwned>(
        &mut self,
        sql: String,
        mut take: impl FnMut(T) + Send,
    ) -> Result<(), Error> {
        let silent = |_| Error::Timeout(TIMEOUT);
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => timeout(TIMEOUT, self.database.connect()).await.map_err(silent)??,
        };
        let mut rows = connection.fetch(AssertSqlSafe(sql));
        while let Some(row) = (timeout(TIMEOUT, rows.try_next()).await.map_err(silent)?)
            .map_err(|error| self.schema.explain(error))?
        {
            // A function that returns `void` gives an empty row.
            let text: &str = row.try_get_unchecked(0)?;
            if !text.is_empty() {
                take(serde_json::from_str(text).map_err(|it| sqlx::Error::Decode(it.into()))?);
            }
        }
        drop(rows);
        self.connection = Some(connection);
        Ok(())
    }
}
