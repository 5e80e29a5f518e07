//! Chooses how a value is compared with its decoded twin: by whichever traits its type has.

use std::fmt::Debug;
use std::marker::PhantomData;
use std::ops::Deref;

use crate::format::codec::{Same, same_by_debug, same_by_eq, same_by_eq_and_debug};

/// Names the type `V` in an expansion, which cannot spell it.
pub struct Stored<V>(ByEq<V>);

pub struct ByEq<V>(ByDebug<V>);

pub struct ByDebug<V>(PhantomData<fn() -> V>);

impl<V> Stored<V> {
    pub(super) fn new() -> Self {
        Self(ByEq(ByDebug(PhantomData)))
    }
}

impl<V: PartialEq + Debug> Stored<V> {
    #[must_use]
    pub fn same(&self) -> Same<V> {
        same_by_eq_and_debug
    }
}

impl<V: PartialEq> ByEq<V> {
    #[must_use]
    pub fn same(&self) -> Same<V> {
        same_by_eq
    }
}

impl<V> ByDebug<V> {
    /// The bound is on the method, so that it is chosen regardless and its message is shown.
    #[must_use]
    pub fn same(&self) -> Same<V>
    where
        V: Comparable,
    {
        V::SAME
    }
}

impl<V> Deref for Stored<V> {
    type Target = ByEq<V>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<V> Deref for ByEq<V> {
    type Target = ByDebug<V>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached: it is neither `PartialEq` nor `Debug`",
    label = "derive one of them",
    note = "a value is stored only if it is the same after encoding and decoding"
)]
pub trait Comparable {
    const SAME: Same<Self>;
}

#[diagnostic::do_not_recommend]
impl<V: Debug> Comparable for V {
    const SAME: Same<V> = same_by_debug;
}
