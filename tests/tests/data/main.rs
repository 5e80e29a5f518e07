//! Keys and values through the attributes: different arguments never share an entry, and a hit
//! equals a load.

#![allow(clippy::unused_async, reason = "the bodies stand in for queries")]

mod builds;
mod garbage;
mod keys;
mod stored_format;
mod stored_format_2;
mod stored_types;
mod urls;
mod values;

use std::sync::atomic::{AtomicU32, Ordering};

/// A handle that counts how often bodies run.
#[derive(Default)]
struct Loads(AtomicU32);

impl Loads {
    /// Counts a load and returns its number, from 1.
    fn next(&self) -> u32 {
        self.0.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Counts a load that returns `value`.
    fn of<T>(&self, value: T) -> T {
        self.next();
        value
    }

    fn count(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }
}
