//! Clocks, randomness and errors: what every layer uses, and what knows nothing of caching.

pub(crate) mod error;
pub(crate) mod growing_list;
pub(crate) mod random;
pub(crate) mod read_mostly;
pub(crate) mod store_error;
pub(crate) mod sync;
pub(crate) mod throttle;
pub(crate) mod time;
