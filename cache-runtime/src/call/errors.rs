//! Whether a write can hold its body's error while it waits for the store.
//!
//! To hold an error that is not `Send` across an await would make the function's future lose `Send`.
//! So the expansion calls `stash`, which exists at two levels of `Deref`, and the compiler picks.

use std::convert::{Infallible, identity};
use std::marker::PhantomData;
use std::ops::Deref;
use std::pin::Pin;

pub struct ErrorsOf<E>(AnyErrors<E>);

pub struct AnyErrors<E>(PhantomData<fn() -> E>);

/// Turns an `E` into an `H`, which is `Send`, if it can.
pub struct ErrorStash<E, H> {
    pub(super) can_hold: bool,
    pub(super) hold: fn(E) -> Result<H, E>,
    pub(super) restore: fn(H) -> E,
}

impl<E> ErrorsOf<E> {
    #[must_use]
    pub fn new<T>(_: &Pin<&mut impl Future<Output = Result<T, E>>>) -> Self {
        Self(AnyErrors(PhantomData))
    }
}

impl<E: Send> ErrorsOf<E> {
    #[must_use]
    pub fn stash(&self) -> ErrorStash<E, E> {
        ErrorStash { can_hold: true, hold: Ok, restore: identity }
    }
}

#[expect(clippy::unused_self, reason = "the receiver carries a type that an expansion cannot name")]
impl<E> AnyErrors<E> {
    #[must_use]
    pub fn stash(&self) -> ErrorStash<E, Infallible> {
        ErrorStash { can_hold: false, hold: Err, restore: |never| match never {} }
    }
}

impl<E> Deref for ErrorsOf<E> {
    type Target = AnyErrors<E>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
