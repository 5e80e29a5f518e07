//! The one key that all processes keep in step by: who holds a lease, how many notices there have
//! been, and the generations. `store/redis/scripts/record.lua` reads and writes these bytes too.

use super::stamp::{Cursor, Stamp};
use crate::base::time::StoreTime;

const VERSION: u8 = 1;

/// One process's leases, until it gives them up. Its next ones get another id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LeaseId(pub(crate) u64);

/// A place in the sequence of notices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Position {
    /// New whenever the record is, since the numbers then start again.
    pub(crate) record: Stamp,
    pub(crate) number: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Record {
    /// That of the latest notice.
    pub(crate) position: Position,
    pub(crate) born: StoreTime,
    /// Encoded, as the store only compares them.
    pub(crate) generations: Vec<u8>,
    /// Each lease and its end, which may have passed.
    pub(crate) leases: Vec<(LeaseId, StoreTime)>,
}

impl Position {
    pub(crate) fn has_reached(self, other: Self) -> bool {
        self.record == other.record && self.number >= other.number
    }

    pub(super) fn parse(bytes: &mut Cursor<'_>) -> Option<Self> {
        Some(Self { record: Stamp(bytes.array()?), number: bytes.number()? })
    }

    pub(super) fn write(self, bytes: &mut Vec<u8>) {
        bytes.extend(self.record.0);
        bytes.extend(self.number.to_be_bytes());
    }
}

impl Record {
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut bytes = Cursor(bytes);
        let position = Position::parse(&mut bytes)?;
        let [VERSION] = bytes.array()? else { return None };
        let (born, generations) = (bytes.time()?, bytes.sized()?.to_vec());
        let lease = || Some((LeaseId(bytes.number()?), bytes.time()?));
        Some(Self { position, born, generations, leases: std::iter::from_fn(lease).collect() })
    }

    #[cfg(test)]
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.position.write(&mut bytes);
        bytes.push(VERSION);
        bytes.extend(self.born.0.to_be_bytes());
        super::stamp::write_sized(&mut bytes, &self.generations);
        for (LeaseId(id), StoreTime(end)) in &self.leases {
            bytes.extend([id, end].into_iter().flat_map(|number| number.to_be_bytes()));
        }
        bytes
    }
}
