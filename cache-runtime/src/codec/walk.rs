//! What the crate's own serializers and deserializers share.

use std::any::type_name;
use std::fmt::Display;

/// Ends a walk over a value or a type. It drops the message, so failing costs nothing.
#[derive(Debug, thiserror::Error)]
#[error("stopped")]
pub(crate) struct Stop;

impl serde::ser::Error for Stop {
    fn custom<T: Display>(_: T) -> Self {
        Self
    }
}

impl serde::de::Error for Stop {
    fn custom<T: Display>(_: T) -> Self {
        Self
    }
}

/// Whether `T` is `serde_json::Value`, perhaps behind references or in one wrapper. Optimised
/// builds reduce this to a constant.
#[inline]
pub(crate) fn is_json<T: ?Sized>() -> bool {
    let name = type_name::<T>();
    name.ends_with("serde_json::value::Value") || name.ends_with("serde_json::value::Value>")
}
