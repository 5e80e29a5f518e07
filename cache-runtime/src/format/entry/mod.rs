//! The bytes at the key of a value or a tag.

mod header;
mod refresh;
mod tags;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(crate) use self::header::Format;
use self::header::{Flags, put_time};
use self::refresh::Layout;
pub(crate) use self::refresh::Refresh;
pub(crate) use self::tags::{StoredTags, TagVersion};
use super::mark::Mark;
use super::raw_key::RawKey;
use super::stamp::{Cursor, Head, Kind, Stamp, head_of};
use crate::base::random::random;
use crate::base::time::StoreTime;

pub(crate) enum Entry<'a> {
    Lock(Stamp),
    Mark {
        /// When the write began, if it is still running and has had the mark to itself.
        lone_write: Option<StoreTime>,
    },
    Value(Stored<'a>),
    Tag(TagVersion),
    /// The cache's own, but damaged or in another format, with the head by which to replace it.
    Unreadable(Head),
    /// Another program's.
    Foreign,
}

impl<'a> Entry<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Self {
        let Some(kind) = Kind::of(bytes) else { return Self::Foreign };
        Self::parse_as(kind, bytes).unwrap_or_else(|| Self::Unreadable(head_of(bytes)))
    }

    fn parse_as(kind: Kind, bytes: &'a [u8]) -> Option<Self> {
        let mut rest = Cursor(bytes);
        let stamp = Stamp(rest.array()?);
        match kind {
            Kind::Value => Stored::parse_after(stamp, rest).map(Self::Value),
            Kind::Tag => TagVersion::parse(stamp, rest).map(Self::Tag),
            Kind::Lock => rest.0.is_empty().then_some(Self::Lock(stamp)),
            Kind::Mark => {
                let lone = Mark::parse(bytes).filter(|mark| !mark.is_shared);
                Some(Self::Mark { lone_write: lone.map(|mark| mark.began) })
            }
            Kind::Bloom | Kind::Record => None,
        }
    }
}

/// A value as it was read.
#[derive(Clone, Copy)]
pub(crate) struct Stored<'a> {
    pub(crate) stamp: Stamp,
    pub(crate) refresh: Refresh,
    pub(crate) fresh_until: StoreTime,
    pub(crate) kept_until: StoreTime,
    pub(crate) header: Header,
    pub(crate) tags: StoredTags<'a>,
    pub(crate) payload: &'a [u8],
}

/// What a value's header says of where it comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Header {
    pub(crate) fingerprint: u64,
    /// Zero takes no room, and is that of every value in format 1.
    pub(crate) generation: u64,
    pub(crate) source: Source,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Source {
    #[default]
    Load,
    /// A load that found another build's value at the key, and replaced it.
    Contest,
    Put,
}

impl<'a> Stored<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<Self> {
        if let Entry::Value(stored) = Entry::parse(bytes) { Some(stored) } else { None }
    }

    /// It has no payload, and stands for the values that processes keep to themselves.
    pub(crate) fn is_placeholder(&self) -> bool {
        self.refresh.layout.flags.has(Flags::PLACEHOLDER)
    }

    /// Whether to replace it with another build's value would start a fight over the key. A build that
    /// writes format 1 replaces whatever it cannot read.
    pub(crate) fn is_contested(&self) -> bool {
        self.header.source == Source::Contest || self.refresh.layout.format == Format::One
    }

    /// Whether it would list its dependencies if it had any.
    pub(crate) fn tells_dependencies(&self) -> bool {
        self.header.source != Source::Put && self.refresh.layout.format != Format::One
    }

    /// The entry of a private value, which shares the lock of the one in the store and lasts no
    /// longer. Under another build's value it is not kept past its `ttl`, since a refresh would
    /// replace that.
    pub(crate) fn under(self, stored: &Stored<'_>) -> Self {
        let kept_until = if stored.is_placeholder() {
            self.kept_until.min(stored.kept_until)
        } else {
            self.fresh_until.min(stored.fresh_until)
        };
        Self {
            refresh: stored.refresh,
            fresh_until: self.fresh_until.min(kept_until),
            kept_until,
            ..self
        }
    }

    fn parse_after(stamp: Stamp, mut bytes: Cursor<'a>) -> Option<Self> {
        let refresh = Refresh::parse(stamp, &mut bytes)?;
        let Layout { format, flags } = refresh.layout;
        let fresh_until = format.time(&mut bytes)?;
        let kept_until =
            if refresh.layout.has_lock_fields() { format.time(&mut bytes)? } else { fresh_until };
        let header = Header {
            fingerprint: bytes.number()?,
            generation: if flags.has(Flags::GENERATION) { bytes.number()? } else { 0 },
            source: match (flags.has(Flags::PUT), flags.has(Flags::CONTESTED)) {
                (true, _) => Source::Put,
                (_, true) => Source::Contest,
                _ => Source::Load,
            },
        };
        let tags = match format {
            Format::One => StoredTags::parse_stamps(&mut bytes)?,
            Format::Two if flags.has(Flags::TAGS) => StoredTags::parse_named(&mut bytes)?,
            Format::Two => StoredTags::NONE,
        };
        Some(Self { stamp, refresh, fresh_until, kept_until, header, tags, payload: bytes.0 })
    }

    /// Format 1 does not say.
    pub(crate) fn stored_at(&self) -> Option<StoreTime> {
        let format = Some(self.refresh.layout.format).filter(|format| *format == Format::Two)?;
        format.time(&mut Cursor(&self.stamp.0[2..]))
    }
}

/// How long a value is fresh, and how long it is kept in all (`None` is forever).
#[derive(Clone, Copy)]
pub(crate) struct Life {
    pub(crate) fresh: Duration,
    pub(crate) kept: Option<Duration>,
}

/// A value on its way to the store.
pub(crate) struct Draft {
    /// `None` for a placeholder.
    pub(crate) payload: Option<Vec<u8>>,
    pub(crate) life: Life,
}

impl Draft {
    /// `versions` are those of `tags`, in order.
    pub(crate) fn seal(
        self,
        now: StoreTime,
        header: Header,
        tags: &[RawKey],
        versions: &[TagVersion],
    ) -> Vec<u8> {
        let Self { payload, life } = self;
        let flags = Flags::default()
            .with(Flags::KEPT_STALE, life.kept != Some(life.fresh))
            .with(Flags::GENERATION, header.generation != 0)
            .with(Flags::TAGS, !tags.is_empty())
            .with(Flags::PLACEHOLDER, payload.is_none())
            .with(Flags::CONTESTED, header.source == Source::Contest)
            .with(Flags::PUT, header.source == Source::Put);
        let payload = payload.unwrap_or_default();
        let layout = Layout { format: Format::Two, flags };
        let room_for_tags: usize = tags.iter().map(|tag| tag.len() + 8).sum();
        let mut bytes = Vec::with_capacity(64 + room_for_tags + payload.len());
        bytes.extend_from_slice(&Refresh::idle(layout).head(new_stamp(now)));
        put_time(&mut bytes, now.after(life.fresh));
        if flags.has(Flags::KEPT_STALE) {
            put_time(&mut bytes, life.kept.map_or(StoreTime::NEVER, |kept| now.after(kept)));
        }
        bytes.extend_from_slice(&header.fingerprint.to_be_bytes());
        if flags.has(Flags::GENERATION) {
            bytes.extend_from_slice(&header.generation.to_be_bytes());
        }
        if flags.has(Flags::TAGS) {
            StoredTags::write(&mut bytes, tags, versions);
        }
        bytes.extend_from_slice(&payload);
        bytes
    }
}

/// Gives a sealed value the stamp of another, so that it stands for that one.
pub(crate) fn restamp(value: &mut [u8], stamp: Stamp) {
    value[..Stamp::LEN].copy_from_slice(&stamp.0);
}

pub(crate) fn stamp_of(value: &[u8]) -> Stamp {
    Stamp(*value.first_chunk().expect("a sealed value"))
}

/// The time takes the place of some random bytes, and makes the stamp no less unique.
fn new_stamp(now: StoreTime) -> Stamp {
    let mut bytes = Head::from_slice(&Kind::Value.head());
    put_time(&mut bytes, now);
    bytes.extend(random::<u64>().to_be_bytes());
    Stamp(bytes[..].try_into().expect("a kind, a time and eight bytes"))
}
