//! What the cache can tell of a value that it keeps in the process without encoding it.

use std::fmt::{self, Debug, Write};

use crate::format::codec::{self, Value};

/// Counted for what a value holds but does not show, such as a skipped field or a regex's automaton.
const UNSEEN_BYTES: usize = 1 << 10;
/// Counted for a value that shows nothing.
const OPAQUE_BYTES: usize = 16 << 10;
/// No process keeps a value of this size.
const TOO_LARGE: usize = usize::MAX / 4;

pub(crate) fn by_serde<V: Value>(value: &V) -> usize {
    codec::try_footprint(value).map_or(TOO_LARGE, |bytes| bytes + UNSEEN_BYTES)
}

/// Twice the text, since a number or a short string takes more room in memory than in print.
pub(crate) fn by_debug<V: Debug>(value: &V) -> usize {
    size_of::<V>() + 2 * Printed::of(value, TOO_LARGE).length + UNSEEN_BYTES
}

pub(crate) fn opaque<V>(_: &V) -> usize {
    size_of::<V>() + OPAQUE_BYTES
}

pub(crate) fn is_empty_by_debug<V: Debug>(value: &V) -> bool {
    let Printed { start, length, .. } = Printed::of(value, "None".len());
    matches!(start.get(..length), Some(b"None" | b"[]" | b"{}"))
}

/// The length of a `Debug` text, and how it starts.
struct Printed {
    start: [u8; 4],
    length: usize,
    limit: usize,
}

impl Printed {
    /// Stops once the text is longer than `limit`.
    fn of(value: &impl Debug, limit: usize) -> Self {
        let mut printed = Self { start: [0; 4], length: 0, limit };
        _ = write!(printed, "{value:?}");
        printed
    }
}

impl Write for Printed {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = self.start.iter_mut().skip(self.length);
        room.zip(text.bytes()).for_each(|(slot, byte)| *slot = byte);
        self.length += text.len();
        if self.length > self.limit { Err(fmt::Error) } else { Ok(()) }
    }
}
