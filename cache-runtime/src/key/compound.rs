//! The entries of a collection or a struct in the canonical form, sorted where their order means
//! nothing.

use std::ops::Range;

use serde::ser::{self, Serialize};

use super::canonical::{Canonical, Tag};
use crate::codec::Stop;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Kept,
    Sorted,
}

impl Order {
    /// Serde shows a set as a sequence, and a map whose order matters as any other map, so only
    /// the type's name tells. An unknown type keeps its order: that can cost a miss, where
    /// sorting could hand one caller another's entry.
    pub(super) fn of(type_name: &str) -> Self {
        let path = type_name.trim_start_matches('&').split('<').next();
        let ends =
            path.and_then(|path| Some((path.split_once("::")?.0, path.rsplit_once("::")?.1)));
        match ends {
            Some(
                ("std" | "alloc" | "hashbrown", "HashSet" | "HashMap" | "BTreeSet" | "BTreeMap")
                | ("serde_json", "Value" | "Map"),
            ) => Self::Sorted,
            _ => Self::Kept,
        }
    }
}

pub(super) struct Compound<'a> {
    out: &'a mut Vec<u8>,
    depth: usize,
    order: Order,
    /// Where in `out` each entry's key lies, if the entries are to be sorted.
    keys: Vec<Range<usize>>,
}

impl<'a> Compound<'a> {
    pub(super) fn new(out: &'a mut Vec<u8>, depth: usize, order: Order) -> Self {
        Self {
            out,
            depth,
            order,
            keys: Vec::new(),
        }
    }

    /// Starts an entry. An item of a sequence is a key without a value.
    pub(super) fn key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Stop> {
        let start = self.out.len();
        self.value(key)?;
        if self.order == Order::Sorted {
            self.keys.push(start..self.out.len());
        }
        Ok(())
    }

    fn value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Stop> {
        Canonical::at(self.out, self.depth).write(value)
    }

    pub(super) fn entry<K, V>(&mut self, key: &K, value: &V) -> Result<(), Stop>
    where
        K: Serialize + ?Sized,
        V: Serialize + ?Sized,
    {
        self.key(key)?;
        self.value(value)
    }

    #[expect(clippy::unnecessary_wraps, reason = "ends the serializer's methods")]
    pub(super) fn close(self) -> Result<(), Stop> {
        if let [first, rest @ ..] = self.keys.as_slice() {
            let ends = rest.iter().map(|key| key.start).chain([self.out.len()]);
            let mut entries: Vec<_> = (self.keys.iter().zip(ends))
                .map(|(key, end)| (&self.out[key.clone()], &self.out[key.start..end]))
                .collect();
            // Stable, as the order among equal keys can matter.
            entries.sort_by_key(|&(key, _)| key);
            let sorted: Vec<u8> = entries
                .iter()
                .flat_map(|&(_, entry)| entry)
                .copied()
                .collect();
            self.out[first.start..].copy_from_slice(&sorted);
        }
        self.out.push(Tag::End as u8);
        Ok(())
    }
}

macro_rules! compounds {
    ($($trait:ident { $($method:ident($($name:ident)?) => $write:ident),* })*) => {$(
        impl ser::$trait for Compound<'_> {
            type Ok = ();
            type Error = Stop;

            $(fn $method<T>(&mut self, $($name: &'static str,)? value: &T) -> Result<(), Stop>
            where
                T: Serialize + ?Sized,
            {
                self.$write($($name,)? value)
            })*

            fn end(self) -> Result<(), Stop> {
                self.close()
            }
        }
    )*};
}

compounds! {
    SerializeSeq { serialize_element() => key }
    SerializeTuple { serialize_element() => key }
    SerializeTupleStruct { serialize_field() => key }
    SerializeTupleVariant { serialize_field() => key }
    SerializeMap { serialize_key() => key, serialize_value() => value }
    SerializeStruct { serialize_field(name) => entry }
    SerializeStructVariant { serialize_field(name) => entry }
}
