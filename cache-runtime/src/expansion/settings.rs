//! Converts the user's durations and closures to what the builders take.

use std::time::Duration;

use crate::call::EMPTY_TTL_LIMIT;

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a duration",
    label = "expected a `Duration`, or whole seconds as a `u64`"
)]
pub trait IntoDuration {
    fn into_duration(self) -> Duration;
}

#[diagnostic::do_not_recommend]
impl IntoDuration for Duration {
    #[inline]
    fn into_duration(self) -> Duration {
        self
    }
}

#[diagnostic::do_not_recommend]
impl IntoDuration for u64 {
    #[inline]
    fn into_duration(self) -> Duration {
        Duration::from_secs(self)
    }
}

pub fn duration(duration: impl IntoDuration) -> Duration {
    duration.into_duration()
}

pub fn ttl_of_value<V, D: IntoDuration>(value: &V, ttl: fn(&V) -> D) -> Duration {
    ttl(value).into_duration()
}

pub fn ttl_of_row<Row, D: IntoDuration>(row: &Option<Row>, ttl: fn(&Row) -> D) -> Duration {
    row.as_ref().map_or(EMPTY_TTL_LIMIT, |row| ttl_of_value(row, ttl))
}

pub fn store_row_if<Row>(row: &Option<Row>, test: fn(&Row) -> bool) -> bool {
    row.as_ref().is_none_or(test)
}

pub fn size_of_row<Row>(row: &Option<Row>, size: fn(&Row) -> usize) -> usize {
    row.as_ref().map_or(size_of_val(row), size)
}
