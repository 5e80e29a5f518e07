//! The version at a tag's key, and the list in a value of those that it was loaded under.

use crate::base::time::StoreTime;
use crate::format::raw_key::{self, RawKey, Versioned};
use crate::format::stamp::{Cursor, Head, Stamp};

/// What a tag's key holds. It knows its own expiry, so a store can tell when to extend it.
#[derive(Clone, Copy)]
pub(crate) struct TagVersion {
    pub(crate) stamp: Stamp,
    pub(crate) expires: StoreTime,
}

impl TagVersion {
    pub(crate) fn head(self) -> Head {
        let mut head = self.stamp.head();
        head.extend_from_slice(&self.expires.0.to_be_bytes());
        head
    }

    /// What a value keeps of it.
    pub(crate) fn id(self) -> u64 {
        self.stamp.end()
    }
}

/// The tags that a value was loaded under. The keys that it was built on count as tags.
#[derive(Clone, Copy)]
pub(crate) enum StoredTags<'a> {
    /// Format 1. Versions are random, so one stands for its tag too.
    Stamps(&'a [[u8; Stamp::LEN]]),
    /// For each: twice the length of its text, plus one for a key; the text; the version's id.
    Named(&'a [u8]),
}

impl<'a> StoredTags<'a> {
    pub(super) const NONE: Self = Self::Named(&[]);

    pub(super) fn parse_stamps(bytes: &mut Cursor<'a>) -> Option<Self> {
        let count = usize::from(u16::from_be_bytes(bytes.array()?));
        Some(Self::Stamps(bytes.0.split_off(..count * Stamp::LEN)?.as_chunks().0))
    }

    pub(super) fn parse_named(bytes: &mut Cursor<'a>) -> Option<Self> {
        let count = read_length(bytes)?;
        let start = bytes.0;
        (0..count).try_for_each(|_| read_tag(bytes).map(drop))?;
        Some(Self::Named(&start[..start.len() - bytes.0.len()]))
    }

    pub(super) fn write(out: &mut Vec<u8>, names: &[RawKey], versions: &[TagVersion]) {
        write_length(out, names.len());
        for (name, version) in names.iter().zip(versions) {
            let (text, is_key) = match raw_key::versioned(name).expect("the key of a version") {
                Versioned::Tag(text) => (text, false),
                Versioned::Key(text) => (text, true),
            };
            write_length(out, 2 * text.len() + usize::from(is_key));
            out.extend_from_slice(text);
            out.extend_from_slice(&version.id().to_be_bytes());
        }
    }

    /// Each with the [id](TagVersion::id) of its version. Format 1 names none.
    pub(crate) fn named(self) -> impl Iterator<Item = (Versioned<'a>, u64)> {
        let mut bytes = Cursor(if let Self::Named(bytes) = self { bytes } else { &[] });
        std::iter::from_fn(move || read_tag(&mut bytes))
    }

    pub(crate) fn has(self, name: &RawKey, version: TagVersion) -> bool {
        match self {
            Self::Stamps(stamps) => stamps.contains(&version.stamp.0),
            Self::Named(_) => {
                let wanted = (raw_key::versioned(name), version.id());
                self.named().any(|(name, id)| (Some(name), id) == wanted)
            }
        }
    }
}

fn read_tag<'a>(bytes: &mut Cursor<'a>) -> Option<(Versioned<'a>, u64)> {
    let length = read_length(bytes)?;
    let text = bytes.0.split_off(..length / 2)?;
    let name = if length % 2 == 1 { Versioned::Key(text) } else { Versioned::Tag(text) };
    Some((name, bytes.number()?))
}

/// A `MessagePack` integer, which takes one byte up to 127.
fn read_length(bytes: &mut Cursor<'_>) -> Option<usize> {
    rmp::decode::read_int(&mut bytes.0).ok()
}

fn write_length(out: &mut Vec<u8>, length: usize) {
    rmp::encode::write_uint(out, length as u64).expect("a `Vec` takes any write");
}
