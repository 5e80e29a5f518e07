//! Counting the runs of a body, and stopping one halfway.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{error, fmt};

use tokio::sync::{oneshot, watch};

use crate::soon;

/// A point in a body that counts who passes, and where a test can hold or fail them.
#[derive(Clone, Default)]
pub struct Gate(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    arrivals: usize,
    failing: bool,
    holds: VecDeque<(watch::Sender<bool>, oneshot::Receiver<Verdict>)>,
}

enum Verdict {
    Fail,
    Panic,
}

impl Gate {
    /// Called by the body. Returns at once unless the test asked to hold this arrival.
    pub async fn pass(&self) -> Result<(), Failure> {
        let hold = {
            let mut state = self.state();
            state.arrivals += 1;
            state.holds.pop_front()
        };
        if let Some((reached, verdict)) = hold {
            reached.send_replace(true);
            match verdict.await {
                Ok(Verdict::Fail) => return Err(Failure),
                Ok(Verdict::Panic) => panic!("the test made this body panic"),
                Err(_released) => {}
            }
        }
        if self.state().failing {
            return Err(Failure);
        }
        Ok(())
    }

    /// How many bodies have arrived, held ones included.
    pub fn count(&self) -> usize {
        self.state().arrivals
    }

    /// Holds the next arrival that no earlier call has claimed.
    pub fn hold_next(&self) -> Hold {
        let (report, reached) = watch::channel(false);
        let (verdict, awaited) = oneshot::channel();
        self.state().holds.push_back((report, awaited));
        Hold { reached, verdict }
    }

    /// Holds the next `count` arrivals.
    pub fn hold_many(&self, count: usize) -> Vec<Hold> {
        (0..count).map(|_| self.hold_next()).collect()
    }

    /// Makes every body fail from now on, or succeed again.
    pub fn set_failing(&self, failing: bool) {
        self.state().failing = failing;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

/// One body held at a [`Gate`]. Dropping this releases it.
#[must_use = "dropping a hold releases it"]
pub struct Hold {
    reached: watch::Receiver<bool>,
    verdict: oneshot::Sender<Verdict>,
}

impl Hold {
    /// Waits until a body is held.
    #[track_caller]
    pub fn reached(&self) -> impl Future<Output = ()> + use<> {
        let mut reached = self.reached.clone();
        soon(async move {
            let arrival = reached.wait_for(|reached| *reached).await;
            arrival.expect("the gate outlives its holds");
        })
    }

    /// Whether the held body has been dropped.
    pub fn is_abandoned(&self) -> bool {
        self.verdict.is_closed()
    }

    /// Lets the body go on.
    pub fn release(self) {}

    /// Makes the body return [`Failure`].
    pub fn fail(self) {
        self.decide(Verdict::Fail);
    }

    /// Makes the body panic.
    pub fn panic(self) {
        self.decide(Verdict::Panic);
    }

    fn decide(self, verdict: Verdict) {
        assert!(self.verdict.send(verdict).is_ok(), "the held body is gone");
    }
}

/// The error of a body that the test made fail.
#[derive(Debug, PartialEq, Eq)]
pub struct Failure;

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the test made this body fail")
    }
}

impl error::Error for Failure {}
