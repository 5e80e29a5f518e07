//! Why the store did not do what it was asked.

use std::sync::Arc;

/// Why Redis did not do what it was asked. The message never holds a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct StoreError {
    kind: StoreErrorKind,
    message: Arc<str>,
}

/// The causes of a [`StoreError`] that a program may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// The server has not answered within the timeout.
    TimedOut,
    /// The server has reached `maxmemory`.
    Full,
    /// Any other cause. The message names it.
    Other,
}

impl StoreError {
    pub(crate) fn new(kind: StoreErrorKind, message: impl Into<Arc<str>>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn full() -> Self {
        Self::new(StoreErrorKind::Full, "it has reached `maxmemory`")
    }

    pub(crate) fn timed_out() -> Self {
        Self::new(StoreErrorKind::TimedOut, "no reply within the timeout")
    }

    /// The cause, for a program to match on.
    #[must_use]
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }
}

impl From<&str> for StoreError {
    fn from(message: &str) -> Self {
        Self::new(StoreErrorKind::Other, message)
    }
}

impl From<String> for StoreError {
    fn from(message: String) -> Self {
        Self::new(StoreErrorKind::Other, message)
    }
}
