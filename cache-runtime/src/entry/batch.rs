//! The ways to read an entry for each of many ids.

use std::fmt::Debug;
use std::hash::Hash;
use std::pin::pin;

use serde::Serialize;

use super::{Entry, Options, Rules};
use crate::api::Bloom;
use crate::call::{Batch, Cached, Shareable};
use crate::format::codec::Value;
use crate::format::key::{Key, Member};

/// The keys of an [`Entry`] from [`Cache::entries`](crate::Cache::entries).
pub struct Many<'a, Id, K> {
    ids: Vec<Id>,
    key: K,
    tags: Vec<TagOf<'a, Id>>,
    member: fn(&Id) -> Option<Member>,
}

type TagOf<'a, Id> = Box<dyn Fn(&Id) -> Key + Send + Sync + 'a>;

impl<Id, K: Fn(&Id) -> Key> Many<'_, Id, K> {
    pub(super) fn new(ids: Vec<Id>, key: K) -> Self {
        Self { ids, key, tags: Vec::new(), member: |_| None }
    }

    /// A key that tells the template.
    fn first_key(&self) -> Key {
        self.ids.first().map(&self.key).unwrap_or_default()
    }

    fn start<'c, Row: Shareable>(
        self,
        call: &'c Cached<'_, Option<Row>>,
        options: &Options<'_>,
    ) -> Batch<'c, Id, Row>
    where
        Id: Clone + Eq + Hash,
    {
        call.batch(self.ids, |id, key, tags| {
            *key = (self.key)(id);
            tags.extend(options.tags.iter().cloned().chain(self.tags.iter().map(|tag| tag(id))));
            (self.member)(id)
        })
    }
}

impl<'a, Id: Clone + Eq + Hash, K: Fn(&Id) -> Key, R> Entry<'a, Many<'a, Id, K>, R> {
    /// Attaches a tag to each entry, by its id.
    pub fn tag_each(mut self, tag: impl Fn(&Id) -> Key + Send + Sync + 'a) -> Self {
        self.keys.tags.push(Box::new(tag));
        self
    }

    /// The ids that `filter` rules out have no row, without a load.
    pub fn bloom(mut self, filter: &'static Bloom) -> Self
    where
        Id: Serialize,
    {
        (self.options.bloom, self.keys.member) = (Some(filter), Member::of::<Id>);
        self
    }

    /// The rows of the ids, in a collection of pairs such as a `HashMap`. A `Vec` of them is in the
    /// order asked.
    ///
    /// `load` gets the ids that missed, and those that it leaves out are cached as absent. It runs
    /// again if it takes ids over from a load that failed.
    ///
    /// # Errors
    /// Only those of `load`.
    pub async fn or_load<Row, C, E, F>(self, load: impl FnMut(Vec<Id>) -> F) -> Result<C, E>
    where
        Row: Value + Debug,
        R: Into<Rules<Option<Row>>>,
        C: IntoIterator<Item = (Id, Row)> + FromIterator<(Id, Row)>,
        F: Future<Output = Result<C, E>>,
    {
        let call = self.options.encoded(&self.keys.first_key(), &self.rules.into());
        load_inline(self.keys.start(&call, &self.options), load).await
    }

    /// Like `or_load`, for rows that stay in this process, as with `remote = false`.
    ///
    /// # Errors
    /// Only those of `load`.
    pub async fn or_load_local<Row, C, E, F>(self, load: impl FnMut(Vec<Id>) -> F) -> Result<C, E>
    where
        Row: Shareable + Debug,
        R: Into<Rules<Option<Row>>>,
        C: IntoIterator<Item = (Id, Row)> + FromIterator<(Id, Row)>,
        F: Future<Output = Result<C, E>>,
    {
        let call = self.options.unencoded(&self.keys.first_key(), &self.rules.into());
        load_inline(self.keys.start(&call, &self.options), load).await
    }

    /// Like `or_load`, but gives expired rows at once and refreshes them in the background. It
    /// implies [`logical`](Self::logical).
    ///
    /// # Errors
    /// Those of `load`, for ids that had no row to give.
    pub async fn or_load_detached<Row, C, E, F>(
        mut self,
        load: impl FnMut(Vec<Id>) -> F,
    ) -> Result<C, E>
    where
        Id: Send + Sync + 'static,
        Row: Value + Debug,
        R: Into<Rules<Option<Row>>>,
        C: IntoIterator<Item = (Id, Row)> + FromIterator<(Id, Row)>,
        F: Future<Output = Result<C, E>> + Send + 'static,
    {
        self = self.logical();
        let call = self.options.encoded(&self.keys.first_key(), &self.rules.into()).in_background();
        let mut batch = self.keys.start(&call, &self.options);
        batch.load_detached(load).await?;
        Ok(present(batch))
    }
}

async fn load_inline<Id: Clone + Eq + Hash, Row: Shareable, C, E, F>(
    mut batch: Batch<'_, Id, Row>,
    mut load: impl FnMut(Vec<Id>) -> F,
) -> Result<C, E>
where
    C: IntoIterator<Item = (Id, Row)> + FromIterator<(Id, Row)>,
    F: Future<Output = Result<C, E>>,
{
    while let Some(ids) = batch.missing().await {
        batch.load(pin!(async { load(ids).await })).await?;
    }
    Ok(present(batch))
}

fn present<Id: Clone + Eq + Hash, Row: Shareable, C: FromIterator<(Id, Row)>>(
    batch: Batch<'_, Id, Row>,
) -> C {
    batch.rows().filter_map(|(id, row)| Some((id, row?))).collect()
}
