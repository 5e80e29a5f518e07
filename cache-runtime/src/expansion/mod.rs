//! What the attributes' expansions call besides the typed calls. None of it is public API.
//!
//! A macro sees how a type is written, not what it is. Where the type decides, the expansion calls
//! a method that exists at several levels of `Deref`, and the compiler picks the first that fits.

#![expect(clippy::unused_self, reason = "the receiver carries types that an expansion cannot name")]

mod argument;
mod form;
mod generics;
mod handles;
mod input;
mod levels;
mod measured;
mod owned;
mod owner;
mod response;
mod returned;
mod rows;
mod settings;
mod site;
mod stored;

pub use inventory::submit;

pub use self::argument::Argument;
pub use self::form::Returns;
pub use self::handles::Handles;
pub use self::input::{Handle, Input, assert_handle};
pub use self::owned::{Owned, owned_ids};
pub use self::response::assert_not_response;
pub use self::returned::{Returned, members_of_parts};
pub use self::settings::{duration, size_of_row, store_row_if, ttl_of_row, ttl_of_value};
pub use self::site::Site;
pub(crate) use self::site::fingerprint_at;
pub use crate::format::key::{Declaration, KeySite, Role, Template};
