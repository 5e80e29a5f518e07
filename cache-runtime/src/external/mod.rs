//! What a source of changes outside the program, such as `cache-postgres`, needs of the runtime.
//! It changes without notice.

mod evictions;
mod rule;
mod source;

pub use self::evictions::Evictions;
pub use self::rule::{Effect, Rule};
pub use self::source::Source;
use crate::api::Bloom;
pub use crate::protocol::sources::SourceTrust;
use crate::testing::{KeyProblems, key_problems};

/// The name under which a filter is stored.
#[must_use]
pub fn filter_name(filter: &Bloom) -> &'static str {
    filter.0.name
}

/// [`check_keys`](crate::testing::check_keys), with a source's own problems added.
///
/// # Errors
/// If there is any problem.
pub fn check_keys_with(problems: Vec<String>) -> Result<(), KeyProblems> {
    KeyProblems::unless_empty([key_problems(), problems].concat())
}
