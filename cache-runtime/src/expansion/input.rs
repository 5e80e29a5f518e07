//! Tells plain data from a handle by the traits of its type.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::{Arc, Mutex, RwLock, atomic};

use serde::Serialize;

use super::levels::levels;

/// What an input turns out to be.
pub trait Kind {
    const IS_DATA: bool;
}

/// Values that choose what a function returns.
pub struct Data;

/// Anything else, such as a pool.
pub struct Handle;

impl Kind for Data {
    const IS_DATA: bool = true;
}

impl Kind for Handle {
    const IS_DATA: bool = false;
}

#[diagnostic::on_unimplemented(
    message = "this input is not in the key, so calls that differ in it would share one value",
    label = "`{T}` is plain data, not a handle",
    note = "add it to the key, or to `skip(..)` if the result does not depend on it"
)]
pub trait IsHandle<T: ?Sized> {}

#[diagnostic::do_not_recommend]
impl<T: ?Sized> IsHandle<T> for Handle {}

#[inline]
pub fn assert_handle<T: ?Sized>(_input: &T, _kind: impl IsHandle<T>) {}

type Of<T> = PhantomData<fn(&T)>;

levels! {
    /// Names the type of an input.
    Input > IfSerialize > IfHash > IfEq > IfCopy > Otherwise: Of<T>
}

impl<T: ?Sized> Input<T> {
    #[must_use]
    pub fn of(_: &T) -> Self {
        Self::new(PhantomData)
    }
}

// Every `&T` is `Copy`, so `kind` has to be asked of what it refers to.

impl<T: ?Sized> Input<&T> {
    #[must_use]
    pub fn peel(&self) -> Input<T> {
        Input::new(PhantomData)
    }
}

impl<T: ?Sized> Input<&mut T> {
    #[must_use]
    pub fn peel(&self) -> Input<T> {
        Input::new(PhantomData)
    }
}

impl<T> Input<Option<T>> {
    #[must_use]
    pub fn peel(&self) -> Input<T> {
        Input::new(PhantomData)
    }
}

impl<T: ?Sized> Otherwise<T> {
    #[must_use]
    pub fn peel(&self) -> Input<T> {
        Input::new(PhantomData)
    }
}

macro_rules! kinds {
    ($($level:ident: $($bound:ident)? => $kind:ident,)*) => {$(
        impl<T: ?Sized> $level<T> $(where T: $bound)? {
            #[must_use]
            pub fn kind(&self) -> $kind {
                $kind
            }
        }
    )*};
}

kinds! {
    Input: SharedState => Handle,
    IfSerialize: Serialize => Data,
    IfHash: Hash => Data,
    IfEq: PartialEq => Data,
    IfCopy: Copy => Data,
    Otherwise: => Handle,
}

/// Serde can write these, but they are places where data is kept, as in a database in memory.
pub trait SharedState {}

macro_rules! shared_state {
    ($([$($parameters:tt)*] $type:ty,)*) => {$(impl<$($parameters)*> SharedState for $type {})*};
}

shared_state! {
    [] (),
    [] atomic::AtomicBool,
    [] atomic::AtomicI8,
    [] atomic::AtomicI16,
    [] atomic::AtomicI32,
    [] atomic::AtomicI64,
    [] atomic::AtomicIsize,
    [] atomic::AtomicU8,
    [] atomic::AtomicU16,
    [] atomic::AtomicU32,
    [] atomic::AtomicU64,
    [] atomic::AtomicUsize,
    [T: ?Sized] Cell<T>,
    [T: ?Sized] RefCell<T>,
    [T: ?Sized] Mutex<T>,
    [T: ?Sized] RwLock<T>,
    [T: SharedState + ?Sized] &T,
    [T: SharedState + ?Sized] Arc<T>,
    [T: SharedState + ?Sized] Box<T>,
    [T: SharedState + ?Sized] Rc<T>,
    [T: SharedState] [T],
    [T: SharedState, const N: usize] [T; N],
    [T: SharedState] Vec<T>,
    [K, T: SharedState] BTreeMap<K, T>,
    [K, T: SharedState, S] HashMap<K, T, S>,
}
