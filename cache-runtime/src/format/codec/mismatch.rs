//! Compares a cached value with one that was loaded later.

use std::fmt;

use super::encoder::Encoded;
use super::refusal::{Cause, Refusal};
use super::walk::contain_panic;
use super::wire::{self, Dialect};
use super::{Same, Value, depth};

/// Prints the path to the first part that differs, and nothing of the values.
pub(crate) struct Difference(Refusal);

/// `None` if they are the same, or if nothing can tell.
pub(crate) fn difference<V: Value>(cached: &V, fresh: &V, same: Same<V>) -> Option<Difference> {
    let compare = |depth| {
        let encode = |value: &V| {
            let mut encoded = Encoded::new(Vec::new(), usize::MAX);
            encoded.write(value, Dialect::Extended, depth).map(|()| encoded)
        };
        let (old, new) = (encode(cached)?, encode(fresh)?);
        Ok(match same(fresh, cached, &old) {
            Err(refusal) if shows_difference(refusal.cause()) => Some(refusal),
            // A row may be equal by its id alone, and `Debug` may hide a field.
            _ if !wire::same_in_any_order(old.payload(), new.payload()) => {
                Some(Cause::Changed.into())
            }
            _ => None,
        })
    };
    depth::bounded(|depth| contain_panic(|| compare(depth))).ok()?.map(Difference)
}

/// The other causes say only that the values could not be compared.
fn shows_difference(cause: Cause) -> bool {
    use Cause::{Changed, OtherVariant, Skipped, Unequal, UnequalWithoutDebug};
    matches!(cause, Changed | OtherVariant | Skipped | Unequal | UnequalWithoutDebug)
}

impl fmt::Display for Difference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.path().fmt(out)
    }
}
