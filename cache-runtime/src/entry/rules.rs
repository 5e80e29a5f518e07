//! The options that look at the value. In a batch the value is an `Option` of the row.

use std::fmt::Debug;
use std::time::Duration;

use super::Entry;
use crate::format::codec::{Same, same_by_eq_and_debug};
use crate::format::key::Key;

/// An [`Entry`] without an option that looks at the value, which may so have any type.
pub struct NoRules;

/// The options of an [`Entry`] that look at a value of type `V`.
pub struct Rules<V> {
    pub(super) ttl: Option<fn(&V) -> Duration>,
    pub(super) store_if: Option<fn(&V) -> bool>,
    pub(super) tags: Option<fn(&V) -> Vec<Key>>,
    pub(super) size: Option<fn(&V) -> usize>,
    pub(super) same: Option<Same<V>>,
}

impl<V> From<NoRules> for Rules<V> {
    #[inline]
    fn from(_: NoRules) -> Self {
        Self { ttl: None, store_if: None, tags: None, size: None, same: None }
    }
}

/// The options that look at the value. In a batch, `V` is an `Option` of the row.
impl<'a, K, R> Entry<'a, K, R> {
    /// Derives the `ttl` from the value. One with a `ttl` of zero is not stored.
    pub fn ttl_from<V>(self, ttl: fn(&V) -> Duration) -> Entry<'a, K, Rules<V>>
    where
        R: Into<Rules<V>>,
    {
        self.with(|rules| rules.ttl = Some(ttl))
    }

    /// Stores only the values that pass.
    pub fn store_if<V>(self, passes: fn(&V) -> bool) -> Entry<'a, K, Rules<V>>
    where
        R: Into<Rules<V>>,
    {
        self.with(|rules| rules.store_if = Some(passes))
    }

    /// Attaches the tags that the loaded value names. The entry is then shared only with other call
    /// sites that have this option.
    pub fn tags_from<V>(self, tags: fn(&V) -> Vec<Key>) -> Entry<'a, K, Rules<V>>
    where
        R: Into<Rules<V>>,
    {
        self.with(|rules| rules.tags = Some(tags))
    }

    /// The bytes that a value holds if it stays in the process, in place of the estimate.
    pub fn size<V>(self, size: fn(&V) -> usize) -> Entry<'a, K, Rules<V>>
    where
        R: Into<Rules<V>>,
    {
        self.with(|rules| rules.size = Some(size))
    }

    /// Checks by `PartialEq` too that a value survives its encoding. One whose `Debug` hides a part
    /// needs this to be stored in Redis.
    pub fn compare_with_eq<V: PartialEq + Debug>(self) -> Entry<'a, K, Rules<V>>
    where
        R: Into<Rules<V>>,
    {
        self.with(|rules| rules.same = Some(same_by_eq_and_debug))
    }

    #[inline]
    fn with<V>(self, change: impl FnOnce(&mut Rules<V>)) -> Entry<'a, K, Rules<V>>
    where
        R: Into<Rules<V>>,
    {
        let mut rules = self.rules.into();
        change(&mut rules);
        Entry { keys: self.keys, rules, options: self.options }
    }
}
