//! The tables of the simulated service, and the keys that its functions use. The checks learn from
//! here what the attributes in `service` say.

use serde::{Deserialize, Serialize};

use crate::format::raw_key::{self, RawKey};

pub(super) type Id = u8;
pub(super) type Millis = u64;

/// The `ttl` of most entries. No run lasts this long, so a stale value stays to be found.
pub(super) const LONG_TTL: Millis = 3_600_000;
pub(super) const SHORT_TTL: Millis = 30;
pub(super) const FILTER: &str = "members";

/// What every cached function returns.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Row {
    pub(super) id: Id,
    /// Counts the row's commits. An absent row has version 0.
    pub(super) version: u32,
    pub(super) is_committed: bool,
    /// The index of the load that made this value.
    pub(super) load: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Table {
    /// One key for each row.
    Plain,
    /// Two rows share a tag.
    Tagged,
    /// Four entries for each row, which soon expire.
    Expiring,
    /// One entry is built on another, and a write names both.
    Nested,
    /// One entry is built on another, and they share a tag.
    NestedByTag,
    /// Starts empty, and has a Bloom filter.
    Members,
}

/// A key template.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Template {
    Plain,
    Tagged,
    Background,
    Inline,
    Fallback,
    Remote,
    Base,
    Derived,
    Part,
    Whole,
    Member,
}

/// A function that changes a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Writer {
    EvictPlain,
    PutPlain,
    /// It calls `Cache::evict` after its statement.
    EvictByHand,
    /// It clears its template, or everything, after its statement.
    ClearByHand,
    EvictGroup,
    PutTagged,
    EvictExpiring,
    /// A put inside an eviction.
    PutExpiring,
    EvictNested,
    /// Its error is not `Send`, so it cannot wait for Redis after a failure.
    EvictNestedUnawaited,
    EvictFamily,
    Insert,
    /// Only its result names the row.
    InsertReturning,
}

pub(super) fn group_of(id: Id) -> Id {
    id / 2
}

impl Table {
    pub(super) const ALL: [Self; 6] =
        [Self::Plain, Self::Tagged, Self::Expiring, Self::Nested, Self::NestedByTag, Self::Members];

    pub(super) fn templates(self) -> &'static [Template] {
        use Template::*;
        match self {
            Self::Plain => &[Plain],
            Self::Tagged => &[Tagged],
            Self::Expiring => &[Background, Inline, Fallback, Remote],
            Self::Nested => &[Base, Derived],
            Self::NestedByTag => &[Part, Whole],
            Self::Members => &[Member],
        }
    }

    pub(super) fn writers(self) -> &'static [Writer] {
        use Writer::*;
        match self {
            Self::Plain => &[EvictPlain, PutPlain, EvictByHand, ClearByHand],
            Self::Tagged => &[EvictGroup, PutTagged],
            Self::Expiring => &[EvictExpiring, PutExpiring],
            Self::Nested => &[EvictNested, EvictNestedUnawaited],
            Self::NestedByTag => &[EvictFamily],
            Self::Members => &[Insert, InsertReturning],
        }
    }
}

impl Template {
    pub(super) fn table(self) -> Table {
        let has_it = |table: &Table| table.templates().contains(&self);
        Table::ALL.into_iter().find(has_it).expect("every template has a table")
    }

    pub(super) fn has_batch_form(self) -> bool {
        matches!(self, Self::Plain | Self::Tagged | Self::Background | Self::Member)
    }

    pub(super) fn takes_connection(self) -> bool {
        matches!(self, Self::Plain | Self::Tagged)
    }

    pub(super) fn ttl(self) -> Millis {
        if self.table() == Table::Expiring { SHORT_TTL } else { LONG_TTL }
    }

    pub(super) fn serves_expired(self) -> bool {
        matches!(self, Self::Background | Self::Inline | Self::Fallback)
    }

    pub(super) fn key(self, id: Id) -> RawKey {
        format!("{self:?}:{id}").to_lowercase().as_bytes().into()
    }

    pub(super) fn tag(self, id: Id) -> Option<RawKey> {
        let text = match self {
            Self::Tagged => format!("group:{}", group_of(id)),
            Self::Inline | Self::Fallback => format!("expiring:{id}"),
            Self::Part | Self::Whole => format!("family:{id}"),
            _ => return None,
        };
        Some(raw_key::of_tag_text(text.as_bytes()))
    }

    /// The entry's key and its tag.
    pub(super) fn keys(self, id: Id) -> Vec<RawKey> {
        [self.key(id)].into_iter().chain(self.tag(id)).collect()
    }
}

impl Writer {
    pub(super) fn table(self) -> Table {
        let has_it = |table: &Table| table.writers().contains(&self);
        Table::ALL.into_iter().find(has_it).expect("every writer has a table")
    }

    /// Whether the cache hears of the row only once the statement has succeeded.
    pub(super) fn reports_afterwards(self) -> bool {
        self.is_by_hand() || self == Self::InsertReturning
    }

    pub(super) fn is_by_hand(self) -> bool {
        matches!(self, Self::EvictByHand | Self::ClearByHand)
    }

    /// The keys, tags and filters that it changes in Redis.
    pub(super) fn keys(self, id: Id) -> Vec<RawKey> {
        if self == Self::PutTagged {
            return vec![Template::Tagged.key(id)];
        }
        let templates = self.table().templates().iter();
        let keys = templates.map(|template| template.tag(id).unwrap_or_else(|| template.key(id)));
        keys.chain((self.table() == Table::Members).then(|| raw_key::of_filter(FILTER))).collect()
    }
}
