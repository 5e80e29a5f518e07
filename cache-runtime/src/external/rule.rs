//! A template that is read while the program runs, and what a change does to the keys that it gives.

use cache_template::{Piece, SyntaxError};
use serde::ser::{Serialize, SerializeTuple, Serializer};

use crate::format::key::{Key, Member, Pattern, Usage};
use crate::testing::{ATTACHED_TAGS, READ_KEYS};

/// What a change does with the values of a template's placeholders.
#[derive(Clone, PartialEq, Eq, Debug)]
pub enum Effect {
    /// Evicts the key.
    EvictKey,
    /// Evicts the tag.
    EvictTag,
    /// Inserts them into the Bloom filter of this name.
    Insert(String),
}

/// A template with its effect.
#[derive(Clone, Debug)]
pub struct Rule {
    pub(super) effect: Effect,
    pub(super) pattern: Pattern,
    template: String,
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Placeholder { name: String, is_hashed: bool },
}

impl Rule {
    /// # Errors
    /// If the attributes would refuse the template's syntax.
    pub fn new(effect: Effect, template: &str) -> Result<Self, SyntaxError> {
        let parts = cache_template::parse(template)?.into_iter().map(|piece| match piece {
            Piece::Text(text) => Part::Text(text.into()),
            Piece::Placeholder { name, is_hashed } => {
                Part::Placeholder { name: name.into(), is_hashed }
            }
        });
        let pattern = Pattern::of_template(template)?;
        Ok(Self { effect, pattern, template: template.into(), parts: parts.collect() })
    }

    /// Their names, in the order in which their values are given.
    pub fn placeholders(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| match part {
            Part::Placeholder { name, .. } => Some(name.as_str()),
            Part::Text(_) => None,
        })
    }

    /// What `check_keys` says if no function of the program stores anything that this evicts.
    #[must_use]
    pub fn problem(&self) -> Option<String> {
        let template = &self.template;
        let (roles, problem) = match self.effect {
            Effect::EvictKey => {
                (READ_KEYS, format!("the key `{template}` matches no #[cached] key"))
            }
            Effect::EvictTag => {
                (ATTACHED_TAGS, format!("the tag `{template}` is attached to nothing"))
            }
            Effect::Insert(_) => return None,
        };
        let pattern = self.typed_pattern();
        (!Usage::all(roles).any(|usage| usage.overlaps_pattern(&pattern))).then_some(problem)
    }

    /// The same calls as an attribute expands to.
    pub(super) fn key<T: Serialize>(&self, values: &[T]) -> Key {
        let (mut key, mut values) = (Key::for_writing(), values.iter());
        let mut next = || values.next().expect("a value for each placeholder");
        for part in &self.parts {
            match part {
                Part::Text(text) => key.push_text(text),
                Part::Placeholder { is_hashed: true, .. } => key.push_hashed(next()),
                Part::Placeholder { is_hashed: false, .. } => key.push_part(next()),
            }
        }
        key
    }

    /// An attribute asks its filter about a lone value as it is, and about several as a tuple.
    pub(super) fn members<T: Serialize>(values: &[T]) -> Option<Vec<Member>> {
        match values {
            [only] => Member::spellings(only),
            [] => Member::spellings(&()),
            _ => Member::spellings(&Tuple(values)),
        }
    }

    /// As the attributes declare theirs.
    fn typed_pattern(&self) -> String {
        let parts = self.parts.iter().map(|part| match part {
            Part::Text(text) => text.as_str(),
            Part::Placeholder { is_hashed: true, .. } => "%h",
            Part::Placeholder { is_hashed: false, .. } => "%s",
        });
        parts.collect()
    }
}

struct Tuple<'a, T>(&'a [T]);

impl<T: Serialize> Serialize for Tuple<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tuple = serializer.serialize_tuple(self.0.len())?;
        self.0.iter().try_for_each(|value| tuple.serialize_element(value))?;
        tuple.end()
    }
}
