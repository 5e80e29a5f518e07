//! What is to happen in one run, as plain data.

use super::schema::{Id, Millis, Template, Writer};
use crate::format::raw_key::RawKey;

#[derive(Clone, Debug)]
pub(super) struct Scenario {
    /// Decides the delays on the links, and the caches' tokens and jitter.
    pub(super) seed: u64,
    /// One for each host. A host runs one process at a time.
    pub(super) networks: Vec<Network>,
    /// In the order of their times.
    pub(super) events: Vec<(Millis, Event)>,
    pub(super) defect: Option<Defect>,
    /// The share of hits that run the body too.
    pub(super) verify: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Network {
    /// The longest that a message takes, one way.
    pub(super) latency: Millis,
    /// Whether Redis pushes changes to this host.
    pub(super) tracks: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Event {
    /// It runs in a task of its own.
    Call {
        host: usize,
        operation: Operation,
        interruption: Option<Interruption>,
    },
    Fault {
        host: usize,
        fault: Fault,
    },
    /// Redis drops these, as it does under `maxmemory`.
    DropKeys(Vec<RawKey>),
    /// The data that the next `Replace` goes back to.
    Snapshot,
    /// Redis restarts, or a replica takes over. Each host is without it for its own time.
    Replace {
        is_failover: bool,
        outages: Vec<Millis>,
    },
}

#[derive(Clone, Debug)]
pub(super) enum Operation {
    Read(Read, Handle),
    /// A read inside `refresh(..)`.
    Refresh(Read),
    Write(Write, Handle),
    Transaction(Transaction),
    /// Rebuilds the Bloom filter, from a query that takes so long.
    Rebuild(Millis),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Handle {
    Pool,
    Connection,
}

#[derive(Clone, Debug)]
pub(super) struct Read {
    pub(super) template: Template,
    /// Several use the batch form.
    pub(super) ids: Vec<Id>,
    /// What its body does, if that runs.
    pub(super) response: Response,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Write {
    pub(super) writer: Writer,
    pub(super) id: Id,
    pub(super) statement: Statement,
}

/// Writes and reads through one connection, between `BEGIN` and `commit`.
#[derive(Clone, Debug)]
pub(super) struct Transaction {
    /// Whether it is inside `transaction(..)`.
    pub(super) is_wrapped: bool,
    /// Each with how long the caller waits before it drops the write and goes on.
    pub(super) writes: Vec<(Write, Option<Millis>)>,
    pub(super) reads: Vec<Read>,
    /// How long it stays open after those.
    pub(super) idles: Millis,
    pub(super) commit: Statement,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Statement {
    /// The database commits then, whatever has become of the caller. `None` is a rollback.
    pub(super) commits_after: Option<Millis>,
    pub(super) response: Response,
}

/// What the caller of the database sees.
#[derive(Clone, Copy, Debug)]
pub(super) struct Response {
    pub(super) after: Millis,
    pub(super) kind: ResponseKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ResponseKind {
    Success,
    Error,
    Panic,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Interruption {
    Cancel {
        after: Millis,
    },
    /// The future is kept but not polled.
    Park {
        after: Millis,
        lasts: Millis,
    },
    /// A read is parked while its task makes the same read again, as under `buffered`.
    ParkAndRepeat {
        after: Millis,
    },
}

#[derive(Clone, Debug)]
pub(super) enum Fault {
    /// Messages are held up, and then arrive in order.
    Stall { direction: Direction, lasts: Millis },
    /// Replies on their way are lost. Commands are lost too, or else still reach Redis, perhaps
    /// after those of the next connection.
    Disconnect { lasts: Millis, loses_commands: bool },
    /// Only the subscriber's connection is lost.
    Unsubscribe { lasts: Millis },
    /// Steps on one key fail, as when one node of a cluster is out of reach.
    Refuse { key: RawKey, lasts: Millis },
    /// The process is killed, and another starts.
    Crash,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Direction {
    ToRedis,
    /// On both connections.
    FromRedis,
    ToSubscriber,
}

/// A safeguard that is taken away, to show that the checks notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Defect {
    /// A value is stored whatever is at its key.
    NoFence,
    /// A write deletes its keys before and after its body, and leaves nothing there between.
    NoMark,
    /// A writer is not told that its mark was lost.
    NoSecondEviction,
    /// A writer is told of no lease, and so waits for no ack.
    NoAcks,
    /// A record that was lost is made anew as if it had always been empty.
    NoBirthTime,
    /// A server that has gone back to old data passes for the same one.
    NoIdentity,
    /// A load takes the version of a dependency although a write has left it meanwhile.
    NoOverlapCheck,
    /// A write leaves the version of its key alone.
    NoKeyVersions,
    /// A claim takes the lock from its holder.
    NoLock,
    /// A lock that is freed stays until it lapses.
    NoRelease,
    /// A lock never lapses.
    NoLockExpiry,
    NoFilterInserts,
    /// A read of one id gets the entry of the next.
    MixedKeys,
}

impl Response {
    pub(super) fn success(after: Millis) -> Self {
        Self { after, kind: ResponseKind::Success }
    }
}

impl Statement {
    /// It commits and succeeds at the same time.
    pub(super) fn success(after: Millis) -> Self {
        Self { commits_after: Some(after), response: Response::success(after) }
    }
}
