//! What is particular to each way of deploying Redis. `scripts/test-deployments` also runs the
//! whole behaviour suite on each.

mod acl;
mod cluster;
mod cluster_failures;
mod config;
mod copies;
mod credentials;
mod errors;
mod failovers;
mod modes;
mod neighbours;
mod outages;
mod requirements;
mod scene;
mod sentinel;
mod tls;
mod tour;
mod traffic;
