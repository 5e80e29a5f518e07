//! Takes the collection that a batch returns apart into rows, and puts it together again.

use futures_util::TryFutureExt;

use super::stored::Stored;

/// How the collection `C` holds rows.
pub struct Rows<C, Id, Row, S = fn(C) -> Vec<(Id, Row)>> {
    split: S,
    join: fn(Vec<(Id, Row)>) -> C,
}

impl<C> Stored<C> {
    pub fn map<Id, Row>(&self) -> Rows<C, Id, Row>
    where
        C: RowsById<Id, Row>,
    {
        Rows { split: C::split, join: C::join }
    }

    pub fn list<Id, Row>(
        &self,
        by: fn(&Row) -> Id,
    ) -> Rows<C, Id, Row, impl Split<C, Id, Row> + use<C, Id, Row>>
    where
        C: IntoIterator<Item = Row> + FromIterator<Row>,
    {
        Rows {
            split: move |rows: C| rows.into_iter().map(|row| (by(&row), row)).collect(),
            join: |rows| rows.into_iter().map(|(_, row)| row).collect(),
        }
    }
}

impl<C, Id, Row, S: Split<C, Id, Row>> Rows<C, Id, Row, S> {
    pub fn stored(&self) -> Stored<Option<Row>> {
        Stored::new()
    }

    pub fn adapt<E, F: Future<Output = Result<C, E>>>(
        &self,
        body: F,
    ) -> impl Future<Output = Result<Vec<(Id, Row)>, E>> + use<C, Id, Row, S, E, F> {
        body.map_ok(self.split)
    }

    pub fn assemble(&self, rows: impl Iterator<Item = (Id, Option<Row>)>) -> C {
        // Collected straight from a filter, a map could not reserve and would rehash as it grows.
        let mut present = Vec::with_capacity(rows.size_hint().0);
        present.extend(rows.filter_map(|(id, row)| Some((id, row?))));
        (self.join)(present)
    }
}

pub trait Split<C, Id, Row>: Fn(C) -> Vec<(Id, Row)> + Copy {}

impl<C, Id, Row, F: Fn(C) -> Vec<(Id, Row)> + Copy> Split<C, Id, Row> for F {}

#[diagnostic::on_unimplemented(
    message = "a batch returns a map from id to row, and `{Self}` is not one",
    label = "for a list, say where a row has its id: `each(id in ids, by = |row| row.id)`"
)]
pub trait RowsById<Id, Row> {
    fn split(self) -> Vec<(Id, Row)>;
    fn join(rows: Vec<(Id, Row)>) -> Self;
}

#[diagnostic::do_not_recommend]
impl<C, Id, Row> RowsById<Id, Row> for C
where
    C: IntoIterator<Item = (Id, Row)> + FromIterator<(Id, Row)>,
{
    fn split(self) -> Vec<(Id, Row)> {
        self.into_iter().collect()
    }

    fn join(rows: Vec<(Id, Row)>) -> Self {
        Self::from_iter(rows)
    }
}
