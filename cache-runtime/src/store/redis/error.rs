//! Sorts what Redis and its client report into the kinds of [`StoreError`].

use std::fmt::Display;

use redis::{ErrorKind, RedisError, ServerError};

use crate::base::store_error::StoreErrorKind::{
    self, Authentication, Busy, Full, Other, PermissionDenied, ReadOnly, TimedOut, Unreachable,
    Unsupported,
};
use crate::store::StoreError;

/// The first of these texts that an error holds gives its kind. Its code is not enough: a command
/// that fails inside a script is reported as `ERR`, in words that differ from version to version.
const SIGNS: [(&str, StoreErrorKind); 23] = [
    ("NOPERM", PermissionDenied),
    ("The user executing the script can't", PermissionDenied),
    ("ACL failure", PermissionDenied),
    ("WRONGPASS", Authentication),
    ("NOAUTH", Authentication),
    ("DENIED", Authentication),
    ("certificate", Authentication),
    ("Certificate", Authentication),
    ("OOM command", Full),
    ("READONLY", ReadOnly),
    ("NOREPLICAS", ReadOnly),
    ("MISCONF", ReadOnly),
    ("unknown command", Unsupported),
    ("Unknown command", Unsupported),
    ("Unknown Redis command", Unsupported),
    ("cluster support disabled", Unsupported),
    ("CROSSSLOT", Unsupported),
    ("BUSY", Busy),
    ("LOADING", Busy),
    ("TRYAGAIN", Busy),
    ("max number of clients", Busy),
    ("MASTERDOWN", Unreachable),
    ("CLUSTERDOWN", Unreachable),
];

pub(super) fn from_text(text: &str) -> StoreError {
    classify("", text, Other)
}

pub(super) fn from_server(error: &ServerError) -> StoreError {
    classify(error.code(), &error.to_string(), Other)
}

pub(super) fn from_client(error: &RedisError) -> StoreError {
    if let Some([(_, refusal), ..]) = error.clone().into_server_errors().as_deref() {
        return from_server(refusal);
    }
    let otherwise = match error.kind() {
        _ if error.is_timeout() => TimedOut,
        ErrorKind::AuthenticationFailed => Authentication,
        ErrorKind::Io | ErrorKind::ClusterConnectionNotFound => Unreachable,
        _ => Other,
    };
    classify(error.code().unwrap_or_default(), &error.to_string(), otherwise)
}

/// The same error, with `subject` before its message.
pub(super) fn about(subject: impl Display, error: &StoreError) -> StoreError {
    StoreError::new(error.kind(), format!("{subject}: {error}"))
}

pub(super) fn closed() -> StoreError {
    StoreError::new(Unreachable, "the connection was closed")
}

pub(super) fn unexpected_reply() -> StoreError {
    StoreError::new(Other, "the reply has an unexpected shape")
}

fn classify(code: &str, text: &str, otherwise: StoreErrorKind) -> StoreError {
    // A server that does not know a command echoes its arguments, a password among them.
    let text = text.split(", with args beginning").next().unwrap_or(text);
    let sign = SIGNS.iter().find(|(sign, _)| code == *sign || text.contains(sign));
    StoreError::new(sign.map_or(otherwise, |(_, kind)| *kind), text)
}
