//! Turns values into bytes and back, and refuses those that would come back changed.
//!
//! The format is [`MessagePack`](wire) with named fields. Types are asked for their human-readable
//! form, because that is the only one serde reads inside tagged, untagged and flattened types: a
//! UUID or an IP address written in its binary form there could not be read back.
//!
//! A large payload then has its [field names shared](records) and is [compressed](compression).

mod byte;
mod compression;
mod decoder;
mod depth;
mod encoder;
mod footprint;
mod mismatch;
mod records;
mod refusal;
mod same;
mod shape;
#[cfg(test)]
mod tests;
mod type_names;
mod walk;
mod wire;

use std::mem;

use serde::Serialize;
use serde::de::DeserializeOwned;

use depth::Depth;
use encoder::Encoded;
pub(crate) use footprint::{footprint, try_footprint};
pub(crate) use mismatch::{Difference, difference};
use refusal::Cause;
pub(crate) use refusal::Refusal;
pub use same::Same;
pub(crate) use same::{same_by_debug, same_by_eq, same_by_eq_and_debug};
pub use shape::shape;
use walk::contain_panic;
pub(crate) use walk::{Stop, is_json};
use wire::Dialect;
pub(crate) use wire::is_empty;

/// A shorter payload has too little repetition to repay the time.
const SHORTEST_TO_SHRINK: usize = 1024;

/// What a cached function may return.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    note = "a cached value owns its data and is `Serialize + Deserialize + Clone + Send + Sync`",
    note = "for a type of your own, add `#[derive(Clone, PartialEq, Serialize, Deserialize)]`",
    note = "or add `remote = false`, which keeps the value in the process and needs no serde"
)]
pub trait Value: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<V: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> Value for V {}

/// Appends `value` to `out` and returns the twin that those bytes decode to.
///
/// `max_bytes` limits the payload before it is shrunk. A refusal leaves `out` as it was.
pub(crate) fn encode<V: Value>(
    value: &V,
    same: Same<V>,
    max_bytes: usize,
    out: &mut Vec<u8>,
) -> Result<V, Refusal> {
    let start = out.len();
    let mut encoded = Encoded::new(mem::take(out), max_bytes);
    let twin = depth::bounded(|depth| {
        round_trip(value, same, Dialect::Extended, depth, &mut encoded).or_else(|refusal| {
            // A `deserialize_with` that tells an absent field from a null one adds the `Some`
            // itself, and so expects a bare nil for `Some(None)`.
            let is_over_limit = matches!(refusal.cause(), Cause::TooLarge | Cause::TooDeep);
            if encoded.used == Dialect::Plain || is_over_limit {
                return Err(refusal);
            }
            round_trip(value, same, Dialect::Plain, depth, &mut encoded).map_err(|_| refusal)
        })
    });
    match (&twin, encoded.payload()) {
        (Err(_), _) => encoded.clear(),
        (Ok(_), &[marker]) => shape::note_if_empty::<V>(marker),
        _ => {}
    }
    *out = encoded.into_buffer();
    if out.len() - start >= SHORTEST_TO_SHRINK {
        shrink(out, start, shape::hides_fields::<V>());
    }
    twin
}

/// Replaces the payload that begins at `start` by its shortest form.
fn shrink(out: &mut Vec<u8>, start: usize, hides_fields: bool) {
    let plain = &out[start..];
    // `check_encoding` can ignore the order of a map only while the names are in it.
    let shared = if hides_fields { None } else { records::share_names(plain) };
    if let Some(shorter) = compression::compress(shared.as_deref().unwrap_or(plain)).or(shared) {
        out.truncate(start);
        out.extend_from_slice(&shorter);
    }
}

/// `None` for anything but one whole value of this build's `V`.
pub(crate) fn decode<V: Value>(payload: &[u8]) -> Option<V> {
    let payload = compression::decompress(payload)?;
    depth::bounded(|depth| contain_panic(|| read(&payload, depth))).ok()
}

/// For a reader that takes any value, and so need not encode to the same bytes.
pub(crate) fn decode_unchecked<T: DeserializeOwned + Send>(payload: &[u8]) -> Option<T> {
    let payload = compression::decompress(payload)?;
    depth::bounded(|depth| Ok(decoder::read(&payload, depth)?.0)).ok()
}

/// The type's `None` or empty collection, if it is known to have one.
pub(crate) fn empty<V: Value>() -> Option<V> {
    // A struct of optional fields decodes from an empty map too, but does not encode to one.
    let decode_exactly = |payload: &[u8]| {
        let value = decode(payload)?;
        let check =
            |depth| contain_panic(|| check_encoding(&value, payload, Dialect::Plain, depth));
        depth::bounded(check).is_ok().then_some(value)
    };
    shape::safe_empties::<V>().iter().find_map(|&marker| decode_exactly(&[marker]))
}

#[inline(never)]
fn round_trip<V: Value>(
    value: &V,
    same: Same<V>,
    dialect: Dialect,
    depth: Depth,
    encoded: &mut Encoded,
) -> Result<V, Refusal> {
    contain_panic(|| {
        encoded.write(value, dialect, depth)?;
        let (twin, dialect) = decoder::read(encoded.payload(), depth)?;
        same(value, &twin, encoded)?;
        check_hidden_fields(&twin, encoded.payload(), dialect, depth)?;
        Ok(twin)
    })
}

fn read<V: Value>(payload: &[u8], depth: Depth) -> Result<V, Refusal> {
    let (value, dialect) = decoder::read(payload, depth)?;
    check_hidden_fields(&value, payload, dialect, depth)?;
    Ok(value)
}

/// Where the fingerprint cannot see fields, one that was dropped or defaulted shows here.
fn check_hidden_fields<V: Value>(
    decoded: &V,
    payload: &[u8],
    dialect: Dialect,
    depth: Depth,
) -> Result<(), Refusal> {
    if shape::hides_fields::<V>() {
        check_encoding(decoded, payload, dialect, depth)
    } else {
        Ok(())
    }
}

/// Checks that `value` encodes to `payload`.
#[inline(never)]
fn check_encoding<V: Value>(
    value: &V,
    payload: &[u8],
    dialect: Dialect,
    depth: Depth,
) -> Result<(), Refusal> {
    // Only another type than the writer's, as in `peek`, meets shared names here.
    let has_shared_names = records::has_shared_names(payload);
    let is_same = |again: &[u8]| {
        if has_shared_names {
            records::share_names(again).is_some_and(|again| again == payload)
        } else {
            wire::same_in_any_order(payload, again)
        }
    };
    let limit = if has_shared_names { usize::MAX } else { payload.len() };
    let mut again = Encoded::new(Vec::with_capacity(payload.len()), limit);
    match again.write(value, dialect, depth) {
        Ok(()) if is_same(again.payload()) => Ok(()),
        Err(refusal) if refusal.cause() == Cause::TooDeep => Err(refusal),
        _ => Err(Cause::Changed.into()),
    }
}
