//! Reads the structure of a payload without knowing its type.

use rmp::Marker;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{MAX_DEPTH, Refusal};

/// Nil, an empty array and an empty map.
pub(super) const EMPTIES: [u8; 3] = [0xC0, 0x90, 0x80];

/// Whether the payload is `None` or an empty collection.
pub(crate) fn is_empty(payload: &[u8]) -> bool {
    matches!(payload, [marker] if EMPTIES.contains(marker))
}

/// Accepts exactly one value, whose lengths are all real and whose depth is within the limit.
///
/// `rmp_serde` alone would reserve memory for a claimed length, recurse through enums without
/// limit and ignore trailing bytes.
pub(super) fn check(mut payload: &[u8]) -> Result<(), Refusal> {
    skip(&mut payload, 1, 0)?;
    payload.is_empty().then_some(()).ok_or(Refusal::Unreadable)
}

/// Compares two checked payloads. A set is written as an array, so the order within arrays is
/// ignored like that within maps.
pub(super) fn same_in_any_order(mut a: &[u8], mut b: &[u8]) -> bool {
    a == b || (a.len() == b.len() && digest(&mut a).is_some_and(|a| digest(&mut b) == Some(a)))
}

fn skip(input: &mut &[u8], values: u64, depth: usize) -> Result<(), Refusal> {
    for _ in 0..values {
        // Field names and small numbers are most of a row.
        let length = match input.first() {
            Some(marker @ 0xA0..=0xBF) => 1 + usize::from(marker & 0x1F),
            Some(..=0x7F) => 1,
            _ => 0,
        };
        if length > 0 {
            input.split_off(..length).ok_or(Refusal::Unreadable)?;
            continue;
        }
        let inner = match head(input).ok_or(Refusal::Unreadable)? {
            Head::Scalar => continue,
            Head::Array(items) => u64::from(items),
            Head::Map(entries) => u64::from(entries) * 2,
        };
        if depth == MAX_DEPTH {
            return Err(Refusal::TooDeep);
        }
        skip(input, inner, depth + 1)?;
    }
    Ok(())
}

/// Hashes the next value. The members of a collection are summed, so their order is lost.
fn digest(input: &mut &[u8]) -> Option<u64> {
    let start = *input;
    let head = head(input)?;
    let own = xxh3_64(&start[..start.len() - input.len()]);
    let mix = |a: u64, b: u64| xxh3_64_with_seed(&a.to_le_bytes(), b);
    let members = match head {
        Head::Scalar => return Some(own),
        Head::Array(items) => sum(items, || digest(input))?,
        Head::Map(entries) => sum(entries, || Some(mix(digest(input)?, digest(input)?)))?,
    };
    Some(mix(own, members))
}

fn sum(count: u32, mut next: impl FnMut() -> Option<u64>) -> Option<u64> {
    (0..count).try_fold(0, |sum: u64, _| Some(sum.wrapping_add(next()?)))
}

enum Head {
    Scalar,
    Array(u32),
    Map(u32),
}

/// Consumes a whole scalar, or the header of a collection.
#[inline]
fn head(input: &mut &[u8]) -> Option<Head> {
    let body = match Marker::from_u8(*input.split_off_first()?) {
        Marker::FixArray(items) => return Some(Head::Array(items.into())),
        Marker::Array16 => return length::<2>(input).map(Head::Array),
        Marker::Array32 => return length::<4>(input).map(Head::Array),
        Marker::FixMap(entries) => return Some(Head::Map(entries.into())),
        Marker::Map16 => return length::<2>(input).map(Head::Map),
        Marker::Map32 => return length::<4>(input).map(Head::Map),
        Marker::Null | Marker::True | Marker::False | Marker::FixPos(_) | Marker::FixNeg(_) => 0,
        Marker::U8 | Marker::I8 => 1,
        Marker::U16 | Marker::I16 => 2,
        Marker::U32 | Marker::I32 | Marker::F32 => 4,
        Marker::U64 | Marker::I64 | Marker::F64 => 8,
        Marker::FixStr(bytes) => bytes.into(),
        Marker::Str8 | Marker::Bin8 => length::<1>(input)?,
        Marker::Str16 | Marker::Bin16 => length::<2>(input)?,
        Marker::Str32 | Marker::Bin32 => length::<4>(input)?,
        // Extension types, which serde's data model does not have.
        _ => return None,
    };
    input.split_off(..body as usize).map(|_| Head::Scalar)
}

#[inline]
fn length<const BYTES: usize>(input: &mut &[u8]) -> Option<u32> {
    let bytes = input.split_off(..BYTES)?.iter();
    Some(bytes.fold(0, |length, &byte| length << 8 | u32::from(byte)))
}
