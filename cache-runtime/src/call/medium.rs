//! Whether a function's values are encoded for the store, or stay in the process as they are.

use std::any::TypeId;
use std::sync::Arc;

use super::estimate;
use crate::format::codec::{self, Difference, Refusal, Same, Value};
use crate::local::{AnyValue, Codec};

/// What a function with `remote = false` may return.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    note = "a cached value owns its data and is `Clone + Send + Sync`; an `Arc` makes any type `Clone`"
)]
pub trait Shareable: Clone + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<V: Clone + Send + Sync + 'static> Shareable for V {}

pub struct Medium<V> {
    pub(super) codec: &'static Codec,
    /// The bytes of a value that is kept as it was loaded.
    pub(super) size: fn(&V) -> usize,
    pub(super) form: Form<V>,
}

pub(super) enum Form<V> {
    Encoded {
        same: Same<V>,
        encode: Encode<V>,
        difference: fn(&V, &V, Same<V>) -> Option<Difference>,
    },
    Unencoded {
        is_empty: fn(&V) -> bool,
    },
}

type Encode<V> = fn(&V, Same<V>, usize, &mut Vec<u8>) -> Result<V, Refusal>;

impl<V> Clone for Medium<V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V> Copy for Medium<V> {}

impl<V> Clone for Form<V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V> Copy for Form<V> {}

impl<V: Value> Medium<V> {
    const ENCODED: &'static Codec = &Codec {
        type_id: TypeId::of::<V>(),
        shape: codec::shape::<V>,
        decode: |payload| Some(erase(codec::decode::<V>(payload)?, codec::is_empty(payload))),
        empty: || Some(erase(codec::empty::<V>()?, true)),
        footprint: |any| any.value.downcast_ref::<V>().map_or(0, codec::footprint),
    };

    #[inline]
    #[must_use]
    pub fn encoded(same: Same<V>) -> Self {
        let form = Form::Encoded { same, encode: codec::encode, difference: codec::difference };
        Self { codec: Self::ENCODED, size: estimate::by_serde, form }
    }
}

impl<V: Shareable> Medium<V> {
    const UNENCODED: &'static Codec = &Codec {
        type_id: TypeId::of::<V>(),
        shape: || 0,
        decode: |_| None,
        empty: || None,
        footprint: |_| 0,
    };

    #[inline]
    #[must_use]
    pub fn unencoded(size: fn(&V) -> usize, is_empty: fn(&V) -> bool) -> Self {
        Self { codec: Self::UNENCODED, size, form: Form::Unencoded { is_empty } }
    }
}

impl<V> Medium<V> {
    pub(crate) fn shape(self) -> u64 {
        (self.codec.shape)()
    }

    #[inline]
    pub(crate) fn is_encoded(self) -> bool {
        matches!(self.form, Form::Encoded { .. })
    }
}

pub(super) fn erase<V: Shareable>(value: V, is_empty: bool) -> AnyValue {
    AnyValue { value: Arc::new(value), is_empty, dependencies: None }
}
