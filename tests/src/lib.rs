//! Servers, proxies and processes for the tests.

#![allow(
    clippy::missing_errors_doc,
    clippy::missing_panics_doc,
    clippy::must_use_candidate,
    reason = "test support reports a problem by failing the test"
)]

pub mod connection;
mod db;
pub mod deployment;
pub mod filtered;
mod gate;
mod linked;
mod logs;
mod port;
pub mod postgres;
mod process;
mod proxy;
mod server;
pub mod shops;
mod site;
mod task;
mod wait;

pub use db::{ABSENT, Db, Found, Shop};
pub use gate::{Failure, Gate, Hold};
pub use linked::Linked;
pub use logs::Logs;
pub use process::{Child, Parent, in_own_process};
pub use proxy::Proxy;
pub use server::Server;
pub use site::{Site, connected, newly_cached, patient};
pub use task::{Task, start};
pub use wait::{PATIENCE, eventually, soon, stays_pending};
