//! The one path of every eviction: mark the keys, let the write commit, lift the marks.

mod marks;
mod transaction;

use std::sync::Arc;

pub(crate) use self::marks::{Marks, Put};
pub(crate) use self::transaction::Transaction;
pub use self::transaction::transaction;
use crate::bloom::Insert;
use crate::engine::Engine;
use crate::key::Member;
use crate::name::{self, Name};
use crate::{Bloom, Error, Key};

/// What a write invalidates. A key that cannot be rendered was never cached, so it is left out.
#[derive(Default)]
pub struct Targets {
    names: Vec<Name>,
    inserts: Vec<Insert>,
}

impl Targets {
    pub fn key(&mut self, key: &Key) {
        self.names.extend(key.spellings().map(Name::from));
    }

    pub fn tag(&mut self, tag: &Key) {
        self.names.extend(tag.spellings().map(|text| name::of_tag_text(&text)));
    }

    pub fn member(&mut self, filter: &Bloom, member: Option<Member>) {
        self.inserts.extend(member.map(|member| filter.insert_of(member)));
    }
}

/// A write without a body.
pub(crate) async fn apply(engine: Option<Arc<Engine>>, targets: Targets) -> Result<(), Error> {
    let Some(engine) = engine else { return Ok(()) };
    let finished = Marks::new(engine, targets).finish(None).await;
    finished.map_err(|fault| Error::Unconfirmed(fault.to_string()))
}
