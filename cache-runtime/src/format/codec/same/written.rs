//! The names and short texts in a payload, to tell which fields of a `Debug` text serde wrote.

use foldhash::{HashMap, HashMapExt, HashSet};

use crate::format::codec::encoder::Encoded;
use crate::format::codec::wire::{self, Token};

/// No name or mask is longer.
pub(super) const SHORT: usize = 64;

/// How serde wrote a part of a value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Storage {
    /// Not under the name that `Debug` gives it: it is skipped, renamed or flattened.
    Absent,
    /// Without names, as a URL is written as text. Fields that `Debug` shows in it are not serde's.
    Whole,
    ByField,
}

pub(super) struct Written {
    pub(super) root: Storage,
    fields: HashMap<u64, Storage>,
    texts: HashSet<u64>,
}

impl Written {
    pub(super) fn new(encoded: &Encoded) -> Self {
        let omitted = encoded.omitted.iter().map(|name| (fold(name.as_bytes()), Storage::Whole));
        let mut fields = HashMap::with_capacity(16);
        fields.extend(omitted);
        let mut written = Self { root: Storage::Whole, fields, texts: HashSet::default() };
        written.root = written.scan(&mut encoded.payload());
        written
    }

    pub(super) fn field(&self, name: &str) -> Storage {
        self.fields.get(&fold(name.as_bytes())).copied().unwrap_or(Storage::Absent)
    }

    pub(super) fn holds(&self, text: &str) -> bool {
        self.texts.contains(&fold(text.as_bytes())) || self.field(text) != Storage::Absent
    }

    /// The encoder has bounded the depth.
    fn scan(&mut self, input: &mut &[u8]) -> Storage {
        match wire::token(input) {
            Some(Token::Str(text)) if text.len() <= SHORT => _ = self.texts.insert(fold(text)),
            Some(Token::Array(items)) => {
                return (0..items).map(|_| self.scan(input)).max().unwrap_or(Storage::Whole);
            }
            Some(Token::Map(entries)) => {
                (0..entries).for_each(|_| self.scan_entry(input));
                return Storage::ByField;
            }
            _ => {}
        }
        Storage::Whole
    }

    fn scan_entry(&mut self, input: &mut &[u8]) {
        let mut after_key = *input;
        if let Some(Token::Str(name)) = wire::token(&mut after_key) {
            *input = after_key;
            let storage = self.scan(input);
            let known = self.fields.entry(fold(name)).or_insert(storage);
            *known = storage.max(*known);
        } else {
            self.scan(input);
            self.scan(input);
        }
    }
}

/// A hash on which all the spellings of `rename_all` agree.
fn fold(name: &[u8]) -> u64 {
    let letters = name.iter().filter(|byte| !matches!(byte, b'_' | b'-'));
    letters.fold(0, |hash, byte| hash.wrapping_mul(257) ^ u64::from(byte.to_ascii_lowercase()))
}
