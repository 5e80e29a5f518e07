//! Servers, proxies and processes for the tests.

#![allow(
    clippy::missing_errors_doc,
    clippy::missing_panics_doc,
    clippy::must_use_candidate,
    reason = "test support reports a problem by failing the test"
)]

mod gate;
mod logs;
mod port;
mod process;
mod proxy;
mod server;
mod wait;

pub use gate::{Failure, Gate, Hold};
pub use logs::Logs;
pub use process::{Child, Parent, in_own_process};
pub use proxy::Proxy;
pub use server::Server;
pub use wait::{PATIENCE, eventually, soon, stays_pending};
