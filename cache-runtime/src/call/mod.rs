//! The typed calls that the attributes expand to. They hand bytes and erased values to the protocol.

mod access;
mod batch;
mod cached;
mod driver;
mod errors;
pub(crate) mod estimate;
mod medium;
mod start;
mod storing;
mod write;

pub use self::access::Access;
pub use self::batch::Batch;
pub use self::cached::Cached;
pub use self::errors::ErrorsOf;
pub use self::medium::{Medium, Shareable};
pub(crate) use self::start::Pending;
pub use self::start::Target;
pub use self::storing::{EMPTY_TTL_LIMIT, Storing, Ttl};
pub(crate) use self::storing::{Lifetime, ResultTags};
pub use self::write::{Targets, Write};
