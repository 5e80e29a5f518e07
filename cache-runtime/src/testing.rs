//! Helpers for testing code that uses the cache.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::expansion::{Declaration, Role};

/// Checks the templates of all annotated functions in the program against each other.
///
/// Call it from a test in a crate that links all of them. Functions that use the very same
/// template, such as a single and a batch form, are taken to share entries on purpose.
///
/// # Errors
///
/// Lists each key of an `#[evict]` or `#[put]` that matches no `#[cached]` key, each evicted tag
/// that nothing attaches, and each pair of `#[cached]` templates that can give the same key.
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
    let cached = templates(Role::CachedKey);
    let mut problems = Vec::new();
    for (at, first) in cached.iter().enumerate() {
        let rivals = cached[at + 1..].iter().filter(|other| first.meets(other));
        problems.extend(rivals.map(|second| format!("{first} and {second} can give the same key")));
    }
    for key in unmatched(Role::WrittenKey, &cached) {
        problems.push(format!("the key {key} matches no #[cached] key"));
    }
    for tag in unmatched(Role::EvictedTag, &templates(Role::AttachedTag)) {
        problems.push(format!("the tag {tag} is attached to nothing"));
    }
    if problems.is_empty() { Ok(()) } else { Err(KeyProblems(problems)) }
}

/// What [`check_keys`] found. It prints one problem on each line, with the functions' names.
#[derive(thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct KeyProblems(Vec<String>);

// As `Display`, since this is what `unwrap` and a failing test print.
impl fmt::Debug for KeyProblems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

#[derive(Default)]
struct Template {
    text: &'static str,
    /// Several where functions give the same placeholder different types.
    patterns: BTreeSet<&'static str>,
    functions: BTreeSet<String>,
}

impl Template {
    fn meets(&self, other: &Self) -> bool {
        let mut patterns = self.patterns.iter();
        patterns.any(|own| other.patterns.iter().any(|theirs| overlap(own, theirs)))
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let functions: Vec<&str> = self.functions.iter().map(String::as_str).collect();
        write!(f, "`{}` ({})", self.text, functions.join(", "))
    }
}

fn templates(role: Role) -> Vec<Template> {
    let mut by_text = BTreeMap::<_, Template>::new();
    for declared in inventory::iter::<Declaration> {
        for &(_, text, pattern) in declared.templates.iter().filter(|(own, ..)| *own == role) {
            let template = by_text.entry(text).or_default();
            template.text = text;
            template.patterns.insert(pattern);
            let function = format!("{}::{}", declared.module, declared.function);
            template.functions.insert(function);
        }
    }
    by_text.into_values().collect()
}

fn unmatched(role: Role, known: &[Template]) -> Vec<Template> {
    let mut templates = templates(role);
    templates.retain(|template| !known.iter().any(|other| template.meets(other)));
    templates
}

/// Whether two patterns can render the same text. A value never holds a `:`, and at most one
/// placeholder stands between two of them, so the segments can be compared one by one.
fn overlap(left: &str, right: &str) -> bool {
    let (left, right) = (left.split(':'), right.split(':'));
    left.clone().count() == right.clone().count()
        && left.zip(right).all(|(left, right)| match (Hole::find(left), Hole::find(right)) {
            (None, None) => left == right,
            (Some(hole), None) => hole.renders(right),
            (None, Some(hole)) => hole.renders(left),
            (Some(left), Some(right)) => left.meets(&right),
        })
}

/// A placeholder with the literal text around it.
struct Hole<'a> {
    before: &'a str,
    kind: &'a str,
    after: &'a str,
}

impl<'a> Hole<'a> {
    fn find(segment: &'a str) -> Option<Self> {
        let (before, rest) = segment.split_once('%')?;
        let (kind, after) = rest.split_at_checked(1)?;
        Some(Self { before, kind, after })
    }

    fn renders(&self, text: &str) -> bool {
        let value = text.strip_prefix(self.before);
        let value = value.and_then(|rest| rest.strip_suffix(self.after));
        value.is_some_and(|value| match self.kind {
            "d" => value.parse::<i128>().is_ok(),
            _ => self.can_hold(value) && self.kind != "h",
        })
    }

    fn can_hold(&self, text: &str) -> bool {
        match self.kind {
            "d" => text.chars().all(|c| c.is_ascii_digit() || c == '-'),
            "h" => text.is_empty(),
            _ => !text.contains(['{', '}']),
        }
    }

    /// Where one has more literal text than the other, the other's value must supply it.
    fn meets(&self, other: &Self) -> bool {
        let starts =
            |a: &Self, b: &Self| b.before.strip_prefix(a.before).is_some_and(|x| a.can_hold(x));
        let ends =
            |a: &Self, b: &Self| b.after.strip_suffix(a.after).is_some_and(|x| a.can_hold(x));
        (self.kind == "h") == (other.kind == "h")
            && (starts(self, other) || starts(other, self))
            && (ends(self, other) || ends(other, self))
    }
}

#[cfg(test)]
mod tests {
    use super::overlap;

    #[test]
    fn patterns_overlap_when_some_values_make_them_equal() {
        let cases = [
            ("user:%d", "user:%s", true),
            ("user:%s", "user:all", true),
            ("user:%d", "user:7", true),
            ("user:%s", "user:v%d", true),
            ("%s:shop", "all:%s", true),
            ("user:%h", "user:%h", true),
            ("user:%d", "user:all", false),
            ("user:%d", "user:v%d", false),
            ("user:%d", "users:%d", false),
            ("user:%s", "user:%s:posts", false),
            ("user:%s.json", "user:%s.xml", false),
            ("user:%s", "user:{%s}", false),
            ("user:%h", "user:%s", false),
            ("user:%h", "user:", false),
        ];
        for (left, right, expected) in cases {
            assert_eq!(overlap(left, right), expected, "{left} and {right}");
            assert_eq!(overlap(right, left), expected, "{right} and {left}");
        }
    }
}
