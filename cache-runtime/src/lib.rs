//! One attribute that puts an async function behind Redis.

mod codec;
mod key;

pub use key::Key;
