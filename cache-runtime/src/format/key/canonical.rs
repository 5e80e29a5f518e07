//! The form in which a placeholder is hashed.
//!
//! Each value is a tag byte and a body that shows where it ends, so different values differ in
//! their bytes. Type names, integer widths, newtypes and the order of fields, sets and maps
//! leave no trace.

use std::any::type_name;

use serde::{Serialize, Serializer};

use super::MAX_DEPTH;
use super::compound::{Compound, Order};
use crate::format::codec::Stop;

/// `None` if the value fails to serialize or nests too deep.
pub(super) fn hash<T: Serialize + ?Sized>(value: &T, form: ByteForm) -> Option<blake3::Hash> {
    write(value, form).map(|out| blake3::hash(&out))
}

/// Whether serde writes the value as a variant of an enum, by its name.
pub(super) fn is_variant<T: Serialize + ?Sized>(value: &T) -> bool {
    write(value, ByteForm::AsGiven).is_some_and(|out| out.starts_with(&[Tag::Variant as u8]))
}

fn write<T: Serialize + ?Sized>(value: &T, form: ByteForm) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(256);
    Canonical::at(&mut out, 0, form).write(value).ok()?;
    Some(out)
}

/// How to write the bytes in a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ByteForm {
    AsGiven,
    /// As `Bytes` does.
    String,
    /// As `Vec<u8>` and `[u8; N]` do.
    List,
}

#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Tag {
    Bool = b'b',
    Natural = b'+',
    Negative = b'-',
    Float = b'f',
    Text = b's',
    Bytes = b'y',
    None = b'n',
    Unit = b'u',
    Variant = b'v',
    Sequence = b'[',
    Map = b'{',
    End = b'.',
}

pub(super) struct Canonical<'a> {
    out: &'a mut Vec<u8>,
    depth: usize,
    /// How many `Some`s wrap this value. Only a `None` records it, so `Some(x)` hashes as `x`.
    somes: u8,
    type_name: &'static str,
    form: ByteForm,
}

impl<'a> Canonical<'a> {
    #[inline]
    pub(super) fn at(out: &'a mut Vec<u8>, depth: usize, form: ByteForm) -> Self {
        Self { out, depth, somes: 0, type_name: "", form }
    }

    #[inline]
    pub(super) fn write<T: Serialize + ?Sized>(mut self, value: &T) -> Result<(), Stop> {
        if self.depth > MAX_DEPTH {
            return Err(Stop);
        }
        self.depth += 1;
        self.type_name = type_name::<T>();
        value.serialize(self)
    }

    #[inline]
    fn put(&mut self, tag: Tag, body: &[u8]) {
        // Short lengths keep a usual struct within one block of the hash.
        if let Ok(short @ ..=254) = u8::try_from(body.len()) {
            self.out.extend_from_slice(&[tag as u8, short]);
        } else {
            self.out.extend([tag as u8, u8::MAX]);
            self.out.extend((body.len() as u64).to_le_bytes());
        }
        self.out.extend_from_slice(body);
    }

    #[expect(clippy::unnecessary_wraps, reason = "ends the serializer's methods")]
    #[inline]
    fn scalar(mut self, tag: Tag, body: &[u8]) -> Result<(), Stop> {
        self.put(tag, body);
        Ok(())
    }

    #[inline]
    fn integer(self, sign: Tag, magnitude: u128) -> Result<(), Stop> {
        let significant = size_of::<u128>() - magnitude.leading_zeros() as usize / 8;
        self.scalar(sign, &magnitude.to_le_bytes()[..significant])
    }

    fn variant(mut self, name: &str) -> Self {
        self.put(Tag::Variant, name.as_bytes());
        self.somes = 0;
        self
    }

    #[inline]
    fn open(self, tag: Tag, order: Order) -> Compound<'a> {
        let start = self.out.len();
        self.out.push(tag as u8);
        let mut compound = Compound::new(self.out, self.depth, order, self.form);
        if self.form == ByteForm::String && matches!((tag, order), (Tag::Sequence, Order::Kept)) {
            compound.gather_bytes(start, self.type_name);
        }
        compound
    }
}

macro_rules! widened {
    ($($method:ident($type:ty) => $wide:ident,)*) => {$(
        fn $method(self, value: $type) -> Result<(), Stop> {
            self.$wide(value.into())
        }
    )*};
}

impl<'a> Serializer for Canonical<'a> {
    type Ok = ();
    type Error = Stop;
    type SerializeSeq = Compound<'a>;
    type SerializeTuple = Compound<'a>;
    type SerializeTupleStruct = Compound<'a>;
    type SerializeTupleVariant = Compound<'a>;
    type SerializeMap = Compound<'a>;
    type SerializeStruct = Compound<'a>;
    type SerializeStructVariant = Compound<'a>;

    widened! {
        serialize_i8(i8) => serialize_i128,
        serialize_i16(i16) => serialize_i128,
        serialize_i32(i32) => serialize_i128,
        serialize_i64(i64) => serialize_i128,
        serialize_u8(u8) => serialize_u128,
        serialize_u16(u16) => serialize_u128,
        serialize_u32(u32) => serialize_u128,
        serialize_u64(u64) => serialize_u128,
        serialize_f32(f32) => serialize_f64,
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> Result<(), Stop> {
        self.scalar(Tag::Bool, &[value.into()])
    }

    #[inline]
    fn serialize_i128(self, value: i128) -> Result<(), Stop> {
        let sign = if value < 0 { Tag::Negative } else { Tag::Natural };
        self.integer(sign, value.unsigned_abs())
    }

    #[inline]
    fn serialize_u128(self, value: u128) -> Result<(), Stop> {
        self.integer(Tag::Natural, value)
    }

    fn serialize_f64(self, value: f64) -> Result<(), Stop> {
        // The bits of a NaN differ between processors.
        let bits = if value.is_nan() { u64::MAX } else { value.to_bits() };
        self.scalar(Tag::Float, &bits.to_le_bytes())
    }

    fn serialize_char(self, value: char) -> Result<(), Stop> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result<(), Stop> {
        self.scalar(Tag::Text, value.as_bytes())
    }

    fn serialize_bytes(self, value: &[u8]) -> Result<(), Stop> {
        match self.form {
            ByteForm::List => self.collect_seq(value),
            ByteForm::AsGiven | ByteForm::String => self.scalar(Tag::Bytes, value),
        }
    }

    fn serialize_none(self) -> Result<(), Stop> {
        let somes = self.somes;
        self.scalar(Tag::None, &[somes])
    }

    fn serialize_some<T: Serialize + ?Sized>(mut self, value: &T) -> Result<(), Stop> {
        self.somes += 1;
        self.write(value)
    }

    fn serialize_unit(self) -> Result<(), Stop> {
        self.scalar(Tag::Unit, &[])
    }

    fn serialize_unit_struct(self, _: &str) -> Result<(), Stop> {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, name: &str) -> Result<(), Stop> {
        self.variant(name).serialize_unit()
    }

    fn serialize_newtype_struct<T>(self, _: &str, value: &T) -> Result<(), Stop>
    where
        T: Serialize + ?Sized,
    {
        self.write(value)
    }

    fn serialize_newtype_variant<T>(
        self,
        _: &str,
        _: u32,
        name: &str,
        value: &T,
    ) -> Result<(), Stop>
    where
        T: Serialize + ?Sized,
    {
        self.variant(name).write(value)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Compound<'a>, Stop> {
        Ok(self.open(Tag::Sequence, Order::Kept))
    }

    fn serialize_tuple(self, _: usize) -> Result<Compound<'a>, Stop> {
        self.serialize_seq(None)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Compound<'a>, Stop> {
        self.serialize_seq(None)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        name: &str,
        _: usize,
    ) -> Result<Compound<'a>, Stop> {
        self.variant(name).serialize_seq(None)
    }

    fn serialize_map(self, len: Option<usize>) -> Result<Compound<'a>, Stop> {
        // A struct with a flattened field is a map of unknown length.
        let order = len.map_or(Order::Sorted, |_| Order::of(self.type_name));
        Ok(self.open(Tag::Map, order))
    }

    #[inline]
    fn serialize_struct(self, _: &str, _: usize) -> Result<Compound<'a>, Stop> {
        self.serialize_map(None)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        name: &str,
        _: usize,
    ) -> Result<Compound<'a>, Stop> {
        self.variant(name).serialize_map(None)
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<(), Stop> {
        let mut sequence = self.open(Tag::Sequence, Order::of(type_name::<I>()));
        items.into_iter().try_for_each(|item| sequence.key(&item))?;
        sequence.close()
    }

    fn collect_map<K, V, I>(self, entries: I) -> Result<(), Stop>
    where
        K: Serialize,
        V: Serialize,
        I: IntoIterator<Item = (K, V)>,
    {
        let mut map = self.open(Tag::Map, Order::of(type_name::<I>()));
        for (key, value) in entries {
            map.entry(&key, &value)?;
        }
        map.close()
    }
}
