//! Values without their types, as the protocol and the local tier pass them around.

use std::any::{Any, TypeId};
use std::sync::Arc;

use crate::format::raw_key::RawKey;

/// What the protocol needs of the value's type.
pub(crate) struct Codec {
    pub(crate) type_id: TypeId,
    pub(crate) shape: fn() -> u64,
    pub(crate) decode: fn(&[u8]) -> Option<AnyValue>,
    pub(crate) empty: fn() -> Option<AnyValue>,
    pub(crate) footprint: fn(&AnyValue) -> usize,
}

/// A value whose type the protocol need not know.
#[derive(Clone)]
pub(crate) struct AnyValue {
    pub(crate) value: Arc<dyn Any + Send + Sync>,
    pub(crate) is_empty: bool,
    /// Apart from the tags that its function declares. A copy has them as watches instead.
    pub(crate) dependencies: Option<Arc<Dependencies>>,
}

/// The keys of the versions that a value depends on.
pub(crate) enum Dependencies {
    /// Sorted and distinct.
    Known(Box<[RawKey]>),
    /// No version can vouch for the value, so nothing that is built on it may be stored.
    Unknown,
}

impl Dependencies {
    /// `None` if there are none.
    pub(crate) fn of(names: impl IntoIterator<Item = RawKey>) -> Option<Arc<Self>> {
        let mut names = Vec::from_iter(names);
        names.sort_unstable();
        names.dedup();
        (!names.is_empty()).then(|| Arc::new(Self::Known(names.into())))
    }
}

impl AnyValue {
    /// `None` if they are unknown.
    pub(crate) fn dependencies(&self) -> Option<&[RawKey]> {
        match self.dependencies.as_deref() {
            None => Some(&[]),
            Some(Dependencies::Known(names)) => Some(names),
            Some(Dependencies::Unknown) => None,
        }
    }
}
