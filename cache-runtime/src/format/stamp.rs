//! How everything that the cache stores begins.

use smallvec::SmallVec;

use crate::base::random::random;
use crate::base::time::StoreTime;

/// It is neither valid UTF-8 nor valid `MessagePack`, so other programs' data rarely starts with it.
const MAGIC: u8 = 0xC1;

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub(crate) enum Kind {
    Lock = b'L',
    Mark = b'M',
    Value = b'V',
    Tag = b'T',
    Bloom = b'B',
    Record = b'R',
}

impl Kind {
    pub(crate) const fn head(self) -> [u8; 2] {
        [MAGIC, self as u8]
    }

    /// `None` for another program's data.
    pub(crate) fn of(bytes: &[u8]) -> Option<Self> {
        let kinds = [Self::Value, Self::Tag, Self::Lock, Self::Mark, Self::Bloom, Self::Record];
        kinds.into_iter().find(|kind| bytes.starts_with(&kind.head()))
    }
}

/// The first bytes of an entry, which a swap compares or overwrites.
pub(crate) type Head = SmallVec<[u8; 40]>;

pub(crate) fn head_of(bytes: &[u8]) -> Head {
    Head::from_slice(&bytes[..bytes.len().min(Stamp::LEN)])
}

/// A kind and a random token. None is written twice, so finding one still in place proves that
/// nothing evicted the key since it was seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp(pub(crate) [u8; Self::LEN]);

impl Stamp {
    pub(crate) const LEN: usize = 16;

    pub(crate) fn new(kind: Kind) -> Self {
        let mut bytes = random::<u128>().to_be_bytes();
        bytes[..2].copy_from_slice(&kind.head());
        Self(bytes)
    }

    pub(crate) fn is(self, kind: Kind) -> bool {
        self.0.starts_with(&kind.head())
    }

    /// The same stamp with other last eight bytes.
    pub(crate) fn ending_in(mut self, end: u64) -> Self {
        self.0[Self::LEN / 2..].copy_from_slice(&end.to_be_bytes());
        self
    }

    /// Its last eight bytes.
    pub(crate) fn end(self) -> u64 {
        let [_, _, _, _, _, _, _, _, end @ ..] = self.0;
        u64::from_be_bytes(end)
    }

    pub(crate) fn head(self) -> Head {
        Head::from_slice(&self.0)
    }
}

/// Reads the big-endian fields of an entry.
pub(super) struct Cursor<'a>(pub(super) &'a [u8]);

impl<'a> Cursor<'a> {
    pub(super) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*array)
    }

    pub(super) fn number(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    pub(super) fn time(&mut self) -> Option<StoreTime> {
        self.number().map(StoreTime)
    }

    /// What [`write_sized`] wrote.
    pub(super) fn sized(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_be_bytes(self.array()?);
        self.0.split_off(..length as usize)
    }
}

/// Writes the length of `field` in four bytes, and then `field`.
pub(super) fn write_sized(bytes: &mut Vec<u8>, field: &[u8]) {
    bytes.extend(u32::try_from(field.len()).unwrap_or(u32::MAX).to_be_bytes());
    bytes.extend_from_slice(field);
}
