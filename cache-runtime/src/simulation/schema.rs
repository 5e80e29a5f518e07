//! The tables of the simulated service, and the keys that its functions use. The checks learn from
//! here what the attributes in `service` say.

use serde::{Deserialize, Serialize};

use crate::format::raw_key::{self, RawKey, Versioned};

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
    /// One entry is built on another, and a write need name only that one.
    Nested,
    /// One entry is built on another, and they share a tag.
    NestedByTag,
    /// Two rows share a tag, which only their loads name.
    Owned,
    /// Two builds of one function take turns at each key.
    Deployed,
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
    Owned,
    /// It stays in the process, and calls `depends_on`.
    Private,
    OldBuild,
    NewBuild,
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
    EvictOwner,
    EvictDeployed,
    Insert,
    /// Only its result names the row.
    InsertReturning,
}

pub(super) fn group_of(id: Id) -> Id {
    id / 2
}

impl Table {
    pub(super) const ALL: [Self; 8] = [
        Self::Plain,
        Self::Tagged,
        Self::Expiring,
        Self::Nested,
        Self::NestedByTag,
        Self::Owned,
        Self::Deployed,
        Self::Members,
    ];

    pub(super) fn templates(self) -> &'static [Template] {
        use Template::*;
        match self {
            Self::Plain => &[Plain],
            Self::Tagged => &[Tagged],
            Self::Expiring => &[Background, Inline, Fallback, Remote],
            Self::Nested => &[Base, Derived],
            Self::NestedByTag => &[Part, Whole],
            Self::Owned => &[Owned, Private],
            Self::Deployed => &[OldBuild, NewBuild],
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
            Self::Owned => &[EvictOwner],
            Self::Deployed => &[EvictDeployed],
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
        matches!(self, Self::Plain | Self::Tagged | Self::Background | Self::Owned | Self::Member)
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
        let name =
            if self.table() == Table::Deployed { "Deployed".into() } else { format!("{self:?}") };
        format!("{name}:{id}").to_lowercase().as_bytes().into()
    }

    pub(super) fn tag(self, id: Id) -> Option<RawKey> {
        let text = match self {
            Self::Tagged => format!("group:{}", group_of(id)),
            Self::Inline | Self::Fallback => format!("expiring:{id}"),
            Self::Part | Self::Whole => format!("family:{id}"),
            Self::Owned | Self::Private => format!("owner:{}", group_of(id)),
            _ => return None,
        };
        Some(raw_key::of_tag_text(text.as_bytes()))
    }

    /// The entry's key, its tag, and the version of the entry that it is built on.
    pub(super) fn keys(self, id: Id) -> Vec<RawKey> {
        let built_on = match self {
            Self::Derived => Some(Self::Base.version(id)),
            Self::Whole => Some(Self::Part.version(id)),
            _ => None,
        };
        [self.key(id)].into_iter().chain(self.tag(id)).chain(built_on).collect()
    }

    fn version(self, id: Id) -> RawKey {
        Versioned::Key(&self.key(id)).raw_key()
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
        let entry = |template: Template| vec![template.key(id), template.version(id)];
        match self {
            Self::PutTagged => return entry(Template::Tagged),
            Self::EvictNested => return entry(Template::Base),
            _ => {}
        }
        let templates = self.table().templates().iter();
        let keys = templates.flat_map(|it| it.tag(id).map_or_else(|| entry(*it), |tag| vec![tag]));
        keys.chain((self.table() == Table::Members).then(|| raw_key::of_filter(FILTER))).collect()
    }
}
