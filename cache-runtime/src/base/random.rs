//! The one source of tokens, jitter and hash seeds.

pub(crate) use foldhash::fast::RandomState;
pub(crate) use rand::{random, random_range};
