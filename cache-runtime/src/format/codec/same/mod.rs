//! Tells whether a value survived its round trip, by every means that its type offers. The
//! expansion picks the function by the traits that the type has.

mod difference;
mod hidden;
mod outline;
#[cfg(test)]
mod tests;
mod text;
mod written;

use std::any::type_name;
use std::fmt::Debug;

use super::encoder::Encoded;
use super::refusal::{Cause, Refusal};
use super::type_names::is_exact;

/// Compares a value with the twin that its encoding decodes to, in that order.
pub type Same<V> = fn(&V, &V, &Encoded) -> Result<(), Refusal>;

/// For a type without `Debug`.
pub(crate) fn same_by_eq<V: PartialEq>(value: &V, twin: &V, _: &Encoded) -> Result<(), Refusal> {
    match equality(value, twin) {
        Some(true) => Ok(()),
        Some(false) => Err(Cause::UnequalWithoutDebug.into()),
        None => Err(Cause::NanWithoutDebug.into()),
    }
}

/// For a type without `PartialEq`.
pub(crate) fn same_by_debug<V: Debug>(
    value: &V,
    twin: &V,
    encoded: &Encoded,
) -> Result<(), Refusal> {
    let text = difference::common_text(value, twin, encoded)?;
    if is_exact(type_name::<V>()) {
        return Ok(());
    }
    hidden::find(value, twin, &text, encoded).map_or(Ok(()), Err)
}

/// Both must agree: rows are often equal by their id alone, and `Debug` often hides secrets.
pub(crate) fn same_by_eq_and_debug<V: PartialEq + Debug>(
    value: &V,
    twin: &V,
    encoded: &Encoded,
) -> Result<(), Refusal> {
    match equality(value, twin) {
        Some(true) if is_exact(type_name::<V>()) => Ok(()),
        Some(true) => difference::common_text(value, twin, encoded).map(drop),
        Some(false) => {
            let text = difference::common_text(value, twin, encoded)?;
            let suspect = hidden::find(value, twin, &text, encoded);
            Err(suspect.map_or(Cause::Unequal.into(), |at| at.with_cause(Cause::Unequal)))
        }
        None => same_by_debug(value, twin, encoded),
    }
}

/// `None` if `PartialEq` cannot tell, because the value does not even equal itself.
#[expect(clippy::eq_op, reason = "comparing a value with itself finds a NaN")]
fn equality<V: PartialEq>(value: &V, twin: &V) -> Option<bool> {
    if value == twin { Some(true) } else { (value == value).then_some(false) }
}
