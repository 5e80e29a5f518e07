//! A stand-in database whose rows count their own commits.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::{Failure, Gate};

/// Ids from this one on have no row until they are saved. Those below start at version 1.
pub const ABSENT: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shop {
    pub id: u64,
    pub version: u64,
}

/// What a read of one shop returns.
pub type Found = Result<Option<Shop>, Failure>;

#[derive(Clone, Default)]
pub struct Db {
    /// Passed by each query after it has read its rows, so a held query has a value that can age.
    pub loads: Gate,
    pub before_commit: Gate,
    pub after_commit: Gate,
    versions: Arc<Mutex<HashMap<u64, u64>>>,
    queries: Arc<Mutex<Vec<Vec<u64>>>>,
}

impl Db {
    /// A fresh database, leaked so that futures which borrow it can be spawned.
    pub fn leaked() -> &'static Self {
        Box::leak(Box::default())
    }

    /// The row as it is now. Not counted as a load.
    pub fn row(&self, id: u64) -> Option<Shop> {
        let saved = self.versions.lock().unwrap().get(&id).copied();
        let version = saved.unwrap_or(first_version(id));
        (version > 0).then_some(Shop { id, version })
    }

    /// The rows that exist among `ids`, as they are now. Not counted as a load.
    pub fn rows(&self, ids: &[u64]) -> HashMap<u64, Shop> {
        let found = ids.iter().filter_map(|&id| Some((id, self.row(id)?)));
        found.collect()
    }

    /// Changes or inserts a row at once, passing no gate.
    pub fn commit(&self, id: u64) -> Shop {
        let mut versions = self.versions.lock().unwrap();
        let version = versions.entry(id).or_insert(first_version(id));
        *version += 1;
        Shop { id, version: *version }
    }

    pub async fn load(&self, id: u64) -> Found {
        Ok(self.load_many(&[id]).await?.remove(&id))
    }

    pub async fn load_many(&self, ids: &[u64]) -> Result<HashMap<u64, Shop>, Failure> {
        self.queries.lock().unwrap().push(ids.to_vec());
        let rows = self.rows(ids);
        self.loads.pass().await?;
        Ok(rows)
    }

    /// Changes or inserts a row between the two commit gates.
    pub async fn save(&self, id: u64) -> Result<Shop, Failure> {
        self.before_commit.pass().await?;
        let shop = self.commit(id);
        self.after_commit.pass().await?;
        Ok(shop)
    }

    /// The ids that each load asked for, oldest first.
    pub fn queries(&self) -> Vec<Vec<u64>> {
        self.queries.lock().unwrap().clone()
    }
}

fn first_version(id: u64) -> u64 {
    u64::from(id < ABSENT)
}
