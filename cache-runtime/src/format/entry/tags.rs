//! The version at a tag's key, and the list in a value of those that it was loaded under.

use std::time::Duration;

use crate::base::time::{StoreTime, millis};
use crate::format::raw_key::{self, RawKey, Versioned};
use crate::format::stamp::{Cursor, Head, Kind, Stamp};

/// What the key of a version holds. `store/redis/scripts/{mark,version}.lua` write it too.
#[derive(Clone, Copy)]
pub(crate) struct TagVersion {
    pub(crate) stamp: Stamp,
    /// Its own expiry, so that a store can tell when to extend it.
    pub(crate) expires: StoreTime,
    /// No write on it has ended since this, in microseconds on the store's clock. Zero is never.
    pub(crate) changed: u64,
}

impl TagVersion {
    /// How long the version that a write leaves stays, at the least.
    pub(crate) const AFTER_WRITE: Duration = Duration::from_mins(1);
    /// A key without a version has had no write for `AFTER_WRITE`. The rest allows for the error in
    /// a process's estimate of the store's clock.
    const KNOWN_QUIET: Duration = Duration::from_secs(50);

    /// For a key that has none.
    pub(crate) fn proposal(now: StoreTime, life: Duration) -> Self {
        let changed = now.0.saturating_sub(millis(Self::KNOWN_QUIET)).saturating_mul(1000);
        Self { stamp: Stamp::new(Kind::Tag), expires: now.after(life), changed }
    }

    /// The stamp of the version that this writer leaves if it is the last.
    pub(crate) fn stamp_after(mut writer: Stamp) -> Stamp {
        writer.0[..2].copy_from_slice(&Kind::Tag.head());
        writer
    }

    pub(super) fn parse(stamp: Stamp, mut bytes: Cursor<'_>) -> Option<Self> {
        Some(Self { stamp, expires: bytes.time()?, changed: bytes.number().unwrap_or(0) })
    }

    /// Its start, which is all that an extension overwrites.
    pub(crate) fn head_to_expiry(self) -> Head {
        let mut head = self.stamp.head();
        head.extend_from_slice(&self.expires.0.to_be_bytes());
        head
    }

    pub(crate) fn head(self) -> Head {
        let mut head = self.head_to_expiry();
        head.extend_from_slice(&self.changed.to_be_bytes());
        head
    }

    /// What a value keeps of it.
    pub(crate) fn id(self) -> u64 {
        self.stamp.end() ^ self.changed
    }

    /// Whether no write has ended within `span` before `now`, which is in microseconds.
    pub(crate) fn is_older_than(self, span: Duration, now: u64) -> bool {
        self.changed == 0 || Duration::from_micros(now.saturating_sub(self.changed)) > span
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

    /// Whether it has each of these tags, at the version beside it.
    pub(crate) fn has_all(self, names: &[RawKey], versions: &[TagVersion]) -> bool {
        if let Self::Stamps(stamps) = self {
            return versions.iter().all(|version| stamps.contains(&version.stamp.0));
        }
        // They are mostly in the same order, so each search goes on from the last one's end.
        let mut rest = self.named();
        names.iter().zip(versions).all(|(name, version)| {
            let is_it = |(own, id): (Versioned, u64)| id == version.id() && own.is_at(name);
            rest.any(is_it) || {
                rest = self.named();
                rest.any(is_it)
            }
        })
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
