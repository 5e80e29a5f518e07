//! A shop repository on `SQLite`, behind the cache. Start reading at `repository.rs`.

// Every fallible function here fails the same way: with the database's error.
#![allow(clippy::missing_errors_doc)]

pub mod database;
#[cfg(doctest)]
mod manual;
mod model;
mod repository;
#[cfg(feature = "service")]
pub mod service;

pub use model::{NewShop, Shop, ShopUpdate, Transfer};
pub use repository::*;
