//! Keys as the protocol passes them around: shared, and without the prefix.

use std::sync::Arc;

use crate::Key;

pub(crate) type Name = Arc<[u8]>;

// No template renders a `%` that is followed by these words.
const TAG: &[u8] = b"%tag:";
const BLOOM: &str = "%bloom:";
pub(crate) const HEARTBEAT: &[u8] = b"%heartbeat";

pub(crate) fn of_key(key: &Key) -> Option<Name> {
    key.bytes().map(Name::from)
}

pub(crate) fn of_tag(tag: &Key) -> Option<Name> {
    Some(TAG.iter().chain(tag.bytes()?).copied().collect())
}

#[inline]
pub(crate) fn is_tag(name: &[u8], tag: &Key) -> bool {
    tag.bytes()
        .is_some_and(|tag| name.strip_prefix(TAG) == Some(tag))
}

/// The keys of one Bloom filter. The braces keep them in one cluster slot.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct FilterKeys {
    /// The complete filter that readers ask.
    pub(crate) live: Name,
    /// Exists during a rebuild, as its lock, and collects the inserts made meanwhile.
    pub(crate) next: Name,
    /// The rebuilt bitmap, while it arrives in pieces.
    pub(crate) upload: Name,
}

impl FilterKeys {
    pub(crate) fn new(filter: &str) -> Self {
        let name = |suffix| Name::from(format!("{BLOOM}{{{filter}}}{suffix}").as_bytes());
        Self {
            live: name(""),
            next: name(":next"),
            upload: name(":upload"),
        }
    }
}
