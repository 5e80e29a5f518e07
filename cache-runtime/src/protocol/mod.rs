//! Reads and writes, for any number of keys, any type of value and any store.
//!
//! Start at [`read::Read::advance`] and at [`write::Write`]. Each module imports only those that
//! are declared after it.

pub(crate) mod read;

pub(crate) mod filter;

pub(crate) mod context;

pub(crate) mod dependencies;

pub(crate) mod write;

pub(crate) mod engine;

mod recovery;

pub(crate) mod sources;

pub(crate) mod eviction;

pub(crate) mod fleet;

pub(crate) mod background;

pub(crate) mod flight;

pub(crate) mod uncommitted;

pub(crate) mod caller;

pub(crate) mod lock;

pub(crate) mod tags;
