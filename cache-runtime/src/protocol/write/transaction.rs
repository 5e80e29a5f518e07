//! Several writes with one commit. They become one writer, which marks each key once.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::{Ending, Write};
use crate::base::random::RandomState;
use crate::format::raw_key::RawKey;
use crate::protocol::engine::Engine;
use crate::protocol::eviction::Target;

/// One write for each cache that is used inside. To drop it unfinished is to cancel them.
#[derive(Default)]
pub(crate) struct Transaction(Mutex<Vec<Combined>>);

struct Combined {
    write: Write,
    marked: HashSet<RawKey, RandomState>,
    ending: Ending,
}

impl Transaction {
    pub(super) fn has_marked(&self, engine: &Engine, key: &RawKey) -> bool {
        let is_its = |combined: &Combined| std::ptr::eq(combined.write.engine(), engine);
        self.0.lock().iter().any(|combined| is_its(combined) && combined.marked.contains(key))
    }

    /// Takes over a write whose body has returned.
    pub(super) fn absorb(&self, Write { marks, mut unfinished }: Write, ending: Ending) {
        self.with(&unfinished.engine.clone(), |combined| {
            combined.ending = combined.ending.max(ending);
            combined.marked.extend(marks.marked().cloned());
            let own = &mut combined.write.unfinished;
            own.targets.append(&mut unfinished.targets);
            own.error = unfinished.error.take().or(own.error.take());
            own.unconfirmed.extend(marks.unconfirmed());
            combined.write.marks.absorb(marks);
        });
    }

    /// These are evicted when the transaction ends.
    pub(super) fn add_unmarked(&self, engine: &Arc<Engine>, targets: Vec<Target>) {
        self.with(engine, |Combined { write, .. }| {
            for target in targets {
                write.marks.add(target.clone(), None);
                write.unfinished.targets.push(target);
            }
        });
    }

    /// What the store does not confirm is logged and queued.
    pub(crate) async fn finish(&self, ending: Ending) {
        let finish = |combined: Combined| {
            combined.write.finish(ending.max(combined.ending), Vec::new(), None)
        };
        let writes = std::mem::take(&mut *self.0.lock());
        join_all(writes.into_iter().map(finish)).await;
    }

    fn with(&self, engine: &Arc<Engine>, change: impl FnOnce(&mut Combined)) {
        let mut all = self.0.lock();
        if let Some(combined) =
            all.iter_mut().find(|it| Arc::ptr_eq(&it.write.unfinished.engine, engine))
        {
            return change(combined);
        }
        let write = Write::new(engine.clone(), None);
        change(all.push_mut(Combined {
            write,
            marked: HashSet::default(),
            ending: Ending::Committed,
        }));
    }
}
