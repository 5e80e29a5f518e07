//! The tests' server launcher and proxy.
//!
//! They are included by path because their package turns on tokio's `test-util`, which slows every
//! clock read, and every optional feature of the runtime.

#![allow(
    dead_code,
    clippy::explicit_write,
    clippy::unused_self,
    reason = "written and linted for the tests"
)]

#[path = "../../tests/src/port.rs"]
pub mod port;
#[path = "../../tests/src/process.rs"]
pub mod process;
#[path = "../../tests/src/proxy.rs"]
mod proxy;
#[path = "../../tests/src/server.rs"]
mod server;
#[path = "../../tests/src/wait.rs"]
pub mod wait;

pub use proxy::Proxy;
pub use server::Server;
