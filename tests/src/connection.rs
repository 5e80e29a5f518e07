//! A stand-in for one connection to the database, on which a transaction may be open.

use std::collections::HashMap;

use cache_runtime::{cached, evict};

use crate::shops::LONG;
use crate::{Db, Failure, Found, Shop};

pub struct Connection {
    db: &'static Db,
    uncommitted: HashMap<u64, Shop>,
}

impl Connection {
    pub fn to(db: &'static Db) -> Self {
        Self { db, uncommitted: HashMap::new() }
    }

    pub fn update(&mut self, id: u64) {
        let version = self.db.row(id).map_or(0, |shop| shop.version) + 1;
        self.uncommitted.insert(id, Shop { id, version });
    }

    /// Sees this connection's uncommitted rows.
    pub async fn load(&self, id: u64) -> Found {
        let committed = self.db.load(id).await?;
        Ok(self.uncommitted.get(&id).copied().or(committed))
    }

    pub fn commit(&mut self) {
        for (id, _) in self.uncommitted.drain() {
            self.db.commit(id);
        }
    }

    pub fn roll_back(&mut self) {
        self.uncommitted.clear();
    }
}

/// Changes a row and does not commit. Shops 0 to 99 are in city 0, and so on.
#[evict(key = "shop:<id>", tags = ["city:<city>"], with(city = id / 100))]
pub async fn update_shop(conn: &mut Connection, id: u64) -> Result<(), Failure> {
    conn.db.before_commit.pass().await?;
    conn.update(id);
    Ok(())
}

/// No write evicts this, as none would evict a sum over many rows.
#[cached(key = "total:<id>", ttl = LONG, wait = LONG)]
pub async fn total(conn: &mut Connection, id: u64) -> Found {
    conn.load(id).await
}
