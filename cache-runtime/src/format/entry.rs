//! The bytes at the key of a value or a tag.

use std::time::Duration;

use smallvec::SmallVec;

use super::mark::Mark;
use super::stamp::{Cursor, Head, Kind, Stamp, head_of};
use crate::base::time::StoreTime;

/// That of values and filters. Locks have none: every release must respect the others' locks.
pub(crate) const FORMAT_VERSION: u8 = 1;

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
            Kind::Value => Stored::parse(stamp, rest).map(Self::Value),
            Kind::Tag => Some(Self::Tag(TagVersion { stamp, expires: rest.time()? })),
            Kind::Lock => rest.0.is_empty().then_some(Self::Lock(stamp)),
            Kind::Mark => {
                let lone = Mark::parse(bytes).filter(|mark| !mark.is_shared);
                Some(Self::Mark { lone_write: lone.map(|mark| mark.began) })
            }
            Kind::Bloom => None,
        }
    }
}

/// Who is reloading an expired value, or how long to leave it alone after a failed attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Refresh {
    /// Changes whenever the refresh lock is taken or freed.
    pub(crate) holder: u64,
    pub(crate) held: bool,
    pub(crate) failures: u8,
    /// When the lock lapses if it is held, and otherwise when the backoff ends.
    pub(crate) until: StoreTime,
}

impl Refresh {
    /// The start of a value up to its holder: enough to tell whose lock it is.
    pub(crate) fn holder_head(self, stamp: Stamp) -> Head {
        let mut head = stamp.head();
        head.push(FORMAT_VERSION);
        head.extend_from_slice(&self.holder.to_be_bytes());
        head
    }

    pub(crate) fn head(self, stamp: Stamp) -> Head {
        let mut head = self.holder_head(stamp);
        head.extend_from_slice(&[self.held.into(), self.failures]);
        head.extend_from_slice(&self.until.0.to_be_bytes());
        head
    }
}

/// A value as it was read.
#[derive(Clone, Copy)]
pub(crate) struct Stored<'a> {
    pub(crate) stamp: Stamp,
    pub(crate) refresh: Refresh,
    pub(crate) fresh_until: StoreTime,
    pub(crate) kept_until: StoreTime,
    pub(crate) fingerprint: u64,
    tag_versions: &'a [[u8; Stamp::LEN]],
    pub(crate) payload: &'a [u8],
}

impl<'a> Stored<'a> {
    fn parse(stamp: Stamp, mut bytes: Cursor<'a>) -> Option<Self> {
        if bytes.array()? != [FORMAT_VERSION] {
            return None;
        }
        let holder = bytes.number()?;
        let [held @ (0 | 1), failures] = bytes.array()? else {
            return None;
        };
        let refresh = Refresh { holder, held: held == 1, failures, until: bytes.time()? };
        let (fresh_until, kept_until, fingerprint) =
            (bytes.time()?, bytes.time()?, bytes.number()?);
        let tags = usize::from(u16::from_be_bytes(bytes.array()?));
        let (versions, payload) = bytes.0.split_at_checked(tags * Stamp::LEN)?;
        let (tag_versions, _) = versions.as_chunks();
        Some(Self { stamp, refresh, fresh_until, kept_until, fingerprint, tag_versions, payload })
    }

    /// Versions are random, so one names its tag too.
    pub(crate) fn was_loaded_under(&self, tag: TagVersion) -> bool {
        self.tag_versions.contains(&tag.stamp.0)
    }
}

/// How long a value is fresh, and how long it is kept in all (`None` is forever).
#[derive(Clone, Copy)]
pub(crate) struct Life {
    pub(crate) fresh: Duration,
    pub(crate) kept: Option<Duration>,
}

/// A value on its way to the store. The payload is encoded behind room for the header, so it is
/// never copied.
pub(crate) struct Draft {
    pub(crate) bytes: Vec<u8>,
    pub(crate) life: Life,
}

impl Draft {
    pub(crate) const fn header_len(tags: usize) -> usize {
        61 + tags * Stamp::LEN
    }

    pub(crate) fn seal(mut self, now: StoreTime, fingerprint: u64, tags: &[TagVersion]) -> Vec<u8> {
        let kept_until = self.life.kept.map_or(StoreTime::NEVER, |kept| now.after(kept));
        let count = u16::try_from(tags.len()).expect("a function declares only a few tags");
        let mut header = SmallVec::<[u8; 128]>::new();
        header.extend_from_slice(&Refresh::default().head(Stamp::new(Kind::Value)));
        for number in [now.after(self.life.fresh).0, kept_until.0, fingerprint] {
            header.extend_from_slice(&number.to_be_bytes());
        }
        header.extend_from_slice(&count.to_be_bytes());
        header.extend(tags.iter().flat_map(|tag| tag.stamp.0));
        self.bytes[..Self::header_len(tags.len())].copy_from_slice(&header);
        self.bytes
    }
}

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
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn sealed(payload: &[u8], tags: &[TagVersion]) -> Vec<u8> {
        let bytes = [&vec![0; Draft::header_len(tags.len())], payload].concat();
        let life = Life { fresh: Duration::from_secs(1), kept: None };
        Draft { bytes, life }.seal(StoreTime(500), 7, tags)
    }

    fn new_tag() -> TagVersion {
        TagVersion { stamp: Stamp::new(Kind::Tag), expires: StoreTime(9) }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_sealed_value_reads_back(payload in vec(any::<u8>(), 0..200), tags in 0..9_usize) {
            let tags: Vec<_> = (0..tags).map(|_| new_tag()).collect();
            let bytes = sealed(&payload, &tags);
            let Entry::Value(stored) = Entry::parse(&bytes) else { panic!("not a value") };
            prop_assert_eq!(stored.payload, payload);
            prop_assert_eq!(stored.fingerprint, 7);
            prop_assert_eq!((stored.fresh_until, stored.kept_until), (StoreTime(1500), StoreTime::NEVER));
            prop_assert!(tags.iter().all(|tag| stored.was_loaded_under(*tag)));
            prop_assert!(!stored.was_loaded_under(new_tag()));
        }

        #[test]
        fn a_cut_header_is_unreadable(length in 2..Draft::header_len(2)) {
            let bytes = sealed(b"row", &[new_tag(), new_tag()]);
            prop_assert!(matches!(Entry::parse(&bytes[..length]), Entry::Unreadable(_)));
        }

        /// Whatever the bytes, the head that a swap will expect is really there, or the key
        /// could never be taken over.
        #[test]
        fn damaged_bytes_can_be_swapped(damage in vec((1..80_usize, any::<u8>()), 0..12)) {
            let mut bytes = sealed(b"row", &[new_tag()]);
            for (position, byte) in damage {
                bytes[position] = byte;
            }
            let head = match Entry::parse(&bytes) {
                Entry::Value(stored) => stored.refresh.head(stored.stamp),
                Entry::Tag(tag) => tag.head(),
                Entry::Lock(stamp) => stamp.head(),
                Entry::Unreadable(head) => head,
                Entry::Mark { .. } | Entry::Foreign => return Ok(()),
            };
            prop_assert!(!head.is_empty() && bytes.starts_with(&head));
        }
    }
}
