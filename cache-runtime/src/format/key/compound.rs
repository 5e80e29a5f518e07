//! The entries of a collection or a struct in the canonical form, sorted where their order means
//! nothing.

use std::any::type_name;
use std::ops::Range;

use serde::ser::{self, Serialize, Serializer};
use smallvec::SmallVec;

use super::canonical::{ByteForm, Canonical, Tag};
use crate::format::codec::Stop;

/// Holds the fields of a usual struct without allocating.
type Few<T> = SmallVec<[T; 8]>;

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
    keys: Few<Range<usize>>,
    form: ByteForm,
    /// Set while this may be a list of bytes that is to become a byte string.
    gathered: Option<Gathered>,
}

struct Gathered {
    /// Where in `out` the list starts.
    start: usize,
    bytes: Vec<u8>,
    /// An empty list has no item to show its type.
    is_named_for_bytes: bool,
}

impl<'a> Compound<'a> {
    pub(super) fn new(out: &'a mut Vec<u8>, depth: usize, order: Order, form: ByteForm) -> Self {
        Self { out, depth, order, keys: Few::new(), form, gathered: None }
    }

    /// Makes this list end as a byte string, if all its items are `u8`.
    pub(super) fn gather_bytes(&mut self, start: usize, type_name: &str) {
        let is_named_for_bytes = ["<u8>", "[u8"].iter().any(|name| type_name.contains(name));
        self.gathered = Some(Gathered { start, bytes: Vec::new(), is_named_for_bytes });
    }

    /// Starts an entry. An item of a sequence is a key without a value.
    pub(super) fn key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Stop> {
        let start = self.out.len();
        self.value(key)?;
        match &mut self.gathered {
            // After its tag and its length, a `u8` is one byte, or none if it is 0.
            Some(gathered) if type_name::<T>().trim_start_matches('&') == "u8" => {
                gathered.bytes.push(self.out.get(start + 2).copied().unwrap_or(0));
            }
            _ => self.gathered = None,
        }
        if self.order == Order::Sorted {
            self.keys.push(start..self.out.len());
        }
        Ok(())
    }

    fn value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Stop> {
        Canonical::at(self.out, self.depth, self.form).write(value)
    }

    pub(super) fn entry<K, V>(&mut self, key: &K, value: &V) -> Result<(), Stop>
    where
        K: Serialize + ?Sized,
        V: Serialize + ?Sized,
    {
        self.key(key)?;
        self.value(value)
    }

    /// Appends the entries in the order of their keys, then drops the originals.
    fn sort(&mut self) {
        let [first, rest @ ..] = self.keys.as_slice() else {
            return;
        };
        let unsorted = first.start..self.out.len();
        let ends = rest.iter().map(|key| key.start).chain([unsorted.end]);
        let mut entries: Few<_> = self.keys.iter().zip(ends).collect();
        // Stable, as the order among equal keys can matter.
        entries.sort_by_key(|(key, _)| &self.out[key.start..key.end]);
        for (key, end) in entries {
            self.out.extend_from_within(key.start..end);
        }
        self.out.drain(unsorted);
    }

    pub(super) fn close(mut self) -> Result<(), Stop> {
        if let Some(Gathered { start, bytes, is_named_for_bytes }) = self.gathered.take()
            && (is_named_for_bytes || !bytes.is_empty())
        {
            self.out.truncate(start);
            return Canonical::at(self.out, self.depth, self.form).serialize_bytes(&bytes);
        }
        self.sort();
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
