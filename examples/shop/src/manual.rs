//! Compiles the Rust examples of the README and the manual, which use this crate's `Shop`.

macro_rules! pages {
    ($($page:ident),*) => {$(
        #[doc = include_str!(concat!("../../../docs/", stringify!($page), ".md"))]
        mod $page {}
    )*};
}

#[doc = include_str!("../../../README.md")]
mod readme {}

pages! {
    architecture, attributes, batches, bloom, cachectl, closures, configuration, dependencies, faults,
    hosts, invalidation, keys, migrating, monitoring, operations, promises, recipes, strategies,
    testing, urls, values, verifying
}
