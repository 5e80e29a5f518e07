//! The bytes of a write mark. `store/redis/scripts/mark.lua` reads and writes them too.

use smallvec::SmallVec;

use super::stamp::{Cursor, Kind, Stamp};
use crate::base::time::StoreTime;

const HEAD: [u8; 3] = [Kind::Mark.head()[0], Kind::Mark.head()[1], 2];

/// Further writers share the last slot, so that a mark's size, and the time of a step, are bounded.
pub(crate) const SLOTS: usize = 4;

pub(crate) struct Mark {
    /// Set for good once a second writer has joined, or one has ended and left the mark held.
    pub(crate) is_shared: bool,
    /// When the first writer joined.
    pub(crate) began: StoreTime,
    /// The mark stays until then without a running writer.
    pub(crate) held_until: StoreTime,
    pub(crate) slots: SmallVec<[Slot; SLOTS]>,
}

/// The running writers that are listed under one token.
pub(crate) struct Slot {
    pub(crate) token: Stamp,
    pub(crate) writers: u32,
    pub(crate) lapses: StoreTime,
}

impl Mark {
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut bytes = Cursor(bytes.strip_prefix(&HEAD)?);
        let (is_shared, began, held_until) = (bytes.array()? != [0], bytes.time()?, bytes.time()?);
        let slot = || {
            let (token, writers) = (Stamp(bytes.array()?), u32::from_be_bytes(bytes.array()?));
            Some(Slot { token, writers, lapses: bytes.time()? })
        };
        Some(Self {
            is_shared,
            began,
            held_until,
            slots: std::iter::from_fn(slot).take(SLOTS).collect(),
        })
    }

    /// On the key of a version the mark stays for a while after this, to show when its write ended.
    pub(crate) fn ends(&self) -> StoreTime {
        self.slots.iter().map(|slot| slot.lapses).fold(self.held_until, Ord::max)
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = HEAD.to_vec();
        bytes.push(self.is_shared.into());
        bytes.extend(self.began.0.to_be_bytes());
        bytes.extend(self.held_until.0.to_be_bytes());
        for slot in &self.slots {
            bytes.extend(slot.token.0);
            bytes.extend(slot.writers.to_be_bytes());
            bytes.extend(slot.lapses.0.to_be_bytes());
        }
        bytes
    }
}
