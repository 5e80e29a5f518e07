//! Each result is one that a body gave for those arguments, and that this caller may have.

use super::{Findings, Promise};
use crate::simulation::history::{History, ReadMode, ReadRecord};
use crate::simulation::schema::Row;

pub(super) fn check(history: &History, findings: &mut Findings) {
    for (index, read) in history.reads.iter().enumerate() {
        match &read.result {
            Some(Ok(rows)) => {
                for row in rows {
                    if let Err((promise, fault)) = check_row(history, (index, read), row) {
                        findings.add(promise, format!("{fault}: {row:?} in {read:?}"));
                    }
                }
            }
            Some(Err(failure)) if failure.read != Some(index) => {
                findings.add(Promise::CallsNeverFail, format!("another's error in {read:?}"));
            }
            _ => {}
        }
    }
}

fn check_row(
    history: &History,
    (index, read): (usize, &ReadRecord),
    row: &Row,
) -> Result<(), (Promise, &'static str)> {
    let load = history.loads.get(row.load).filter(|load| {
        load.template == read.template && load.rows.as_ref().is_some_and(|rows| rows.contains(row))
    });
    let Some(load) = load.filter(|_| read.ids.contains(&row.id)) else {
        return Err((Promise::HitEqualsLoad, "no body gave this value for these arguments"));
    };
    let (is_own, age) = (load.read == Some(index), read.span.from.since(load.span.to));
    if !is_own && !row.is_committed {
        Err((Promise::NoUncommittedRow, "another caller's uncommitted row"))
    } else if !is_own && read.mode == ReadMode::Transaction {
        Err((Promise::HitEqualsLoad, "a transaction does not see its own write"))
    } else if read.mode == ReadMode::Refresh && load.span.from < read.span.from {
        Err((Promise::HitEqualsLoad, "`refresh(..)` gave a value from before it"))
    } else if age > read.template.ttl() + history.round_trips(2) && !read.template.serves_expired()
    {
        Err((Promise::HitEqualsLoad, "the value has expired"))
    } else {
        Ok(())
    }
}
