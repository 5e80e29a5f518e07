//! One writer's marks. While a key is marked nothing can be stored there, so a crash between the
//! commit and the eviction leaves nothing stale.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Targets;
use crate::bloom::Insert;
use crate::context::Context;
use crate::engine::Engine;
use crate::entry::{Kind, Stamp};
use crate::name::{self, Name};
use crate::store::{Fault, MarkStep, Op, Outcome};
use crate::time::Instant;
use crate::upkeep::{Backlog, Debt, Held, Renewal, Renewals};

/// A hung write keeps its keys uncached for no longer than this, plus `lock_ttl`.
const RENEWAL_LIMIT: Duration = Duration::from_mins(1);

/// A value to leave in place of one of the marks.
pub(crate) struct Put {
    pub(crate) key: Name,
    pub(crate) step: MarkStep,
    pub(crate) tag_extensions: Vec<Op>,
}

/// When marks go. The write returns after the window either way.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lift {
    /// So that no entry is refilled from a copy of another that the write evicts.
    AfterWindow,
    /// The write evicts nothing else, so its readers need not wait.
    AtOnce,
}

/// Dropped unfinished, it hands its keys to the backlog, since the commit may be still to come.
pub(crate) struct Marks {
    pub(crate) engine: Arc<Engine>,
    writer: Stamp,
    /// The keys still to be evicted, with a renewal for each that is known to be marked.
    keys: BTreeMap<Name, Option<Renewal>>,
    inserts: Vec<Insert>,
    last_confirmed: Option<Instant>,
    /// Whether the commit may come after the write has returned.
    pub(crate) lingers: bool,
    fault: Option<Fault>,
}

impl Marks {
    pub(crate) fn new(engine: Arc<Engine>, targets: Targets) -> Self {
        let mut marks = Self {
            engine,
            writer: Stamp::new(Kind::Mark),
            keys: BTreeMap::new(),
            inserts: Vec::new(),
            last_confirmed: None,
            lingers: false,
            fault: None,
        };
        marks.add(targets);
        marks
    }

    pub(crate) fn add(&mut self, targets: Targets) {
        for name in targets.names {
            self.keys.entry(name).or_default();
        }
        self.inserts.extend(targets.inserts);
    }

    /// Marks the keys. Bloom members go in now too, so that a crash after the commit hides no row.
    pub(crate) async fn place(&mut self) {
        let inserts = Insert::ops(&self.inserts);
        self.place_with(inserts).await;
    }

    /// The context for the body, in which reading a marked key does not wait for the mark.
    pub(crate) fn context(&self) -> Context {
        Context::changed(|context| context.add_busy(self.keys.keys().cloned().collect()))
    }

    /// The body has succeeded. Inside a transaction the marks stay until that ends.
    pub(crate) async fn finish(mut self, put: Option<Put>) -> Result<(), Fault> {
        let Some(transaction) = Context::with(|context| context.transaction.clone()) else {
            let is_lone = !Context::with(Context::is_nested) && self.has_one_entry();
            return self.lift(put, if is_lone { Lift::AtOnce } else { Lift::AfterWindow }).await;
        };
        self.lingers = false;
        self.fault = None;
        self.place().await;
        let placed = self.fault.clone().map_or(Ok(()), Err);
        transaction.hold(self);
        placed
    }

    pub(super) async fn lift(mut self, put: Option<Put>, lift: Lift) -> Result<(), Fault> {
        // Only a mark that stood throughout the body proves that no other write came between.
        let mut put =
            put.filter(|put| !self.lingers && matches!(self.keys.get(&put.key), Some(Some(_))));
        let mut inserts = Insert::ops(&self.inserts);
        self.fault = None;
        // A mark that did not survive is placed once more, now that the commit is behind it.
        for is_repeat in [false, true] {
            self.place_with(Vec::new()).await;
            if lift == Lift::AfterWindow {
                self.wait_out_window().await;
            }
            self.leave(put.take(), std::mem::take(&mut inserts), is_repeat).await;
            if self.keys.is_empty() || self.fault.is_some() {
                break;
            }
        }
        if self.fault.is_none() && !self.lingers {
            self.inserts.clear();
        }
        self.hand_over(if self.lingers { self.engine.settings.lock_ttl } else { Duration::ZERO });
        self.wait_out_window().await;
        self.fault.take().map_or(Ok(()), Err)
    }

    fn has_one_entry(&self) -> bool {
        self.keys.len() == 1 && !self.keys.keys().any(|name| name::is_any_tag(name))
    }

    async fn wait_out_window(&self) {
        if let Some(confirmed) = self.last_confirmed {
            self.engine.store.wait_out_window(confirmed).await;
        }
    }

    async fn place_with(&mut self, others: Vec<Op>) {
        let engine = &self.engine;
        let unmarked = self.keys.iter().filter(|(_, renewal)| renewal.is_none());
        let join = |(key, _)| Op::mark(key, self.writer, MarkStep::Join(engine.settings.lock_ttl));
        let reply = engine.store.run(unmarked.map(join).chain(others).collect()).await;
        self.fault = reply.fault().or(self.fault.take());
        let sent = reply.sent;
        let unmarked = self.keys.iter_mut().filter(|(_, renewal)| renewal.is_none());
        for ((key, renewal), outcome) in unmarked.zip(reply.outcomes()) {
            if outcome == Outcome::Applied {
                *renewal = Some(Renewals::start(
                    engine,
                    key,
                    Held::Mark { writer: self.writer },
                    sent,
                    RENEWAL_LIMIT,
                ));
                self.last_confirmed = Some(Instant::now());
            }
            engine.flights.depose(key);
        }
    }

    async fn leave(&mut self, mut put: Option<Put>, others: Vec<Op>, is_repeat: bool) {
        let extensions = put.as_mut().map(|put| std::mem::take(&mut put.tag_extensions));
        let (marked, writer) = (self.stop_renewing(), self.writer);
        if put.is_some() {
            // A put may arrive late, and must not take a mark placed since for one that stood.
            self.writer = Stamp::new(Kind::Mark);
        }
        let leave = |key: &Name| {
            let step = match put.take_if(|put| put.key == *key) {
                Some(put) => put.step,
                None if self.lingers => MarkStep::Renew(self.engine.settings.lock_ttl),
                None => MarkStep::Leave,
            };
            Op::mark(key, writer, step)
        };
        let ops = marked
            .iter()
            .map(leave)
            .chain(others)
            .chain(extensions.into_iter().flatten())
            .collect();
        let reply = self.engine.store.run(ops).await;
        self.fault = reply.fault().or(self.fault.take());
        for (key, outcome) in marked.iter().zip(reply.outcomes()) {
            if outcome == Outcome::Applied || (is_repeat && outcome == Outcome::Rejected) {
                self.keys.remove(key);
            }
        }
    }

    /// Returns the keys that were marked.
    fn stop_renewing(&mut self) -> Vec<Name> {
        let stop = |(key, renewal): (&Name, &mut Option<Renewal>)| {
            self.engine.renewals.stop(renewal.take()?);
            Some(key.clone())
        };
        self.keys.iter_mut().filter_map(stop).collect()
    }

    fn hand_over(&mut self, commit_within: Duration) {
        if self.keys.is_empty() && self.inserts.is_empty() {
            return;
        }
        self.stop_renewing();
        let debt = Debt { writer: self.writer, settles: Instant::now() + commit_within };
        let keys: Vec<_> = std::mem::take(&mut self.keys).into_keys().collect();
        Backlog::owe(
            &self.engine,
            debt,
            &keys,
            std::mem::take(&mut self.inserts),
            self.fault.as_ref(),
        );
    }
}

impl Drop for Marks {
    fn drop(&mut self) {
        self.hand_over(self.engine.settings.lock_ttl);
    }
}
