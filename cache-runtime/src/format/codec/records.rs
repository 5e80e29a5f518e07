//! Writes the field names of a payload once, and not once for each row. This is a stored format.
//!
//! It is [`PREFIX`], the length of a table in four bytes, the table, and the payload. The table is a
//! run of *layouts*, each an array of names. In the payload, a map whose keys are a layout is a
//! [`Token::Record`] followed by the map's values.
//!
//! The names stay in the entry, so that it can be read without its type, and by a build that
//! declares the fields in another order.

use std::ops::Range;

use foldhash::HashMap;

use super::wire::{self, RESERVED, Token};

const PREFIX: [u8; 2] = [RESERVED, b'N'];

/// With this limit, a damaged payload cannot make a reader copy a huge name for each of its bytes.
const LONGEST_NAME: usize = 64;

/// A variant with data is a map of one entry, which the decoder must find as such.
const FEWEST_FIELDS: usize = 2;

/// Rewrites what the encoder wrote. `None` if that would save nothing.
pub(super) fn share_names(mut payload: &[u8]) -> Option<Vec<u8>> {
    let plain_length = payload.len();
    let mut writer = Writer { body: Vec::with_capacity(plain_length), ..Writer::default() };
    writer.value(&mut payload)?;
    let table_length = u32::try_from(writer.table.len()).ok()?.to_be_bytes();
    let parts = [&PREFIX[..], &table_length, &writer.table, &writer.body];
    (parts.iter().map(|part| part.len()).sum::<usize>() < plain_length).then(|| parts.concat())
}

pub(super) fn has_shared_names(payload: &[u8]) -> bool {
    payload.starts_with(&PREFIX)
}

#[derive(Default)]
struct Writer {
    table: Vec<u8>,
    body: Vec<u8>,
    layouts: HashMap<Vec<u8>, u16>,
    /// The keys so far of the maps that are open, outermost first.
    keys: Vec<u8>,
}

impl Writer {
    /// The encoder has bounded the depth.
    fn value(&mut self, input: &mut &[u8]) -> Option<()> {
        let start = *input;
        let members = match wire::token(input)? {
            Token::Map(fields @ FEWEST_FIELDS..) if Name::read(&mut { *input }).is_some() => {
                return self.record(fields, input);
            }
            Token::Map(entries) => 2 * entries,
            Token::Array(items) => items,
            _ => 0,
        };
        self.body.extend_from_slice(&start[..start.len() - input.len()]);
        (0..members).try_for_each(|_| self.value(input))
    }

    fn record(&mut self, fields: usize, input: &mut &[u8]) -> Option<()> {
        let (token, first_key) = (self.body.len(), self.keys.len());
        self.body.extend_from_slice(&wire::record(0));
        for _ in 0..fields {
            self.keys.extend_from_slice(Name::read(input)?.0);
            self.value(input)?;
        }
        let keys = &self.keys[first_key..];
        let layout = if let Some(&known) = self.layouts.get(keys) {
            known
        } else {
            let new = u16::try_from(self.layouts.len()).ok()?;
            self.layouts.insert(keys.to_vec(), new);
            rmp::encode::write_array_len(&mut self.table, fields.try_into().ok()?).ok()?;
            self.table.extend_from_slice(keys);
            new
        };
        let record = wire::record(layout);
        self.body[token..][..record.len()].copy_from_slice(&record);
        self.keys.truncate(first_key);
        Some(())
    }
}

#[derive(Clone, Copy)]
pub(super) struct Name<'a> {
    /// As a map would have it.
    pub(super) token: &'a [u8],
    pub(super) text: &'a str,
}

impl Name<'_> {
    /// Consumes a name, and returns its token and its text.
    #[inline]
    fn read<'a>(input: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        let start = *input;
        let Token::Str(text) = wire::token(input)? else { return None };
        (text.len() <= LONGEST_NAME).then(|| (&start[..start.len() - input.len()], text))
    }
}

#[derive(Default)]
pub(super) struct Layouts<'a> {
    names: Vec<Name<'a>>,
    layouts: Vec<Range<usize>>,
}

impl<'a> Layouts<'a> {
    /// Consumes the table, if the payload has one. `None` if it is damaged.
    pub(super) fn read(payload: &mut &'a [u8]) -> Option<Self> {
        let mut found = Self::default();
        let Some(rest) = payload.strip_prefix(&PREFIX) else { return Some(found) };
        let (length, rest) = rest.split_first_chunk()?;
        let (mut table, body) =
            rest.split_at_checked(u32::from_be_bytes(*length).try_into().ok()?)?;
        while !table.is_empty() {
            let Token::Array(fields @ FEWEST_FIELDS..) = wire::token(&mut table)? else {
                return None;
            };
            found.layouts.push(found.names.len()..found.names.len() + fields);
            for _ in 0..fields {
                let (token, text) = Name::read(&mut table)?;
                found.names.push(Name { token, text: str::from_utf8(text).ok()? });
            }
        }
        *payload = body;
        Some(found)
    }

    #[inline]
    pub(super) fn get(&self, layout: u16) -> Option<&[Name<'a>]> {
        self.names.get(self.layouts.get(usize::from(layout))?.clone())
    }
}
