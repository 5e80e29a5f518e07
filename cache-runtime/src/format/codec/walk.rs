//! What the crate's own serializers and deserializers share.

use std::any::type_name;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::refusal::{Cause, Refusal};

/// The fields of a struct, or the variants of an enum.
pub(super) type Names = &'static [&'static str];

/// The newtype that `serde_json`'s `RawValue` asks for. It wants the map that it wrote.
pub(super) const RAW_JSON: &str = "$serde_json::private::RawValue";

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

/// Runs a type's own code, which may panic on input that it never wrote.
pub(super) fn contain_panic<T>(run: impl FnOnce() -> Result<T, Refusal>) -> Result<T, Refusal> {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| Err(Cause::Panicked.into()))
}

/// Whether `T` is `serde_json::Value`, perhaps behind references or in one wrapper. Optimised
/// builds reduce this to a constant.
#[inline]
pub(crate) fn is_json<T: ?Sized>() -> bool {
    let name = type_name::<T>();
    name.ends_with("serde_json::value::Value") || name.ends_with("serde_json::value::Value>")
}
