//! The callers' end of a connection. Their steps go through the [`Queue`], which merges them.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};

use super::batch::{Asker, Request};
use super::pump::Pump;
use super::queue::Queue;
use crate::store::Lease;
use crate::store::{Reply, Steps};

/// Dropping it closes the connection once the queue is empty.
pub(super) struct Link {
    /// Callers bound this queue: each awaits its reply, or sends once after it has had one.
    requests: mpsc::UnboundedSender<Request>,
    line: Arc<Line>,
    /// Runs the queue of a lane. Only the lane's own runtime is given its link.
    pump: Option<Arc<Pump>>,
    /// Only a server that tracks is known to have the scripts, and to run commands in order.
    tracks: bool,
    /// Whether steps whose callers have returned may still be in the queue.
    has_orphans: AtomicBool,
}

/// What both ends of a link share.
pub(super) struct Line {
    pub(super) lease: Arc<Lease>,
    /// The callers that have asked, and not yet taken their replies.
    pub(super) waiting: AtomicUsize,
}

/// Counts its caller as waiting, until it is handed in or dropped.
struct Ticket(Option<Arc<Link>>);

/// A link whose callers need not await their replies.
pub(super) struct Express(Arc<Link>);

impl Link {
    pub(super) fn new() -> (Self, Queue) {
        let (requests, queued) = mpsc::unbounded_channel();
        let line = Arc::new(Line { lease: Arc::new(Lease::new()), waiting: 0.into() });
        let queue = Queue::new(queued, line.clone());
        (Self { requests, line, pump: None, tracks: false, has_orphans: false.into() }, queue)
    }

    pub(super) fn into_lane(self, pump: Arc<Pump>, tracks: bool) -> Self {
        Self { pump: Some(pump), tracks, ..self }
    }

    pub(super) fn lease(&self) -> &Arc<Lease> {
        &self.line.lease
    }

    pub(super) fn is_closed(&self) -> bool {
        self.requests.is_closed()
    }

    /// Sends steps that fit one round trip.
    pub(super) fn ask(self: Arc<Self>, ops: Steps) -> impl Future<Output = Reply> {
        let (steps, (asker, reply)) = (ops.len(), oneshot::channel());
        let is_alone = self.line.waiting.fetch_add(1, SeqCst) == 0;
        self.submit(Request { ops, asker: Asker::Waiting(asker) }, is_alone);
        let ticket = Ticket(Some(self));
        reply.map(move |reply| {
            ticket.hand_in();
            reply.unwrap_or_else(|_| {
                Reply::failed(steps, &"the connection stopped answering".into())
            })
        })
    }

    pub(super) fn express(self: Arc<Self>) -> Option<Express> {
        (self.pump.is_some() && self.tracks).then_some(Express(self))
    }

    /// A lone caller writes to the socket itself. Others leave that to the queue's task.
    fn submit(&self, request: Request, is_alone: bool) {
        let send = || _ = self.requests.send(request);
        match &self.pump {
            Some(pump) if is_alone => pump.feed(send),
            _ => send(),
        }
    }

    fn write_orphans(&self) {
        if self.has_orphans.load(SeqCst)
            && self.has_orphans.swap(false, SeqCst)
            && let Some(pump) = &self.pump
        {
            pump.feed(|| {});
        }
    }
}

impl Ticket {
    fn hand_in(mut self) {
        if let Some(link) = self.stop_waiting() {
            link.write_orphans();
        }
    }

    /// Returns the link if nobody else is waiting on it.
    fn stop_waiting(&mut self) -> Option<Arc<Link>> {
        self.0.take().filter(|link| link.line.waiting.fetch_sub(1, SeqCst) == 1)
    }
}

/// It writes nothing, as its runtime may be shutting down.
impl Drop for Ticket {
    fn drop(&mut self) {
        self.stop_waiting();
    }
}

impl Express {
    /// The steps are written to the socket before this returns, or else before the last caller that
    /// is waiting on this link does. So a program that stops calling has left nothing unsent.
    ///
    /// `then` gets their reply on the queue's task, or is dropped if the connection is lost.
    pub(crate) fn send(self, ops: Steps, then: impl FnOnce(Reply) + Send + 'static) {
        let Self(link) = self;
        let is_alone = || link.line.waiting.load(SeqCst) == 0;
        let was_alone = is_alone();
        link.submit(Request { ops, asker: Asker::Gone(Box::new(then)) }, was_alone);
        if !was_alone {
            link.has_orphans.store(true, SeqCst);
            if is_alone() {
                link.write_orphans();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn no_caller_is_left_waiting_by_a_queue_that_ends_as_it_asks() {
        for _ in 0..2000 {
            let (link, queue) = Link::new();
            let link = Arc::new(link);
            let replies = thread::scope(|scope| {
                let caller = scope.spawn(|| {
                    let mut replies = Vec::new();
                    while !link.is_closed() && replies.len() < 1000 {
                        replies.push(link.clone().ask(Steps::new()));
                    }
                    replies
                });
                while link.line.waiting.load(SeqCst) == 0 {
                    thread::yield_now();
                }
                drop(queue);
                caller.join().unwrap()
            });
            assert!(replies.into_iter().all(|reply| reply.now_or_never().is_some()));
        }
    }
}
