//! Renders the placeholders of a template into a key.
//!
//! The text is a stored format: a build that renders a key differently no longer evicts what
//! older builds cached.
//!
//! | value | text |
//! |---|---|
//! | number, `bool`, string, unit variant | itself, with `:`, `%`, braces and controls as `%XX` |
//! | newtype, `Some(x)` | what it holds |
//! | `None`, `()` | `%none`, `%unit` |
//! | anything else, or over 128 bytes | `%#` and the BLAKE3 hash of its canonical form |
//!
//! Text yields `%` only before two hex digits, so it cannot imitate the last two rows or the
//! runtime's helper keys.

mod canonical;
mod compound;
mod declaration;
mod member;
mod pattern;
mod plain;
mod spellings;
#[cfg(test)]
mod tests;
mod unserialized;

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};

use serde::Serialize;
use tinyvec::TinyVec;

use canonical::ByteForm;
use declaration::STRING_SITE;
pub use declaration::{Declaration, KeySite, Role, Template};
pub(crate) use declaration::{Reader, Usage};
pub use member::Member;
pub(crate) use pattern::Pattern;
use plain::{Plain, Tuples};
use spellings::Respelling;
pub use unserialized::Unserialized;

use crate::format::codec::Stop;

/// The longest part that is printed rather than hashed, in bytes after escaping.
const MAX_PART_BYTES: usize = 128;

/// How deep a placeholder may nest. Every collection, struct, variant, newtype and `Some` counts.
const MAX_DEPTH: usize = 64;

/// Not a `SmallVec`, whose every append costs three calls that are never inlined.
type Text = TinyVec<[u8; 96]>;

/// A cache key, without the cache's prefix.
///
/// `key!` renders one from a template, as the attributes do. A string converts to a key as it is,
/// without escaping. Evicting it also evicts the keys that differ from it only by their escapes.
///
/// ```
/// use cache_runtime::Key;
///
/// assert_eq!(Key::from("shop:7").to_string(), "shop:7");
/// ```
#[derive(Clone, Default)]
pub struct Key {
    text: Text,
    /// A placeholder failed to serialize or nests too deep, so `text` names no entry.
    broken: bool,
    /// One [`PartKind`] for each placeholder, as the digits of a number.
    part_kinds: u64,
    /// The [`Unserialized`] of its placeholders, or 0 if they have none.
    unserialized: u64,
    origin: Origin,
    /// The `key!` that rendered it. With a plain reference, clippy would warn of every `HashSet<Key>`
    /// that its keys are mutable.
    site: Option<fn() -> &'static KeySite>,
}

/// Where a key comes from, which decides how else a reader may have spelled it.
#[derive(Clone, Default)]
enum Origin {
    #[default]
    Read,
    Write(Vec<Respelling>),
    String,
}

/// Tells apart values that print alike. Integers, `bool`s and most text are `Usual`.
#[derive(Clone, Copy)]
enum PartKind {
    Usual,
    Float,
    /// Text that may read as a number or a `bool`.
    NumericText,
}

impl PartKind {
    const COUNT: u64 = 3;

    #[inline]
    fn of_text(text: &[u8]) -> Self {
        match text {
            [b'0'..=b'9' | b'-', ..] | b"true" | b"false" | b"inf" | b"NaN" => Self::NumericText,
            _ => Self::Usual,
        }
    }
}

impl Key {
    /// `None` if a placeholder could not be rendered.
    #[inline]
    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        (!self.broken).then_some(&self.text)
    }

    /// Every stored key that an eviction of this one must reach.
    pub(crate) fn spellings(&self) -> impl Iterator<Item = Cow<'_, [u8]>> {
        let others = match &self.origin {
            _ if self.broken => Vec::new(),
            Origin::Write(parts) if !parts.is_empty() => spellings::of_bytes(&self.text, parts),
            Origin::String => spellings::of_string(&self.as_text()),
            Origin::Read | Origin::Write(_) => Vec::new(),
        };
        self.bytes().map(Cow::Borrowed).into_iter().chain(others.into_iter().map(Cow::Owned))
    }

    /// The fingerprint for this key's entry. `7` and `"7"` are one key, so that evicting either
    /// evicts both, but in an untagged enum they are different arguments.
    #[inline]
    pub(crate) fn fingerprint(&self, of_function: u64) -> u64 {
        of_function ^ self.part_kinds ^ self.unserialized
    }

    /// An empty key that also works out its other spellings, which a read need not pay for.
    #[doc(hidden)]
    #[must_use]
    pub fn for_writing() -> Self {
        Self { origin: Origin::Write(Vec::new()), ..Self::default() }
    }

    /// An empty key of a `key!`, which may be read or evicted.
    #[doc(hidden)]
    #[inline]
    #[must_use]
    pub fn at(site: fn() -> &'static KeySite) -> Self {
        Self { origin: Origin::Write(Vec::new()), site: Some(site), ..Self::default() }
    }

    #[inline]
    pub(crate) fn site(&self) -> &'static KeySite {
        self.site.map_or(&STRING_SITE, |site| site())
    }

    #[doc(hidden)]
    #[inline]
    pub fn push_unserialized(&mut self, Unserialized(digest): Unserialized) {
        // Rotated, so that two placeholders can neither cancel out nor trade places.
        self.unserialized = self.unserialized.rotate_left(1) ^ digest;
    }

    #[doc(hidden)]
    #[inline]
    pub fn push_text(&mut self, literal: &str) {
        self.text.extend_from_slice(literal.as_bytes());
    }

    #[doc(hidden)]
    #[inline]
    pub fn push_part<T: Serialize + ?Sized>(&mut self, value: &T) {
        self.push(value, Tuples::Hash);
    }

    #[doc(hidden)]
    pub fn push_hashed<T: Serialize + ?Sized>(&mut self, value: &T) {
        let Some(hash) = canonical::hash(value, ByteForm::AsGiven) else {
            self.broken = true;
            return;
        };
        let start = self.text.len();
        self.text.extend_from_slice(&hash_text(&hash));
        if let Origin::Write(respellings) = &mut self.origin {
            let forms = [ByteForm::String, ByteForm::List].into_iter();
            let others = forms.filter_map(|form| canonical::hash(value, form));
            let texts: Vec<_> = others.filter(|o| *o != hash).map(|o| hash_text(&o)).collect();
            if !texts.is_empty() {
                respellings.push(Respelling { part: start..self.text.len(), texts });
            }
        }
    }

    #[doc(hidden)]
    #[inline]
    pub fn push_key(&mut self, rendered: &Key) {
        if let (Origin::Write(own), Origin::Write(theirs)) = (&mut self.origin, &rendered.origin) {
            let offset = self.text.len();
            own.extend(theirs.iter().map(|Respelling { part, texts }| Respelling {
                part: part.start + offset..part.end + offset,
                texts: texts.clone(),
            }));
        }
        self.text.extend_from_slice(&rendered.text);
        self.broken |= rendered.broken;
    }

    #[inline]
    fn push<T: Serialize + ?Sized>(&mut self, value: &T, tuples: Tuples) {
        let start = self.text.len();
        let kind = Plain::new(self, tuples).print(value).unwrap_or_else(|Stop| {
            self.text.truncate(start);
            self.push_hashed(value);
            PartKind::Usual
        });
        self.part_kinds = self.part_kinds.wrapping_mul(PartKind::COUNT).wrapping_add(kind as u64);
    }

    fn as_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.text)
    }
}

fn hash_text(hash: &blake3::Hash) -> Text {
    let mut text = Text::from(&b"%#"[..]);
    // `to_hex` checks each digit, which makes a hit a tenth slower.
    let digits = hash.as_bytes().map(|byte| hex(byte, b"0123456789abcdef"));
    text.extend_from_slice(digits.as_flattened());
    text
}

#[inline]
fn hex(byte: u8, digits: &[u8; 16]) -> [u8; 2] {
    [byte >> 4, byte & 0xF].map(|digit| digits[usize::from(digit)])
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.as_text())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if self.broken { "BrokenKey" } else { "Key" };
        f.debug_tuple(name).field(&self.as_text()).finish()
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        Self { text: text.as_bytes().into(), origin: Origin::String, ..Self::default() }
    }
}

impl From<String> for Key {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<&String> for Key {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<&Key> for Key {
    fn from(key: &Key) -> Self {
        key.clone()
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        (&self.text, self.broken) == (&other.text, other.broken)
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl PartialEq<&str> for Key {
    fn eq(&self, text: &&str) -> bool {
        self.bytes() == Some(text.as_bytes())
    }
}
