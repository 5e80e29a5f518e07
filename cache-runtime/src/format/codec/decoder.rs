//! Reads a value from a [payload](super::wire), which may be damaged or another build's.

use serde::de::value::SeqDeserializer;
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};
use serde::forward_to_deserialize_any;

use super::depth::Depth;
use super::records::{Layouts, Name};
use super::refusal::{Cause, Refusal, Step};
use super::walk::{Names, RAW_JSON};
use super::wire::{self, Dialect, Token};

/// Reads exactly one value, and says which dialect it was written in.
#[inline(never)]
pub(super) fn read<V: DeserializeOwned>(
    mut payload: &[u8],
    depth: Depth,
) -> Result<(V, Dialect), Refusal> {
    let Some(layouts) = Layouts::read(&mut payload) else { return unreadable() };
    let mut input = Input { rest: payload, dialect: Dialect::Plain, layouts: &layouts, name: None };
    let value = V::deserialize(Decoder { input: &mut input, depth })?;
    if input.rest.is_empty() { Ok((value, input.dialect)) } else { unreadable() }
}

#[cold]
fn unreadable<T>() -> Result<T, Refusal> {
    Err(Cause::Unreadable.into())
}

struct Input<'de> {
    rest: &'de [u8],
    dialect: Dialect,
    layouts: &'de Layouts<'de>,
    /// The text of `rest`, if that is one name of a layout. It saves checking the UTF-8 for each row.
    name: Option<&'de str>,
}

impl<'de> Input<'de> {
    #[inline]
    fn token(&mut self) -> Result<Token<'de>, Refusal> {
        let Some(token) = wire::token(&mut self.rest) else { return unreadable() };
        if let Token::SomeNil | Token::ByteArray(_) = token {
            self.dialect = Dialect::Extended;
        }
        Ok(token)
    }

    /// How many entries a map has, and their keys if those are not among the values.
    fn entries(&self, map: Token) -> Result<(usize, &'de [Name<'de>]), Refusal> {
        let names = match map {
            Token::Map(len) => return Ok((len, &[])),
            Token::Record(layout) => self.layouts.get(layout),
            _ => None,
        };
        names.map_or_else(unreadable, |names| Ok((names.len(), names)))
    }

    /// Consumes the next token only if it passes the test.
    #[inline]
    fn take_if(&mut self, passes: impl FnOnce(Token) -> bool) -> Result<bool, Refusal> {
        let passes = wire::token(&mut { self.rest }).is_some_and(passes);
        if passes {
            self.token()?;
        }
        Ok(passes)
    }
}

struct Decoder<'a, 'de> {
    input: &'a mut Input<'de>,
    depth: Depth,
}

impl<'de> Decoder<'_, 'de> {
    /// Whether a nil comes next, inside more `Some`s than have been visited.
    #[inline]
    fn is_before_some(&self) -> bool {
        wire::somes_around_nil(self.input.rest).is_some_and(|somes| somes > self.depth.somes)
    }

    #[inline]
    fn visit_some<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        visitor.visit_some(Self { depth: self.depth.in_some()?, input: self.input })
    }

    /// `fields` are those of the struct that is expected, if one is.
    #[inline]
    fn visit<V: Visitor<'de>>(
        self,
        token: Token<'de>,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, Refusal> {
        match token {
            Token::Nil | Token::SomeNil => visitor.visit_unit(),
            Token::Bool(value) => visitor.visit_bool(value),
            Token::U8(value) => visitor.visit_u8(value),
            Token::U16(value) => visitor.visit_u16(value),
            Token::U32(value) => visitor.visit_u32(value),
            Token::U64(value) => visitor.visit_u64(value),
            Token::I8(value) => visitor.visit_i8(value),
            Token::I16(value) => visitor.visit_i16(value),
            Token::I32(value) => visitor.visit_i32(value),
            Token::I64(value) => visitor.visit_i64(value),
            Token::F32(value) => visitor.visit_f32(value),
            Token::F64(value) => visitor.visit_f64(value),
            Token::Str(text) => visitor.visit_borrowed_str(utf8(text)?),
            Token::Bin(bytes) => visitor.visit_borrowed_bytes(bytes),
            Token::ByteArray(bytes) => {
                SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
            }
            Token::Array(len) => self.members(len, fields, &[], |items| visitor.visit_seq(items)),
            Token::Map(_) | Token::Record(_) => {
                let (len, names) = self.input.entries(token)?;
                self.members(len, fields, names, |entries| visitor.visit_map(entries))
            }
        }
    }

    #[inline]
    fn members<T>(
        self,
        len: usize,
        fields: Names,
        names: &'de [Name<'de>],
        visit: impl FnOnce(&mut Members<'_, 'de>) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let depth = self.depth.in_collection()?;
        let mut members =
            Members { input: self.input, depth, len, read: 0, fields, names, key: &[] };
        let value = visit(&mut members)?;
        if members.read == len { Ok(value) } else { unreadable() }
    }

    /// For a type that asks for a sequence or a struct. It may have written itself as bytes.
    #[inline]
    fn collection<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value, Refusal> {
        let token = match self.input.token()? {
            Token::Bin(bytes) => Token::ByteArray(bytes),
            token => token,
        };
        self.visit(token, fields, visitor)
    }

    /// A 128-bit integer is written as its 16 bytes. A narrower integer is left to the visitor.
    fn wide<V: Visitor<'de>>(
        self,
        visitor: V,
        visit: fn(V, [u8; 16]) -> Result<V::Value, Refusal>,
    ) -> Result<V::Value, Refusal> {
        match self.input.token()? {
            Token::Bin(bytes) => visit(visitor, bytes.try_into().or_else(|_| unreadable())?),
            token => self.visit(token, &[], visitor),
        }
    }
}

#[inline]
fn utf8(text: &[u8]) -> Result<&str, Refusal> {
    str::from_utf8(text).or_else(|_| unreadable())
}

impl<'de> Deserializer<'de> for Decoder<'_, 'de> {
    type Error = Refusal;

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf map ignored_any
    }

    #[inline]
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        match self.input.name {
            Some(name) => visitor.visit_borrowed_str(name),
            None => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        if self.is_before_some() {
            return self.visit_some(visitor);
        }
        let token = self.input.token()?;
        self.visit(token, &[], visitor)
    }

    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        self.wide(visitor, |visitor, bytes| visitor.visit_i128(i128::from_be_bytes(bytes)))
    }

    fn deserialize_u128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        self.wide(visitor, |visitor, bytes| visitor.visit_u128(u128::from_be_bytes(bytes)))
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        let rest = self.input.rest;
        if rest.first() == Some(&wire::NIL)
            || wire::somes_around_nil(rest) == Some(self.depth.somes)
        {
            self.input.token()?;
            visitor.visit_none()
        } else {
            self.visit_some(visitor)
        }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        self.collection(&[], visitor)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Refusal> {
        if self.input.take_if(|token| matches!(token, Token::Array(0)))? {
            visitor.visit_unit()
        } else {
            self.deserialize_unit(visitor)
        }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &str,
        visitor: V,
    ) -> Result<V::Value, Refusal> {
        if name == RAW_JSON {
            self.deserialize_any(visitor)
        } else {
            visitor.visit_newtype_struct(self)
        }
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        self.collection(&[], visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Refusal> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Refusal> {
        self.deserialize_seq(visitor)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, Refusal> {
        self.collection(fields, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        mut self,
        _: &str,
        _: Names,
        visitor: V,
    ) -> Result<V::Value, Refusal> {
        let has_data = self.input.take_if(|token| matches!(token, Token::Map(1)))?;
        if has_data {
            self.depth = self.depth.in_collection()?;
        }
        visitor.visit_enum(Variant { decoder: self, has_data })
    }
}

/// An open collection.
struct Members<'a, 'de> {
    input: &'a mut Input<'de>,
    depth: Depth,
    len: usize,
    read: usize,
    fields: Names,
    /// The keys of a record.
    names: &'de [Name<'de>],
    /// The input from the latest key on.
    key: &'de [u8],
}

impl Members<'_, '_> {
    /// Names the latest key only if the type declares it, as any other is data.
    #[cold]
    fn within_entry(&self, refusal: Refusal) -> Refusal {
        let key = wire::token(&mut { self.key });
        let is_key = |name: &&&str| matches!(key, Some(Token::Str(key)) if key == name.as_bytes());
        match self.fields.iter().find(is_key) {
            Some(name) => refusal.within_field(name),
            None => refusal.within(Step::Entry),
        }
    }
}

impl<'de> SeqAccess<'de> for Members<'_, 'de> {
    type Error = Refusal;

    #[inline]
    fn next_element_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, Refusal>
    where
        S: DeserializeSeed<'de>,
    {
        let index = self.read;
        if index == self.len {
            return Ok(None);
        }
        self.read += 1;
        let item = seed.deserialize(Decoder { input: self.input, depth: self.depth });
        item.map(Some).map_err(|refusal| refusal.within(Step::Index(index)))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.len - self.read)
    }
}

impl<'de> MapAccess<'de> for Members<'_, 'de> {
    type Error = Refusal;

    #[inline]
    fn next_key_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, Refusal>
    where
        S: DeserializeSeed<'de>,
    {
        if self.read == self.len {
            return Ok(None);
        }
        let mut in_layout;
        let input = match self.names.get(self.read) {
            Some(name) => {
                in_layout = Input { rest: name.token, name: Some(name.text), ..*self.input };
                &mut in_layout
            }
            None => &mut *self.input,
        };
        (self.key, self.read) = (input.rest, self.read + 1);
        let key = seed.deserialize(Decoder { input, depth: self.depth });
        key.map(Some).map_err(|refusal| self.within_entry(refusal))
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Refusal> {
        let value = seed.deserialize(Decoder { input: self.input, depth: self.depth });
        value.map_err(|refusal| self.within_entry(refusal))
    }

    fn size_hint(&self) -> Option<usize> {
        SeqAccess::size_hint(self)
    }
}

/// A variant's name, and then its data if it has any.
struct Variant<'a, 'de> {
    decoder: Decoder<'a, 'de>,
    has_data: bool,
}

impl<'a, 'de> Variant<'a, 'de> {
    fn data(self) -> Result<Decoder<'a, 'de>, Refusal> {
        if self.has_data { Ok(self.decoder) } else { unreadable() }
    }
}

impl<'de> EnumAccess<'de> for Variant<'_, 'de> {
    type Error = Refusal;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Refusal> {
        let name = Decoder { input: &mut *self.decoder.input, depth: self.decoder.depth };
        Ok((seed.deserialize(name)?, self))
    }
}

impl<'de> VariantAccess<'de> for Variant<'_, 'de> {
    type Error = Refusal;

    fn unit_variant(self) -> Result<(), Refusal> {
        if self.has_data { self.newtype_variant() } else { Ok(()) }
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Refusal> {
        seed.deserialize(self.data()?)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Refusal> {
        self.data()?.collection(&[], visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, Refusal> {
        self.data()?.collection(fields, visitor)
    }
}
