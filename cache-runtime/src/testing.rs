//! Helpers for testing code that uses the cache.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::format::key::{Role, Usage};

pub(crate) const READ_KEYS: &[Role] = &[Role::SingleKey, Role::BatchKey, Role::Rendered];
pub(crate) const ATTACHED_TAGS: &[Role] = &[Role::AttachedTag, Role::ResultTag, Role::Rendered];

/// Checks the templates of all annotated functions in the program against each other.
///
/// Call it from a test in a crate that links all of them. The template of a `key!` counts as one
/// that is read and attached, since it may go to `Cache::entry` or `depends_on`.
///
/// # Errors
///
/// Lists each key of an `#[evict]` or `#[put]` that matches no `#[cached]` key, each evicted tag
/// that nothing attaches, each pair of `#[cached]` templates that can give the same key, and each
/// pair of single-key functions that have one template and do not both say `shared`.
///
/// ```
/// use cache_runtime::testing::check_keys;
/// use cache_runtime::{cached, evict};
///
/// #[cached(key = "shop:<id>", ttl = 30)]
/// async fn shop(id: i64) -> String {
///     format!("shop {id}")
/// }
///
/// #[evict(key = "shops:<id>")]
/// async fn close_shop(id: i64) {}
///
/// let problems = check_keys().unwrap_err();
/// assert!(problems.to_string().contains("`shops:<id>`"));
/// ```
pub fn check_keys() -> Result<(), KeyProblems> {
    KeyProblems::unless_empty(key_problems())
}

pub(crate) fn key_problems() -> Vec<String> {
    let cached = templates(&[Role::SingleKey, Role::BatchKey]);
    let mut problems = Vec::new();
    for (at, first) in cached.iter().enumerate() {
        problems.extend(first.clashes());
        let rivals = cached[at + 1..].iter().filter(|other| first.collides_with(other));
        problems.extend(rivals.map(|second| format!("{first} and {second} can give the same key")));
    }
    let read = templates(READ_KEYS);
    for key in unmatched(&[Role::EvictedKey, Role::PutKey], &read) {
        problems.push(format!("the key {key} matches no #[cached] key"));
    }
    let attached = templates(ATTACHED_TAGS);
    for tag in unmatched(&[Role::EvictedTag], &attached) {
        problems.push(format!("the tag {tag} is attached to nothing"));
    }
    problems
}

/// What [`check_keys`] found. It prints one problem on each line, with the functions' names.
#[derive(thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct KeyProblems(Vec<String>);

impl KeyProblems {
    pub(crate) fn unless_empty(problems: Vec<String>) -> Result<(), Self> {
        if problems.is_empty() { Ok(()) } else { Err(Self(problems)) }
    }
}

// As `Display`, since this is what `unwrap` and a failing test print.
impl fmt::Debug for KeyProblems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

/// One text, and the functions that use it.
struct Template {
    text: &'static str,
    usages: Vec<Usage>,
}

impl Template {
    fn pairs<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (Usage, Usage)> + 'a {
        self.usages.iter().flat_map(|&own| other.usages.iter().map(move |&theirs| (own, theirs)))
    }

    fn collides_with(&self, other: &Self) -> bool {
        self.pairs(other).any(|(own, theirs)| {
            let is_intended = own.function.is_shared && theirs.function.is_shared;
            own.overlaps(theirs) && !(is_intended && own.is_same_template(theirs))
        })
    }

    fn clashes(&self) -> BTreeSet<String> {
        let clashing = self.pairs(self).filter(|&(own, theirs)| own.clashes_with(theirs));
        let problems = clashing.map(|(own, theirs)| {
            let mut names = [own.function.name(), theirs.function.name()];
            names.sort();
            format!(
                "{} both have the key `{}`; change one, or add `shared` to both",
                names.join(" and "),
                self.text
            )
        });
        problems.collect()
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: BTreeSet<_> = self.usages.iter().map(|usage| usage.function.name()).collect();
        write!(f, "`{}` ({})", self.text, Vec::from_iter(names).join(", "))
    }
}

fn templates(roles: &[Role]) -> Vec<Template> {
    let mut by_text = BTreeMap::<_, Vec<_>>::new();
    for usage in Usage::all(roles) {
        by_text.entry(usage.template.text).or_default().push(usage);
    }
    by_text.into_iter().map(|(text, usages)| Template { text, usages }).collect()
}

fn unmatched(roles: &[Role], known: &[Template]) -> Vec<Template> {
    let mut templates = templates(roles);
    templates.retain(|template| {
        let mut pairs = known.iter().flat_map(|other| template.pairs(other));
        !pairs.any(|(own, theirs)| own.overlaps(theirs))
    });
    templates
}
