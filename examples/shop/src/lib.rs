//! A shop repository on `SQLite`, behind the cache. Start reading at `repository.rs`, and go on
//! to `storefront.rs`.

// Every fallible function here fails the same way: with the database's error.
#![allow(clippy::missing_errors_doc)]

pub mod database;
#[cfg(doctest)]
mod manual;
mod model;
mod repository;
#[cfg(feature = "service")]
pub mod service;
mod storefront;

pub use model::{NewShop, Owner, Shop, ShopUpdate, Transfer};
pub use repository::*;
pub use storefront::*;
