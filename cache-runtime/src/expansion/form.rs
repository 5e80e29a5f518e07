//! Translates between what a function returns and the `Result<Value, Error>` of the typed calls.
//!
//! Every form has three methods: `stored` names the value's type, `adapt` translates the body's
//! output, and `restore` translates back. They share no trait, because associated types in a
//! future can keep the compiler from proving it `Send`.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::ops::Deref;

use futures_util::FutureExt;

use super::stored::Stored;

/// Chooses the form of the return type `R`.
pub struct Returns<R>(ReturnsPlain<R>);

pub struct ReturnsPlain<R>(PhantomData<fn() -> R>);

impl<R> Returns<R> {
    #[must_use]
    #[expect(clippy::new_without_default)]
    pub fn new() -> Self {
        Self(ReturnsPlain(PhantomData))
    }
}

impl<T, E> Returns<Result<T, E>> {
    #[must_use]
    pub fn form(&self) -> Fallible<T, E> {
        Fallible(PhantomData)
    }
}

impl<R> Deref for Returns<R> {
    type Target = ReturnsPlain<R>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> ReturnsPlain<T> {
    #[must_use]
    pub fn form(&self) -> Plain<T> {
        Plain(PhantomData)
    }
}

#[diagnostic::on_unimplemented(
    message = "this option is about errors, but the function returns `{Self}`",
    label = "remove it, or return a `Result`"
)]
pub trait IsResult {}

#[diagnostic::do_not_recommend]
impl<T, E> IsResult for Result<T, E> {}

/// A value that is not a `Result`.
pub struct Plain<T>(PhantomData<fn() -> T>);

impl<T> Plain<T> {
    #[must_use]
    pub fn stored(&self) -> Stored<T> {
        Stored::new()
    }

    pub fn adapt<F: Future<Output = T>>(
        &self,
        body: F,
    ) -> impl Future<Output = Result<T, Infallible>> + use<T, F> {
        body.map(Ok)
    }

    pub fn restore(&self, outcome: Result<T, Infallible>) -> T {
        let Ok(value) = outcome;
        value
    }

    /// Fails to compile, with a message of its own.
    pub fn fallible(self) -> Self
    where
        T: IsResult,
    {
        self
    }

    /// Follows `fallible`, and keeps its error the only one.
    pub fn not_found<E>(self, _: impl FnOnce() -> E, _: fn(&E, &E) -> bool) -> Self {
        self
    }
}

pub struct Fallible<T, E>(PhantomData<fn() -> Result<T, E>>);

impl<T, E> Fallible<T, E> {
    #[must_use]
    pub fn stored(&self) -> Stored<T> {
        Stored::new()
    }

    pub fn adapt<F: Future<Output = Result<T, E>>>(&self, body: F) -> F {
        body
    }

    pub fn restore(&self, outcome: Result<T, E>) -> Result<T, E> {
        outcome
    }

    pub fn fallible(self) -> Self {
        self
    }

    pub fn not_found<M>(self, make: M, same: fn(&E, &E) -> bool) -> NotFound<T, E, M>
    where
        M: FnOnce() -> E + Clone,
    {
        let row = PhantomData;
        NotFound { make, same, row }
    }
}

/// A `Result` one of whose errors stands for an absent row, and is stored as `None`.
pub struct NotFound<T, E, M> {
    make: M,
    same: fn(&E, &E) -> bool,
    row: PhantomData<fn() -> T>,
}

impl<T, E, M: FnOnce() -> E + Clone> NotFound<T, E, M> {
    pub fn stored(&self) -> Stored<Option<T>> {
        Stored::new()
    }

    pub fn adapt<F: Future<Output = Result<T, E>>>(
        &self,
        body: F,
    ) -> impl Future<Output = Result<Option<T>, E>> + use<T, E, M, F> {
        let (make, same) = (self.make.clone(), self.same);
        body.map(move |outcome| match outcome {
            Ok(row) => Ok(Some(row)),
            Err(error) if same(&error, &make()) => Ok(None),
            Err(error) => Err(error),
        })
    }

    pub fn restore(self, outcome: Result<Option<T>, E>) -> Result<T, E> {
        outcome?.ok_or_else(self.make)
    }
}
