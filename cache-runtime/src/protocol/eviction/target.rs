//! What a write changes in the store.

use std::borrow::Cow;

use crate::format::generations::Selection;
use crate::format::key::{Key, Member};
use crate::format::notice::Name;
use crate::format::raw_key::{self, RawKey, Versioned};
use crate::store::{FilterAction, Step};

/// Each member costs Redis a command per hash, and no script may hold it for long.
pub(crate) const MEMBERS_PER_STEP: usize = 64;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    /// An entry or a tag, to evict.
    Key(RawKey),
    Filter(FilterUpdate),
    Clear(Selection),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FilterUpdate {
    pub(crate) filter: Cow<'static, str>,
    /// The member to insert. If it is unknown, the filter is put in doubt.
    pub(crate) member: Option<Member>,
}

impl Target {
    /// None if the key cannot be rendered, since it was then never cached.
    pub(crate) fn entries(key: &Key) -> impl Iterator<Item = Self> {
        key.spellings().map(|text| Self::Key(text.into()))
    }

    pub(crate) fn tags(tag: &Key) -> impl Iterator<Item = Self> {
        tag.spellings().map(|text| Self::Key(raw_key::of_tag_text(&text)))
    }

    pub(crate) fn key(&self) -> Option<&RawKey> {
        match self {
            Self::Key(key) => Some(key),
            Self::Filter(_) | Self::Clear(_) => None,
        }
    }

    pub(crate) fn named(name: Name<'_>) -> Option<Self> {
        match name {
            // It is evicted with its key, which the notice names too.
            Name::Key(key) if matches!(raw_key::versioned(key), Some(Versioned::Key(_))) => None,
            Name::Key(key) => Some(Self::Key(key.into())),
            Name::Filter { filter, member } => {
                Some(Self::Filter(FilterUpdate { filter: filter.to_owned().into(), member }))
            }
            Name::Departure(_) => None,
        }
    }
}

impl FilterUpdate {
    pub(super) fn name(&self) -> Name<'_> {
        Name::Filter { filter: &self.filter, member: self.member }
    }

    /// Each step, with the updates that it carries.
    pub(super) fn steps(updates: &[Self]) -> impl Iterator<Item = (&[Self], Step)> {
        updates
            .chunk_by(|a, b| a.filter == b.filter && a.member.is_some() == b.member.is_some())
            .flat_map(|alike| alike.chunks(MEMBERS_PER_STEP))
            .map(|updates| {
                let members: Option<_> = updates.iter().map(|update| update.member).collect();
                let action = members.map_or(FilterAction::Doubt, FilterAction::Insert);
                (updates, Step::filter(&raw_key::of_filter(&updates[0].filter), action))
            })
    }
}
