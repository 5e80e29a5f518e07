//! What goes on beside the calls, and the guards through which they start and end it.

mod lock_guard;
mod renewals;
mod tasks;
mod worker;

pub(crate) use self::lock_guard::LockGuard;
pub(crate) use self::renewals::{Held, Renewal, Renewals};
pub(crate) use self::tasks::Tasks;
pub(crate) use self::worker::{Job, Next, Worker};
