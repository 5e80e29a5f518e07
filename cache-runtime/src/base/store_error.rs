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
    /// There is no connection to the server, or to the node that has the key.
    Unreachable,
    /// The server has not answered within the timeout.
    TimedOut,
    /// The password is wrong or missing, or one side does not trust the other's certificate.
    Authentication,
    /// The user may not run a command, or may not use a key.
    PermissionDenied,
    /// The server lacks a command, or is not the kind of deployment that the builder named.
    Unsupported,
    /// The server refuses writes: it is a replica, lacks its replicas or cannot save.
    ReadOnly,
    /// The server has reached `maxmemory`.
    Full,
    /// The server is loading its data, running a long script, moving a slot or at `maxclients`.
    Busy,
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
