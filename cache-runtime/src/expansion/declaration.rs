//! The templates that the program's functions use, collected when it is linked.

/// One annotated function.
pub struct Declaration {
    pub module: &'static str,
    pub function: &'static str,
    /// Each template as written, and as a pattern: `%d` stands for an integer, `%h` for a hash
    /// and `%s` for any other placeholder.
    pub templates: &'static [(Role, &'static str, &'static str)],
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    CachedKey,
    WrittenKey,
    AttachedTag,
    EvictedTag,
}

inventory::collect!(Declaration);
