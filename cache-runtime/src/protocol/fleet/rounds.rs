//! This process as a writer. The writes that come while one notice is on its way share the next,
//! and all wait for its acks.

use std::collections::VecDeque;

use tokio::sync::oneshot;

use super::LEASE;
use crate::base::time::Instant;
use crate::format::notice::{Ack, Names};
use crate::format::record::{LeaseId, Position};
use crate::store::{RecordReply, StoreError};

pub(super) type Writer = oneshot::Sender<Result<(), StoreError>>;

#[derive(Default)]
pub(super) struct Rounds {
    next: Option<(Names, Vec<Writer>)>,
    posting: Option<Posting>,
    /// They end in the order of posting. A write inside another waits only for its own notice, and
    /// relies on the outer one having been applied too.
    open: VecDeque<Round>,
}

struct Posting {
    writers: Vec<Writer>,
    /// Acks come on another connection, and can overtake the reply that lists the leases.
    early: Vec<Response>,
}

struct Round {
    writers: Vec<Writer>,
    posted: Result<Position, StoreError>,
    /// The leases whose holders have not answered, and when each ends.
    awaited: Vec<(LeaseId, Instant)>,
    /// Leases that the record does not list may last until then.
    not_before: Instant,
}

/// Why a lease need not be waited for.
#[derive(Clone, Copy)]
pub(super) enum Response {
    Acked(Ack),
    GivenUp(LeaseId),
}

impl Rounds {
    pub(super) fn add(&mut self, names: &Names, writer: Writer) {
        let (all, writers) = self.next.get_or_insert_default();
        all.append(names);
        writers.push(writer);
    }

    pub(super) fn has_next(&self) -> bool {
        self.next.is_some()
    }

    pub(super) fn begin_posting(&mut self) -> Option<Names> {
        let (names, writers) = self.next.take()?;
        self.posting = Some(Posting { writers, early: Vec::new() });
        Some(names)
    }

    pub(super) fn posted(&mut self, reply: &RecordReply, own: LeaseId, not_before: Instant) {
        let Some(Posting { writers, early }) = self.posting.take() else { return };
        let (now, record) = (Instant::now(), &reply.record);
        // No longer than a lease, even if the record's clock has been set back.
        let local_time = |time| now + reply.now.until(time).min(LEASE);
        let others = record.leases.iter().filter(|(id, _)| *id != own);
        let mut round = Round {
            writers,
            posted: Ok(record.position),
            awaited: others.map(|(id, end)| (*id, local_time(*end))).collect(),
            // The holders in a record that was lost still serve until their leases end.
            not_before: not_before.max(local_time(record.born.after(LEASE))),
        };
        for response in early {
            round.hear(response);
        }
        self.open.push_back(round);
    }

    /// No lease has been renewed since the outage began, unless only this process is cut off.
    /// The writers of the next round fail too, and are spared a timeout of their own.
    pub(super) fn failed(&mut self, error: StoreError, outage_began: Instant) {
        let posting = self.posting.take().into_iter().flat_map(|posting| posting.writers);
        let writers =
            posting.chain(self.next.take().into_iter().flat_map(|(_, next)| next)).collect();
        let (posted, not_before) = (Err(error), outage_began + LEASE);
        self.open.push_back(Round { writers, posted, awaited: Vec::new(), not_before });
    }

    pub(super) fn hear(&mut self, response: Response) {
        self.open.iter_mut().for_each(|round| round.hear(response));
        if let Some(posting) = &mut self.posting {
            posting.early.push(response);
        }
    }

    /// Lets the writers go whose rounds have ended. Returns when the next ends without acks.
    pub(super) fn finish(&mut self, now: Instant) -> Option<Instant> {
        while let Some(round) = self.open.pop_front_if(|round| round.end() <= now) {
            for writer in round.writers {
                _ = writer.send(round.posted.clone().map(drop));
            }
        }
        self.open.front().map(Round::end)
    }
}

impl Round {
    fn hear(&mut self, response: Response) {
        let lease = match (response, &self.posted) {
            (Response::GivenUp(lease), _) => lease,
            (Response::Acked(ack), Ok(own)) if ack.position.has_reached(*own) => ack.lease,
            _ => return,
        };
        self.awaited.retain(|(id, _)| *id != lease);
    }

    fn end(&self) -> Instant {
        self.awaited.iter().map(|(_, end)| *end).fold(self.not_before, Ord::max)
    }
}
