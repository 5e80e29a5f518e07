//! The stored formats. Releases share one Redis, so see `docs/architecture.md` before changing any.

pub(crate) mod codec;
pub(crate) mod entry;
pub(crate) mod filter;
pub(crate) mod generations;
pub(crate) mod key;
pub(crate) mod mark;
pub(crate) mod notice;
pub(crate) mod raw_key;
pub(crate) mod record;
pub(crate) mod stamp;
