//! The ways to tell whether a value survived its round trip. The expansion picks one by the
//! traits that the type has.

use std::fmt::Debug;

/// Compares a value with its decoded twin, in that order.
pub type Same<V> = fn(&V, &V) -> bool;

/// For a type without `Debug`.
pub fn same_by_eq<V: PartialEq>(value: &V, twin: &V) -> bool {
    value == twin
}

/// For a type without `PartialEq`. Lines count in any order, as those of a hash map have none.
pub fn same_by_debug<V: Debug>(value: &V, twin: &V) -> bool {
    // The compact form is several times quicker to print, and usually settles it.
    format!("{value:?}") == format!("{twin:?}")
        || sorted_lines(&format!("{value:#?}")) == sorted_lines(&format!("{twin:#?}"))
}

/// `Debug` decides only for a value that does not equal itself, such as one that holds a NaN.
#[expect(clippy::eq_op, reason = "comparing a value with itself finds a NaN")]
pub fn same_by_eq_or_debug<V: PartialEq + Debug>(value: &V, twin: &V) -> bool {
    value == twin || (value != value && same_by_debug(value, twin))
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}
