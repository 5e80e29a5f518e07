//! A source's hold on one cache.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use super::{Effect, Evictions, Rule};
use crate::api::Cache;
use crate::base::error::Error;
use crate::format::raw_key;
use crate::format::stamp::{Kind, Stamp};
use crate::protocol::engine::Engine;
use crate::protocol::sources::{Coverage, SourceTrust};
use crate::store::{Action, Outcome, Step, StoreError};

/// Losing the identity costs one clear, so it lives long.
const IDENTITY_LIFE: Duration = Duration::from_hours(24 * 365);

/// It does not keep the cache running.
#[derive(Clone)]
pub struct Source {
    cache: Cache,
    engine: Arc<Engine>,
}

impl Source {
    /// `None` if the cache is disabled.
    #[must_use]
    pub fn of(cache: &Cache) -> Option<Self> {
        Some(Self { engine: cache.engine()?.clone(), cache: Cache(cache.0.unowned()) })
    }

    /// Runs `task` on the current runtime, until the cache is shut down or dropped.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.engine.tasks.until_stopped(task));
    }

    /// Once this returns `Ok`, no call in any process gets a value that `evictions` covers.
    ///
    /// # Errors
    /// If Redis has not confirmed all of them.
    pub async fn apply(&self, Evictions { targets }: Evictions) -> Result<(), Error> {
        if targets.is_empty() {
            return Ok(());
        }
        self.cache.clone().apply(targets.into_iter().collect()).await
    }

    /// Hexadecimal digits that all processes with this store and prefix get for `name`, and no others
    /// do. They change if the store loses them.
    ///
    /// # Errors
    /// If Redis does not answer, or has no room.
    pub async fn identity(&self, name: &str) -> Result<String, Error> {
        let (key, store) = (raw_key::of_source(name), &self.engine.store);
        store.first_attempt().await;
        // A read first, which a full Redis still answers.
        let mut outcome = store.run_one(Step::new(&key, Action::Get)).await;
        let own = Stamp::new(Kind::Lock);
        if outcome == Ok(Outcome::Absent) {
            outcome = store.run_one(Step::claim(&key, own.head(), IDENTITY_LIFE)).await;
        }
        let hash = match outcome.map_err(Error::Unavailable)? {
            Outcome::Applied => blake3::hash(&own.0),
            Outcome::Found(stamp) => blake3::hash(&stamp),
            Outcome::Full => return Err(Error::Unavailable(StoreError::full())),
            _ => return Err(Error::ForeignKey),
        };
        Ok(hash.to_hex().to_string())
    }

    /// Makes this process read what `rules` cover uncached, except while the trust is extended.
    /// It takes the place of an ended one with the same name.
    pub fn trust<'a>(&self, name: &str, rules: impl IntoIterator<Item = &'a Rule>) -> SourceTrust {
        let mut coverage =
            Coverage { name: name.into(), templates: Vec::new(), filters: Vec::new() };
        for rule in rules {
            match &rule.effect {
                Effect::EvictKey | Effect::EvictTag => {
                    coverage.templates.push(rule.pattern.clone());
                }
                Effect::Insert(filter) => coverage.filters.push(filter.clone()),
            }
        }
        self.engine
            .sources
            .add(coverage, &self.engine.store.runtime().unwrap_or_else(Handle::current))
    }
}
