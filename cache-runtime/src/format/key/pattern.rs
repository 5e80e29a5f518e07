//! Compares templates with keys, and with each other. For the latter their placeholders are written
//! `%d`, `%h` and `%s`.

use std::sync::Arc;

use cache_template::{Piece, SyntaxError};

/// Stands for any placeholder. It is itself a template's, so a pattern parses as one.
const PLACEHOLDER: &str = "<_>";

/// A template without the names of its placeholders.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pattern(Arc<str>);

impl Pattern {
    pub(crate) fn of_template(template: &str) -> Result<Self, SyntaxError> {
        let text = |piece| if let Piece::Text(text) = piece { text } else { PLACEHOLDER };
        Ok(Self(cache_template::parse(template)?.into_iter().map(text).collect::<String>().into()))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether some values make the template render this key.
    pub(crate) fn matches(&self, key: &[u8]) -> bool {
        let mut segments = key.split(|byte| *byte == b':');
        let fits = |own: &str| {
            segments.next().is_some_and(|segment| match own.split_once(PLACEHOLDER) {
                None => segment == own.as_bytes(),
                Some((before, after)) => (segment.strip_prefix(before.as_bytes()))
                    .is_some_and(|rest| rest.ends_with(after.as_bytes())),
            })
        };
        self.0.split(':').all(fits) && segments.next().is_none()
    }
}

/// Whether two patterns can render the same text. A value never holds a `:`, and at most one
/// placeholder stands between two of them, so the segments can be compared one by one.
pub(super) fn overlap(left: &str, right: &str) -> bool {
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
    use super::{Pattern, overlap};

    #[test]
    fn a_template_matches_the_keys_that_it_can_render() {
        let cases = [
            ("shop:<id>", "shop:7", true),
            ("shop:<shop.id>", "shop:a%3Ab", true),
            ("shop:<id:hash>", "shop:%#0f", true),
            ("shop:v<id>.json", "shop:v.json", true),
            ("shops", "shops", true),
            ("shop:<id>", "shop:7:owner", false),
            ("shop:<id>", "shops:7", false),
            ("shop:<id>", "shop", false),
            ("shop:a<id>a", "shop:a", false),
        ];
        for (template, key, expected) in cases {
            let pattern = Pattern::of_template(template).unwrap();
            assert_eq!(pattern.matches(key.as_bytes()), expected, "{template} and {key}");
        }
    }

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
