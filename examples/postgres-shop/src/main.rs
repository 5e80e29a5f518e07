//! The shop on PostgreSQL, without any `#[evict]`. With `serve` it is one instance of the service,
//! and without arguments a demo of two.

mod demo;
mod repository;
mod service;

fn main() -> anyhow::Result<()> {
    match std::env::args().nth(1).as_deref() {
        None => demo::run(),
        Some("serve") => tokio::runtime::Runtime::new()?.block_on(service::serve()),
        Some(_) => anyhow::bail!("usage: postgres-shop [serve]"),
    }
}
