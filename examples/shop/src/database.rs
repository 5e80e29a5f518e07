//! The schema and the sample rows.

use std::path::Path;

use sqlx::SqlitePool;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS shops (
        id    INTEGER PRIMARY KEY,
        name  TEXT NOT NULL,
        city  TEXT NOT NULL,
        stock INTEGER NOT NULL CHECK (stock BETWEEN 0 AND 1000000)
    );
    CREATE INDEX IF NOT EXISTS shops_by_city ON shops (city);
    CREATE TABLE IF NOT EXISTS owners (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS ownerships (shop_id INTEGER PRIMARY KEY, owner_id INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS follows (
        viewer  INTEGER NOT NULL,
        shop_id INTEGER NOT NULL,
        PRIMARY KEY (viewer, shop_id)
    );";

const SAMPLE_ROWS: &str = "
    WITH RECURSIVE ids (id) AS (VALUES (1) UNION ALL SELECT id + 1 FROM ids WHERE id < ?)
    INSERT INTO shops
    SELECT id, 'Shop ' || id, iif(id % 2, 'Oslo', 'Lima'), 100 FROM ids
    WHERE NOT EXISTS (SELECT 1 FROM shops)";

const SAMPLE_OWNERS: &str = "
    INSERT INTO ownerships SELECT id, (id + 2) / 3 FROM shops
    WHERE NOT EXISTS (SELECT 1 FROM ownerships);
    INSERT OR IGNORE INTO owners SELECT owner_id, 'Owner ' || owner_id FROM ownerships;";

/// Opens the database at `path`. A new one gets the shops 1 to `sample_shops`: the odd ones in
/// Oslo, the even ones in Lima, each with a stock of 100. Owner 1 has the first three, and so on.
pub async fn open(path: &Path, sample_shops: i64) -> sqlx::Result<SqlitePool> {
    let options = SqliteConnectOptions::new()
        .filename(path)
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal);
    let db = SqlitePool::connect_with(options).await?;
    sqlx::raw_sql(SCHEMA).execute(&db).await?;
    sqlx::query(SAMPLE_ROWS).bind(sample_shops).execute(&db).await?;
    sqlx::raw_sql(SAMPLE_OWNERS).execute(&db).await?;
    Ok(db)
}
