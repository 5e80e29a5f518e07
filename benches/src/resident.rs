//! How much memory this process holds.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

pub fn bytes() -> f64 {
    let this = Pid::from_u32(std::process::id());
    let mut system = System::new();
    let memory = ProcessRefreshKind::nothing().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[this]), false, memory);
    system.process(this).expect("this process exists").memory() as f64
}

/// Runs `work`, and also returns the most that the process grew by meanwhile.
pub async fn peak_growth<T>(work: impl Future<Output = T>) -> (T, f64) {
    let before = bytes();
    let (done, running) = mpsc::channel::<()>();
    let sampler = thread::spawn(move || {
        let mut peak = before;
        while running.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout) {
            peak = peak.max(bytes());
        }
        peak.max(bytes())
    });
    let output = work.await;
    drop(done);
    (output, sampler.join().expect("the sampler") - before)
}
