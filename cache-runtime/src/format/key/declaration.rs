//! The templates that the program's functions use, collected when it is linked.

use std::any::TypeId;

use super::pattern;
use crate::base::growing_list::GrowingList;

/// One annotated function, or one `key!`.
pub struct Declaration {
    /// Returns the type name of a `fn` inside the function, which holds the function's path.
    pub probe: fn() -> &'static str,
    /// Where the attribute is.
    pub line: u32,
    /// Whether the attribute says `shared`.
    pub is_shared: bool,
    /// Its keys and tags.
    pub templates: &'static [Template],
}

/// A key or a tag.
pub struct Template {
    /// What the function does with it.
    pub role: Role,
    /// As written.
    pub text: &'static str,
    /// With `%d` for an integer, `%h` for a hash and `%s` for any other placeholder.
    pub pattern: &'static str,
}

/// What a function does with a template.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The key of a `#[cached]` function without `each`.
    SingleKey,
    /// The key of one with `each`.
    BatchKey,
    /// The key of a `#[put]`.
    PutKey,
    /// A key of an `#[evict]`.
    EvictedKey,
    /// A tag of `#[cached]` or `#[put]`.
    AttachedTag,
    /// A tag of `#[cached]` that names the result.
    ResultTag,
    /// A tag of an `#[evict]`.
    EvictedTag,
    /// That of a `key!`, which may be a key or a tag, to read or to evict.
    Rendered,
}

/// The `static` of one `key!`.
pub struct KeySite {
    pub(crate) declaration: Option<&'static Declaration>,
    pub(crate) readers: GrowingList<Reader>,
}

/// What is worked out once for each type that is read at the keys of a [`KeySite`].
pub(crate) struct Reader {
    pub(crate) value: TypeId,
    pub(crate) is_encoded: bool,
    pub(crate) shape: u64,
    pub(crate) owner: Option<String>,
    /// Without a version or tags from the result.
    pub(crate) plain_fingerprint: u64,
}

/// Stands for all keys that are made from strings.
pub(crate) static STRING_SITE: KeySite = KeySite { declaration: None, readers: GrowingList::new() };

impl KeySite {
    #[must_use]
    #[doc(hidden)]
    pub const fn new(declaration: &'static Declaration) -> Self {
        Self { declaration: Some(declaration), readers: GrowingList::new() }
    }

    #[inline]
    pub(crate) fn template(&self) -> &'static str {
        self.declaration.map_or("<key>", |declaration| declaration.templates[0].text)
    }
}

inventory::collect!(&'static Declaration);

/// A template together with the function that uses it.
#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub(crate) function: &'static Declaration,
    pub(crate) template: &'static Template,
}

impl Declaration {
    /// Such as `app::Repo::user`.
    pub(crate) fn name(&self) -> String {
        (self.probe)().trim_end_matches("::__probe").replace("::{{closure}}", "")
    }
}

impl Usage {
    pub(crate) fn all(roles: &[Role]) -> impl Iterator<Item = Self> {
        let usages = inventory::iter::<&Declaration>.into_iter().flat_map(|&function| {
            function.templates.iter().map(move |template| Self { function, template })
        });
        usages.filter(|usage| roles.contains(&usage.template.role))
    }

    /// Whether some arguments give both the same text.
    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.overlaps_pattern(other.template.pattern)
    }

    pub(crate) fn overlaps_pattern(self, pattern: &str) -> bool {
        pattern::overlap(self.template.pattern, pattern)
    }

    /// The template without the names and types of its placeholders.
    pub(crate) fn shape(self) -> String {
        self.template.pattern.replace("%d", "%s")
    }

    pub(crate) fn is_same_template(self, other: Self) -> bool {
        self.overlaps(other) && self.shape() == other.shape()
    }

    /// Whether these are two single-key functions with one template, and not both `shared`.
    pub(crate) fn clashes_with(self, other: Self) -> bool {
        [self, other].iter().all(|usage| usage.template.role == Role::SingleKey)
            && !std::ptr::eq(self.function, other.function)
            && !(self.function.is_shared && other.function.is_shared)
            && self.is_same_template(other)
    }
}
