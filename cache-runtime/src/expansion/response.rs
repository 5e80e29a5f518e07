//! Words the error for a handler that returns a response, such as `axum::Json<T>`.

use crate::format::codec::{Same, Value};

/// The name alone does not tell: sqlx's `Json<T>` is a value. As this trait implies `Value`, the
/// compiler leaves out its error for that one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    label = "a response is not a value",
    note = "add `remote = false` to keep it in the process, or move the attribute to a function that returns the data"
)]
pub trait NotResponse: Value {}

#[diagnostic::do_not_recommend]
impl<V: Value> NotResponse for V {}

#[inline]
pub fn assert_not_response<V: NotResponse>(_: Same<V>) {}
