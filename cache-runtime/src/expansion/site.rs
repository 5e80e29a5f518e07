//! What an annotated function works out once, and then reads on every call.

use std::any::TypeId;
use std::ptr;
use std::sync::OnceLock;

use xxhash_rust::xxh3::Xxh3Default;

use super::generics::Generics;
use super::handles::Handles;
use super::owner;
use crate::call::Access;
use crate::format::codec::{self, Same, Value};
use crate::format::key::Declaration;

/// The `static` of one annotated function. All instantiations of a generic function share it, so
/// it holds a list, which only grows and is read without a lock.
pub struct Site {
    /// For each generic parameter of the function, whether it is only the type of a handle.
    handles: &'static [bool],
    declaration: &'static Declaration,
    first: OnceLock<Instance>,
}

/// One instantiation of the function.
pub struct Instance {
    pub fingerprint: u64,
    access: OnceLock<Access>,
    closure: &'static str,
    value: TypeId,
    next: OnceLock<Box<Instance>>,
}

impl Site {
    #[must_use]
    pub const fn new(handles: &'static [bool], declaration: &'static Declaration) -> Self {
        let first = OnceLock::new();
        Self { handles, declaration, first }
    }

    /// `closure` is the type name of a closure inside the function.
    #[inline]
    pub fn instance<V: Value>(&self, _: Same<V>, version: u64, closure: &'static str) -> &Instance {
        let value = TypeId::of::<V>();
        match self.first.get() {
            Some(first) if first.is(closure, value) => first,
            _ => self.find(value, codec::shape::<V>, version, closure),
        }
    }

    fn find(
        &self,
        value: TypeId,
        shape: fn() -> u64,
        version: u64,
        closure: &'static str,
    ) -> &Instance {
        let new = || {
            let probe = (self.declaration.probe)();
            let mut names = Generics::new(closure, probe, self.handles).distinguishing;
            let owner = owner::of(self.declaration);
            names.extend(owner.as_deref());
            Instance {
                fingerprint: fingerprint(shape(), version, &names),
                access: OnceLock::new(),
                closure,
                value,
                next: OnceLock::new(),
            }
        };
        let mut instance = self.first.get_or_init(new);
        while !instance.is(closure, value) {
            instance = instance.next.get_or_init(|| Box::new(new()));
        }
        instance
    }
}

impl Instance {
    #[inline]
    fn is(&self, closure: &'static str, value: TypeId) -> bool {
        self.value == value && (ptr::eq(self.closure, closure) || self.closure == closure)
    }

    /// `add` is called once, as the types of an instantiation's handles never change.
    #[inline]
    pub fn access(&self, add: impl FnOnce(&mut Handles)) -> Access {
        *self.access.get_or_init(|| Handles::of_read(add))
    }
}

/// A stored format: a build that computes it differently misses on every older entry.
fn fingerprint(shape: u64, version: u64, names: &[&str]) -> u64 {
    let mut hasher = Xxh3Default::new();
    hasher.update(&shape.to_le_bytes());
    hasher.update(&version.to_le_bytes());
    for name in names {
        hasher.update(name.as_bytes());
        hasher.update(&[0]);
    }
    hasher.digest()
}
