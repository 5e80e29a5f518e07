//! A deserializer that follows one path into a type and reports what is asked for at its end.

use std::any::type_name;

use serde::de::value::StrDeserializer;
use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor,
};

use super::{Kind, Node, Samples};
use crate::format::codec::type_names::only_assembles;
use crate::format::codec::walk::{Names, RAW_JSON, Stop, is_json};

pub(super) struct Probe<'a> {
    path: &'a [usize],
    found: &'a mut Option<Node>,
    samples: &'a mut Samples,
}

impl<'a> Probe<'a> {
    pub(super) fn new(
        path: &'a [usize],
        found: &'a mut Option<Node>,
        samples: &'a mut Samples,
    ) -> Self {
        Self { path, found, samples }
    }

    fn report<T>(self, kind: Kind) -> Result<T, Stop> {
        *self.found = Some(Node { kind, type_name: None });
        Err(Stop)
    }

    /// Steps into the child that the path names, or reports this node if the path ends here.
    fn enter<V>(mut self, kind: Kind, type_name: Option<&'static str>) -> Result<Child<'a>, Stop> {
        let Some(&index) = self.path.split_off_first() else {
            *self.found = Some(Node { kind, type_name });
            return Err(Stop);
        };
        let name = match kind {
            Kind::Struct(names) | Kind::Enum(names) => names.get(index).copied(),
            _ => None,
        };
        let takes_samples = only_assembles(std::any::type_name::<V>());
        Ok(Child { probe: Some(self), index, name, takes_samples })
    }

    fn enter_type<'de, V: Visitor<'de>>(self, kind: Kind) -> Result<Child<'a>, Stop> {
        self.enter::<V>(kind, Some(type_name::<V::Value>()))
    }
}

macro_rules! scalars {
    ($($method:ident => $name:literal,)*) => {$(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Stop> {
            self.report(Kind::Scalar($name))
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Stop;

    scalars! {
        deserialize_i8 => "i8", deserialize_i16 => "i16", deserialize_i32 => "i32",
        deserialize_u8 => "u8", deserialize_u16 => "u16", deserialize_u32 => "u32",
        deserialize_i64 => "i64", deserialize_i128 => "i128",
        deserialize_u64 => "u64", deserialize_u128 => "u128",
        deserialize_f32 => "f32", deserialize_f64 => "f64",
        deserialize_bool => "bool", deserialize_char => "char",
        deserialize_str => "text", deserialize_string => "text",
        deserialize_bytes => "bytes", deserialize_byte_buf => "bytes",
        deserialize_unit => "unit", deserialize_ignored_any => "ignored",
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        // JSON keeps whatever it is given, and a decimal takes no map: neither can lose a field.
        if is_json::<V::Value>() {
            return self.report(Kind::Scalar("json"));
        }
        let mut map = OfferedMap { read: false };
        drop(visitor.visit_map(&mut map));
        self.report(if map.read { Kind::Hidden } else { Kind::Scalar("any") })
    }

    /// Reached only as the key of a map, which is how a struct with a flattened field reads.
    fn deserialize_identifier<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Stop> {
        self.report(Kind::Hidden)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_some(self.enter_type::<V>(Kind::Option)?.take()?)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &str,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        if name == RAW_JSON {
            // It has the fingerprint of `Kind::Hidden`, but is text and so cannot lose a field.
            return self.report(Kind::Scalar("hidden"));
        }
        visitor.visit_newtype_struct(self.enter_type::<V>(Kind::Newtype)?.take()?)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_seq(self.enter_type::<V>(Kind::Sequence)?)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_seq(self.enter_type::<V>(Kind::Tuple(len))?)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_map(self.enter_type::<V>(Kind::Map)?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        visitor.visit_map(self.enter_type::<V>(Kind::Struct(fields))?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value, Stop> {
        visitor.visit_enum(self.enter_type::<V>(Kind::Enum(variants))?)
    }
}

impl<'de> VariantAccess<'de> for Probe<'_> {
    type Error = Stop;

    fn unit_variant(self) -> Result<(), Stop> {
        self.report(Kind::Scalar("bare"))
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Stop> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_seq(self.enter::<V>(Kind::Tuple(len), None)?)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_map(self.enter::<V>(Kind::Struct(fields), None)?)
    }
}

/// A collection, struct or enum that leads to one of its children and no further.
struct Child<'a> {
    probe: Option<Probe<'a>>,
    /// For a collection, how many items are still to come before the child.
    index: usize,
    /// For a struct or an enum, the field or the variant.
    name: Option<&'static str>,
    /// Whether the visitor may be given made-up items to get past them.
    takes_samples: bool,
}

impl<'a> Child<'a> {
    fn take(&mut self) -> Result<Probe<'a>, Stop> {
        self.probe.take().ok_or(Stop)
    }

    fn next<'de, S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Stop> {
        let probe = self.probe.as_mut().ok_or(Stop)?;
        if let Some(name) = self.name.take() {
            self.index = 0;
            seed.deserialize(StrDeserializer::new(name))
        } else if self.index > 0 {
            self.index -= 1;
            if self.takes_samples { probe.samples.build(seed) } else { Err(Stop) }
        } else {
            seed.deserialize(self.take()?)
        }
    }
}

impl<'de> SeqAccess<'de> for Child<'_> {
    type Error = Stop;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Stop> {
        self.next(seed).map(Some)
    }
}

impl<'de> MapAccess<'de> for Child<'_> {
    type Error = Stop;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Stop> {
        self.next(seed).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Stop> {
        self.next(seed)
    }

    /// Asked for a whole entry, the probe can reach the value without making up a key.
    fn next_entry_seed<K, V>(
        &mut self,
        key: K,
        value: V,
    ) -> Result<Option<(K::Value, V::Value)>, Stop>
    where
        K: DeserializeSeed<'de>,
        V: DeserializeSeed<'de>,
    {
        if self.name.is_none() && self.index == 0 {
            self.next(key)?;
        } else {
            value.deserialize(self.take()?)?;
        }
        Err(Stop)
    }
}

impl<'de, 'a> EnumAccess<'de> for Child<'a> {
    type Error = Stop;
    type Variant = Probe<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        mut self,
        seed: S,
    ) -> Result<(S::Value, Probe<'a>), Stop> {
        Ok((self.next(seed)?, self.take()?))
    }
}

/// Finds out whether a visitor would read a map.
struct OfferedMap {
    read: bool,
}

impl<'de> MapAccess<'de> for OfferedMap {
    type Error = Stop;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, _: S) -> Result<Option<S::Value>, Stop> {
        self.read = true;
        Err(Stop)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, _: S) -> Result<S::Value, Stop> {
        Err(Stop)
    }
}
