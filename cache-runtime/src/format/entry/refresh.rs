//! The start of a value, which is overwritten in place to lock it for a refresh.

use super::header::{Flags, Format, put_time};
use crate::base::time::StoreTime;
use crate::format::stamp::{Cursor, Head, Stamp};

/// Who is reloading an expired value, or how long to leave it alone after a failed attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Refresh {
    /// Changes whenever the refresh lock is taken or freed.
    pub(crate) holder: u64,
    pub(crate) held: bool,
    pub(crate) failures: u8,
    /// When the lock lapses if it is held, and otherwise when the backoff ends.
    pub(crate) until: StoreTime,
    pub(crate) layout: Layout,
}

/// What a change to the start of a value must leave as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(super) format: Format,
    /// Without [`Flags::HELD`]. Format 1 has none.
    pub(super) flags: Flags,
}

impl Layout {
    /// A value that is not kept past its `ttl` has only a flag for its lock. The holder is then in
    /// the stamp, and the lock lapses with the key.
    pub(crate) fn has_lock_fields(self) -> bool {
        self.format == Format::One || self.flags.has(Flags::KEPT_STALE)
    }
}

impl Refresh {
    /// No lock and no backoff.
    pub(crate) fn idle(layout: Layout) -> Self {
        Self { holder: 0, held: false, failures: 0, until: StoreTime::default(), layout }
    }

    pub(super) fn parse(stamp: Stamp, bytes: &mut Cursor<'_>) -> Option<Self> {
        let format = Format::of(bytes.array()?)?;
        if format == Format::One {
            let holder = bytes.number()?;
            let [held @ (0 | 1), failures] = bytes.array()? else { return None };
            let layout = Layout { format, flags: Flags::default() };
            return Some(Self { holder, held: held == 1, failures, until: bytes.time()?, layout });
        }
        let [flags] = bytes.array()?.map(Flags);
        let held = flags.has(Flags::HELD);
        let layout = Layout { format, flags: flags.with(Flags::HELD, false) };
        Some(if layout.has_lock_fields() {
            let (holder, [failures]) = (bytes.number()?, bytes.array()?);
            Self { holder, held, failures, until: format.time(bytes)?, layout }
        } else if held {
            Self { holder: stamp.end(), held, failures: 0, until: StoreTime::NEVER, layout }
        } else {
            Self::idle(layout)
        })
    }

    /// The start of a value up to its holder: enough to tell whose lock it is.
    pub(crate) fn holder_head(self, stamp: Stamp) -> Head {
        let mut head = stamp.head();
        head.push(self.layout.format as u8);
        if self.layout.format == Format::Two {
            head.push(self.layout.flags.with(Flags::HELD, self.held).0);
        }
        if self.layout.has_lock_fields() {
            head.extend_from_slice(&self.holder.to_be_bytes());
        }
        head
    }

    pub(crate) fn head(self, stamp: Stamp) -> Head {
        let mut head = self.holder_head(stamp);
        if self.layout.format == Format::One {
            head.extend_from_slice(&[self.held.into(), self.failures]);
            head.extend_from_slice(&self.until.0.to_be_bytes());
        } else if self.layout.has_lock_fields() {
            head.push(self.failures);
            put_time(&mut head, self.until);
        }
        head
    }
}
