//! The tests' server launchers and proxy.
//!
//! They are included by path because their package turns on tokio's `test-util`, which slows every
//! clock read, and every optional feature of the runtime.

#![allow(
    dead_code,
    clippy::explicit_write,
    clippy::unused_self,
    reason = "written and linted for the tests"
)]

#[path = "../../tests/src/deployment/cluster.rs"]
mod cluster;
#[path = "../../tests/src/port.rs"]
pub mod port;
#[path = "../../tests/src/process.rs"]
pub mod process;
#[path = "../../tests/src/proxy.rs"]
mod proxy;
#[path = "../../tests/src/deployment/sentinel.rs"]
mod sentinel;
#[path = "../../tests/src/server.rs"]
mod server;
#[path = "../../tests/src/wait.rs"]
pub mod wait;

use std::thread;
use std::time::{Duration, Instant};

pub use cluster::Cluster;
pub use proxy::Proxy;
pub use sentinel::{SERVICE, Sentinel};
pub use server::Server;

/// Blocks until servers have got somewhere by themselves.
fn settle(mut is_settled: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_settled() {
        assert!(began.elapsed() < wait::PATIENCE, "the servers did not settle");
        thread::sleep(Duration::from_millis(10));
    }
}

fn reports(server: &Server, command: &[&str], text: &str) -> bool {
    server.query::<String>(command).contains(text)
}
