//! Builds a filter beside the live one, and swaps it in.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use serde::Serialize;

use super::{Bloom, Layout};
use crate::Error;
use crate::engine::Engine;
use crate::entry::{Head, Kind, head_of};
use crate::key::Member;
use crate::lock::Lock;
use crate::name::{self, Name};
use crate::store::{BloomStep, Change, Expect, Op, Outcome};
use crate::time::Instant;
use crate::upkeep::{Backlog, Held, Renewal, Renewals};

const UPLOAD_PIECE: usize = 256 << 10;
const TURN_POLL: Duration = Duration::from_millis(50);
/// A hung stream keeps other rebuilds waiting for no longer than this.
const RENEWAL_LIMIT: Duration = Duration::from_hours(1);

/// The registration of a rebuild. While it stands, inserts reach the new filter too.
pub(super) struct Rebuild {
    engine: Arc<Engine>,
    live: Name,
    layout: Layout,
    lock: Lock,
    renewal: Option<Renewal>,
}

impl Rebuild {
    /// Waits for any other rebuild of the filter to end.
    pub(super) async fn register(engine: Arc<Engine>, filter: &Bloom) -> Result<Self, Error> {
        let (live, lock) = (name::of_filter(filter.name), Lock::new(Kind::Bloom));
        let mut rebuild = Self { engine, live, layout: filter.layout, lock, renewal: None };
        let (next, ttl) = (&name::next_of(&rebuild.live), rebuild.engine.settings.lock_ttl);
        let header = filter.layout.header(lock.stamp);
        rebuild.engine.store.first_attempt().await;
        loop {
            let garbage =
                match rebuild.run(Op::claim(next, header.clone(), ttl, Expect::Either)).await? {
                    Outcome::Applied => break,
                    Outcome::Full => {
                        return Err(Error::full());
                    }
                    Outcome::Found(other) if other.starts_with(&Kind::Bloom.head()) => None,
                    Outcome::Found(other) => Some(head_of(&other)),
                    _ => Some(Head::new()),
                };
            match garbage {
                Some(head) => _ = rebuild.run(Op::swap(next, head, Change::Delete)).await?,
                None => tokio::time::sleep(TURN_POLL).await,
            }
        }
        rebuild.renewal = Some(Renewals::start(
            &rebuild.engine,
            next,
            Held::Lock(lock),
            Instant::now(),
            RENEWAL_LIMIT,
        ));
        Ok(rebuild)
    }

    /// Returns the number of ids.
    pub(super) async fn fill<Id, E>(
        self,
        ids: impl Stream<Item = Result<Id, E>>,
    ) -> Result<u64, Error>
    where
        Id: Serialize,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let mut filter = vec![0; self.layout.len()];
        let header = self.layout.header(self.lock.stamp);
        filter[..header.len()].copy_from_slice(&header);
        let member = |id: Result<Id, E>| {
            Member::of(&id.map_err(|error| Error::Stream(error.into()))?).ok_or(Error::BadId)
        };
        let (mut members, mut count) = (pin!(ids.map(member)), 0);
        while let Some(member) = members.next().await {
            self.layout.insert(&mut filter, member?);
            count += 1;
            // A stream that is always ready would otherwise keep the worker to itself.
            tokio::task::coop::consume_budget().await;
        }
        let rebuild = self.lock.stamp;
        for (index, piece) in filter.chunks(UPLOAD_PIECE).enumerate() {
            self.step(BloomStep::Upload {
                rebuild,
                offset: index * UPLOAD_PIECE,
                bytes: piece.to_vec(),
            })
            .await?;
        }
        self.step(BloomStep::Publish { rebuild, length: filter.len() }).await?;
        Ok(count)
    }

    async fn step(&self, step: BloomStep) -> Result<(), Error> {
        match self.run(Op::bloom(&self.live, step)).await? {
            Outcome::Applied => Ok(()),
            _ => Err(Error::RebuildInterrupted),
        }
    }

    async fn run(&self, op: Op) -> Result<Outcome, Error> {
        self.engine.store.run_one(op).await.map_err(|fault| Error::unavailable(&fault))
    }
}

impl Drop for Rebuild {
    fn drop(&mut self) {
        if let Some(renewal) = self.renewal.take() {
            self.engine.renewals.stop(renewal);
        }
        Backlog::release(&self.engine, vec![(name::next_of(&self.live), self.lock.release())]);
    }
}
