//! Compares two values by their `Debug` text, and names the first part that differs.

use std::fmt::{Debug, Write};

use foldhash::HashSet;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::outline::{self, Part};
use super::text::{self, Bracket, Delimiter};
use super::written::{Storage, Written};
use crate::format::codec::encoder::Encoded;
use crate::format::codec::refusal::{Cause, Refusal};

/// How much longer than its twin's a value's text is printed, to find where they part. A skipped
/// field may hold any amount, or a cycle.
const EXCESS: usize = 1024;

/// The twin's text, if the value's is the same but for the order of maps and sets.
pub(super) fn common_text(
    value: &dyn Debug,
    twin: &dyn Debug,
    encoded: &Encoded,
) -> Result<String, Refusal> {
    let mut expected = String::with_capacity(encoded.payload().len() * 2);
    if write!(expected, "{twin:?}").is_err() {
        return Err(Cause::Hidden.into());
    }
    let mut rest = expected.as_bytes();
    let is_prefix =
        text::print(value, |piece| rest.split_off(..piece.len()) == Some(piece.as_bytes()));
    if is_prefix && rest.is_empty() {
        return Ok(expected);
    }
    let mut found = String::with_capacity(expected.len());
    text::print(value, |piece| {
        found.push_str(piece);
        found.len() <= expected.len() * 2 + EXCESS
    });
    if found.len() == expected.len() && digest(&found) == digest(&expected) {
        return Ok(expected);
    }
    let written = Written::new(encoded);
    let refusal = first_part_not_in(&expected, &found, &written)
        .or_else(|| first_part_not_in(&found, &expected, &written));
    Err(refusal.unwrap_or_else(|| Cause::Changed.into()))
}

/// Hashes a text. The members between curly brackets are summed, so only their order is lost.
fn digest(text: &str) -> u64 {
    #[derive(Default)]
    struct Group {
        is_unordered: bool,
        members: u64,
        member: u64,
    }
    let mix = |a: u64, b: u64| xxh3_64_with_seed(&a.to_le_bytes(), b);
    let (mut group, mut outer) = (Group::default(), Vec::new());
    for (run, delimiter) in text::runs(text) {
        group.member = xxh3_64_with_seed(run.as_bytes(), group.member);
        match delimiter {
            Delimiter::Colon => {}
            Delimiter::Open(bracket) => {
                let inner = Group { is_unordered: bracket == Bracket::Curly, ..Group::default() };
                outer.push(std::mem::replace(&mut group, inner));
            }
            Delimiter::Comma | Delimiter::Close => {
                let member = std::mem::take(&mut group.member);
                group.members = if group.is_unordered {
                    group.members.wrapping_add(member)
                } else {
                    mix(member, group.members)
                };
            }
        }
        if delimiter == Delimiter::Close
            && let Some(parent) = outer.pop()
        {
            group = Group { member: mix(group.members, parent.member), ..parent };
        }
    }
    outer.iter().fold(group.members, |hash, open| mix(mix(hash, open.members), open.member))
}

fn first_part_not_in(other: &str, text: &str, written: &Written) -> Option<Refusal> {
    let mut parts = HashSet::default();
    outline::find_map(other, written, |part| {
        parts.insert(part.identity());
        None::<()>
    });
    outline::find_map(text, written, |part| {
        (!parts.contains(&part.identity())).then(|| blame(part))
    })
}

fn blame(part: &Part) -> Refusal {
    let is_variant =
        part.is_name && part.text.starts_with(char::is_uppercase) && part.text != "Some";
    match part.storage {
        Storage::Absent => Refusal::at(part.field_path(), Cause::Skipped),
        _ if is_variant => Refusal::at(part.path(), Cause::OtherVariant),
        _ => Refusal::at(part.path(), Cause::Changed),
    }
}
