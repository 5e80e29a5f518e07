//! What a scenario asks of every contender alike.

use std::time::Duration;

use crate::Keys;

/// Longer than any scenario, so that nothing expires.
pub const TTL: Duration = Duration::from_hours(1);

#[derive(Clone)]
pub struct Setup {
    pub url: String,
    pub shape: Shape,
    pub keys: Keys,
    pub local: Local,
    /// How long the database takes to answer.
    pub load_time: Duration,
}

/// The type of the cached value.
#[derive(Clone, Copy)]
pub enum Shape {
    Row,
    SharedRow,
    Counter,
    /// A `Vec` of this many rows.
    List(u32),
}

/// What becomes of the in-process tier.
#[derive(Clone, Copy, PartialEq)]
pub enum Local {
    /// It has room for every key.
    Ample,
    /// No key is read twice, so a peer for which the tier is an extra may go without.
    Unneeded,
    Limited(Limit),
    Off,
}

/// One size in both units, since `cache-runtime` counts bytes and its peers count entries.
#[derive(Clone, Copy, PartialEq)]
pub struct Limit {
    pub bytes: usize,
    pub entries: usize,
}

impl Setup {
    /// Rows under integer keys, from a database that answers at once.
    pub fn new(url: String) -> Self {
        Self {
            url,
            shape: Shape::Row,
            keys: Keys::Integer,
            local: Local::Ample,
            load_time: Duration::ZERO,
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
