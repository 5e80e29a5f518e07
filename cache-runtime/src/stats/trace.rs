//! The `tracing` span of a call that leaves the process.

use std::sync::Arc;

use parking_lot::Mutex;
use tracing::field::Empty;
use tracing::{Span, info_span};

use super::Cause;

/// Its clones belong to one call. It holds nothing unless a subscriber wants the span.
#[derive(Clone, Default)]
pub(crate) struct Trace(Option<Arc<Open>>);

/// A call may change its outcome several times, and some subscribers keep every value of a field. So
/// they are recorded once, at the end.
struct Open {
    span: Span,
    outcome: Mutex<Option<&'static str>>,
    cause: Mutex<Option<Cause>>,
}

impl Trace {
    pub(crate) const CANCELLED: &str = "cancelled";

    pub(crate) fn of_read(template: &str) -> Self {
        Self::new(info_span!("cache.read", template, outcome = Empty, cause = Empty))
    }

    /// It outlasts the call that began it, so it is not that call's child.
    pub(crate) fn of_refresh(template: &str, read: &Self) -> Self {
        let span =
            info_span!(parent: None, "cache.refresh", template, outcome = Empty, cause = Empty);
        span.follows_from(read.span());
        Self::new(span)
    }

    pub(crate) fn of_write(template: &str) -> Self {
        Self::new(info_span!("cache.write", template, outcome = Empty))
    }

    fn new(span: Span) -> Self {
        let open =
            |span| Arc::new(Open { span, outcome: Mutex::default(), cause: Mutex::default() });
        Self((!span.is_disabled()).then(|| open(span)))
    }

    pub(crate) fn span(&self) -> Span {
        self.0.as_ref().map_or_else(Span::none, |open| open.span.clone())
    }

    pub(crate) fn set_outcome(&self, outcome: &'static str) {
        self.0.iter().for_each(|open| *open.outcome.lock() = Some(outcome));
    }

    /// Unless it has one.
    pub(crate) fn default_outcome(&self, outcome: &'static str) {
        self.0.iter().for_each(|open| _ = open.outcome.lock().get_or_insert(outcome));
    }

    /// A batch keeps that of its first key.
    pub(crate) fn add_cause(&self, cause: Cause) {
        self.0.iter().for_each(|open| _ = open.cause.lock().get_or_insert(cause));
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.span.record("outcome", self.outcome.get_mut().unwrap_or(Trace::CANCELLED));
        if let Some(cause) = self.cause.get_mut() {
            self.span.record("cause", cause.name());
        }
    }
}
