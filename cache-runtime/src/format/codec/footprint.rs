//! Estimates the memory that a value holds, by walking it as a serializer.
//!
//! Serde hands over each field with its real type, so a field's size is exact. It hands over the
//! items of a collection behind references, so theirs is added up from their parts.

use std::mem::needs_drop;

use serde::ser::{self, Serialize, Serializer};

use super::refusal::{Cause, Refusal};
use super::{Value, contain_panic, depth, is_json};

/// The walk enters options and newtypes too, which are no levels of a value's depth.
const CALLS_PER_LEVEL: usize = 8;

/// A `String`, a `Vec` or a `BTreeMap`, without its contents.
const HANDLE: usize = size_of::<String>();

/// A `serde_json::Value`, whichever variant it is.
const JSON: usize = 32;

/// A B-tree allocates this many slots at once.
const MIN_MAP_SLOTS: usize = 11;

/// The estimated bytes of `value`, with its heap and the allocator's rounding.
pub(crate) fn footprint<V: Value>(value: &V) -> usize {
    try_footprint(value).unwrap_or(size_of::<V>())
}

/// `None` if the value cannot be walked, which is never so of one that has been encoded.
pub(crate) fn try_footprint<V: Value>(value: &V) -> Option<usize> {
    let size = depth::bounded(|depth| {
        contain_panic(|| Measure { calls_left: depth.levels_left() * CALLS_PER_LEVEL }.field(value))
    });
    Some(size_of::<V>() + size.ok()?.heap)
}

#[derive(Clone, Copy, Default)]
struct Size {
    inline: usize,
    heap: usize,
}

impl Size {
    #[inline]
    fn inline(inline: usize) -> Self {
        Self { inline, heap: 0 }
    }

    #[inline]
    fn owning(bytes: usize) -> Self {
        Self { inline: HANDLE, heap: allocation(bytes) }
    }
}

/// What a common allocator spends on `bytes`: a word of bookkeeping, in steps of 16 from 32.
#[inline]
fn allocation(bytes: usize) -> usize {
    match bytes {
        0 => 0,
        _ => (bytes + 8).next_multiple_of(16).max(32),
    }
}

#[derive(Clone, Copy)]
struct Measure {
    calls_left: usize,
}

impl Measure {
    /// Measures a value whose type may be a reference to the real one.
    #[inline]
    fn item<T: Serialize + ?Sized>(self, value: &T) -> Result<Size, Refusal> {
        let calls_left = self.calls_left.checked_sub(1).ok_or(Cause::TooDeep)?;
        let mut size = value.serialize(Self { calls_left })?;
        if is_json::<T>() {
            size.inline = size.inline.max(JSON);
        }
        Ok(size)
    }

    #[inline]
    fn field<T: Serialize + ?Sized>(self, value: &T) -> Result<Size, Refusal> {
        let (parts, inline) = (self.item(value)?, size_of_val(value));
        // A UUID or a date is written as short text, but owns none.
        if !needs_drop::<T>() && parts.heap <= 64 {
            return Ok(Size::inline(inline));
        }
        // Parts that do not fit in the field are behind a `Box` or an `Arc`.
        let boxed = if parts.inline > inline { parts.inline + 16 } else { 0 };
        let heap = parts.heap + allocation(boxed);
        Ok(Size { inline, heap })
    }

    #[inline]
    #[expect(clippy::unnecessary_wraps, reason = "ends the serializer's methods")]
    fn open(self, layout: Layout) -> Result<Parts, Refusal> {
        Ok(Parts { measure: self, layout, total: Size::default(), count: 0, widest: 0 })
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty))*) => {$(
        #[inline]
        fn $method(self, _: $type) -> Result<Size, Refusal> {
            Ok(Size::inline(size_of::<$type>()))
        }
    )*};
}

macro_rules! records {
    ($($method:ident($($argument:ty),*))*) => {$(
        #[inline]
        fn $method(self, $(_: $argument),*) -> Result<Parts, Refusal> {
            self.open(Layout::Record)
        }
    )*};
}

impl Serializer for Measure {
    type Ok = Size;
    type Error = Refusal;
    type SerializeSeq = Parts;
    type SerializeTuple = Parts;
    type SerializeTupleStruct = Parts;
    type SerializeTupleVariant = Parts;
    type SerializeMap = Parts;
    type SerializeStruct = Parts;
    type SerializeStructVariant = Parts;

    scalars! {
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128) serialize_f32(f32) serialize_f64(f64)
        serialize_bool(bool) serialize_char(char)
    }

    records! {
        serialize_tuple(usize)
        serialize_struct(&'static str, usize)
        serialize_tuple_struct(&'static str, usize)
        serialize_tuple_variant(&'static str, u32, &'static str, usize)
        serialize_struct_variant(&'static str, u32, &'static str, usize)
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result<Size, Refusal> {
        Ok(Size::owning(value.len()))
    }

    #[inline]
    fn serialize_bytes(self, value: &[u8]) -> Result<Size, Refusal> {
        Ok(Size::owning(value.len()))
    }

    #[inline]
    fn serialize_none(self) -> Result<Size, Refusal> {
        Ok(Size::inline(size_of::<usize>()))
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Size, Refusal> {
        self.field(value)
    }

    #[inline]
    fn serialize_unit(self) -> Result<Size, Refusal> {
        Ok(Size::default())
    }

    #[inline]
    fn serialize_unit_struct(self, _: &str) -> Result<Size, Refusal> {
        self.serialize_unit()
    }

    #[inline]
    fn serialize_unit_variant(self, _: &str, _: u32, _: &str) -> Result<Size, Refusal> {
        Ok(Size::inline(1))
    }

    #[inline]
    fn serialize_newtype_struct<T>(self, _: &str, value: &T) -> Result<Size, Refusal>
    where
        T: Serialize + ?Sized,
    {
        self.field(value)
    }

    #[inline]
    fn serialize_newtype_variant<T>(
        self,
        _: &str,
        _: u32,
        _: &str,
        value: &T,
    ) -> Result<Size, Refusal>
    where
        T: Serialize + ?Sized,
    {
        self.field(value)
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> Result<Parts, Refusal> {
        self.open(Layout::Sequence)
    }

    #[inline]
    fn serialize_map(self, len: Option<usize>) -> Result<Parts, Refusal> {
        // A struct with a flattened field is a map of unknown length.
        self.open(len.map_or(Layout::Record, |_| Layout::Map))
    }
}

#[derive(Clone, Copy)]
enum Layout {
    Record,
    Sequence,
    Map,
}

struct Parts {
    measure: Measure,
    layout: Layout,
    total: Size,
    count: usize,
    widest: usize,
}

impl Parts {
    #[inline]
    fn add(&mut self, part: Size) {
        self.total.inline += part.inline;
        self.total.heap += part.heap;
        self.count += 1;
        self.widest = self.widest.max(part.inline);
    }

    #[inline]
    fn size(self) -> Size {
        // Every slot is as wide as the widest item. A map has counted keys and values alike,
        // and is between half full and full.
        let slots = match self.layout {
            Layout::Record => return self.total,
            Layout::Map if self.count > 0 => (self.count * 3 / 2).max(2 * MIN_MAP_SLOTS),
            Layout::Sequence | Layout::Map => self.count,
        };
        let mut size = Size::owning(slots * self.widest);
        size.heap += self.total.heap;
        size
    }
}

macro_rules! parts {
    ($($trait:ident { $($method:ident($($name:ty)?)),* => $measure:ident })*) => {$(
        impl ser::$trait for Parts {
            type Ok = Size;
            type Error = Refusal;

            $(#[inline]
            fn $method<T>(&mut self, $(_: $name,)? value: &T) -> Result<(), Refusal>
            where
                T: Serialize + ?Sized,
            {
                self.measure.$measure(value).map(|part| self.add(part))
            })*

            #[inline]
            fn end(self) -> Result<Size, Refusal> {
                Ok(self.size())
            }
        }
    )*};
}

parts! {
    SerializeSeq { serialize_element() => item }
    SerializeMap { serialize_key(), serialize_value() => item }
    SerializeTuple { serialize_element() => field }
    SerializeTupleStruct { serialize_field() => field }
    SerializeTupleVariant { serialize_field() => field }
    SerializeStruct { serialize_field(&'static str) => field }
    SerializeStructVariant { serialize_field(&'static str) => field }
}
