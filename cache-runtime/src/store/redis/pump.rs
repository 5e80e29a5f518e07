//! A background future that callers can also advance themselves, to spare a task switch.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, poll_fn};
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::task::coop;

const TURNING: u8 = 1;
const WOKEN: u8 = 2;
/// Work that keeps waking itself goes back to its task after this, so that it holds up no caller.
const POLLS_IN_A_TURN: usize = 4;

pub(super) struct Pump {
    /// Only the thread that has the turn locks it, until the task ends.
    work: Mutex<Option<BoxFuture<'static, ()>>>,
    alarm: Arc<Alarm>,
    waker: Waker,
}

/// Wakes the task, unless a turn is under way. Tokio answers a task that wakes itself by waking a
/// second thread, which costs more than a round trip's work.
#[derive(Default)]
struct Alarm {
    state: AtomicU8,
    task: AtomicWaker,
}

/// Ends the work with its task, whoever still holds the pump.
struct Ownership(Arc<Pump>);

impl Pump {
    /// Returns the pump and its task. Callers must be on the runtime that the task is spawned on.
    pub(super) fn new(work: BoxFuture<'static, ()>) -> (Arc<Self>, impl Future<Output = ()>) {
        let alarm = Arc::<Alarm>::default();
        let waker = alarm.clone().into();
        let pump = Arc::new(Self { work: Mutex::new(Some(work)), alarm, waker });
        let ownership = Ownership(pump.clone());
        let task = poll_fn(move |context| {
            let Ownership(pump) = &ownership;
            pump.alarm.task.register(context.waker());
            if pump.turn(|| {}) { Poll::Ready(()) } else { Poll::Pending }
        });
        (pump, task)
    }

    /// Calls `feed`, and then does the work that it caused, unless another thread is doing so.
    pub(super) fn feed(&self, feed: impl FnOnce()) {
        let turn = futures_util::future::lazy(|_| self.turn(feed));
        if coop::unconstrained(turn).now_or_never() == Some(true) {
            self.alarm.task.wake();
        }
    }

    /// Returns whether the work has ended.
    fn turn(&self, feed: impl FnOnce()) -> bool {
        let state = &self.alarm.state;
        let is_taken = state.fetch_or(TURNING | WOKEN, Ordering::AcqRel) & TURNING != 0;
        feed();
        if is_taken {
            return false;
        }
        let mut slot = self.work.lock();
        for _ in 0..POLLS_IN_A_TURN {
            state.swap(TURNING, Ordering::AcqRel);
            // Out of its slot, so that a panic drops it.
            let mut work = slot.take();
            work.take_if(|work| work.poll_unpin(&mut Context::from_waker(&self.waker)).is_ready());
            *slot = work;
            if slot.is_none() {
                state.store(0, Ordering::Release);
                return true;
            }
            if state.compare_exchange(TURNING, 0, Ordering::AcqRel, Ordering::Acquire).is_ok() {
                return false;
            }
        }
        state.swap(0, Ordering::AcqRel);
        self.alarm.task.wake();
        false
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.fetch_or(WOKEN, Ordering::AcqRel) & TURNING == 0 {
            self.task.wake();
        }
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        let work = self.0.work.lock().take();
        drop(work);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use tokio::sync::mpsc;

    use super::*;

    /// A pump whose work adds up what it is sent.
    fn adder()
    -> (Arc<Pump>, impl Future<Output = ()>, mpsc::UnboundedSender<usize>, Arc<AtomicUsize>) {
        let (numbers, mut received) = mpsc::unbounded_channel();
        let sum = Arc::new(AtomicUsize::new(0));
        let total = sum.clone();
        let work = async move {
            while let Some(number) = received.recv().await {
                total.fetch_add(number, Ordering::Relaxed);
            }
        };
        let (pump, task) = Pump::new(work.boxed());
        (pump, task, numbers, sum)
    }

    #[test]
    fn a_caller_does_the_work_that_it_feeds() {
        let (pump, _task, numbers, sum) = adder();
        pump.feed(|| numbers.send(7).unwrap());
        assert_eq!(sum.load(Ordering::Relaxed), 7);
    }

    #[test]
    fn the_work_ends_with_its_task() {
        let (_pump, task, numbers, _) = adder();
        drop(task);
        assert!(numbers.is_closed());
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn nothing_is_lost_between_racing_callers_and_the_task() {
        let (pump, task, numbers, sum) = adder();
        let task = tokio::spawn(task);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..10_000).for_each(|_| pump.feed(|| numbers.send(1).unwrap())));
            }
        });
        drop(numbers);
        task.await.unwrap();
        assert_eq!(sum.load(Ordering::Relaxed), 40_000);
    }
}
