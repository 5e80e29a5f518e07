//! Callers' steps, cut and merged into round trips of a good size.

use std::sync::Arc;

use smallvec::SmallVec;
use tokio::sync::oneshot;

use super::burst::burst;
use super::exchange::{Exchange, Health};
use crate::base::time::Instant;
use crate::store::Lease;
use crate::store::{Action, Answer, Outcome, Reply, Step, Steps};

/// A round trip stops growing at these sizes, so that no script stalls Redis.
const MOST_STEPS: usize = 256;
const MOST_BYTES: usize = 512 << 10;

pub(super) struct Request {
    pub(super) ops: Steps,
    pub(super) asker: Asker,
}

/// Who gets the reply.
pub(super) enum Asker {
    Waiting(oneshot::Sender<Reply>),
    /// The caller has returned, and left this to deal with it.
    Gone(Box<dyn FnOnce(Reply) + Send>),
}

#[derive(Default)]
pub(super) struct Batch {
    ops: Vec<Step>,
    bytes: usize,
    /// Who asked for how many of the steps, in order.
    askers: Vec<(Asker, usize)>,
}

pub(super) fn weight(ops: &[Step]) -> usize {
    ops.iter().map(Step::weight).sum()
}

pub(super) fn fits_one_trip(ops: &[Step]) -> bool {
    ops.len() == 1 || (ops.len() <= MOST_STEPS && weight(ops) <= MOST_BYTES)
}

/// Calls `send` with pieces that each fit a round trip.
pub(super) fn split(ops: Steps, mut send: impl FnMut(Steps)) {
    if fits_one_trip(&ops) {
        return send(ops);
    }
    let mut ops = ops.into_iter().peekable();
    while ops.peek().is_some() {
        let mut piece = Batch::default();
        while let Some(op) = ops.next_if(|_| !piece.is_full()) {
            piece.push(op);
        }
        send(piece.ops.into());
    }
}

impl Batch {
    pub(super) fn with_room(requests: usize) -> Self {
        let room = requests.min(MOST_STEPS);
        Self { ops: Vec::with_capacity(room), bytes: 0, askers: Vec::with_capacity(room) }
    }

    pub(super) fn steps(&self) -> usize {
        self.ops.len()
    }

    /// Whether all of its callers have returned.
    pub(super) fn is_orphaned(&self) -> bool {
        self.askers.iter().all(|(asker, _)| matches!(asker, Asker::Gone(_)))
    }

    pub(super) fn is_full(&self) -> bool {
        self.ops.len() >= MOST_STEPS || self.bytes >= MOST_BYTES
    }

    pub(super) fn add(&mut self, Request { ops, asker }: Request) {
        // A cancelled caller's claim would outlive the release that its guard has sent.
        let claims = || ops.iter().any(|op| matches!(op.action, Action::Claim { .. }));
        if !(matches!(&asker, Asker::Waiting(asker) if asker.is_closed()) && claims()) {
            self.askers.push((asker, ops.len()));
            for op in ops {
                self.push(op);
            }
        }
    }

    pub(super) async fn run(mut self, mut exchange: Exchange<'_>) -> Health {
        let (tracks, listener) = (exchange.connection.tracks(), &exchange.shared.listener);
        let watch = |op: &mut Step| {
            op.track &= tracks;
            op.track.then(|| listener.watch(&op.key))
        };
        let watches: Vec<_> = self.ops.iter_mut().map(watch).collect();
        let sent = Instant::now();
        let (outcomes, health) = exchange.run(&self.ops, sent).await;
        let answers =
            outcomes.into_iter().zip(watches).map(|(outcome, watch)| Answer { outcome, watch });
        self.answer(answers, sent, exchange.lease);
        health
    }

    fn answer(self, mut answers: impl Iterator<Item = Answer>, sent: Instant, lease: &Arc<Lease>) {
        let mut deliveries = SmallVec::<[_; 1]>::with_capacity(self.askers.len());
        for (asker, steps) in self.askers {
            let mut reply = Reply::new(answers.by_ref().take(steps).collect(), sent);
            let needs_lease =
                |answer: &Answer| answer.watch.is_some() || answer.outcome == Outcome::Applied;
            reply.lease = reply.answers.iter().any(needs_lease).then(|| lease.clone());
            match asker {
                Asker::Waiting(asker) => deliveries.push((asker, reply)),
                Asker::Gone(then) => then(reply),
            }
        }
        let is_crowd = deliveries.len() > 1;
        let deliver = move || {
            for (asker, reply) in deliveries {
                _ = asker.send(reply);
            }
        };
        if is_crowd { burst(deliver) } else { deliver() }
    }

    fn push(&mut self, op: Step) {
        self.bytes += op.weight();
        self.ops.push(op);
    }
}
