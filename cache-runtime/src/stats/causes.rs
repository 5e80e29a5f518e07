//! Why bodies ran.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use xxhash_rust::xxh3::xxh3_64;

use crate::base::time::StoreTime;

/// The loads of one template, by what the call found at its key. They add up to `loads`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadCauses {
    /// Nothing, and this process remembers no value there.
    pub cold: u64,
    /// A value past its `ttl`, or nothing where such a value had been.
    pub expired: u64,
    /// The value went before its time: it was evicted or cleared, or Redis dropped it.
    pub evicted: u64,
    /// A value of which a tag or a dependency had been evicted.
    pub dependency: u64,
    /// A value of another type, `version` or format.
    pub other_build: u64,
    /// The mark of a write, on the key or on one of its tags.
    pub write_in_progress: u64,
    /// Redis did not answer, was full, or has yet to confirm an eviction of the key.
    pub redis_down: u64,
    /// The cache or the template is switched off, or reads skip it for a moment after an outage.
    pub switched_off: u64,
    /// Anything else, such as `refresh(..)`, a load that outlasted `wait` or another program's data.
    pub other: u64,
}

impl LoadCauses {
    pub(super) const NAMES: [&str; 9] = [
        "cold",
        "expired",
        "evicted",
        "dependency",
        "other_build",
        "write_in_progress",
        "redis_down",
        "switched_off",
        "other",
    ];

    pub(super) fn counts(self) -> [u64; Self::NAMES.len()] {
        [
            self.cold,
            self.expired,
            self.evicted,
            self.dependency,
            self.other_build,
            self.write_in_progress,
            self.redis_down,
            self.switched_off,
            self.other,
        ]
    }
}

/// In the order of [`LoadCauses::NAMES`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cause {
    Cold,
    Expired,
    Evicted,
    Dependency,
    OtherBuild,
    WriteInProgress,
    RedisDown,
    SwitchedOff,
    Other,
}

impl Cause {
    pub(crate) fn name(self) -> &'static str {
        LoadCauses::NAMES[self as usize]
    }
}

/// They take 512 KiB in all, and each page is made when it is first needed.
const PAGES: usize = 32;
const SLOTS_PER_PAGE: usize = 2048;
/// The low bits of a slot hold a time, which lasts until 2109. The rest are from the key's hash.
const TIME_MASK: u64 = (1 << 42) - 1;
/// The estimate of the store's clock may be behind by so many milliseconds.
const CLOCK_SLACK: u64 = 5;

/// When the values that this process has seen lately expire. In Redis, a key that has expired or
/// was evicted looks like one that never existed. Keys that share a slot replace each other.
#[derive(Default)]
pub(crate) struct Expiries([OnceLock<Box<[AtomicU64]>>; PAGES]);

impl Expiries {
    pub(crate) fn note(&self, key: &[u8], expires: StoreTime) {
        let (slot, hash) = self.slot(key);
        slot.store(hash | expires.0.min(TIME_MASK), Ordering::Relaxed);
    }

    /// Why there is nothing at `key`. It forgets the value, which explains only one load.
    pub(crate) fn explain_absence(&self, key: &[u8], now: StoreTime) -> Cause {
        let (slot, hash) = self.slot(key);
        let take = |seen: u64| (seen & !TIME_MASK == hash).then_some(0);
        match slot.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take) {
            Err(_) => Cause::Cold,
            Ok(seen) if seen & TIME_MASK <= now.0 + CLOCK_SLACK => Cause::Expired,
            Ok(_) => Cause::Evicted,
        }
    }

    fn slot(&self, key: &[u8]) -> (&AtomicU64, u64) {
        let hash = xxh3_64(key);
        #[expect(clippy::cast_possible_truncation, reason = "only the low bits are wanted")]
        let index = hash as usize;
        let new_page = || (0..SLOTS_PER_PAGE).map(|_| AtomicU64::new(0)).collect();
        let page = self.0[index % PAGES].get_or_init(new_page);
        (&page[index / PAGES % SLOTS_PER_PAGE], hash & !TIME_MASK)
    }
}
