//! Chooses, by the traits of a placeholder's type, how to see what its `Serialize` leaves out.

use std::borrow::Cow;
use std::fmt::Debug;
use std::hash::Hash;
use std::marker::PhantomData;

use serde::Serialize;

use super::levels::levels;
use crate::format::key::Unserialized;

levels! {
    /// Names the type of a placeholder.
    Argument > IfBoth > IfHash > IfDebug > Otherwise: PhantomData<fn(&T)>
}

impl<T: ?Sized> Argument<T> {
    #[inline]
    #[must_use]
    pub fn of(_: &T) -> Self {
        Self::new(PhantomData)
    }
}

impl<T: Scalar + ?Sized> Argument<T> {
    #[inline]
    #[must_use]
    pub fn unserialized(&self, _: &T) -> Unserialized {
        Unserialized::NOTHING
    }
}

impl<T: Serialize + Hash + Debug + ?Sized> IfBoth<T> {
    pub fn unserialized(&self, value: &T) -> Unserialized {
        Unserialized::of(value, |views| {
            views.hash(value);
            views.debug(value);
        })
    }
}

impl<T: Serialize + Hash + ?Sized> IfHash<T> {
    pub fn unserialized(&self, value: &T) -> Unserialized {
        Unserialized::of(value, |views| views.hash(value))
    }
}

impl<T: Serialize + Debug + ?Sized> IfDebug<T> {
    pub fn unserialized(&self, value: &T) -> Unserialized {
        Unserialized::of(value, |views| views.debug(value))
    }
}

impl<T: ?Sized> Otherwise<T> {
    #[inline]
    pub fn unserialized(&self, _: &T) -> Unserialized {
        Unserialized::NOTHING
    }
}

/// Numbers and strings, which a key shows whole.
pub trait Scalar {}

macro_rules! scalars {
    ($($type:ty)*) => {$(impl Scalar for $type {})*};
}

scalars!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize f32 f64 bool char str String);
scalars!(Cow<'_, str> Box<str> std::sync::Arc<str>);

impl<T: Scalar + ?Sized> Scalar for &T {}

impl<T: Scalar> Scalar for Option<T> {}
