//! Tells whether an item of a sequence is a `u8`, which serde says only by serializing it.

use std::fmt::Display;

use serde::ser::{Impossible, Serialize, Serializer};

use super::Stop;

#[inline]
pub(super) fn as_byte<T: Serialize + ?Sized>(item: &T) -> Option<u8> {
    item.serialize(OnlyByte).ok()
}

struct OnlyByte;

type Never = Impossible<u8, Stop>;

macro_rules! reject {
    ($ok:ty: $($method:ident $(<$generic:ident: $bound:ident>)? ($($argument:ty),*))*) => {$(
        #[inline]
        fn $method $(<$generic: $bound + ?Sized>)? (self, $(_: $argument),*) -> Result<$ok, Stop> {
            Err(Stop)
        }
    )*};
}

impl Serializer for OnlyByte {
    type Ok = u8;
    type Error = Stop;
    type SerializeSeq = Never;
    type SerializeTuple = Never;
    type SerializeTupleStruct = Never;
    type SerializeTupleVariant = Never;
    type SerializeMap = Never;
    type SerializeStruct = Never;
    type SerializeStructVariant = Never;

    #[inline]
    fn serialize_u8(self, byte: u8) -> Result<u8, Stop> {
        Ok(byte)
    }

    reject! { u8:
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_f32(f32) serialize_f64(f64) serialize_bool(bool) serialize_char(char)
        serialize_str(&str) serialize_bytes(&[u8]) collect_str<T: Display>(&T)
        serialize_none() serialize_some<T: Serialize>(&T)
        serialize_unit() serialize_unit_struct(&str) serialize_unit_variant(&str, u32, &str)
        serialize_newtype_struct<T: Serialize>(&str, &T)
        serialize_newtype_variant<T: Serialize>(&str, u32, &str, &T)
    }

    reject! { Never:
        serialize_seq(Option<usize>) serialize_map(Option<usize>) serialize_tuple(usize)
        serialize_tuple_struct(&str, usize) serialize_tuple_variant(&str, u32, &str, usize)
        serialize_struct(&str, usize) serialize_struct_variant(&str, u32, &str, usize)
    }
}
