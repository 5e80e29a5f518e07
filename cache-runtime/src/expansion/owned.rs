//! Copies of borrowed arguments, for a body that outlives the call.

use std::borrow::Borrow;

/// The owned counterpart `C` of a `&T`.
pub struct Owned<T: ?Sized, C> {
    copy: C,
    lend: fn(&C) -> &T,
}

impl<T: ?Sized, C> Owned<T, C> {
    pub fn new(borrowed: &T) -> Self
    where
        T: Ownable<C>,
    {
        let (copy, lend) = (borrowed.copy(), T::lend);
        Self { copy, lend }
    }

    pub fn get(&self) -> &T {
        (self.lend)(&self.copy)
    }
}

/// `ToOwned`, with an error that names the way out.
#[diagnostic::on_unimplemented(
    message = "a background refresh outlives the call, and cannot keep a copy of `{Self}`",
    label = "make it `Clone`, or add `refresh = \"inline\"`"
)]
pub trait Ownable<C> {
    fn copy(&self) -> C;
    fn lend(copy: &C) -> &Self;
}

#[diagnostic::do_not_recommend]
impl<T: ToOwned<Owned = C> + ?Sized, C: Borrow<T>> Ownable<C> for T {
    fn copy(&self) -> C {
        self.to_owned()
    }

    fn lend(copy: &C) -> &Self {
        copy.borrow()
    }
}

/// The `String`s of a batch of `&str`.
pub fn owned_ids<'a, Id: ToOwned + ?Sized + 'a>(
    ids: impl Iterator<Item = &'a &'a Id>,
) -> impl Iterator<Item = Id::Owned> {
    ids.map(|&id| id.to_owned())
}
