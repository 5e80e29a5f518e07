//! Several caches, one Redis and one database on a paused clock, with every promise checked.
//!
//! A seed gives a [`scenario::Scenario`]. To [`run`] it gives a [`history::History`], which [`check`]
//! judges. Each module imports only those that are declared after it.

mod tests;

mod record;
mod regressions;

mod against_redis;

mod coverage;

mod check;

mod generate;

mod run;

mod client;

mod service;

mod database;

mod leases;
mod link;

mod server;

mod wire;

mod history;

mod scenario;

mod schema;

mod dice;
