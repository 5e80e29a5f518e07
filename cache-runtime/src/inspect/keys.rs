//! Keys, without their contents.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt};

use super::Inspector;
use crate::base::error::Error;
use crate::format::key::Pattern;
use crate::format::raw_key::RawKey;
use crate::format::stamp;
use crate::store::redis::{KeyFacts, PAGE};

/// What is at a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A function's result.
    Value,
    /// The right to load one.
    Lock,
    /// What a write leaves while it runs.
    Mark,
    /// That of a tag, or of a key that values depend on.
    Version,
    /// A Bloom filter.
    Filter,
    /// The leases and generations.
    Record,
    /// Another program's data.
    Foreign,
}

/// One key.
pub struct Summary {
    /// Without the prefix.
    pub key: Arc<[u8]>,
    /// By its first bytes.
    pub kind: Kind,
    /// `None` unless it is a string.
    pub bytes: Option<u64>,
    /// `None` if it never expires.
    pub life: Option<Duration>,
}

/// A part of a listing.
pub struct Page {
    /// A key may come in two pages.
    pub keys: Vec<Summary>,
    /// About how many of the server's keys were looked at.
    pub scanned: u64,
}

impl Kind {
    /// In lower case.
    #[must_use]
    pub fn name(self) -> &'static str {
        match self {
            Self::Value => "value",
            Self::Lock => "lock",
            Self::Mark => "mark",
            Self::Version => "version",
            Self::Filter => "filter",
            Self::Record => "record",
            Self::Foreign => "foreign",
        }
    }

    pub(super) fn of(head: &[u8]) -> Self {
        match stamp::Kind::of(head) {
            Some(stamp::Kind::Value) => Self::Value,
            Some(stamp::Kind::Lock) => Self::Lock,
            Some(stamp::Kind::Mark) => Self::Mark,
            Some(stamp::Kind::Tag) => Self::Version,
            Some(stamp::Kind::Bloom) => Self::Filter,
            Some(stamp::Kind::Record) => Self::Record,
            None => Self::Foreign,
        }
    }
}

impl Inspector {
    /// The keys that fit a template such as `shop:<id>`, or else a pattern of `SCAN`.
    pub fn list(&self, text: &str) -> Result<impl Stream<Item = Result<Page, Error>>, Error> {
        let template = text.contains('<').then(|| Pattern::of_template(text)).transpose();
        let template = template.map_err(|error| Error::Template(error.to_string()))?;
        let glob = if template.is_some() { glob_for(text) } else { text.to_owned() };
        Ok(self.survey().scan(&glob).map_err(Error::Unavailable).and_then(move |mut keys| {
            keys.retain(|key| template.as_ref().is_none_or(|template| template.matches(key)));
            async move {
                let keys = self.summaries(keys).await?.into_iter().flatten().collect();
                Ok(Page { keys, scanned: PAGE })
            }
        }))
    }

    /// `None` for a key that holds nothing.
    pub async fn summarize(&self, keys: &[String]) -> Result<Vec<Option<Summary>>, Error> {
        self.summaries(keys.iter().map(|key| key.as_bytes().into()).collect()).await
    }

    /// Those of every prefix.
    pub async fn key_count(&self) -> Result<u64, Error> {
        let counts = self.survey().ask_each::<u64>("DBSIZE").await.map_err(Error::Unavailable)?;
        Ok(counts.iter().map(|(_, count)| count).sum())
    }

    async fn summaries(&self, keys: Vec<RawKey>) -> Result<Vec<Option<Summary>>, Error> {
        let facts = self.survey().describe(&keys).await.map_err(Error::Unavailable)?;
        let summary = |key, KeyFacts { string, life }| Summary {
            key,
            kind: string.as_ref().map_or(Kind::Foreign, |(head, _)| Kind::of(head)),
            bytes: string.map(|(_, length)| length),
            life: life.map(Duration::from_millis),
        };
        Ok(keys.into_iter().zip(facts).map(|(key, facts)| Some(summary(key, facts?))).collect())
    }
}

/// Matches every key that begins as the template does.
fn glob_for(template: &str) -> String {
    let start = template.chars().take_while(|character| *character != '<');
    start.flat_map(|character| ['\\', character]).chain(['*']).collect()
}
