//! Tells from its name whose code a type is. Compilers do not promise these names, so every test
//! here answers "not known" for one that it does not recognise, and that is always the safe answer.

/// Crates whose `PartialEq` and `Debug` both cover all that their types hold.
const EXACT: [&str; 6] = ["core", "alloc", "std", "serde_json", "bytes", "uuid"];

/// Further crates whose `Deserialize` answers input that it does not like with an error, and does
/// nothing else. This is a stored format: adding one changes the fingerprints of some tuples.
const HARMLESS: [&str; 21] = [
    "serde",
    "serde_core",
    "ahash",
    "bigdecimal",
    "bson",
    "chrono",
    "chrono_tz",
    "compact_str",
    "foldhash",
    "hashbrown",
    "indexmap",
    "ipnet",
    "ipnetwork",
    "jiff",
    "rust_decimal",
    "semver",
    "smallvec",
    "smol_str",
    "time",
    "ulid",
    "url",
];

/// Whether either of `PartialEq` and `Debug` is enough to compare two values of the type.
pub(super) fn is_exact(name: &str) -> bool {
    crates(name).all(|name| EXACT.contains(&name))
}

/// Whether made-up input for the type, parameters and all, runs none of the user's code.
pub(super) fn is_harmless(name: &str) -> bool {
    crates(name).all(is_harmless_crate)
}

/// Whether a `Visitor` does no more with the parts that it is given than put them together.
pub(super) fn only_assembles(visitor: &str) -> bool {
    is_derived(visitor) || crates(visitor).next().is_some_and(is_harmless_crate)
}

/// Whether a `Visitor` is that of a derived `Deserialize`. With `#[serde(remote)]` the derive makes
/// a plain function instead, which the user's code calls.
pub(super) fn is_derived(visitor: &str) -> bool {
    visitor.contains("::_::<impl serde") && visitor.contains("::__Visitor")
}

/// The type, and then what is inside each standard wrapper around it, such as `Box` or `Arc`.
pub(super) fn unwrapped(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| {
        let (wrapper, inner) = name.strip_suffix('>')?.split_once('<')?;
        is_exact(wrapper).then(|| inner.trim_start_matches("'_, "))
    })
}

fn is_harmless_crate(name: &str) -> bool {
    EXACT.contains(&name) || HARMLESS.contains(&name)
}

/// The crate of each path in a name. Primitive types have none.
fn crates(name: &str) -> impl Iterator<Item = &str> {
    let paths = name.split(|c: char| !(c.is_alphanumeric() || matches!(c, '_' | ':')));
    paths.filter_map(|path| Some(path.split_once(':')?.0))
}
