//! Callers' steps, cut and merged into round trips of a good size.

use tokio::sync::oneshot;

use super::exchange::{Exchange, Health};
use crate::store::{Action, Op, Outcome};

/// A round trip stops growing at these sizes, so that no script stalls Redis.
const MOST_STEPS: usize = 256;
const MOST_BYTES: usize = 512 << 10;

type Asker = oneshot::Sender<Vec<Outcome>>;

pub(super) struct Request {
    pub(super) ops: Vec<Op>,
    pub(super) asker: Option<Asker>,
}

#[derive(Default)]
pub(super) struct Batch {
    ops: Vec<Op>,
    bytes: usize,
    /// Who asked for how many of the steps, in order.
    askers: Vec<(Option<Asker>, usize)>,
}

pub(super) fn fits_one_trip(ops: &[Op]) -> bool {
    ops.len() == 1
        || (ops.len() <= MOST_STEPS && ops.iter().map(Op::payload_len).sum::<usize>() <= MOST_BYTES)
}

/// Calls `send` with pieces that each fit a round trip.
pub(super) fn split(ops: Vec<Op>, mut send: impl FnMut(Vec<Op>)) {
    if fits_one_trip(&ops) {
        return send(ops);
    }
    let mut ops = ops.into_iter().peekable();
    while ops.peek().is_some() {
        let mut piece = Batch::default();
        while let Some(op) = ops.next_if(|_| !piece.is_full()) {
            piece.push(op);
        }
        send(piece.ops);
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

    pub(super) fn is_shared(&self) -> bool {
        self.askers.len() > 1
    }

    pub(super) fn is_full(&self) -> bool {
        self.ops.len() >= MOST_STEPS || self.bytes >= MOST_BYTES
    }

    pub(super) fn add(&mut self, Request { ops, asker }: Request) {
        // A cancelled caller's claim would outlive the release that its guard has sent.
        let claims = || ops.iter().any(|op| matches!(op.action, Action::Claim { .. }));
        if !(asker.as_ref().is_some_and(Asker::is_closed) && claims()) {
            self.askers.push((asker, ops.len()));
            for op in ops {
                self.push(op);
            }
        }
    }

    pub(super) async fn run(self, mut exchange: Exchange<'_>) -> Health {
        let (outcomes, health) = exchange.run(&self.ops).await;
        let mut outcomes = outcomes.into_iter();
        for (asker, steps) in self.askers {
            let outcomes = outcomes.by_ref().take(steps).collect();
            if let Some(asker) = asker {
                _ = asker.send(outcomes);
            }
        }
        health
    }

    fn push(&mut self, op: Op) {
        self.bytes += op.payload_len();
        self.ops.push(op);
    }
}
