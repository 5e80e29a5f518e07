//! Walks the parts of a `Debug` text, and knows the path to each.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::text::{self, Bracket, Delimiter};
use super::written::{Storage, Written};
use crate::format::codec::refusal::{Path, Step};

/// A scalar, a key, or the name before a bracket.
pub(super) struct Part<'a> {
    pub(super) text: &'a str,
    pub(super) is_name: bool,
    /// How serde wrote the field that holds it.
    pub(super) storage: Storage,
    groups: &'a [Group<'a>],
}

/// An open bracket, and the member that the walk has come to.
struct Group<'a> {
    name: &'a str,
    bracket: Bracket,
    storage: Storage,
    /// A hash of the way to this group.
    position: u64,
    index: usize,
    /// The text before the member's colon.
    key: &'a str,
    member_storage: Storage,
    /// Whether serde wrote one of its fields so far.
    has_written_field: bool,
}

/// The first answer that `judge` gives.
pub(super) fn find_map<T>(
    text: &str,
    written: &Written,
    mut judge: impl FnMut(&Part) -> Option<T>,
) -> Option<T> {
    let mut groups: Vec<Group> = Vec::new();
    for (text, delimiter) in text::runs(text) {
        if let (Delimiter::Colon, Some(group)) = (delimiter, groups.last_mut()) {
            group.key = text;
            if let Some(field) = group.field() {
                if group.storage != Storage::Whole {
                    group.member_storage = written.field(field);
                    group.has_written_field |= group.member_storage != Storage::Absent;
                }
                continue;
            }
        }
        let storage = groups.last().map_or(written.root, |group| group.member_storage);
        let is_name = matches!(delimiter, Delimiter::Open(_));
        if (is_name || !text.is_empty())
            && let Some(found) = judge(&Part { text, is_name, storage, groups: &groups })
        {
            return Some(found);
        }
        match (delimiter, groups.last_mut()) {
            (Delimiter::Open(bracket), outer) => {
                let position = outer.map_or(0, |outer| outer.member_position());
                groups.push(Group {
                    name: text,
                    bracket,
                    storage,
                    position,
                    index: 0,
                    key: "",
                    member_storage: storage,
                    has_written_field: false,
                });
            }
            (Delimiter::Comma, Some(group)) => {
                group.index += 1;
                (group.key, group.member_storage) = ("", group.storage);
            }
            (Delimiter::Close, _) => _ = groups.pop(),
            _ => {}
        }
    }
    None
}

impl Part<'_> {
    /// A hash of the text and of where it is, whatever the order of maps and sets.
    pub(super) fn identity(&self) -> u64 {
        let position = self.groups.last().map_or(0, Group::member_position);
        xxh3_64_with_seed(self.text.as_bytes(), position)
    }

    /// The names of the structs and variants around it, from the innermost.
    pub(super) fn enclosing(&self) -> impl Iterator<Item = &str> {
        self.groups.iter().rev().map(|group| group.name)
    }

    /// Stops at a type whose fields are not serde's, such as a `SystemTime`.
    pub(super) fn path(&self) -> Path {
        let is_visible = |group: &&Group| {
            group.storage == Storage::ByField || group.has_written_field || group.field().is_none()
        };
        Path(self.groups.iter().take_while(is_visible).filter_map(Group::step).collect())
    }

    /// The path as far as its last field.
    pub(super) fn field_path(&self) -> Path {
        let Path(mut steps) = self.path();
        while steps.pop_if(|step| !matches!(step, Step::Field(_))).is_some() {}
        Path(steps)
    }
}

impl Group<'_> {
    /// The member's name, if this is a struct. The key of a map is data.
    fn field(&self) -> Option<&str> {
        let is_struct = self.bracket == Bracket::Curly && self.name.starts_with(char::is_uppercase);
        let is_identifier = self.key.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && self.key.chars().all(|c| c.is_alphanumeric() || c == '_');
        (is_struct && is_identifier).then_some(self.key)
    }

    fn member_position(&self) -> u64 {
        match self.bracket {
            Bracket::Curly => xxh3_64_with_seed(self.key.as_bytes(), self.position),
            _ => xxh3_64_with_seed(&self.index.to_le_bytes(), self.position),
        }
    }

    fn step(&self) -> Option<Step> {
        match self.bracket {
            Bracket::Curly if let Some(name) = self.field() => Some(Step::Field(name.to_owned())),
            Bracket::Curly => self.name.is_empty().then_some(Step::Entry),
            // `Some` and newtypes would only lengthen the path.
            Bracket::Round if self.index == 0 && !self.name.is_empty() => None,
            Bracket::Round | Bracket::Square => Some(Step::Index(self.index)),
        }
    }
}
