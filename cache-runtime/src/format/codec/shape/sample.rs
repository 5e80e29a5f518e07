//! Makes up values, since the later positions of a tuple can be reached only through the
//! earlier ones.
//!
//! A user's code may assert on its input, so it is given none. A type is made up only if the
//! visitor that arrives is derived or a known library's, and builds that very type. With
//! `#[serde(from)]`, `deserialize_with` or a `Deserialize` by hand, it builds another, which the
//! user's code would then convert.

use std::any::type_name;
use std::collections::HashMap;
use std::{iter, mem};

use serde::de::value::{MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, Deserializer, EnumAccess, SeqAccess, VariantAccess, Visitor};
use serde::forward_to_deserialize_any;

use crate::format::codec::type_names::{is_derived, is_harmless, only_assembles, unwrapped};
use crate::format::codec::walk::{Names, Stop};

/// What a type that parses text is offered, one for each attempt. Changing the list changes the
/// fingerprint of tuples that hold such a type.
const TEXTS: [&str; 10] = [
    "1",
    "00000000-0000-4000-8000-000000000001",
    "2001-01-01T01:01:01Z",
    "2001-01-01T01:01:01",
    "2001-01-01",
    "01:01:01",
    "192.0.2.1",
    "2001:db8::1",
    "https://example.com/",
    "user@example.com",
];

/// Ends the attempt to build a variant that holds its own enum.
const MAX_DEPTH: usize = 16;

/// Which attempt each type has come to. A seed can be used once, so the next attempt needs a
/// new run from the top.
#[derive(Default)]
pub(super) struct Samples {
    attempts: HashMap<&'static str, usize>,
    retry: bool,
}

impl Samples {
    pub(super) fn build<'de, S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<S::Value, Stop> {
        self.build_at(0, seed)
    }

    /// Whether the last run failed on a type that has attempts left.
    pub(super) fn take_retry(&mut self) -> bool {
        mem::take(&mut self.retry)
    }

    fn build_at<'de, S: DeserializeSeed<'de>>(
        &mut self,
        depth: usize,
        seed: S,
    ) -> Result<S::Value, Stop> {
        if depth == MAX_DEPTH {
            return Err(Stop);
        }
        let name = type_name::<S::Value>();
        let attempt = self.attempts.get(name).copied().unwrap_or(0);
        let value = seed.deserialize(Sample { samples: self, expected: name, attempt, depth });
        // The innermost type that fails moves on first.
        if value.is_err() && !self.retry && attempt + 1 < TEXTS.len() {
            self.attempts.insert(name, attempt + 1);
            self.retry = true;
        }
        value
    }
}

/// The least that a type may accept: no options, empty collections, and ones, which suit
/// `NonZero` and months.
struct Sample<'a> {
    samples: &'a mut Samples,
    /// The name of the type that is being made up.
    expected: &'static str,
    attempt: usize,
    depth: usize,
}

impl Sample<'_> {
    /// Hands the visitor back if no code of the user's would see what it is given.
    fn admit<'de, V: Visitor<'de>>(&self, visitor: V) -> Result<V, Stop> {
        // A slice is read as a `Vec`.
        let is_built = |name: &str| name == type_name::<V::Value>() || name.starts_with('[');
        let is_safe = is_harmless(self.expected)
            || (only_assembles(type_name::<V>()) && unwrapped(self.expected).any(is_built));
        if is_safe { Ok(visitor) } else { Err(Stop) }
    }

    fn part<'de, S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Stop> {
        self.samples.build_at(self.depth + 1, seed)
    }
}

macro_rules! answers {
    ($($($method:ident)+ => $visit:ident($($value:expr)?),)*) => {$(
        answers!(@each [$($method)+] $visit ($($value)?));
    )*};
    (@each [$($method:ident)+] $visit:ident $arguments:tt) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
            self.admit(visitor)?.$visit $arguments
        }
    )+};
}

impl<'de> Deserializer<'de> for Sample<'_> {
    type Error = Stop;

    answers! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 => visit_i64(1),
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 => visit_u64(1),
        deserialize_i128 => visit_i128(1),
        deserialize_u128 => visit_u128(1),
        deserialize_f32 deserialize_f64 => visit_f64(1.0),
        deserialize_bool => visit_bool(true),
        deserialize_bytes deserialize_byte_buf => visit_bytes(&[1; 16]),
        deserialize_option => visit_none(),
        deserialize_unit => visit_unit(),
        deserialize_seq => visit_seq(SeqDeserializer::new(iter::empty::<()>())),
        deserialize_map => visit_map(MapDeserializer::new(iter::empty::<((), ())>())),
    }

    forward_to_deserialize_any!(char str string identifier ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        self.admit(visitor)?.visit_str(TEXTS[self.attempt])
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        // Read as a tuple, a derived newtype names the type of its field, or its `deserialize_with`.
        if is_derived(type_name::<V>()) {
            self.deserialize_tuple(1, visitor)
        } else {
            self.admit(visitor)?.visit_newtype_struct(self)
        }
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Stop> {
        self.admit(visitor)?.visit_seq(Positions { sample: self, left: len })
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        self.deserialize_tuple(fields.len(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        let name = variants.iter().cycle().nth(self.attempt).ok_or(Stop)?;
        self.admit(visitor)?.visit_enum(Variant { sample: self, name })
    }
}

struct Positions<'a> {
    sample: Sample<'a>,
    left: usize,
}

impl<'de> SeqAccess<'de> for Positions<'_> {
    type Error = Stop;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Stop> {
        if self.left == 0 {
            return Ok(None);
        }
        self.left -= 1;
        self.sample.part(seed).map(Some)
    }
}

struct Variant<'a> {
    sample: Sample<'a>,
    name: &'static str,
}

impl<'de, 'a> EnumAccess<'de> for Variant<'a> {
    type Error = Stop;
    type Variant = Sample<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Sample<'a>), Stop> {
        Ok((seed.deserialize(StrDeserializer::new(self.name))?, self.sample))
    }
}

impl<'de> VariantAccess<'de> for Sample<'_> {
    type Error = Stop;

    fn unit_variant(self) -> Result<(), Stop> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(mut self, seed: S) -> Result<S::Value, Stop> {
        self.part(seed)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Stop> {
        self.deserialize_tuple(len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value, Stop> {
        self.deserialize_tuple(fields.len(), visitor)
    }
}
