//! Chains of `Deref`, along which the compiler picks the first method whose bounds a type meets.

/// `A > B > C: Inner` declares `A<T>`, which derefs to `B<T>`, and so on to `C<T>`, which holds an
/// `Inner`. Each gets a private `new` that takes the `Inner`.
macro_rules! levels {
    ($(#[$doc:meta])* $last:ident: $inner:ty) => {
        pub struct $last<T: ?Sized>($inner);

        impl<T: ?Sized> $last<T> {
            #[inline]
            fn new(inner: $inner) -> Self {
                Self(inner)
            }
        }
    };
    ($(#[$doc:meta])* $level:ident > $next:ident $(> $rest:ident)*: $inner:ty) => {
        $(#[$doc])*
        pub struct $level<T: ?Sized>($next<T>);

        impl<T: ?Sized> $level<T> {
            #[inline]
            fn new(inner: $inner) -> Self {
                Self($next::new(inner))
            }
        }

        impl<T: ?Sized> std::ops::Deref for $level<T> {
            type Target = $next<T>;

            #[inline]
            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }

        levels!($next $(> $rest)*: $inner);
    };
}

pub(super) use levels;
