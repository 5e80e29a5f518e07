//! What `Hash` and `Debug` show of a placeholder beyond its key text, such as a `#[serde(skip)]`
//! field or the variant of an untagged enum.
//!
//! It goes into the entry's fingerprint. In the key it would hide the entry from an eviction that
//! names the argument in another type.

use std::any::type_name;
use std::cell::Cell;
use std::fmt::{self, Debug, Write};
use std::hash::{Hash, Hasher};

use serde::Serialize;
use smallvec::SmallVec;
use tinyvec::TinyVec;

use super::plain::{Plain, Tuples};
use super::{Key, Text, canonical, hex};

/// Their types serialize all that they hold.
const FAITHFUL_CRATES: [&str; 12] = [
    "alloc",
    "bytes",
    "chrono",
    "core",
    "jiff",
    "rust_decimal",
    "serde_bytes",
    "serde_json",
    "std",
    "time",
    "url",
    "uuid",
];

/// A digest of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unserialized(pub(super) u64);

impl Unserialized {
    pub(crate) const NOTHING: Self = Self(0);

    /// `ShopId(7)` has nothing beyond `7`, so the two share an entry.
    pub(crate) fn of<T: Serialize + ?Sized>(value: &T, look: impl FnOnce(&mut Views)) -> Self {
        let Some((options, name)) = own_name_unless_faithful(type_name::<T>()) else {
            return Self::NOTHING;
        };
        let mut views = Views::default();
        look(&mut views);
        let is_variant = || canonical::is_variant(value);
        let is_explained = with_plain(value, |text| {
            views.is_explained_by(&Printed { text, options, name, is_variant: &is_variant })
        });
        if is_explained { Self::NOTHING } else { views.digest() }
    }
}

/// A value as `Hash` and `Debug` show it, where it has them.
#[derive(Default)]
pub(crate) struct Views {
    hashed: Option<Hashed>,
    shown: Option<Shown>,
}

impl Views {
    pub(crate) fn hash<T: Hash + ?Sized>(&mut self, value: &T) {
        value.hash(self.hashed.insert(Hashed::default()));
    }

    pub(crate) fn debug<T: Debug + ?Sized>(&mut self, value: &T) {
        // What a failing `Debug` has written until then still tells values apart.
        let _ = write!(self.shown.insert(Shown::default()), "{value:?}");
    }

    fn is_explained_by(&self, printed: &Printed<'_>) -> bool {
        self.hashed.iter().all(|hashed| printed.explains_hash(hashed))
            && self.shown.iter().all(|shown| printed.explains_debug(&shown.0))
    }

    /// BLAKE3, since what `Serialize` masks may be a secret, and the digest goes to Redis.
    fn digest(&mut self) -> Unserialized {
        let Hashed { discriminants, bytes } = self.hashed.get_or_insert_default();
        let mut input = Vec::with_capacity(256);
        for part in [&discriminants[..], bytes] {
            input.extend((part.len() as u64).to_le_bytes());
            input.extend_from_slice(part);
        }
        sort_braces(&self.shown.get_or_insert_default().0, &mut input);
        let mut digest = [0; 8];
        digest.copy_from_slice(&blake3::hash(&input).as_bytes()[..8]);
        Unserialized(u64::from_le_bytes(digest))
    }
}

/// All that a `Hash` has written.
#[derive(Default)]
struct Hashed {
    /// Eight bytes for each enum.
    discriminants: TinyVec<[u8; 16]>,
    bytes: Text,
}

impl Hasher for Hashed {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    fn write_isize(&mut self, discriminant: isize) {
        self.discriminants.extend((discriminant as i64).to_le_bytes());
    }

    fn finish(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&self.bytes)
    }
}

/// All that a `Debug` has written.
#[derive(Default)]
struct Shown(TinyVec<[u8; 256]>);

impl Write for Shown {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

/// A placeholder that reads as itself in the key.
struct Printed<'a> {
    text: &'a [u8],
    /// How many `Option`s are around its own type.
    options: usize,
    /// Its own type's name, without a path.
    name: &'a str,
    is_variant: &'a dyn Fn() -> bool,
}

impl Printed<'_> {
    fn is_number(&self, number: impl itoa::Integer) -> bool {
        itoa::Buffer::new().format(number).as_bytes() == self.text
    }

    /// Most text needs no escapes, and then need not be printed again.
    fn is_text(&self, text: &str) -> bool {
        if self.text.contains(&b'%') {
            return with_plain(text, |printed| printed == self.text);
        }
        text.as_bytes() == self.text
    }

    /// Whether the `Hash` wrote only the number, string, UUID or variant that the text shows.
    fn explains_hash(&self, Hashed { discriminants, bytes }: &Hashed) -> bool {
        macro_rules! is_any_of {
            ($($integer:ty)*) => {
                $(bytes[..].try_into().is_ok_and(|n| self.is_number(<$integer>::from_ne_bytes(n))))||*
            };
        }
        let enums = discriminants.len() / size_of::<i64>();
        if enums > self.options {
            return enums == self.options + 1 && bytes.is_empty() && (self.is_variant)();
        }
        let string = || bytes.strip_suffix(&[0xFF]).and_then(|text| str::from_utf8(text).ok());
        let uuid = bytes.strip_prefix(&16_usize.to_ne_bytes()).unwrap_or(bytes);
        bytes.is_empty()
            || is_any_of!(i64 i32 u64 u32 i16 u16 i8 u8 i128 u128)
            || string().is_some_and(|string| self.is_text(string))
            || (uuid.len() == 16 && self.is_hex_of(uuid))
    }

    fn is_hex_of(&self, bytes: &[u8]) -> bool {
        let digits = bytes.iter().flat_map(|&byte| hex(byte, b"0123456789abcdef"));
        digits.eq(self.text.iter().copied().filter(|&byte| byte != b'-'))
    }

    /// Whether the `Debug` wrote only the text, and around it the name of the type. Any other name
    /// may be that of an untagged variant.
    fn explains_debug(&self, shown: &[u8]) -> bool {
        let Ok(mut shown) = str::from_utf8(shown) else { return false };
        for _ in 0..self.options {
            if shown == "None" {
                return true;
            }
            shown = inside(shown, "Some").unwrap_or(shown);
        }
        let shown = inside(shown, self.name).unwrap_or(shown);
        let string = shown.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let letters = |text: &'_ [u8]| -> Text {
            text.iter().filter(|b| b.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase).collect()
        };
        string.map_or_else(
            || self.is_text(shown),
            |string| !string.contains('\\') && self.is_text(string),
        ) || (letters(shown.as_bytes()) == letters(self.text) && (self.is_variant)())
    }
}

/// `x`, for `Name(x)` or `Name { field: x }`.
fn inside<'a>(shown: &'a str, name: &str) -> Option<&'a str> {
    let rest = shown.strip_prefix(name)?;
    match rest.strip_prefix(" { ") {
        Some(fields) => fields.split_once(": ")?.1.strip_suffix(" }"),
        None => rest.strip_prefix('(')?.strip_suffix(')'),
    }
}

/// Whether the value reads as itself in a key, and that text passes the test.
fn with_plain<T: Serialize + ?Sized>(value: &T, passes: impl FnOnce(&[u8]) -> bool) -> bool {
    let mut key = Key::default();
    Plain::new(&mut key, Tuples::Hash).print(value).is_ok() && passes(&key.text)
}

/// Remembers the last few types, as to read a type's name takes about as long as a whole hit.
fn own_name_unless_faithful(type_name: &'static str) -> Option<(usize, &'static str)> {
    type Entry = (&'static str, Option<(usize, &'static str)>);
    thread_local!(static RECENT: [Cell<Entry>; 31] = const { [const { Cell::new(("", None)) }; 31] });
    RECENT.with(|recent| {
        let entry = &recent[type_name.as_ptr().addr() % recent.len()];
        if !std::ptr::eq(entry.get().0, type_name) {
            entry.set((type_name, (!is_faithful(type_name)).then(|| own_name(type_name))));
        }
        entry.get().1
    })
}

fn is_faithful(type_name: &str) -> bool {
    let mut paths = type_name.split(['<', '>', '(', ')', '[', ']', '&', ',', ';', ' ']);
    paths.all(|path| path.split_once(':').is_none_or(|(krate, _)| FAITHFUL_CRATES.contains(&krate)))
}

/// `(1, "ShopId")`, for `Option<&app::ShopId>`.
fn own_name(type_name: &str) -> (usize, &str) {
    let mut options = 0;
    for path in type_name.split(['<', '>']) {
        match path.rsplit(':').next().unwrap_or(path) {
            "Option" => options += 1,
            "Arc" | "Box" | "Rc" => {}
            name => return (options, name),
        }
    }
    (options, type_name)
}

/// Appends `shown` with the entries of every `{..}` sorted, since equal hash sets and maps list
/// theirs in different orders.
fn sort_braces(shown: &[u8], out: &mut Vec<u8>) {
    // Every brace closes a struct, so there is nothing to sort.
    let pairs = shown.iter().zip(shown.iter().skip(1));
    let closes_set = |(&before, &byte): (&u8, &u8)| byte == b'}' && before != b' ';
    if !pairs.fold(false, |any, pair| any | closes_set(pair)) {
        return out.extend_from_slice(shown);
    }
    // For each bracket that is open, where in `out` its entries start.
    let mut open: SmallVec<[SmallVec<[usize; 8]>; 4]> = SmallVec::new();
    let (mut quote, mut is_escaped) = (None, false);
    for (at, &byte) in shown.iter().enumerate() {
        match (quote, byte) {
            (Some(_), _) if is_escaped => is_escaped = false,
            (Some(_), b'\\') => is_escaped = true,
            (Some(end), _) if byte == end => quote = None,
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'{' | b'[' | b'(') => open.push([out.len() + 1].into_iter().collect()),
            (None, b',') => open.last_mut().into_iter().for_each(|s| s.push(out.len() + 2)),
            (None, b'}' | b']' | b')') => {
                // A struct, whose fields have a fixed order, ends in ` }`.
                let is_unordered = byte == b'}' && !shown[..at].ends_with(b" ");
                if let Some(starts) = open.pop().filter(|_| is_unordered) {
                    sort_entries(out, &starts);
                }
            }
            _ => {}
        }
        out.push(byte);
    }
}

/// The entries run to the end of `out`, with `, ` between them. Any other layout is left alone.
fn sort_entries(out: &mut Vec<u8>, starts: &[usize]) {
    let ends = starts[1..].iter().map(|next| next - 2).chain([out.len()]);
    let entries = starts.iter().zip(ends).map(|(&start, end)| {
        out.get(start..end).filter(|_| end == out.len() || out[end..].starts_with(b", "))
    });
    if let Some(mut entries) = entries.collect::<Option<Vec<_>>>() {
        entries.sort_unstable();
        let sorted = entries.join(&b", "[..]);
        out.truncate(starts[0]);
        out.extend(sorted);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use uuid::Uuid;

    use super::*;

    fn of<T: Serialize + Hash + Debug>(value: &T) -> Unserialized {
        Unserialized::of(value, |views| {
            views.hash(value);
            views.debug(value);
        })
    }

    fn sorted(shown: &str) -> String {
        let mut out = Vec::new();
        sort_braces(shown.as_bytes(), &mut out);
        String::from_utf8(out).unwrap()
    }

    #[derive(Serialize, Hash, Debug)]
    struct Id<T>(T);

    #[test]
    fn ids_and_standard_types_hold_nothing_more() {
        #[derive(Serialize, Hash, Debug)]
        #[serde(transparent)]
        struct Named {
            id: u32,
        }
        #[derive(Serialize, Hash, Debug)]
        #[serde(rename_all = "snake_case")]
        enum Status {
            Open,
            SoldOut,
        }
        let all = [
            of(&Id(-7_i32)),
            of(&&Id(u64::MAX)),
            of(&Id("a:b")),
            of(&Id(Uuid::from_u128(7))),
            of(&Some(Box::new(Id(7_u8)))),
            of(&None::<Id<u8>>),
            of(&Named { id: 7 }),
            of(&Status::Open),
            of(&Some(Status::SoldOut)),
            of(&(vec!["a"], Uuid::nil(), chrono::NaiveDate::MIN, serde_json::json!({"a": 1}))),
        ];
        assert_eq!(all, [Unserialized::NOTHING; 10]);
    }

    #[test]
    fn only_sets_and_maps_are_sorted() {
        assert_eq!(
            sorted(r#"F { z: {2: {(9, 1), (3, 4)}, 1: {}}, a: [2, 1], s: "{b, a}\"", c: '{' }"#),
            r#"F { z: {1: {}, 2: {(3, 4), (9, 1)}}, a: [2, 1], s: "{b, a}\"", c: '{' }"#
        );
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), ..Config::default() })]

        #[test]
        fn equal_sets_show_alike(items in prop::collection::vec("[{}, \"'\\\\a]{0,4}", 0..8)) {
            let shown = || format!("{:?}", items.iter().collect::<HashSet<_>>());
            prop_assert_eq!(sorted(&shown()), sorted(&shown()));
        }

        #[test]
        fn sorting_any_text_loses_nothing(shown in "[{}()\\[\\], \"'\\\\ab]{0,16}") {
            let bytes = |text: &str| {
                let mut bytes = text.as_bytes().to_vec();
                bytes.sort_unstable();
                bytes
            };
            prop_assert_eq!(bytes(&sorted(&shown)), bytes(&shown));
        }
    }
}
