//! What a scenario asks of every contender alike.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Id, Keys};

/// Longer than any scenario, so that nothing expires.
pub const TTL: Duration = Duration::from_hours(1);

#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub url: String,
    pub topology: Topology,
    pub shape: Shape,
    pub keys: Keys,
    pub local: Local,
    pub queries: Queries,
}

/// What is behind the URL.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Topology {
    Server,
    ClusterNode,
    /// A primary. Contenders that can ask this Sentinel for it do so.
    Primary {
        sentinel: String,
    },
}

/// How the database answers.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Queries {
    Instant,
    /// A load takes this long, unless the scenario ends it early.
    Slow(Duration),
    /// Loads and updates take this long, on a connection from a pool. Versions are readings of the
    /// [clock](crate::clock), so processes agree on them.
    Shared(Duration),
}

/// The type of the cached value.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Shape {
    Row,
    SharedRow,
    Counter,
    /// A `Vec` of this many rows.
    List(u32),
    /// A `Vec` of one row for ids below `rows`, and of [`Shape::PAGE`] rows for the ids after them.
    RowsAndPages {
        rows: Id,
    },
}

/// What becomes of the in-process tier.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Local {
    /// It has room for every key.
    Ample,
    /// It has room for every key, but the keys that are read are only in Redis.
    Cold,
    Limited(Limit),
    Off,
}

/// One size in both units, since `cache-runtime` counts bytes and its peers count entries.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    pub bytes: usize,
    pub entries: usize,
}

impl Setup {
    /// Rows under integer keys, from a database that answers at once.
    pub fn new(url: String) -> Self {
        Self {
            url,
            topology: Topology::Server,
            shape: Shape::Row,
            keys: Keys::Integer,
            local: Local::Ample,
            queries: Queries::Instant,
        }
    }
}

impl Shape {
    pub const PAGE: u32 = 20;

    pub(crate) fn rows_at(self, id: Id) -> u32 {
        match self {
            Self::List(rows) => rows,
            Self::RowsAndPages { rows } if id >= rows => Self::PAGE,
            _ => 1,
        }
    }
}

impl Local {
    /// The capacity for a tier that must be given one.
    pub(crate) fn entries(self) -> usize {
        match self {
            Self::Limited(limit) => limit.entries,
            _ => 100_000,
        }
    }
}
