//! One call of a `#[cached(each(..))]` function: an entry per id, and one body for all that miss.

use std::hash::Hash;
use std::pin::{Pin, pin};

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use futures_util::future::BoxFuture;

use super::start::Miss;
use super::storing::{Storing, restore};
use super::{Cached, Shareable, Target};
use crate::base::time::Instant;
use crate::format::key::{Key, Member};
use crate::protocol::context::Context;
use crate::protocol::read::{Found, Load, Progress, Read};

pub struct Batch<'a, Id, Row> {
    storing: &'a Storing<Option<Row>>,
    tag_parts: &'a [Key],
    /// Each distinct id, in the order asked. Its index here is that of its request.
    ids: Vec<(Id, Supply<Row>)>,
    /// The part of the read that the next run of the body is for.
    load: Option<Box<Load>>,
    /// For the ids without a local copy, if there are any.
    read: Option<Box<Read>>,
    /// Rows that no entry can hold: a second one for an id, or one whose id was not asked for.
    surplus: Vec<(Id, Option<Row>)>,
}

enum Supply<Row> {
    Known(Option<Row>),
    Read,
    /// The next run of the body.
    Body,
}

impl<Row> Cached<'_, Option<Row>>
where
    Option<Row>: Shareable,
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
            tag_parts: self.tag_parts,
            ids: Vec::with_capacity(seen.len()),
            load: None,
            read: None,
            surplus: Vec::new(),
        };

        let (context, mut tags) = (Context::current(), Vec::new());
        let (engine, began) = (self.engine(&context), Instant::now());
        for (id, _) in asked.into_iter().zip(is_first).filter(|(_, is_first)| *is_first) {
            let supply = engine.map_or(Supply::Body, |engine| {
                let mut key = Key::default();
                tags.clear();
                let member = describe(&id, &mut key, &mut tags);
                let target = Target { key: &key, tags: &tags, member };
                let mut hit = None;
                let tried = self.cacheable_key(&context, &target).and_then(|key| {
                    // The read will look for every copy after the renewal, so once is enough.
                    if batch.read.as_ref().is_some_and(|read| read.has_lapsed_copy) {
                        return Err(Miss::Read);
                    }
                    self.try_copy(&context, engine, key, &target, began, &mut hit)
                });
                let Err(miss) = tried else {
                    return Supply::Known(hit.flatten());
                };
                let (scope, index) = ((&context, engine, began), batch.ids.len());
                let is_read = self.request(&mut batch.read, scope, &target, index, miss);
                if is_read { Supply::Read } else { Supply::Body }
            });
            batch.ids.push((id, supply));
        }
        batch
    }
}

impl<Id: Clone + Eq + Hash, Row> Batch<'_, Id, Row>
where
    Option<Row>: Shareable,
{
    /// The ids for the next run of the body, or `None` once all have their rows.
    pub async fn missing(&mut self) -> Option<Vec<Id>> {
        self.advance().await;
        self.wanted()
    }

    /// The ids for a body that can run only once. If it has to run, it cannot take over later from
    /// a leader that fails, so it also gets the ids that others are loading.
    pub async fn missing_at_once(&mut self) -> Option<Vec<Id>> {
        self.missing().await?;
        for (_, supply) in self.ids.iter_mut().filter(|(_, supply)| matches!(supply, Supply::Read))
        {
            *supply = Supply::Body;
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
        let mut load = self.load.take();
        // One expression, so that no variable holds the error across the next await: it may not be `Send`.
        let stored = match match &mut load {
            Some(load) => load.run(body).await,
            None => body.await,
        } {
            Ok(rows) => self.fill(load, rows),
            Err(error) => {
                // An inline refresh that fails gives the old rows.
                self.take_found(load.and_then(Load::fail).unwrap_or_default());
                return self.wanted().map_or(Ok(()), |_| Err(error));
            }
        };
        if let Some(stored) = stored {
            stored.await;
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
            let refresh = self.advance().await;
            let may_be_done = refresh.is_none();
            if let Some(refresh) = refresh {
                let mut ids: Vec<_> =
                    refresh.indices().map(|index| (index, self.ids[index].0.clone())).collect();
                ids.sort_unstable_by_key(|(index, _)| *index);
                let (storing, rows) =
                    (*self.storing, body(ids.iter().map(|(_, id)| id.clone()).collect()));
                let parts = self.tag_parts.to_vec();
                refresh.spawn(async move {
                    let rows = rows.await.ok()?;
                    let (mut rows, surplus) =
                        sort_rows(rows, &ids.iter().map(|(_, id)| id).collect());
                    let ids = HashMap::from_iter(ids);
                    surplus.is_empty().then_some(move |index, engine: &_, counters: &_| {
                        let row = ids.get(&index).and_then(|id| rows.remove(id));
                        storing.prepare(&row, &parts, engine, counters)
                    })
                });
            }
            match self.wanted() {
                Some(ids) => self.load(pin!(body(ids))).await?,
                None if may_be_done => return Ok(()),
                None => {}
            }
        }
    }

    /// Each distinct id with its row, in the order asked, and then any surplus.
    pub fn rows(self) -> impl Iterator<Item = (Id, Option<Row>)> {
        let asked = self.ids.into_iter().map(|(id, supply)| match supply {
            Supply::Known(row) => (id, row),
            Supply::Read | Supply::Body => (id, None),
        });
        asked.chain(self.surplus)
    }

    /// Returns the ids to refresh in the background, if there are any.
    async fn advance(&mut self) -> Option<Box<Load>> {
        let Progress { found, load, refresh } = self.read.as_mut()?.advance().await;
        self.take_found(found);
        for index in load.iter().flat_map(|load| load.indices()) {
            self.ids[index].1 = Supply::Body;
        }
        self.load = load;
        refresh
    }

    fn take_found(&mut self, found: Found) {
        for (index, row) in found {
            self.ids[index].1 = restore(row).map_or(Supply::Body, Supply::Known);
        }
    }

    fn wanted(&self) -> Option<Vec<Id>> {
        let wanted = self.ids.iter().filter(|(_, supply)| matches!(supply, Supply::Body));
        Some(wanted.map(|(id, _)| id.clone()).collect::<Vec<_>>()).filter(|ids| !ids.is_empty())
    }

    /// Gives each wanted id its row, or none, and begins to store them. A surplus shows that the rows
    /// do not map to the ids, so then nothing is stored and the caller gets them all.
    fn fill(
        &mut self,
        load: Option<Box<Load>>,
        rows: impl IntoIterator<Item = (Id, Row)>,
    ) -> Option<BoxFuture<'static, ()>> {
        let (mut rows, surplus) = sort_rows(rows, &self.ids.iter().map(|(id, _)| id).collect());
        for (id, supply) in self.ids.iter_mut().filter(|(_, supply)| matches!(supply, Supply::Body))
        {
            let row = rows.remove(id);
            self.storing.report_tags(&row, self.tag_parts);
            *supply = Supply::Known(row);
        }
        if !surplus.is_empty() {
            for (id, row) in surplus {
                let row = Some(row);
                self.storing.report_tags(&row, self.tag_parts);
                self.surplus.push((id, row));
            }
            load?.discard();
            return None;
        }
        Some(load?.fill(&mut |index: usize, engine: &_, counters: &_| {
            let row = if let Supply::Known(row) = &self.ids[index].1 { row } else { &None };
            self.storing.prepare(row, self.tag_parts, engine, counters)
        }))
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
