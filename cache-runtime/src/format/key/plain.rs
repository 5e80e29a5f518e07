//! Prints the placeholders that read as themselves. This runs on every hit.

use std::fmt::{self, Display, Write};

use serde::ser::{Impossible, Serialize, SerializeTuple, Serializer};

use super::{Key, MAX_DEPTH, MAX_PART_BYTES, PartKind, hex};
use crate::format::codec::{Stop, is_json};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tuples {
    Hash,
    Join,
}

/// Appends a value to a key, or fails if the value has to be hashed.
pub(super) struct Plain<'a> {
    key: &'a mut Key,
    tuples: Tuples,
    start: usize,
    depth: usize,
    inside_some: bool,
}

impl<'a> Plain<'a> {
    #[inline]
    pub(super) fn new(key: &'a mut Key, tuples: Tuples) -> Self {
        Self { start: key.text.len(), key, tuples, depth: 0, inside_some: false }
    }

    #[inline]
    pub(super) fn print<T: Serialize + ?Sized>(mut self, value: &T) -> Result<PartKind, Stop> {
        // JSON's `1` and `"1"` are different values of one type, and would print alike.
        if self.depth > MAX_DEPTH || is_json::<T>() {
            return Err(Stop);
        }
        self.depth += 1;
        value.serialize(self)
    }

    #[inline]
    #[expect(clippy::unnecessary_wraps, reason = "ends the serializer's methods")]
    fn verbatim(self, text: &str) -> Result<PartKind, Stop> {
        self.key.push_text(text);
        Ok(PartKind::Usual)
    }

    #[inline]
    fn escaped(&mut self, text: &str) -> Result<(), Stop> {
        if text.len() > MAX_PART_BYTES {
            return Err(Stop);
        }
        if text.bytes().fold(false, |any, byte| any | may_escape(byte)) {
            escape(text, self.key);
        } else {
            self.key.push_text(text);
        }
        if self.key.text.len() - self.start > MAX_PART_BYTES {
            return Err(Stop);
        }
        Ok(())
    }
}

/// Whether a character that needs escaping can start with this byte. U+0080 to U+009F, the
/// controls outside ASCII, start with 0xC2.
#[inline]
fn may_escape(byte: u8) -> bool {
    matches!(byte, b':' | b'%' | b'{' | b'}' | ..0x20 | 0x7F | 0xC2)
}

fn escape(text: &str, key: &mut Key) {
    let mut copied = 0;
    for (at, special) in
        text.match_indices(|c: char| c.is_control() || matches!(c, ':' | '%' | '{' | '}'))
    {
        key.push_text(&text[copied..at]);
        for byte in special.bytes() {
            key.text.push(b'%');
            key.text.extend(hex(byte, b"0123456789ABCDEF"));
        }
        copied = at + special.len();
    }
    key.push_text(&text[copied..]);
}

impl Write for Plain<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.escaped(text).map_err(|Stop| fmt::Error)
    }
}

macro_rules! integers {
    ($($method:ident($type:ty))*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result<PartKind, Stop> {
            self.verbatim(itoa::Buffer::new().format(value))
        }
    )*};
}

macro_rules! compounds {
    ($($method:ident($($argument:ty),*))*) => {$(
        #[inline]
        fn $method(self, $(_: $argument),*) -> Result<Impossible<PartKind, Stop>, Stop> {
            Err(Stop)
        }
    )*};
}

impl Serializer for Plain<'_> {
    type Ok = PartKind;
    type Error = Stop;
    type SerializeTuple = Self;
    type SerializeSeq = Impossible<PartKind, Stop>;
    type SerializeTupleStruct = Impossible<PartKind, Stop>;
    type SerializeTupleVariant = Impossible<PartKind, Stop>;
    type SerializeMap = Impossible<PartKind, Stop>;
    type SerializeStruct = Impossible<PartKind, Stop>;
    type SerializeStructVariant = Impossible<PartKind, Stop>;

    integers! {
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128)
    }

    compounds! {
        serialize_seq(Option<usize>)
        serialize_map(Option<usize>)
        serialize_struct(&'static str, usize)
        serialize_tuple_struct(&'static str, usize)
        serialize_tuple_variant(&'static str, u32, &'static str, usize)
        serialize_struct_variant(&'static str, u32, &'static str, usize)
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> Result<PartKind, Stop> {
        self.verbatim(if value { "true" } else { "false" })
    }

    fn serialize_f32(self, value: f32) -> Result<PartKind, Stop> {
        self.collect_str(&value).map(|_| PartKind::Float)
    }

    fn serialize_f64(self, value: f64) -> Result<PartKind, Stop> {
        self.collect_str(&value).map(|_| PartKind::Float)
    }

    #[inline]
    fn serialize_char(self, value: char) -> Result<PartKind, Stop> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(mut self, value: &str) -> Result<PartKind, Stop> {
        self.escaped(value).map(|()| PartKind::of_text(value.as_bytes()))
    }

    fn collect_str<T: Display + ?Sized>(mut self, value: &T) -> Result<PartKind, Stop> {
        write!(self, "{value}").map_err(|fmt::Error| Stop)?;
        Ok(PartKind::of_text(&self.key.text[self.start..]))
    }

    fn serialize_bytes(self, _: &[u8]) -> Result<PartKind, Stop> {
        Err(Stop)
    }

    #[inline]
    fn serialize_none(self) -> Result<PartKind, Stop> {
        if self.inside_some {
            return Err(Stop);
        }
        self.verbatim("%none")
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(mut self, value: &T) -> Result<PartKind, Stop> {
        self.inside_some = true;
        self.print(value)
    }

    #[inline]
    fn serialize_unit(self) -> Result<PartKind, Stop> {
        self.verbatim("%unit")
    }

    #[inline]
    fn serialize_unit_struct(self, _: &'static str) -> Result<PartKind, Stop> {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<PartKind, Stop> {
        self.serialize_str(variant)
    }

    #[inline]
    fn serialize_newtype_struct<T>(self, _: &str, value: &T) -> Result<PartKind, Stop>
    where
        T: Serialize + ?Sized,
    {
        self.print(value)
    }

    fn serialize_newtype_variant<T>(self, _: &str, _: u32, _: &str, _: &T) -> Result<PartKind, Stop>
    where
        T: Serialize + ?Sized,
    {
        Err(Stop)
    }

    #[inline]
    fn serialize_tuple(self, _: usize) -> Result<Self, Stop> {
        match self.tuples {
            Tuples::Hash => Err(Stop),
            Tuples::Join => Ok(self),
        }
    }
}

impl SerializeTuple for Plain<'_> {
    type Ok = PartKind;
    type Error = Stop;

    #[inline]
    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Stop> {
        self.key.push_part(value);
        self.key.push_text(":");
        Ok(())
    }

    #[inline]
    fn end(self) -> Result<PartKind, Stop> {
        // The separator after the last part.
        self.key.text.pop();
        Ok(PartKind::Usual)
    }
}
