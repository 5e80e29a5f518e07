//! A set of the ids that exist, shared by all processes, so that other ids cost no load.

mod layout;
mod rebuild;

use std::fmt;
use std::time::Duration;

use futures_util::Stream;
use serde::Serialize;

pub(crate) use self::layout::Layout;
use self::rebuild::Rebuild;
use crate::engine::Engine;
use crate::entry::{Head, Kind};
use crate::key::Member;
use crate::name;
use crate::store::{BloomStep, Change, Op, Outcome};
use crate::write::{self, Targets};
use crate::{Cache, Error};

/// Members per step, so that no script stalls Redis.
const MEMBERS_PER_STEP: usize = 128;
/// The time that a write has between its commit and its insert before its row counts as missed.
const INSERT_GRACE: Duration = Duration::from_millis(50);

/// A Bloom filter of the ids that exist, kept in the current cache's store.
///
/// A function with `bloom = FILTER` returns its empty value, without a load, for an id that the
/// filter rules out. Until the first [`rebuild`](Self::rebuild), and whenever the filter is
/// missing or unreachable, it rules out nothing.
///
/// ```
/// use cache_runtime::{Bloom, Cache, cached};
/// use futures_util::stream;
///
/// static SHOPS: Bloom = Bloom::new("shops", 1_000_000, 0.01);
///
/// #[cached(key = "shop:<id>", ttl = 30, bloom = SHOPS)]
/// async fn shop(id: i64) -> Option<String> {
///     (id <= 3).then(|| format!("Shop {id}"))
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), cache_runtime::Error> {
/// # Cache::memory().install()?;
/// SHOPS.rebuild(|| stream::iter([1, 2, 3].map(Ok::<i64, std::io::Error>))).await?;
/// assert!(shop(2).await.is_some());
/// assert!(shop(404).await.is_none());
/// # Ok(()) }
/// ```
pub struct Bloom {
    name: &'static str,
    capacity: u64,
    layout: Layout,
}

/// A member on its way into a filter.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Insert {
    filter: &'static str,
    member: Member,
}

impl Bloom {
    /// A filter that lets through about `error_rate` of the absent ids while it holds up to
    /// `capacity`. It takes about 1.2 bytes an id at a rate of 0.01.
    ///
    /// # Panics
    /// At compile time, in a `static`: if the name is empty or starts with `}`, the capacity is
    /// zero, the rate is not between 1e-12 and 1, or the filter would exceed 256 MiB.
    #[must_use]
    pub const fn new(name: &'static str, capacity: u64, error_rate: f64) -> Self {
        assert!(
            !matches!(name.as_bytes(), [] | [b'}', ..]),
            "a Bloom filter needs a name, which cannot start with a closing brace"
        );
        Self { name, capacity, layout: Layout::sized(capacity, error_rate) }
    }

    /// Replaces the filter with one of all the ids in the stream, and returns their number.
    ///
    /// `open` is called once the rebuild is registered, so no row falls between the stream and the
    /// concurrent inserts. The old filter serves meanwhile. Rebuilds of one filter take turns.
    ///
    /// # Errors
    /// If there is no current cache, or the stream or Redis fails. The old filter stays.
    pub async fn rebuild<S, Id, E>(&self, open: impl FnOnce() -> S) -> Result<u64, Error>
    where
        S: Stream<Item = Result<Id, E>>,
        Id: Serialize,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let Some(engine) = Cache::current().ok_or(Error::NotInstalled)?.engine else {
            return Ok(0);
        };
        let count = Rebuild::register(engine, self).await?.fill(open()).await?;
        if count > self.capacity {
            tracing::warn!(
                filter = self.name,
                count,
                capacity = self.capacity,
                "a Bloom filter is over its capacity and lets more absent ids through"
            );
        }
        Ok(count)
    }

    /// Adds an id. Call it after the row's commit, or use `bloom = …` on the write.
    ///
    /// # Errors
    /// If there is no current cache, the id cannot be serialized, or Redis has not confirmed the
    /// insert, which then stays queued.
    pub async fn insert(&self, id: impl Serialize) -> Result<(), Error> {
        let mut targets = Targets::default();
        targets.member(self, Some(Member::of(&id).ok_or(Error::BadId)?));
        write::apply(Cache::current().ok_or(Error::NotInstalled)?.engine, targets).await
    }

    pub(crate) fn insert_of(&self, member: Member) -> Insert {
        Insert { filter: self.name, member }
    }

    /// Whether each member is certainly absent.
    pub(crate) async fn rules_out(&self, engine: &Engine, members: &[Member]) -> Vec<bool> {
        let filter = name::of_filter(self.name);
        let pieces = members.chunks(MEMBERS_PER_STEP);
        let tests = pieces.clone().map(|piece| Op::bloom(&filter, BloomStep::Test(piece.to_vec())));
        // Asked first: an insert that is paid during the round trip may have come after the test.
        let mut verdicts: Vec<_> = members
            .iter()
            .map(|member| !engine.backlog.owes_insert(self.insert_of(*member)))
            .collect();
        let outcomes = engine.store.run(tests.collect()).await.outcomes();
        for (verdicts, outcome) in verdicts.chunks_mut(MEMBERS_PER_STEP).zip(outcomes) {
            for (index, verdict) in verdicts.iter_mut().enumerate() {
                *verdict &=
                    matches!(&outcome, Outcome::Found(found) if found.get(index) == Some(&b'0'));
            }
        }
        verdicts
    }

    /// These members were ruled out, yet their rows exist. Unless their inserts were only late, the
    /// filter is incomplete and is turned off.
    pub(crate) async fn suspect(&self, engine: &Engine, members: &[Member]) {
        tokio::time::sleep(INSERT_GRACE).await;
        if self.rules_out(engine, members).await.contains(&true) {
            tracing::error!(
                filter = self.name,
                "a row is missing from a Bloom filter, which is off until it is rebuilt"
            );
            let any_filter = Head::from_slice(&Kind::Bloom.head());
            engine
                .store
                .run([Op::swap(&name::of_filter(self.name), any_filter, Change::Delete)].into())
                .await;
        }
    }
}

impl Insert {
    pub(crate) fn ops(inserts: &[Self]) -> Vec<Op> {
        let op = |inserts: &[Self]| {
            let members = inserts.iter().map(|insert| insert.member).collect();
            Op::bloom(&name::of_filter(inserts[0].filter), BloomStep::Insert(members))
        };
        inserts
            .chunk_by(|a, b| a.filter == b.filter)
            .flat_map(|same| same.chunks(MEMBERS_PER_STEP))
            .map(op)
            .collect()
    }
}

impl fmt::Debug for Bloom {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Bloom")
            .field("name", &self.name)
            .field("capacity", &self.capacity)
            .finish_non_exhaustive()
    }
}
