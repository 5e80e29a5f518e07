//! The contents of one key.

use std::time::Duration;

use serde::de::DeserializeOwned;

use super::standing::standing;
use super::{Inspector, Kind, LinkState, Standing, Summary};
use crate::base::error::Error;
use crate::format::codec;
use crate::format::entry::{Entry, Stored, StoredTags};
use crate::format::mark::Mark;
use crate::format::raw_key::{self, RawKey, Versioned};
use crate::store::{Action, Outcome, Step};

/// What more there is to say than a key's [`Kind`].
pub enum Content {
    /// A value that this release can read.
    Value(Value),
    /// A write mark.
    Mark {
        /// Those that are running. With none, the mark is held for a commit that may still come.
        writers: usize,
    },
    /// Nothing more.
    Other,
}

/// A function's result.
pub struct Value {
    /// Whether it is a hit.
    pub standing: Standing,
    /// Format 1 does not say.
    pub age: Option<Duration>,
    /// What is left of its `ttl`.
    pub fresh_for: Duration,
    /// Whether a caller holds its refresh lock.
    pub is_reloading: bool,
    /// Its own, and those of its dependencies.
    pub tags: Vec<Link>,
    /// The keys that it was built on.
    pub dependencies: Vec<Link>,
    /// Format 1 does not name its tags, so `standing` leaves them out.
    pub has_unnamed_tags: bool,
    payload: Vec<u8>,
}

/// A tag or a dependency.
pub struct Link {
    /// Its text.
    pub name: String,
    /// Whether the value still counts by it.
    pub state: LinkState,
}

impl Value {
    /// Otherwise it stands for a value that is kept in each process.
    #[must_use]
    pub fn has_payload(&self) -> bool {
        !self.payload.is_empty()
    }

    /// `T` takes whatever `deserialize_any` gives it.
    #[must_use]
    pub fn decode<T: DeserializeOwned + Send>(&self) -> Option<T> {
        codec::decode_unchecked(&self.payload)
    }
}

impl Inspector {
    /// `None` if the key holds nothing.
    pub async fn show(&self, key: &str) -> Result<Option<(Summary, Content)>, Error> {
        let Some(summary) = self.summarize(&[key.to_owned()]).await?.pop().flatten() else {
            return Ok(None);
        };
        // A filter may take hundreds of megabytes.
        if !matches!(summary.kind, Kind::Value | Kind::Mark) {
            return Ok(Some((summary, Content::Other)));
        }
        let read = self.engine.store.run_one(Step::new(&summary.key, Action::Get)).await;
        let Outcome::Found(bytes) = read.map_err(Error::Unavailable)? else { return Ok(None) };
        let content = match (Entry::parse(&bytes), Mark::parse(&bytes)) {
            (Entry::Value(stored), _) => Content::Value(self.value(&summary.key, &stored).await?),
            (_, Some(mark)) => {
                let running =
                    mark.slots.iter().filter(|slot| self.engine.store.now() < slot.lapses);
                Content::Mark { writers: running.map(|slot| slot.writers as usize).sum() }
            }
            _ => Content::Other,
        };
        // The key may have changed between the two reads.
        Ok(Some((Summary { kind: Kind::of(&bytes), ..summary }, content)))
    }

    async fn value(&self, key: &RawKey, stored: &Stored<'_>) -> Result<Value, Error> {
        let judged = standing(&self.engine, key, stored).await;
        let (standing, links) = judged.map_err(Error::Unavailable)?;
        let (mut tags, mut dependencies) = (Vec::new(), Vec::new());
        for (name, state) in links {
            let is_tag = matches!(raw_key::versioned(&name), Some(Versioned::Tag(_)));
            let link =
                Link { name: String::from_utf8_lossy(raw_key::text_of(&name)).into(), state };
            if is_tag { tags.push(link) } else { dependencies.push(link) }
        }
        let now = self.engine.store.now();
        Ok(Value {
            standing,
            age: stored.stored_at().map(|stored_at| stored_at.until(now)),
            fresh_for: now.until(stored.fresh_until),
            is_reloading: stored.refresh.held && now < stored.refresh.until,
            tags,
            dependencies,
            has_unnamed_tags: matches!(stored.tags, StoredTags::Stamps([_, ..])),
            payload: stored.payload.to_vec(),
        })
    }
}
