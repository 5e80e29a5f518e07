//! Keys as the protocol passes them around: shared, and without the prefix.

use std::sync::Arc;

use crate::format::key::Key;

pub(crate) type RawKey = Arc<[u8]>;

// No template renders a `%` that is followed by these words.
const TAG: &[u8] = b"%tag:";
const KEY_VERSION: &[u8] = b"%key:";
const BLOOM: &[u8] = b"%bloom:";
pub(crate) const HEARTBEAT: &[u8] = b"%heartbeat";
pub(crate) const RECORD: &[u8] = b"%leases";

pub(crate) fn of_key(key: &Key) -> Option<RawKey> {
    key.bytes().map(RawKey::from)
}

pub(crate) fn of_tag(tag: &Key) -> Option<RawKey> {
    tag.bytes().map(of_tag_text)
}

pub(crate) fn of_tag_text(text: &[u8]) -> RawKey {
    Versioned::Tag(text).raw_key()
}

/// The text of a tag, or `None` for any other key.
#[inline]
pub(crate) fn tag_text(key: &[u8]) -> Option<&[u8]> {
    key.strip_prefix(TAG)
}

/// What has a version in the store: a tag, or a key that other values are built on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Versioned<'a> {
    Tag(&'a [u8]),
    Key(&'a [u8]),
}

impl Versioned<'_> {
    pub(crate) fn is_at(self, key: &[u8]) -> bool {
        versioned(key) == Some(self)
    }

    /// Where its version is.
    pub(crate) fn raw_key(self) -> RawKey {
        let (start, text) = match self {
            Self::Tag(text) => (TAG, text),
            Self::Key(text) => (KEY_VERSION, text),
        };
        start.iter().chain(text).copied().collect()
    }
}

/// Whose version is at this key, if any is.
pub(crate) fn versioned(key: &[u8]) -> Option<Versioned<'_>> {
    let of_key = || key.strip_prefix(KEY_VERSION).map(Versioned::Key);
    tag_text(key).map(Versioned::Tag).or_else(of_key)
}

/// The key whose eviction changes what is at this one: for the version of a key, that key.
pub(crate) fn evicted_as(key: &RawKey) -> RawKey {
    key.strip_prefix(KEY_VERSION).map_or_else(|| key.clone(), RawKey::from)
}

/// The text that a template has rendered, for the key of an entry or of a version.
pub(crate) fn text_of(key: &[u8]) -> &[u8] {
    versioned(key).map_or(key, |(Versioned::Tag(text) | Versioned::Key(text))| text)
}

/// Holds the cache's identity for a source of changes outside the program.
pub(crate) fn of_source(name: &str) -> RawKey {
    [b"%source:", name.as_bytes()].concat().into()
}

/// The complete Bloom filter that readers ask. The braces keep its other keys in its cluster slot.
pub(crate) fn of_filter(filter: &str) -> RawKey {
    [BLOOM, b"{", filter.as_bytes(), b"}"].concat().into()
}

/// Exists during a rebuild, as its lock, and collects the inserts made meanwhile.
pub(crate) fn next_of(filter: &RawKey) -> RawKey {
    [filter, &b":next"[..]].concat().into()
}

/// The rebuilt bitmap, while it arrives in pieces.
pub(crate) fn upload_of(filter: &RawKey) -> RawKey {
    [filter, &b":upload"[..]].concat().into()
}

/// Exists for a while after `keep_built` has begun a rebuild, in any process.
pub(crate) fn built_of(filter: &RawKey) -> RawKey {
    [filter, &b":built"[..]].concat().into()
}
