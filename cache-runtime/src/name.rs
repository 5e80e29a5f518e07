//! Keys as the protocol passes them around: shared, and without the prefix.

use std::sync::Arc;

use crate::Key;

pub(crate) type Name = Arc<[u8]>;

// No template renders a `%` that is followed by these words.
const TAG: &[u8] = b"%tag:";
const BLOOM: &[u8] = b"%bloom:";
pub(crate) const HEARTBEAT: &[u8] = b"%heartbeat";

pub(crate) fn of_key(key: &Key) -> Option<Name> {
    key.bytes().map(Name::from)
}

pub(crate) fn of_tag(tag: &Key) -> Option<Name> {
    tag.bytes().map(of_tag_text)
}

pub(crate) fn of_tag_text(text: &[u8]) -> Name {
    TAG.iter().chain(text).copied().collect()
}

pub(crate) fn is_any_tag(name: &[u8]) -> bool {
    name.starts_with(TAG)
}

#[inline]
pub(crate) fn is_tag(name: &[u8], tag: &Key) -> bool {
    tag.bytes().is_some_and(|tag| name.strip_prefix(TAG) == Some(tag))
}

/// The complete Bloom filter that readers ask. The braces keep its other keys in its cluster slot.
pub(crate) fn of_filter(filter: &str) -> Name {
    [BLOOM, b"{", filter.as_bytes(), b"}"].concat().into()
}

/// Exists during a rebuild, as its lock, and collects the inserts made meanwhile.
pub(crate) fn next_of(filter: &Name) -> Name {
    [filter, &b":next"[..]].concat().into()
}

/// The rebuilt bitmap, while it arrives in pieces.
pub(crate) fn upload_of(filter: &Name) -> Name {
    [filter, &b":upload"[..]].concat().into()
}
