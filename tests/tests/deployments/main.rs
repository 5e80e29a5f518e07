//! What is particular to each way of deploying Redis. `scripts/test-deployments` also runs the
//! whole behaviour suite on each.

mod acl;
mod cluster;
mod cluster_failures;
mod config;
mod credentials;
mod errors;
mod modes;
mod requirements;
mod sentinel;
mod tls;
mod tour;
mod traffic;
