//! The annotated functions under test.

use std::collections::HashMap;
use std::time::Duration;

use cache_runtime::{cached, evict, put};
use cache_tests::Failure;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::ledger::Ledger;

/// Shorter than the longest freeze, so that waiters sometimes overtake a holder.
const WAIT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub id: usize,
    pub version: u64,
}

pub type Found = Result<Option<Row>, Failure>;

/// The database as one operation finds it.
#[derive(Clone)]
pub struct Session {
    pub ledger: Ledger,
    /// How long an answer takes to come back, during which it can go stale.
    pub latency: Duration,
    pub fails: bool,
}

impl Session {
    async fn select(&self, ids: &[usize]) -> Result<Vec<Row>, Failure> {
        let row = |&id| Row { id, version: self.ledger.version(id) };
        let rows = ids.iter().map(row).collect();
        self.delay().await;
        if self.fails { Err(Failure) } else { Ok(rows) }
    }

    /// Commits at some point during the statement.
    pub async fn update(&self, id: usize) -> Row {
        self.delay().await;
        let version = self.ledger.commit(id);
        self.delay().await;
        Row { id, version }
    }

    async fn delay(&self) {
        if !self.latency.is_zero() {
            sleep(self.latency).await;
        }
    }
}

pub fn group(id: usize) -> usize {
    id / 2
}

#[cached(key = "plain:<id>", ttl = 600, wait = WAIT)]
pub async fn plain(db: &Session, id: usize) -> Found {
    Ok(db.select(&[id]).await?.pop())
}

#[cached(key = "plain:<id>", each(id in ids), ttl = 600, wait = WAIT)]
pub async fn batch(db: &Session, ids: &[usize]) -> Result<HashMap<usize, Row>, Failure> {
    let rows = db.select(ids).await?;
    Ok(rows.into_iter().map(|row| (row.id, row)).collect())
}

#[cached(key = "tagged:<id>", tags = ["group:<group>"], with(group = group(id)), ttl = 600, wait = WAIT)]
pub async fn tagged(db: &Session, id: usize) -> Found {
    Ok(db.select(&[id]).await?.pop())
}

#[cached(key = "logical:<id>", strategy = "logical", ttl = "20ms", stale = 600, wait = WAIT)]
pub async fn logical(db: &Session, id: usize) -> Found {
    Ok(db.select(&[id]).await?.pop())
}

#[cached(key = "derived:<id>", ttl = 600, wait = WAIT)]
pub async fn derived(db: &Session, id: usize) -> Found {
    plain(db, id).await
}

/// Makes a function a write that evicts every view of row `id`.
macro_rules! evicting_every_view {
    ($id:ident: $($function:item)*) => {$(
        #[evict(
            key = "derived:<id>",
            key = "plain:<id>",
            key = "logical:<id>",
            tags = ["group:<group>"],
            with(group = group($id))
        )]
        $function
    )*};
}

pub struct Connection;

evicting_every_view! { id:
    pub async fn write(id: usize, statement: impl Future<Output = Row>) -> Row {
        statement.await
    }

    pub async fn failing_write<T: Send>(id: usize, statement: impl Future<Output = T>) -> Result<(), T> {
        Err(statement.await)
    }

    pub async fn write_through(conn: &mut Connection, id: usize) {
        _ = conn;
    }
}

#[put(key = "plain:<id>", ttl = 600)]
pub async fn put_plain(db: &Session, id: usize) -> Row {
    db.update(id).await
}
