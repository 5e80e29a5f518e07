//! Builds a filter beside the live one, and swaps it in.

use std::pin::pin;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::{Stream, StreamExt};
use serde::Serialize;

use super::Filter;
use crate::base::error::Error;
use crate::format::key::Member;
use crate::format::notice::{Name, Names};
use crate::format::raw_key::{self, RawKey};
use crate::format::stamp::{Head, Kind, head_of};
use crate::protocol::background::LockGuard;
use crate::protocol::engine::Engine;
use crate::protocol::lock::{Lock, LockHolder};
use crate::store::{Change, FilterAction, Outcome, Step, StoreError};

const UPLOAD_PIECE: usize = 256 << 10;
/// Each look at another rebuild reads all that it has collected.
const TURN_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(1))
    .without_max_times();
/// A hung stream keeps other rebuilds waiting for no longer than this.
const RENEWAL_LIMIT: Duration = Duration::from_hours(1);

/// An item of the stream that a filter is built from.
pub(crate) trait Id {
    fn into_members(self) -> Result<Vec<Member>, Error>;
}

impl<T: Serialize, E: Into<Box<dyn std::error::Error + Send + Sync>>> Id for Result<T, E> {
    fn into_members(self) -> Result<Vec<Member>, Error> {
        Member::spellings(&self.map_err(|error| Error::Stream(error.into()))?).ok_or(Error::BadId)
    }
}

/// Returns the number of ids.
pub(crate) async fn rebuild<S: Stream<Item: Id>>(
    engine: &Engine,
    filter: &Filter,
    open: impl FnOnce() -> S,
) -> Result<u64, Error> {
    let (live, layout) = (raw_key::of_filter(filter.name), filter.layout);
    let registration = register(engine, filter, &raw_key::next_of(&live)).await?;
    let rebuild = registration.lock.stamp;

    let mut bitmap = layout.header(rebuild).to_vec();
    bitmap.resize(layout.len(), 0);
    let (mut members, mut count) = (pin!(open().map(Id::into_members)), 0);
    while let Some(spellings) = members.next().await {
        spellings?.into_iter().for_each(|member| layout.insert(&mut bitmap, member));
        count += 1;
        // A stream that is always ready would otherwise keep the worker to itself.
        tokio::task::coop::consume_budget().await;
    }

    for (index, piece) in bitmap.chunks(UPLOAD_PIECE).enumerate() {
        let (offset, bytes) = (index * UPLOAD_PIECE, piece.to_vec());
        apply(engine, &live, FilterAction::Upload { rebuild, offset, bytes }).await?;
    }
    apply(engine, &live, FilterAction::Publish { rebuild, length: bitmap.len() }).await?;
    registration.forget();
    // A failover may bring the old filter back, which lacks rows that only this one was told of.
    drop(engine.fleet.post(Names::from_iter([Name::Filter { filter: filter.name, member: None }])));
    if count > filter.capacity {
        tracing::warn!(
            filter = filter.name,
            count,
            capacity = filter.capacity,
            "a Bloom filter is over its capacity and lets more absent ids through"
        );
    }
    Ok(count)
}

/// Waits for any other rebuild to end. While the guard stands, inserts reach the new filter too.
async fn register(engine: &Engine, filter: &Filter, next: &RawKey) -> Result<LockGuard, Error> {
    engine.store.first_attempt().await;
    let mut backoff = TURN_BACKOFF.build();
    loop {
        engine.fleet.sync().await.map_err(Error::Unavailable)?;
        let head = engine.fleet.last_generations().unwrap_or_default().filters.head();
        let mut lock = Lock::new(Kind::Bloom, LockHolder::new(false));
        lock.stamp.0[..head.len()].copy_from_slice(&head);
        let guard = LockGuard::new(
            &engine.renewals,
            next,
            lock,
            engine.settings.lock_ttl,
            None,
            RENEWAL_LIMIT,
        );
        let claim = Step::claim(next, filter.layout.header(lock.stamp), engine.settings.lock_ttl);
        let in_the_way = match run(engine, claim).await? {
            Outcome::Applied => return Ok(guard),
            Outcome::Full => return Err(Error::Unavailable(StoreError::full())),
            Outcome::Found(other) => match Kind::of(&other) {
                Some(Kind::Bloom) => None,
                Some(_) => Some(head_of(&other)),
                None => return Err(Error::ForeignKey),
            },
            _ => Some(Head::new()),
        };
        guard.forget();
        match in_the_way {
            Some(head) => _ = run(engine, Step::swap(next, head, Change::Delete)).await?,
            None => tokio::time::sleep(backoff.next().unwrap_or_default()).await,
        }
    }
}

async fn apply(engine: &Engine, live: &RawKey, action: FilterAction) -> Result<(), Error> {
    match run(engine, Step::filter(live, action)).await? {
        Outcome::Applied => Ok(()),
        _ => Err(Error::RebuildInterrupted),
    }
}

async fn run(engine: &Engine, step: Step) -> Result<Outcome, Error> {
    match engine.store.run_one(step).await.map_err(Error::Unavailable)? {
        Outcome::Foreign => Err(Error::ForeignKey),
        outcome => Ok(outcome),
    }
}
