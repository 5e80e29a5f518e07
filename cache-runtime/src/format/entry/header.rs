//! The small fields of a value's header. `docs/architecture.md` has the layout.

use crate::base::time::StoreTime;
use crate::format::stamp::Cursor;

/// Milliseconds in 48 bits last until the year 10889.
const TIME_LEN: usize = 6;
const NEVER: u64 = (1 << (8 * TIME_LEN)) - 1;

/// That of a value's header and payload. Only the latest is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Format {
    One = 1,
    Two = 2,
}

impl Format {
    pub(super) fn of([byte]: [u8; 1]) -> Option<Self> {
        [Self::One, Self::Two].into_iter().find(|format| *format as u8 == byte)
    }

    pub(super) fn time(self, bytes: &mut Cursor<'_>) -> Option<StoreTime> {
        if self == Self::One {
            return bytes.time();
        }
        let mut number = [0; 8];
        number[8 - TIME_LEN..].copy_from_slice(&bytes.array::<TIME_LEN>()?);
        let millis = u64::from_be_bytes(number);
        Some(if millis == NEVER { StoreTime::NEVER } else { StoreTime(millis) })
    }
}

pub(super) fn put_time(out: &mut impl Extend<u8>, time: StoreTime) {
    out.extend(time.0.min(NEVER).to_be_bytes().into_iter().skip(8 - TIME_LEN));
}

/// Say which of the optional fields a header has, so that a plain value pays for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Flags(pub(super) u8);

impl Flags {
    /// The refresh lock is taken.
    pub(super) const HELD: u8 = 1;
    /// The value is kept past its `ttl`, so it has the fields of a refresh lock and a second time.
    pub(super) const KEPT_STALE: u8 = 1 << 1;
    pub(super) const GENERATION: u8 = 1 << 2;
    pub(super) const TAGS: u8 = 1 << 3;
    pub(super) const PLACEHOLDER: u8 = 1 << 4;
    pub(super) const CONTESTED: u8 = 1 << 5;
    pub(super) const PUT: u8 = 1 << 6;

    pub(super) fn has(self, flag: u8) -> bool {
        self.0 & flag != 0
    }

    pub(super) fn with(self, flag: u8, is_set: bool) -> Self {
        Self(if is_set { self.0 | flag } else { self.0 & !flag })
    }
}
