//! Turns values into bytes and back, and refuses those that would come back changed.
//!
//! The format is `MessagePack` with named fields. Types are asked for their human-readable form,
//! because that is the only one serde reads inside tagged, untagged and flattened types: a UUID
//! or an IP address written in its binary form there could not be read back.

mod footprint;
mod same;
mod shape;
#[cfg(test)]
mod tests;
mod walk;
mod wire;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use footprint::footprint;
pub use same::{Same, same_by_debug, same_by_eq, same_by_eq_or_debug};
pub use shape::shape;
pub(crate) use walk::{Stop, is_json};
pub(crate) use wire::is_empty;

/// How many collections, structs and variants with data a value may nest. It keeps decoding
/// within a 2 MiB stack in a debug build.
const MAX_DEPTH: usize = 64;

/// What a cached function may return.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    note = "a cached value owns its data and is `Serialize + Deserialize + Clone + Send + Sync`",
    note = "for a type of your own, add `#[derive(Clone, PartialEq, Serialize, Deserialize)]`"
)]
pub trait Value: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<V: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> Value for V {}

/// Why a value is not stored. Serde's own messages are left out, as they can quote the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("it is larger than `max_value_bytes`")]
    TooLarge,
    #[error("it nests more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("its `Serialize` failed")]
    Unwritable,
    #[error("its `Deserialize` rejects what its `Serialize` writes")]
    Unreadable,
    #[error("it would come back changed; look for `#[serde(skip)]` or a `Some(None)`")]
    Changed,
}

/// Appends `value` to `out` and returns the twin that those bytes decode to.
///
/// A refusal leaves `out` as it was.
pub(crate) fn encode<V: Value>(
    value: &V,
    same: Same<V>,
    max_bytes: usize,
    out: &mut Vec<u8>,
) -> Result<V, Refusal> {
    let start = out.len();
    let round_trip = || {
        footprint::check_depth(value)?;
        write(value, max_bytes, out)?;
        let twin = read(&out[start..])?;
        same(value, &twin).then_some(twin).ok_or(Refusal::Changed)
    };
    let twin = contain_panic(round_trip).unwrap_or(Err(Refusal::Unwritable));
    twin.inspect_err(|_| out.truncate(start))
}

/// `None` for anything but one whole value of this build's `V`.
pub(crate) fn decode<V: Value>(payload: &[u8]) -> Option<V> {
    contain_panic(|| read(payload))?.ok()
}

/// The type's `None` or empty collection, if it has one.
pub(crate) fn empty<V: Value>() -> Option<V> {
    // A struct of optional fields decodes from an empty map too, but does not encode to one.
    wire::EMPTIES
        .iter()
        .find_map(|&marker| decode(&[marker]).filter(|value| encodes_to(value, &[marker])))
}

fn write<V: Value>(value: &V, max_bytes: usize, out: &mut Vec<u8>) -> Result<(), Refusal> {
    let limit = out.len().saturating_add(max_bytes);
    let mut serializer =
        rmp_serde::Serializer::new(Bounded { out, limit }).with_struct_map().with_human_readable();
    value.serialize(&mut serializer).map_err(|error| match error {
        rmp_serde::encode::Error::InvalidValueWrite(_) => Refusal::TooLarge,
        _ => Refusal::Unwritable,
    })
}

fn read<V: Value>(payload: &[u8]) -> Result<V, Refusal> {
    wire::check(payload)?;
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(payload).with_human_readable();
    let value = V::deserialize(&mut deserializer).map_err(|_| Refusal::Unreadable)?;
    // Where the fingerprint cannot see fields, one that was dropped or defaulted shows here.
    if shape::hides_fields::<V>() && !encodes_to(&value, payload) {
        return Err(Refusal::Changed);
    }
    Ok(value)
}

fn encodes_to<V: Value>(value: &V, payload: &[u8]) -> bool {
    let mut again = Vec::with_capacity(payload.len());
    write(value, payload.len(), &mut again).is_ok() && wire::same_in_any_order(payload, &again)
}

/// Runs a type's own serde code, which may panic on input that it never wrote.
fn contain_panic<T>(run: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(run)).ok()
}

/// A buffer that refuses to grow past `limit`.
struct Bounded<'a> {
    out: &'a mut Vec<u8>,
    limit: usize,
}

impl io::Write for Bounded<'_> {
    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if bytes.len() > self.limit - self.out.len() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
