//! The one way to evict, and the two queues that use it after a write has ended.

mod marks;
mod repeats;
mod retry_queue;
mod target;

pub(crate) use self::marks::{Marker, Marks, Put};
pub(crate) use self::repeats::{LAST_REPEAT, Repeats};
pub(crate) use self::retry_queue::RetryQueue;
pub(crate) use self::target::{FilterUpdate, MEMBERS_PER_STEP, Target};
