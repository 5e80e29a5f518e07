//! The backlog's accounts.

use foldhash::HashMap;

use crate::bloom::Insert;
use crate::entry::Stamp;
use crate::lock::Release;
use crate::name::Name;
use crate::time::Instant;

/// Past this many keys and inserts, they are forgotten and a sweep is owed instead.
pub(super) const LIMIT: usize = 100_000;
/// A lock lapses by itself, so its release is not worth more.
const RELEASE_ATTEMPTS: u8 = 5;

/// The terms on which a write's keys and inserts are owed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Debt {
    pub(crate) writer: Stamp,
    /// The commit may come as late as this, so marks last and inserts are repeated until then.
    pub(crate) settles: Instant,
}

impl Debt {
    fn and(self, earlier: Option<Self>) -> Self {
        Self {
            settles: earlier.map_or(self.settles, |earlier| earlier.settles.max(self.settles)),
            ..self
        }
    }
}

pub(super) struct OwedInsert {
    pub(super) debt: Debt,
    pub(super) is_sent: bool,
}

pub(super) struct OwedRelease {
    pub(super) key: Name,
    pub(super) release: Release,
    pub(super) attempts: u8,
}

#[derive(Default)]
pub(super) struct Owed {
    pub(super) evictions: HashMap<Name, Debt>,
    pub(super) inserts: HashMap<Insert, OwedInsert>,
    pub(super) releases: Vec<OwedRelease>,
    pub(super) sweep: Option<Debt>,
}

impl Owed {
    /// Returns whether this overflowed the accounts.
    pub(super) fn add(&mut self, debt: Debt, keys: &[Name], inserts: Vec<Insert>) -> bool {
        for key in keys {
            let debt = debt.and(self.evictions.get(key).copied());
            self.evictions.insert(key.clone(), debt);
        }
        for insert in inserts {
            let debt = debt.and(self.inserts.get(&insert).map(|owed| owed.debt));
            let is_sent = false;
            self.inserts.insert(insert, OwedInsert { debt, is_sent });
        }
        let overflows = self.evictions.len() + self.inserts.len() > LIMIT;
        if overflows {
            let evictions = std::mem::take(&mut self.evictions).into_values();
            let inserts = std::mem::take(&mut self.inserts).into_values();
            let forgotten = evictions.chain(inserts.map(|owed| owed.debt));
            let latest = forgotten.chain(self.sweep).max_by_key(|debt| debt.settles);
            self.sweep = Some(debt.and(latest));
        }
        overflows
    }

    pub(super) fn add_releases(&mut self, releases: Vec<(Name, Release)>) {
        let owed = releases.into_iter().map(|(key, release)| OwedRelease {
            key,
            release,
            attempts: RELEASE_ATTEMPTS,
        });
        let room = LIMIT.saturating_sub(self.releases.len());
        self.releases.extend(owed.take(room));
    }

    /// Evictions and inserts. A sweep stands for those that it replaced.
    pub(super) fn len(&self) -> usize {
        self.evictions.len() + self.inserts.len() + self.sweep.map_or(0, |_| LIMIT)
    }
}
