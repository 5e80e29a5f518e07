//! Chooses, by the traits that its type has, how to tell the size of a value that stays in the
//! process, and whether it is empty.

use std::fmt::Debug;
use std::marker::PhantomData;

use super::levels::levels;
use super::stored::Stored;
use crate::call::estimate;
use crate::format::codec::Value;

levels! {
    /// Names the type of a value.
    Measured > ByDebug > Opaque: PhantomData<fn(&T)>
}

levels! {
    /// Names the type of a value.
    Collection > NoCollection: PhantomData<fn(&T)>
}

impl<V> Stored<V> {
    #[must_use]
    pub fn measured(&self) -> Measured<V> {
        Measured::new(PhantomData)
    }

    #[must_use]
    pub fn collection(&self) -> Collection<V> {
        Collection::new(PhantomData)
    }
}

impl<V: Value> Measured<V> {
    #[must_use]
    pub fn size(&self) -> fn(&V) -> usize {
        estimate::by_serde
    }
}

impl<V: Debug> ByDebug<V> {
    #[must_use]
    pub fn size(&self) -> fn(&V) -> usize {
        estimate::by_debug
    }
}

impl<V> Opaque<V> {
    #[must_use]
    pub fn size(&self) -> fn(&V) -> usize {
        estimate::opaque
    }
}

/// An `Option` is one too.
impl<V> Collection<V>
where
    for<'a> &'a V: IntoIterator,
{
    #[must_use]
    pub fn is_empty(&self) -> fn(&V) -> bool {
        |value| value.into_iter().next().is_none()
    }
}

impl<V> NoCollection<V> {
    #[must_use]
    pub fn is_empty(&self) -> fn(&V) -> bool {
        |_| false
    }
}
