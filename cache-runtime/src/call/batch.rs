//! One call of a `#[cached(each(..))]` function: an entry per id, and one body for all that miss.

use std::hash::Hash;
use std::pin::{Pin, pin};

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};

use super::load::{prepare, spawn_refresh};
use super::start::Miss;
use super::storing::{Storing, restore};
use super::{Cached, Target};
use crate::Key;
use crate::codec::Value;
use crate::context::Context;
use crate::key::Member;
use crate::read::{Read, Results};

pub struct Batch<'a, Id, Row> {
    storing: &'a Storing<Option<Row>>,
    /// Each distinct id, in the order asked.
    ids: Vec<(Id, Source<Row>)>,
    /// For the ids without a local copy, if there are any.
    read: Option<Box<Read>>,
    /// Rows that no entry can hold: a second one for an id, or one whose id was not asked for.
    surplus: Vec<(Id, Row)>,
}

enum Source<Row> {
    Known(Option<Row>),
    /// Its place in the read.
    Read(usize),
    Uncached,
}

impl<Row> Cached<'_, Option<Row>>
where
    Option<Row>: Value,
{
    /// `describe` renders an id's key and tags, and returns its Bloom member.
    pub fn batch<Id: Clone + Eq + Hash>(
        &self,
        ids: impl IntoIterator<Item = Id>,
        mut describe: impl FnMut(&Id, &mut Key, &mut Vec<Key>) -> Option<Member>,
    ) -> Batch<'_, Id, Row> {
        let asked: Vec<Id> = ids.into_iter().collect();
        let mut seen = HashSet::with_capacity_and_hasher(asked.len(), RandomState::default());
        let is_first: Vec<_> = asked.iter().map(|id| seen.insert(id)).collect();
        let mut batch = Batch {
            storing: &self.storing,
            ids: Vec::with_capacity(seen.len()),
            read: None,
            surplus: Vec::new(),
        };

        let (context, mut tags) = (Context::current(), Vec::new());
        let (engine, began) = (self.engine(&context), context.call_began());
        for (id, _) in asked.into_iter().zip(is_first).filter(|(_, is_first)| *is_first) {
            let source = engine.map_or(Source::Uncached, |engine| {
                let mut key = Key::default();
                tags.clear();
                let member = describe(&id, &mut key, &mut tags);
                let target = Target { key: &key, tags: &tags, member };
                let mut hit = None;
                // The read will look for every copy after its heartbeat, so once is enough.
                let tried = if batch.read.as_ref().is_some_and(|read| read.lapsed_lease.is_some()) {
                    Err(target.cacheable_key(&context).map_or(Miss::RunUncached, |_| Miss::Read))
                } else {
                    self.try_copy(&context, engine, &target, began, &mut hit)
                };
                let Err(miss) = tried else {
                    return Source::Known(hit.flatten());
                };
                let new_read = || self.read(&context, engine, began);
                let place = target.add_to(batch.read.get_or_insert_with(new_read), miss);
                place.map_or(Source::Uncached, Source::Read)
            });
            batch.ids.push((id, source));
        }
        batch
    }
}

impl<Id: Clone + Eq + Hash, Row> Batch<'_, Id, Row>
where
    Option<Row>: Value,
{
    /// The ids for the next run of the body, or `None` once all have their rows.
    pub async fn missing(&mut self) -> Option<Vec<Id>> {
        if let Some(read) = &mut self.read {
            read.advance().await;
        }
        self.wanted()
    }

    /// Runs the body for the ids that [`missing`](Self::missing) returned.
    ///
    /// # Errors
    /// Only the body's.
    pub async fn load<E, R>(
        &mut self,
        body: Pin<&mut impl Future<Output = Result<R, E>>>,
    ) -> Result<(), E>
    where
        R: IntoIterator<Item = (Id, Row)>,
    {
        let context = Context::current();
        let context = match &mut self.read {
            Some(read) => read.begin_load(context),
            None => context,
        };
        let results = match context.around(body).await {
            Ok(rows) => self.distribute(rows),
            Err(error) => {
                let has_old_rows = self.read.as_mut().is_some_and(|read| read.fail());
                let needs_body =
                    self.ids.iter().any(|(_, source)| matches!(source, Source::Uncached));
                return if has_old_rows && !needs_body { Ok(()) } else { Err(error) };
            }
        };
        match (&mut self.read, results) {
            (Some(read), Some(results)) => read.store(results).await,
            (Some(read), None) => read.abandon(),
            (None, _) => {}
        }
        Ok(())
    }

    /// The whole loop of `missing` and `load`, with expired rows refreshed in the background.
    ///
    /// # Errors
    /// Only the body's.
    pub async fn load_detached<E, R, F>(
        &mut self,
        mut body: impl FnMut(Vec<Id>) -> F,
    ) -> Result<(), E>
    where
        R: IntoIterator<Item = (Id, Row)>,
        F: Future<Output = Result<R, E>> + Send + 'static,
        Id: Send + Sync + 'static,
        Row: 'static,
    {
        loop {
            if let Some(read) = &mut self.read {
                read.advance().await;
                if let Some((places, refresh)) = read.split_refresh() {
                    let is_expired = |source: &Source<Row>| matches!(source, Source::Read(place) if places.binary_search(place).is_ok());
                    let ids: Vec<_> = self
                        .ids
                        .iter()
                        .filter(|(_, source)| is_expired(source))
                        .map(|(id, _)| id.clone())
                        .collect();
                    let (storing, rows) = (*self.storing, body(ids.clone()));
                    spawn_refresh(refresh, async move { rows.await.ok() }, move |read, rows| {
                        let (mut rows, surplus) = sort_rows(rows, &ids.iter().collect());
                        let result = |(place, id)| prepare(&storing, read, place, &rows.remove(id));
                        surplus.is_empty().then(|| ids.iter().enumerate().map(result).collect())
                    });
                    continue;
                }
            }
            let Some(ids) = self.wanted() else {
                return Ok(());
            };
            self.load(pin!(body(ids))).await?;
        }
    }

    /// Each distinct id with its row, in the order asked, and then any surplus.
    pub fn rows(self) -> impl Iterator<Item = (Id, Option<Row>)> {
        let mut read = self.read;
        let asked = self.ids.into_iter().map(move |(id, source)| match (source, &mut read) {
            (Source::Known(row), _) => (id, row),
            (Source::Read(place), Some(read)) => (id, restore(read.take(place))),
            _ => unreachable!("rows are taken after the last load"),
        });
        asked.chain(self.surplus.into_iter().map(|(id, row)| (id, Some(row))))
    }

    fn wanted(&self) -> Option<Vec<Id>> {
        let wanted = self.ids.iter().filter(|(_, source)| source.needs_body(self.read.as_deref()));
        Some(wanted.map(|(id, _)| id.clone()).collect::<Vec<_>>()).filter(|ids| !ids.is_empty())
    }

    /// Gives each wanted id its row, or none, and returns what the read is to store. A surplus shows
    /// that the rows do not map to the ids, so then nothing is stored and the caller gets them all.
    fn distribute(&mut self, rows: impl IntoIterator<Item = (Id, Row)>) -> Option<Results> {
        let (mut rows, surplus) = sort_rows(rows, &self.ids.iter().map(|(id, _)| id).collect());
        let is_storable = surplus.is_empty();
        self.surplus.extend(surplus);
        let (read, mut results) = (self.read.as_deref(), Results::new());
        for (id, source) in self.ids.iter_mut().filter(|(_, source)| source.needs_body(read)) {
            let row = rows.remove(id);
            if let (Source::Read(place), Some(read)) = (&*source, read.filter(|_| is_storable)) {
                results.push(prepare(self.storing, read, *place, &row));
            }
            *source = Source::Known(row);
        }
        is_storable.then_some(results)
    }
}

/// The first row of each id that was asked for, and the other rows.
fn sort_rows<Id: Eq + Hash, Row>(
    rows: impl IntoIterator<Item = (Id, Row)>,
    asked: &HashSet<&Id>,
) -> (HashMap<Id, Row>, Vec<(Id, Row)>) {
    let (mut first, mut surplus) =
        (HashMap::with_capacity_and_hasher(asked.len(), RandomState::default()), Vec::new());
    for (id, row) in rows {
        if asked.contains(&id) && !first.contains_key(&id) {
            first.insert(id, row);
        } else {
            surplus.push((id, row));
        }
    }
    (first, surplus)
}

impl<Row> Source<Row> {
    fn needs_body(&self, read: Option<&Read>) -> bool {
        match self {
            Self::Known(_) => false,
            Self::Read(place) => read.is_some_and(|read| read.is_loading(*place)),
            Self::Uncached => true,
        }
    }
}
