//! One write, from before its body until its keys are evicted.
//!
//! | how it ends | its marks | evicted again later |
//! |---|---|---|
//! | Dropped, or [`Ending::Open`] | held for `lock_ttl` | yes |
//! | [`Ending::Failed`] | released | yes |
//! | [`Ending::Committed`] | released | no |

mod transaction;

use std::sync::Arc;

pub(crate) use self::transaction::Transaction;
use super::engine::Engine;
use super::eviction::{FilterUpdate, Marks, Put, Target};
use crate::base::time::Instant;
use crate::format::raw_key::RawKey;
use crate::store::StoreError;

/// What is known of the commit. Of several endings, the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ending {
    Committed,
    /// The body returned an error, though its commit may have landed or may still land.
    Failed,
    /// The commit is likely to be still to come.
    Open,
}

pub(crate) struct Write {
    marks: Marks,
    unfinished: Unfinished,
}

/// What must still happen if the write is dropped.
struct Unfinished {
    engine: Arc<Engine>,
    transaction: Option<Arc<Transaction>>,
    targets: Vec<Target>,
    /// Those of the targets that the store has not confirmed.
    unconfirmed: Vec<Target>,
    /// Why not, if the store has been asked.
    error: Option<StoreError>,
    /// The filters whose new members only the body's result will name.
    blind_filters: Vec<&'static str>,
}

impl Write {
    /// Marks the targets ahead of a body.
    pub(crate) async fn begin(
        engine: Arc<Engine>,
        transaction: Option<Arc<Transaction>>,
        targets: Vec<Target>,
        blind_filters: Vec<&'static str>,
    ) -> Self {
        let mut write = Self::new(engine, transaction);
        let targets = write.add_marks(targets);
        // The write goes on either way. Its end tries again, and queues what is still unconfirmed.
        let unfinished = &mut write.unfinished;
        unfinished.error = write.marks.place_before_commit().await.err();
        (unfinished.targets, unfinished.blind_filters) = (targets, blind_filters);
        unfinished.unconfirmed = write.marks.unconfirmed();
        write
    }

    /// A write that has marked nothing, as for an eviction that follows its commit.
    pub(crate) fn new(engine: Arc<Engine>, transaction: Option<Arc<Transaction>>) -> Self {
        let marks = Marks::new(&engine.marker);
        let (targets, unconfirmed, error, blind_filters) = Default::default();
        Self {
            marks,
            unfinished: Unfinished {
                engine,
                transaction,
                targets,
                unconfirmed,
                error,
                blind_filters,
            },
        }
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.unfinished.engine
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &RawKey> {
        self.unfinished.targets.iter().filter_map(Target::key)
    }

    /// Lets the write end in [`fail_unawaited`](Self::fail_unawaited). A transaction waits at its end.
    pub(crate) async fn await_acks(&self) {
        if self.unfinished.transaction.is_none() {
            self.marks.await_acks().await;
        }
    }

    /// The body has returned. `late` are the targets that only its result names. What the store does
    /// not confirm is queued.
    pub(crate) async fn finish(
        mut self,
        ending: Ending,
        late: Vec<Target>,
        put: Option<Put>,
    ) -> Result<(), StoreError> {
        // Only a mark that stood throughout the body proves that no other write came between.
        let put = put.filter(|put| self.marks.marked().any(|key| *key == put.key));
        let late = self.add_marks(late);
        self.unfinished.blind_filters.clear();
        self.unfinished.unconfirmed.extend_from_slice(&late);
        self.unfinished.targets.extend(late);

        if let Some(transaction) = self.unfinished.transaction.clone() {
            let placed = self.marks.place_before_commit().await;
            self.unfinished.error = placed.clone().err();
            transaction.absorb(self, ending);
            return placed;
        }

        self.marks.place().await;
        let hold_until = self.hold_if_open(ending);
        let Self { marks, mut unfinished } = self;
        unfinished.unconfirmed = marks.unconfirmed();
        let released = marks.release(put).await;
        (unfinished.unconfirmed, unfinished.error) = (released.unconfirmed, released.error.clone());
        let repeats = ending != Ending::Committed || released.is_partial;
        unfinished.enqueue(hold_until, repeats);
        released.error.map_or(Ok(()), Err)
    }

    /// Ends the write after an error that cannot be held across an await.
    pub(crate) fn fail_unawaited(mut self, ending: Ending) {
        self.unfinished.blind_filters.clear();
        if let Some(transaction) = self.unfinished.transaction.clone() {
            return transaction.absorb(self, ending);
        }
        let hold_until = self.hold_if_open(ending);
        self.marks.release_unawaited();
        self.unfinished.enqueue(hold_until, true);
    }

    fn hold_if_open(&mut self, ending: Ending) -> Option<Instant> {
        let until = Instant::now() + self.unfinished.engine.settings.lock_ttl;
        (ending == Ending::Open).then(|| {
            self.marks.hold_until(until);
            until
        })
    }

    /// Returns the distinct targets. Those that are marked already get no second mark.
    fn add_marks(&mut self, mut targets: Vec<Target>) -> Vec<Target> {
        targets.sort_unstable();
        targets.dedup();
        let Unfinished { transaction, targets: earlier, .. } = &self.unfinished;
        let is_marked = |target: &Target| {
            earlier.binary_search(target).is_ok()
                || transaction
                    .as_ref()
                    .zip(target.key())
                    .is_some_and(|(it, key)| it.has_marked(self.engine(), key))
        };
        let unmarked: Vec<_> =
            targets.iter().filter(|target| !is_marked(target)).cloned().collect();
        for target in unmarked {
            self.marks.add(target, None);
        }
        targets
    }
}

impl Unfinished {
    fn enqueue(&mut self, hold_until: Option<Instant>, repeats: bool) {
        self.engine.retry_queue.add(
            &std::mem::take(&mut self.unconfirmed),
            hold_until,
            self.error.as_ref(),
        );
        let targets = std::mem::take(&mut self.targets);
        if repeats && !targets.is_empty() {
            self.engine.repeats.add(targets);
        }
    }
}

/// The write was cancelled or has panicked. Its marks, when dropped, hold themselves.
impl Drop for Unfinished {
    fn drop(&mut self) {
        // The body may have inserted a row whose id nobody will learn, and the filter would hide it.
        let doubts = self
            .blind_filters
            .iter()
            .map(|filter| FilterUpdate { filter: (*filter).into(), member: None });
        let doubts: Vec<_> = doubts.map(Target::Filter).collect();
        self.targets.extend_from_slice(&doubts);
        self.unconfirmed.extend(doubts);
        if self.targets.is_empty() {
            return;
        }
        // The transaction may go on, and commit this write's statement long after the hold has ended.
        if let Some(transaction) = self.transaction.take() {
            transaction.add_unmarked(&self.engine, self.targets.clone());
        }
        self.enqueue(Some(Instant::now() + self.engine.settings.lock_ttl), true);
    }
}
