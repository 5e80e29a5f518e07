//! Writes a value as a [payload](super::wire).

use rmp::encode::{self as put, ByteBuf};
use serde::ser::{self, Serialize, Serializer};

use super::byte::as_byte;
use super::depth::Depth;
use super::refusal::{Cause, Refusal, Step};
use super::wire::{self, Dialect};

/// A shorter sequence of bytes stays a plain array, which every release reads.
const SHORTEST_BYTE_ARRAY: usize = 16;

/// A payload, and what the encoder noticed on the way.
pub struct Encoded {
    bytes: ByteBuf,
    /// Where the payload starts in `bytes`.
    start: usize,
    max_bytes: usize,
    allowed: Dialect,
    pub(super) used: Dialect,
    /// The fields that `skip_serializing_if` left out.
    pub(super) omitted: Vec<&'static str>,
}

impl Encoded {
    /// The payload will follow what `buffer` holds.
    pub(super) fn new(buffer: Vec<u8>, max_bytes: usize) -> Self {
        Self {
            start: buffer.len(),
            bytes: buffer.into(),
            max_bytes: max_bytes.min(u32::MAX as usize),
            allowed: Dialect::Plain,
            used: Dialect::Plain,
            omitted: Vec::new(),
        }
    }

    /// Replaces the payload.
    #[inline(never)]
    pub(super) fn write<V: Serialize>(
        &mut self,
        value: &V,
        dialect: Dialect,
        depth: Depth,
    ) -> Result<(), Refusal> {
        self.clear();
        self.allowed = dialect;
        value.serialize(Encoder { out: self, depth })?;
        self.admit(0).map(drop)
    }

    pub(super) fn clear(&mut self) {
        self.bytes.as_mut_vec().truncate(self.start);
        self.used = Dialect::Plain;
    }

    #[inline]
    pub(super) fn payload(&self) -> &[u8] {
        &self.bytes.as_slice()[self.start..]
    }

    pub(super) fn into_buffer(self) -> Vec<u8> {
        self.bytes.into_vec()
    }

    /// Checks that `length` more bytes fit, before any memory is spent on them.
    #[inline]
    fn admit(&self, length: usize) -> Result<u32, Refusal> {
        let fits = length.saturating_add(self.payload().len()) <= self.max_bytes;
        u32::try_from(length).ok().filter(|_| fits).ok_or_else(|| Cause::TooLarge.into())
    }

    #[inline]
    fn put_str(&mut self, text: &str) -> Result<(), Refusal> {
        match self.admit(text.len())? {
            length @ ..32 => self.put_byte(0xA0 | length.to_le_bytes()[0]),
            length => _ = put::write_str_len(&mut self.bytes, length),
        }
        self.put_bytes(text.as_bytes());
        Ok(())
    }

    #[inline]
    fn put_byte(&mut self, byte: u8) {
        self.bytes.as_mut_vec().push(byte);
    }

    #[inline]
    fn put_bytes(&mut self, bytes: &[u8]) {
        self.bytes.as_mut_vec().extend_from_slice(bytes);
    }

    fn put_nil(&mut self, somes: u8) {
        if somes > 0 && self.allowed == Dialect::Extended {
            self.used = Dialect::Extended;
            self.put_bytes(&wire::some_nil(somes));
        } else {
            self.put_byte(wire::NIL);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    Array,
    ByteArray,
    Map,
}

impl Layout {
    /// Writing to a `ByteBuf` cannot fail.
    fn put_header(self, members: u32, bytes: &mut ByteBuf) {
        _ = match self {
            Self::Array => put::write_array_len(bytes, members),
            Self::ByteArray => put::write_ext_meta(bytes, members, wire::BYTE_ARRAY),
            Self::Map => put::write_map_len(bytes, members),
        };
    }
}

struct Encoder<'a> {
    out: &'a mut Encoded,
    depth: Depth,
}

impl<'a> Encoder<'a> {
    #[inline]
    fn open(self, layout: Layout, announced: Option<usize>) -> Result<Members<'a>, Refusal> {
        let (depth, out) = (self.depth.in_collection()?, self.out);
        let announced = out.admit(announced.unwrap_or(0))?;
        let header = out.bytes.as_slice().len();
        layout.put_header(announced, &mut out.bytes);
        let body = out.bytes.as_slice().len();
        Ok(Members { out, depth, layout, announced, count: 0, header, body })
    }

    /// A variant with data is a map from its name to the data.
    fn variant(self, name: &str) -> Result<Self, Refusal> {
        let Members { out, depth, .. } = self.open(Layout::Map, Some(1))?;
        out.put_str(name)?;
        Ok(Self { out, depth })
    }
}

macro_rules! numbers {
    ($($method:ident($type:ty) => $write:ident,)*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result<(), Refusal> {
            _ = put::$write(&mut self.out.bytes, value.into());
            Ok(())
        }
    )*};
}

impl<'a> Serializer for Encoder<'a> {
    type Ok = ();
    type Error = Refusal;
    type SerializeSeq = Members<'a>;
    type SerializeTuple = Members<'a>;
    type SerializeTupleStruct = Members<'a>;
    type SerializeTupleVariant = Members<'a>;
    type SerializeMap = Members<'a>;
    type SerializeStruct = Members<'a>;
    type SerializeStructVariant = Members<'a>;

    numbers! {
        serialize_i8(i8) => write_sint, serialize_i16(i16) => write_sint,
        serialize_i32(i32) => write_sint, serialize_i64(i64) => write_sint,
        serialize_u8(u8) => write_uint, serialize_u16(u16) => write_uint,
        serialize_u32(u32) => write_uint, serialize_u64(u64) => write_uint,
        serialize_f32(f32) => write_f32, serialize_f64(f64) => write_f64,
        serialize_bool(bool) => write_bool,
    }

    fn serialize_i128(self, value: i128) -> Result<(), Refusal> {
        self.serialize_bytes(&value.to_be_bytes())
    }

    fn serialize_u128(self, value: u128) -> Result<(), Refusal> {
        self.serialize_bytes(&value.to_be_bytes())
    }

    fn serialize_char(self, value: char) -> Result<(), Refusal> {
        self.out.put_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result<(), Refusal> {
        self.out.put_str(value)
    }

    fn serialize_bytes(self, value: &[u8]) -> Result<(), Refusal> {
        self.out.admit(value.len())?;
        _ = put::write_bin(&mut self.out.bytes, value);
        Ok(())
    }

    #[inline]
    fn serialize_none(self) -> Result<(), Refusal> {
        self.out.put_nil(self.depth.somes);
        Ok(())
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Refusal> {
        value.serialize(Self { depth: self.depth.in_some()?, out: self.out })
    }

    fn serialize_unit(self) -> Result<(), Refusal> {
        // `T` and `Option<T>` share entries, so a whole value of `()` or JSON `null` is written as
        // its `Some`. A reader of `Option<T>` would take a bare nil for `None`.
        let is_whole_value = self.out.payload().is_empty();
        self.out.put_nil(self.depth.somes.max(is_whole_value.into()));
        Ok(())
    }

    fn serialize_unit_struct(self, _: &str) -> Result<(), Refusal> {
        self.open(Layout::Array, Some(0))?.close()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, name: &str) -> Result<(), Refusal> {
        self.out.put_str(name)
    }

    #[inline]
    fn serialize_newtype_struct<T>(self, _: &str, value: &T) -> Result<(), Refusal>
    where
        T: Serialize + ?Sized,
    {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        name: &str,
        value: &T,
    ) -> Result<(), Refusal> {
        value.serialize(self.variant(name)?)
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Members<'a>, Refusal> {
        self.open(Layout::Array, len)
    }

    #[inline]
    fn serialize_tuple(self, len: usize) -> Result<Members<'a>, Refusal> {
        self.open(Layout::Array, Some(len))
    }

    fn serialize_tuple_struct(self, _: &str, len: usize) -> Result<Members<'a>, Refusal> {
        self.serialize_tuple(len)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        name: &str,
        len: usize,
    ) -> Result<Members<'a>, Refusal> {
        self.variant(name)?.serialize_tuple(len)
    }

    #[inline]
    fn serialize_map(self, len: Option<usize>) -> Result<Members<'a>, Refusal> {
        self.open(Layout::Map, len)
    }

    #[inline]
    fn serialize_struct(self, _: &str, len: usize) -> Result<Members<'a>, Refusal> {
        self.serialize_map(Some(len))
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        name: &str,
        len: usize,
    ) -> Result<Members<'a>, Refusal> {
        self.variant(name)?.serialize_map(Some(len))
    }
}

/// An open collection.
struct Members<'a> {
    out: &'a mut Encoded,
    depth: Depth,
    layout: Layout,
    /// The count in the header, which is zero if serde gave none.
    announced: u32,
    count: u32,
    /// Where the header starts in the buffer, and where it ends.
    header: usize,
    body: usize,
}

impl Members<'_> {
    #[inline]
    fn put<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Refusal> {
        self.out.admit(0)?;
        value.serialize(Encoder { out: self.out, depth: self.depth })
    }

    #[inline]
    fn item<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), Refusal> {
        let index = self.count as usize;
        self.count += 1;
        if (index == 0 && self.may_pack()) || self.layout == Layout::ByteArray {
            if let Some(byte) = as_byte(item) {
                self.layout = Layout::ByteArray;
                self.out.put_byte(byte);
                return Ok(());
            }
            self.unpack();
        }
        self.put(item).map_err(|refusal| refusal.within(Step::Index(index)))
    }

    fn may_pack(&self) -> bool {
        self.announced as usize >= SHORTEST_BYTE_ARRAY && self.out.allowed == Dialect::Extended
    }

    /// Writes the bytes so far as numbers, since the next item is not a byte.
    #[cold]
    fn unpack(&mut self) {
        self.layout = Layout::Array;
        for byte in self.out.bytes.as_mut_vec().split_off(self.body) {
            _ = put::write_uint(&mut self.out.bytes, byte.into());
        }
    }

    #[inline]
    fn field<T: Serialize + ?Sized>(
        &mut self,
        name: &'static str,
        value: &T,
    ) -> Result<(), Refusal> {
        self.count += 1;
        self.out.put_str(name)?;
        self.put(value).map_err(|refusal| refusal.within_field(name))
    }

    #[inline]
    #[expect(clippy::unnecessary_wraps, reason = "ends the serializer's methods")]
    fn close(mut self) -> Result<(), Refusal> {
        if self.count != self.announced || self.layout == Layout::ByteArray {
            self.correct_header();
        }
        Ok(())
    }

    fn correct_header(&mut self) {
        if self.layout == Layout::ByteArray {
            self.out.used = Dialect::Extended;
        }
        let mut header = ByteBuf::new();
        self.layout.put_header(self.count, &mut header);
        self.out.bytes.as_mut_vec().splice(self.header..self.body, header.into_vec());
    }
}

macro_rules! arrays {
    ($($trait:ident::$method:ident)*) => {$(
        impl ser::$trait for Members<'_> {
            type Ok = ();
            type Error = Refusal;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<(), Refusal> {
                self.item(item)
            }

            #[inline]
            fn end(self) -> Result<(), Refusal> {
                self.close()
            }
        }
    )*};
}

arrays! {
    SerializeSeq::serialize_element SerializeTuple::serialize_element
    SerializeTupleStruct::serialize_field SerializeTupleVariant::serialize_field
}

macro_rules! structs {
    ($($trait:ident)*) => {$(
        impl ser::$trait for Members<'_> {
            type Ok = ();
            type Error = Refusal;

            #[inline]
            fn serialize_field<T>(&mut self, name: &'static str, value: &T) -> Result<(), Refusal>
            where
                T: Serialize + ?Sized,
            {
                self.field(name, value)
            }

            fn skip_field(&mut self, name: &'static str) -> Result<(), Refusal> {
                if !self.out.omitted.contains(&name) {
                    self.out.omitted.push(name);
                }
                Ok(())
            }

            #[inline]
            fn end(self) -> Result<(), Refusal> {
                self.close()
            }
        }
    )*};
}

structs!(SerializeStruct SerializeStructVariant);

impl ser::SerializeMap for Members<'_> {
    type Ok = ();
    type Error = Refusal;

    #[inline]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Refusal> {
        self.count += 1;
        self.serialize_value(key)
    }

    #[inline]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Refusal> {
        self.put(value).map_err(|refusal| refusal.within(Step::Entry))
    }

    #[inline]
    fn end(self) -> Result<(), Refusal> {
        self.close()
    }
}
