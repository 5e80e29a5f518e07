//! What a write's templates see as `result`.

use std::ops::Deref;

use crate::format::key::{Key, Member};

/// The value that a write returned. An `Option` is looked into.
pub struct Returned<'a, T>(ReturnedRow<'a, T>);

pub struct ReturnedRow<'a, T>(&'a T);

impl<'a, T> Returned<'a, T> {
    pub fn new(value: &'a T) -> Self {
        Self(ReturnedRow(value))
    }
}

impl<'a, Row> Returned<'a, Option<Row>> {
    #[must_use]
    pub fn row(&self) -> Option<&'a Row> {
        self.0.0.as_ref()
    }
}

impl<'a, T> Deref for Returned<'a, T> {
    type Target = ReturnedRow<'a, T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'a, Row> ReturnedRow<'a, Row> {
    #[expect(clippy::unnecessary_wraps, reason = "it stands in for `Returned::row`")]
    #[must_use]
    pub fn row(&self) -> Option<&'a Row> {
        Some(self.0)
    }
}

/// [`Member::spellings`] of a tuple whose parts never exist together, as the body takes the
/// arguments before there is a result. `parts` is their text, joined by `:`.
#[must_use]
pub fn members_of_parts(parts: &Key) -> Option<Vec<Member>> {
    Member::spellings_of_key(parts)
}
