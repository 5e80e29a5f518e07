//! What an annotated function works out once, and then reads on every call.

use std::any::TypeId;
use std::ptr;
use std::sync::OnceLock;

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::generics::distinguishing_names;
use super::handles::Handles;
use super::owner;
use crate::base::growing_list::GrowingList;
use crate::call::{Access, Medium};
use crate::format::key::{Declaration, KeySite, Reader, Role, Usage};

/// The `static` of one annotated function. All instantiations of a generic function share it, so
/// it holds a list.
pub struct Site {
    /// For each generic parameter of the function, whether it is only the type of a handle.
    handles: &'static [bool],
    declaration: &'static Declaration,
    instances: GrowingList<Instance>,
}

/// One instantiation of the function.
pub struct Instance {
    pub fingerprint: u64,
    access: OnceLock<Access>,
    closure: &'static str,
    value: TypeId,
}

impl Site {
    #[must_use]
    pub const fn new(handles: &'static [bool], declaration: &'static Declaration) -> Self {
        Self { handles, declaration, instances: GrowingList::new() }
    }

    /// `closure` is the type name of a closure inside the function.
    #[inline]
    pub fn instance<V: 'static>(
        &self,
        medium: Medium<V>,
        version: u64,
        closure: &'static str,
    ) -> &Instance {
        let value = TypeId::of::<V>();
        self.instances.find_or_push(
            |instance| instance.is(closure, value),
            || self.new_instance(value, medium.shape(), version, closure),
        )
    }

    fn new_instance(
        &self,
        value: TypeId,
        shape: u64,
        version: u64,
        closure: &'static str,
    ) -> Instance {
        let function = self.declaration;
        let mut names = distinguishing_names(closure, (function.probe)(), self.handles);
        let owner = owner::of(function);
        // Only the load attaches these, so a value from a function that lacks them must be a miss.
        let tags = function.templates.iter().filter(|template| template.role == Role::ResultTag);
        let mut tags: Vec<_> = tags.map(|template| Usage { function, template }.shape()).collect();
        tags.sort_unstable();
        names.extend(owner.iter().chain(&tags).map(String::as_str));
        let fingerprint = fingerprint(shape, version, names);
        Instance { fingerprint, access: OnceLock::new(), closure, value }
    }
}

/// The fingerprint of a closure's entries, which is that of a function with the same template.
#[inline]
pub(crate) fn fingerprint_at<V: 'static>(
    site: &KeySite,
    medium: Medium<V>,
    version: u64,
    has_result_tags: bool,
) -> u64 {
    let (value, is_encoded) = (TypeId::of::<V>(), medium.is_encoded());
    let reader = site.readers.find_or_push(
        |reader| (reader.value, reader.is_encoded) == (value, is_encoded),
        || {
            let (shape, owner) = (medium.shape(), site.declaration.and_then(owner::of));
            let plain_fingerprint = fingerprint(shape, 0, owner.as_deref());
            Reader { value, is_encoded, shape, owner, plain_fingerprint }
        },
    );
    if version == 0 && !has_result_tags {
        return reader.plain_fingerprint;
    }
    let names = reader.owner.as_deref().into_iter().chain(has_result_tags.then_some("%result"));
    fingerprint(reader.shape, version, names)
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
fn fingerprint<'a>(shape: u64, version: u64, names: impl IntoIterator<Item = &'a str>) -> u64 {
    let mut bytes =
        SmallVec::<[u8; 64]>::from_slice([shape, version].map(u64::to_le_bytes).as_flattened());
    for name in names {
        bytes.extend_from_slice(name.as_bytes());
        bytes.push(0);
    }
    xxh3_64(&bytes)
}
