//! The schema that holds one feed's tables and functions, and the SQL that makes and removes it.

use std::fmt;

use crate::error::Error;
use crate::table::Declaration;

/// Leaves room for a suffix in PostgreSQL's names of 63 bytes.
const LONGEST_NAME: usize = 32;

/// The SQLSTATE with which the feed's functions refuse a declaration.
const MISMATCH: &str = "CF001";

/// A transaction that changes more rows of one table than this clears the table's templates.
const MOST_ROWS: usize = 2000;

/// Keeps a function to its index, whatever the statistics say. The costs that this adds to other
/// plans would set off the JIT compiler.
const ONE_PLAN: &str = "SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off \
                        SET plan_cache_mode = force_generic_plan";

const OBJECTS: [&str; 5] = [
    include_str!("sql/tables.sql"),
    include_str!("sql/catalog.sql"),
    include_str!("sql/triggers.sql"),
    include_str!("sql/checks.sql"),
    include_str!("sql/outbox.sql"),
];

/// It prints as a quoted identifier.
#[derive(Clone)]
pub(crate) struct Schema(String);

/// What a migration does with the rules that its declaration lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OtherBuilds {
    Keep,
    Forget,
}

impl Schema {
    pub(crate) fn of_feed(name: &str) -> Result<Self, Error> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        if name.is_empty() || name.len() > LONGEST_NAME || !name.chars().all(is_allowed) {
            return Err(Error::Setting(format!(
                "the name {name:?} must be 1 to {LONGEST_NAME} ASCII letters, digits, `_` or `-`"
            )));
        }
        Ok(Self(format!("cache_feed_{name}")))
    }

    pub(crate) fn name(&self) -> &str {
        &self.0
    }

    /// One statement, so that it is atomic in any tool, and processes that start together take turns.
    pub(crate) fn migration(&self, declaration: &Declaration, others: OtherBuilds) -> String {
        let objects = (OBJECTS.join("\n"))
            .replace("@feed@", &self.to_string())
            .replace("@name@", &self.0)
            .replace("@mismatch@", MISMATCH)
            .replace("@many@", &(MOST_ROWS + 1).to_string())
            .replace("@one_plan@", ONE_PLAN);
        format!(
            "-- Written by cache-postgres. It is safe to run again.\n\
             DO $migration$ BEGIN\n\
             PERFORM pg_advisory_xact_lock(hashtext('{self}'));\n\n\
             {objects}\n\
             PERFORM {self}.watch({}, {});\n\
             END $migration$;\n",
            declaration.to_sql(),
            others == OtherBuilds::Forget,
        )
    }

    /// The triggers go with their functions.
    pub(crate) fn removal(&self) -> String {
        format!("DROP SCHEMA IF EXISTS {self} CASCADE;\n")
    }

    /// Says what to run, for the errors of the feed's functions that running something mends.
    pub(crate) fn explain(&self, error: sqlx::Error) -> Error {
        let Some(refusal) = error.as_database_error() else { return error.into() };
        let message = refusal.message();
        Error::Mismatch(match refusal.code().as_deref() {
            Some(MISMATCH) => message.to_owned(),
            // No such schema, function or table.
            Some("3F000" | "42883" | "42P01") => {
                format!("{message}; run `Feed::migrate`, or the SQL of `Feed::migration`")
            }
            Some("42501") if message.starts_with("permission denied") => format!(
                "{message}; as the role that migrated, run `GRANT USAGE ON SCHEMA {self} TO ..` and \
                 `GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {self} TO ..`"
            ),
            _ => return error.into(),
        })
    }

    /// The same, for the errors of a migration.
    pub(crate) fn explain_migration(error: sqlx::Error) -> Error {
        match error.as_database_error().map(|refusal| (refusal.code(), refusal.message())) {
            Some((Some(code), message)) if code == MISMATCH => Error::Mismatch(message.to_owned()),
            Some((Some(code), message)) if code == "42501" => Error::Mismatch(format!(
                "{message}; migrate as a role that owns the tables and may create a schema"
            )),
            _ => error.into(),
        }
    }
}

impl Default for Schema {
    fn default() -> Self {
        Self("cache_feed".into())
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "\"{}\"", self.0)
    }
}
