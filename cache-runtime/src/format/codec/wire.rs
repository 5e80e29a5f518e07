//! The bytes of a payload, read without knowing its type. This is a stored format.
//!
//! It is `MessagePack`, with two extension types for what that cannot say or says at length. The
//! first release rejects every extension type, so in a rolling deploy they are misses there.

use rmp::Marker;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub(super) const NIL: u8 = 0xC0;
/// The one byte that `MessagePack` never uses.
pub(super) const RESERVED: u8 = 0xC1;
const FIXEXT_1: u8 = 0xD4;

/// The extension type of a nil inside `Some`s. Its one byte says how many.
const SOME_NIL: u8 = 0;

/// The extension type of an array of `u8`, with one byte for each. It is not `bin`, because serde
/// cannot read a `Vec<u8>` from that inside a tagged, untagged or flattened type.
pub(super) const BYTE_ARRAY: i8 = 1;

/// Nil, an empty array and an empty map.
pub(super) const EMPTIES: [u8; 3] = [NIL, 0x90, 0x80];

/// Whether a payload may hold the extension types.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    Plain,
    Extended,
}

/// A whole scalar, or the header of a collection.
#[derive(Clone, Copy)]
pub(super) enum Token<'a> {
    Nil,
    SomeNil,
    Bool(bool),
    U8(u8),
    U16(u16),
    U32(u32),
    U64(u64),
    I8(i8),
    I16(i16),
    I32(i32),
    I64(i64),
    F32(f32),
    F64(f64),
    Str(&'a [u8]),
    Bin(&'a [u8]),
    ByteArray(&'a [u8]),
    Array(usize),
    Map(usize),
    /// A map whose keys are the [layout](super::records) with this number.
    Record(u16),
}

/// Whether the payload is `None` or an empty collection, perhaps inside `Some`s.
pub(crate) fn is_empty(payload: &[u8]) -> bool {
    matches!(payload, [marker] if EMPTIES.contains(marker)) || somes_around_nil(payload).is_some()
}

pub(super) fn some_nil(somes: u8) -> [u8; 3] {
    [FIXEXT_1, SOME_NIL, somes]
}

pub(super) fn record(layout: u16) -> [u8; 3] {
    let [high, low] = layout.to_be_bytes();
    [RESERVED, high, low]
}

/// The count of the [`some_nil`] that `input` starts with, if it does.
#[inline]
pub(super) fn somes_around_nil(input: &[u8]) -> Option<u8> {
    match input {
        [FIXEXT_1, SOME_NIL, somes, ..] => Some(*somes),
        _ => None,
    }
}

/// Consumes one token. A collection that claims more members than there are bytes is `None`, so
/// nobody reserves memory for it.
#[inline]
pub(super) fn token<'a>(input: &mut &'a [u8]) -> Option<Token<'a>> {
    // Field names and small numbers are most of a row.
    match *input.split_off_first()? {
        marker @ 0xA0..=0xBF => input.split_off(..usize::from(marker & 0x1F)).map(Token::Str),
        number @ ..=0x7F => Some(Token::U8(number)),
        marker => other_token(Marker::from_u8(marker), input),
    }
}

fn other_token<'a>(marker: Marker, input: &mut &'a [u8]) -> Option<Token<'a>> {
    let token = match marker {
        Marker::Null => Token::Nil,
        Marker::True => Token::Bool(true),
        Marker::False => Token::Bool(false),
        Marker::FixNeg(number) => Token::I8(number),
        Marker::U8 => Token::U8(u8::from_be_bytes(array(input)?)),
        Marker::U16 => Token::U16(u16::from_be_bytes(array(input)?)),
        Marker::U32 => Token::U32(u32::from_be_bytes(array(input)?)),
        Marker::U64 => Token::U64(u64::from_be_bytes(array(input)?)),
        Marker::I8 => Token::I8(i8::from_be_bytes(array(input)?)),
        Marker::I16 => Token::I16(i16::from_be_bytes(array(input)?)),
        Marker::I32 => Token::I32(i32::from_be_bytes(array(input)?)),
        Marker::I64 => Token::I64(i64::from_be_bytes(array(input)?)),
        Marker::F32 => Token::F32(f32::from_be_bytes(array(input)?)),
        Marker::F64 => Token::F64(f64::from_be_bytes(array(input)?)),
        Marker::Str8 => Token::Str(sized::<1>(input)?),
        Marker::Str16 => Token::Str(sized::<2>(input)?),
        Marker::Str32 => Token::Str(sized::<4>(input)?),
        Marker::Bin8 => Token::Bin(sized::<1>(input)?),
        Marker::Bin16 => Token::Bin(sized::<2>(input)?),
        Marker::Bin32 => Token::Bin(sized::<4>(input)?),
        Marker::FixArray(items) => Token::Array(items.into()),
        Marker::Array16 => Token::Array(length::<2>(input)?),
        Marker::Array32 => Token::Array(length::<4>(input)?),
        Marker::FixMap(entries) => Token::Map(entries.into()),
        Marker::Map16 => Token::Map(length::<2>(input)?),
        Marker::Map32 => Token::Map(length::<4>(input)?),
        Marker::Reserved => Token::Record(u16::from_be_bytes(array(input)?)),
        Marker::FixExt1 if matches!(array(input)?, [SOME_NIL, 1..=u8::MAX]) => Token::SomeNil,
        Marker::FixExt16 => byte_array(16, input)?,
        Marker::Ext8 => byte_array(length::<1>(input)?, input)?,
        Marker::Ext16 => byte_array(length::<2>(input)?, input)?,
        Marker::Ext32 => byte_array(length::<4>(input)?, input)?,
        _ => return None,
    };
    Some(token)
}

fn array<const BYTES: usize>(input: &mut &[u8]) -> Option<[u8; BYTES]> {
    input.split_off(..BYTES)?.try_into().ok()
}

fn length<const BYTES: usize>(input: &mut &[u8]) -> Option<usize> {
    let bytes = array::<BYTES>(input)?.into_iter();
    let length = bytes.fold(0, |length, byte| length << 8 | usize::from(byte));
    (length <= input.len()).then_some(length)
}

fn sized<'a, const BYTES: usize>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = length::<BYTES>(input)?;
    input.split_off(..length)
}

fn byte_array<'a>(length: usize, input: &mut &'a [u8]) -> Option<Token<'a>> {
    (i8::from_be_bytes(array(input)?) == BYTE_ARRAY).then_some(())?;
    input.split_off(..length).map(Token::ByteArray)
}

/// Compares two payloads whose depth is known to be bounded. A set is written as an array, so the
/// order within arrays is ignored like that within maps.
pub(super) fn same_in_any_order(mut a: &[u8], mut b: &[u8]) -> bool {
    a == b || (a.len() == b.len() && digest(&mut a).is_some_and(|a| digest(&mut b) == Some(a)))
}

/// Hashes the next value. The members of a collection are summed, so their order is lost.
fn digest(input: &mut &[u8]) -> Option<u64> {
    let start = *input;
    let token = token(input)?;
    let own = &start[..start.len() - input.len()];
    let mix = |a: u64, b: u64| xxh3_64_with_seed(&a.to_le_bytes(), b);
    let members = match token {
        Token::Array(items) => sum((0..items).map(|_| digest(input)))?,
        Token::Map(entries) => {
            sum((0..entries).map(|_| Some(mix(digest(input)?, digest(input)?))))?
        }
        Token::ByteArray(bytes) => return sum(bytes.iter().map(|&byte| Some(mix(byte.into(), 1)))),
        _ => return Some(xxh3_64(own)),
    };
    Some(xxh3_64_with_seed(own, members))
}

fn sum(mut hashes: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    hashes.try_fold(0, |sum: u64, hash| Some(sum.wrapping_add(hash?)))
}
