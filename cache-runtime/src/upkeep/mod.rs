//! Work that goes on beside the calls: renewing what they hold, and resending what Redis missed.

mod backlog;
mod chore;
mod renewals;
mod sweep;

pub(crate) use self::backlog::{Backlog, Debt};
pub(crate) use self::renewals::{Held, Renewal, Renewals};
