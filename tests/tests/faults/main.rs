//! What callers see while Redis, the link to it or their own runtime is in trouble.

#[cfg(target_os = "linux")]
mod clocks;
mod connection;
mod full;
mod grace;
mod heavy_traffic;
mod memory;
mod outages;
mod redis_facts;
mod refused_writes;
mod retry_queue;
mod runtimes;
mod scene;
#[cfg(target_os = "linux")]
mod teardown;
