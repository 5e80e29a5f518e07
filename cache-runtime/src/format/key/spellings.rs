//! The other texts under which a reader may have stored what an eviction names.
//!
//! Readers cannot agree on one text, as the one that each renders is a stored format.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{LazyLock, Once};

use super::{Key, Role, Text, Usage};

/// The most keys that the eviction of one may delete.
const MAX_SPELLINGS: usize = 64;

/// The most ways in which a plain string is tried against one template.
const MAX_SPLITS: usize = 4096;

/// A placeholder that holds bytes. Serde writes `Bytes` as a byte string but `Vec<u8>` as a list,
/// and the two hash differently.
#[derive(Clone)]
pub(super) struct Respelling {
    pub(super) part: Range<usize>,
    /// As long as the part, since both are hashes.
    pub(super) texts: Vec<Text>,
}

/// `text` with its byte placeholders in every other combination of spellings.
pub(super) fn of_bytes(text: &[u8], respellings: &[Respelling]) -> Vec<Vec<u8>> {
    let mut all = vec![text.to_vec()];
    for Respelling { part, texts } in respellings {
        let known = all.len();
        if known * (texts.len() + 1) > MAX_SPELLINGS {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                tracing::warn!(
                    "an evicted key has too many placeholders that hold bytes to try every byte \
                     type; give the last ones the types that the reader has"
                );
            });
            break;
        }
        for (at, other) in (0..known).flat_map(|at| texts.iter().map(move |other| (at, other))) {
            let mut spelling = all[at].clone();
            spelling[part.clone()].copy_from_slice(other);
            all.push(spelling);
        }
    }
    all.split_off(1)
}

/// The other keys of the program's templates that read as `text` before escaping and hashing.
pub(super) fn of_string(text: &str) -> Vec<Vec<u8>> {
    static PATTERNS: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
        let stored = [Role::SingleKey, Role::BatchKey, Role::PutKey, Role::AttachedTag];
        Usage::all(&stored).map(|usage| usage.template.pattern).collect()
    });
    let mut search = Search::default();
    for pattern in &*PATTERNS {
        search.splits = 0;
        search.fit(pattern, text, &Key::default());
    }
    // The string stays out of the log, as it may hold a token.
    if search.is_cut_short {
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            tracing::warn!(
                "an evicted string fits the templates in too many ways to try them all; \
                 build the key with `key!`"
            );
        });
    } else if search.found.is_empty() {
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            tracing::warn!(
                "an evicted string fits no template in this program, so it is taken as it is; \
                 if a placeholder's value in it needs escaping, build the key with `key!`"
            );
        });
    }
    search.found.remove(text.as_bytes());
    search.found.into_iter().collect()
}

#[derive(Default)]
struct Search {
    found: BTreeSet<Vec<u8>>,
    splits: usize,
    is_cut_short: bool,
}

impl Search {
    /// Finds every way to give the placeholders of `pattern` values that spell `text`, and renders
    /// each after `rendered`.
    fn fit(&mut self, pattern: &str, text: &str, rendered: &Key) {
        let (literal, rest) = pattern.split_once('%').unwrap_or((pattern, ""));
        let Some(text) = text.strip_prefix(literal) else { return };
        let mut rendered = rendered.clone();
        rendered.push_text(literal);
        let Some((kind, rest)) = rest.split_at_checked(1) else {
            if text.is_empty() {
                self.add(&rendered);
            }
            return;
        };
        let next = rest.split('%').next().unwrap_or(rest);
        let is_last = next.len() == rest.len();
        let first_end = if is_last { text.len().saturating_sub(next.len()) } else { 0 };
        for (value, after) in (first_end..=text.len()).filter_map(|end| text.split_at_checked(end))
        {
            if !after.starts_with(next) || (kind == "d" && !is_integer(value)) {
                continue;
            }
            self.splits += 1;
            if self.splits > MAX_SPLITS {
                self.is_cut_short = true;
                return;
            }
            let mut rendered = rendered.clone();
            match kind {
                "h" => rendered.push_hashed(value),
                _ => rendered.push_part(value),
            }
            self.fit(rest, after, &rendered);
        }
    }

    fn add(&mut self, key: &Key) {
        if self.found.len() + 1 < MAX_SPELLINGS {
            self.found.insert(key.text.to_vec());
        } else {
            self.is_cut_short = true;
        }
    }
}

fn is_integer(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search(pattern: &str, text: &str) -> Search {
        let mut search = Search::default();
        search.fit(pattern, text, &Key::default());
        search
    }

    fn keys(pattern: &str, text: &str) -> Vec<String> {
        let found = search(pattern, text).found.into_iter();
        found.map(|key| String::from_utf8(key).unwrap()).collect()
    }

    #[test]
    fn a_string_is_split_in_every_way_that_its_template_allows() {
        assert_eq!(keys("%s", "user:7"), ["user%3A7"]);
        assert_eq!(keys("q:%s:%s", "q:a:é:c"), ["q:a%3Aé:c", "q:a:é%3Ac"]);
        assert_eq!(keys("q:%s:%d.json", "q:5%:1:2.json"), ["q:5%25%3A1:2.json"]);
        assert_eq!(keys("shop:%d", "shop:7:name"), [""; 0]);
        assert_eq!(keys("shop", "shops"), [""; 0]);
    }

    #[test]
    fn a_string_of_separators_gives_a_bounded_search() {
        let search = search("%s:%s:%s:%s:%s", &":".repeat(200));
        assert!(search.is_cut_short && search.found.len() < MAX_SPELLINGS);
    }
}
