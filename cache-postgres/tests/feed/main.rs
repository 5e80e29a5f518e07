//! The feed, on a real PostgreSQL and a real Redis.

mod changes;
mod faults;
mod history;
mod migrations;
mod replica;
mod scene;
mod setup;
mod types;
