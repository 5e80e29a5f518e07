//! What a Bloom filter holds.

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_128;

use super::{Key, Tuples};

/// A Bloom member: the hash of a value's key text, so `7_i32`, `7_u64` and `ShopId(7)` agree.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub struct Member(pub(crate) u128);

impl Member {
    /// A tuple stands for its parts joined by `:`. `None` if the value cannot be rendered.
    #[inline]
    pub fn of<T: Serialize + ?Sized>(value: &T) -> Option<Self> {
        let mut key = Key::default();
        key.push(value, Tuples::Join);
        key.bytes().map(xxh3_128).map(Self)
    }

    /// What to insert, so that a reader finds `value` whichever byte type it has.
    pub fn spellings<T: Serialize + ?Sized>(value: &T) -> Option<Vec<Self>> {
        let mut key = Key::for_writing();
        key.push(value, Tuples::Join);
        Self::spellings_of_key(&key)
    }

    pub(crate) fn spellings_of_key(key: &Key) -> Option<Vec<Self>> {
        key.bytes().map(|_| key.spellings().map(|text| Self(xxh3_128(&text))).collect())
    }
}
