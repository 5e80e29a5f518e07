//! The typed calls that the attributes expand to. They hand bytes and erased values to the protocol.

mod access;
mod batch;
mod cached;
mod errors;
mod start;
mod storing;
mod write;

pub use self::access::Access;
pub use self::batch::Batch;
pub use self::cached::Cached;
pub use self::errors::ErrorsOf;
pub use self::start::Target;
pub use self::storing::{EMPTY_TTL_LIMIT, Storing, Ttl};
pub use self::write::{Targets, Write};
