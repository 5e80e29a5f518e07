//! What a store that several processes share offers them: the record, and messages.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::mpsc::UnboundedReceiver;

use super::{StoreError, Trust};
use crate::base::time::StoreTime;
use crate::format::generations::ServerId;
use crate::format::notice::ProcessId;
use crate::format::record::{LeaseId, Record};
use crate::format::stamp::Stamp;

pub(crate) trait Bus: Send + Sync {
    fn process(&self) -> ProcessId;

    fn trust(&self) -> &Trust;

    /// Only the first caller gets them.
    fn signals(&self) -> Option<UnboundedReceiver<Signal>>;

    /// Atomic, and not held up by steps that are queued.
    fn update_record(&self, update: RecordUpdate)
    -> BoxFuture<'_, Result<RecordReply, StoreError>>;

    /// Sends a message to one process. It may be lost.
    fn send(&self, to: ProcessId, message: Vec<u8>);

    /// Notices have gone missing, so the subscription may be dead.
    fn check_subscription(&self);

    /// Each primary, or `None` for one that does not answer. That one then gets no steps.
    ///
    /// A server that will not say who it is can still confirm an id from `known`. Failing that it is
    /// given one, which is the same for all processes that pass the same `seed`.
    fn identify<'a>(
        &'a self,
        known: &'a [ServerId],
        seed: u64,
    ) -> BoxFuture<'a, Result<Vec<Option<Server>>, StoreError>>;
}

pub(crate) enum Signal {
    Subscribed,
    Unsubscribed,
    Message(Vec<u8>),
}

/// The parts are applied in this order.
pub(crate) struct RecordUpdate {
    /// For a record that is missing or reborn.
    pub(crate) new_id: Stamp,
    /// For a record that is missing.
    pub(crate) new_generations: Vec<u8>,
    pub(crate) swap: Option<GenerationsSwap>,
    /// Has the lease last at least so long from now. Zero ends it.
    pub(crate) lease: Option<(LeaseId, Duration)>,
    /// The body of a notice. An empty one takes a number and is not published, so every process
    /// finds a gap at its next renewal.
    pub(crate) notice: Option<Vec<u8>>,
}

/// Does nothing unless the generations are as expected.
pub(crate) struct GenerationsSwap {
    pub(crate) expected: Vec<u8>,
    pub(crate) new: Vec<u8>,
    /// The record may be an old one, so it gets a new id and birth time, and lists nobody.
    pub(crate) is_rebirth: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RecordReply {
    /// As the update has left it. It lists the leases only after a notice.
    pub(crate) record: Record,
    /// On the clock of the record's server.
    pub(crate) now: StoreTime,
    /// How many connections of that server got the notice.
    pub(crate) listeners: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Server {
    pub(crate) id: ServerId,
    /// Whether its data came to it as a replica, and not from a snapshot. `None` if it will not say.
    pub(crate) was_promoted: Option<bool>,
    /// Only some nodes of a cluster do not.
    pub(crate) has_record: bool,
}
