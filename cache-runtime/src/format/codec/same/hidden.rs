//! Finds a part of a value that its `Debug` does not show, so that equal texts prove nothing.
//!
//! There are three signs: the `..` of `finish_non_exhaustive`, a mask such as `[REDACTED]`, and a
//! field that serde does not write and that prints as a mere word.

use std::cell::LazyCell;
use std::fmt::Debug;

use foldhash::HashSet;

use super::outline::{self, Part};
use super::text;
use super::written::{SHORT, Storage, Written};
use crate::format::codec::encoder::Encoded;
use crate::format::codec::refusal::{Cause, Refusal};

/// Words that stand for something hidden, however they are written.
const MASKS: [&str; 7] =
    ["censored", "elided", "masked", "omitted", "redacted", "scrubbed", "sensitive"];

/// Words that do so too, unless they are capitalized like a variant, as in `Visibility::Private`.
const MASKS_OR_VARIANTS: [&str; 5] = ["filtered", "hidden", "private", "protected", "secret"];

/// What shows a whole value without a digit.
const PLAIN_WORDS: [&str; 9] = ["", "None", "Null", "true", "false", "NaN", "inf", "-inf", UNSET];

/// An empty `OnceLock`.
const UNSET: &str = "<uninit>";

/// `text` is what both `value` and `twin` print.
pub(super) fn find(
    value: &dyn Debug,
    twin: &dyn Debug,
    text: &str,
    encoded: &Encoded,
) -> Option<Refusal> {
    let written = Written::new(encoded);
    let constants = LazyCell::new(|| constants(value, twin));
    let is_constant = |text: &str| constants.contains(text);
    outline::find_map(text, &written, |part| {
        let cause = hides(part, &written, is_constant)?;
        Some(Refusal::at(part.field_path(), cause))
    })
}

fn hides(part: &Part, written: &Written, is_constant: impl Fn(&str) -> bool) -> Option<Cause> {
    // Only `Bytes` and its like print a byte string, and they hide nothing.
    if part.is_name || part.text.starts_with("b\"") {
        return None;
    }
    if part.text == ".." {
        // What a lock leaves out is not its data.
        let is_lock = matches!(part.enclosing().next(), Some("Mutex" | "RwLock"));
        return (!is_lock).then_some(Cause::Hidden);
    }
    let string = part.text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let text = string.unwrap_or(part.text);
    let cause = if is_mask(text) {
        Cause::Hidden
    } else if part.storage == Storage::Absent && !shows_data(text) {
        Cause::MaybeSkipped
    } else {
        return None;
    };
    let hides = if part.enclosing().any(|name| name == "RawValue") {
        false
    } else if written.holds(text) {
        // It is data or the name of a variant, unless `Serialize` writes the same mask.
        let is_word = text.chars().all(char::is_alphabetic) && text.contains(char::is_lowercase);
        cause == Cause::Hidden && !is_word && is_constant(text)
    } else {
        string.is_none() || text.contains("**") || is_constant(text)
    };
    hides.then_some(cause)
}

fn is_mask(text: &str) -> bool {
    let is_one_of = |word: &str, list: &[&str]| list.iter().any(|it| it.eq_ignore_ascii_case(word));
    let is_masking = |word: &str| {
        let is_capitalized =
            word.starts_with(char::is_uppercase) && word.ends_with(char::is_lowercase);
        is_one_of(word, &MASKS) || (is_one_of(word, &MASKS_OR_VARIANTS) && !is_capitalized)
    };
    let is_filler = |c| matches!(c, '*' | '.' | '…' | '•' | '#' | '?' | '_' | 'x' | 'X');
    // With an escape in it, the text could not be compared with what serde wrote.
    if text.is_empty() || text.len() > SHORT || text.contains('\\') {
        return false;
    }
    (text.chars().all(is_filler) && !matches!(text, "x" | "X"))
        || text.as_bytes().windows(2).any(|pair| pair == b"**")
        || (text.starts_with('<') && text.ends_with('>') && text != UNSET)
        || text
            .split(|c: char| !c.is_ascii_alphabetic())
            .filter(|word| word.len() >= 6)
            .any(is_masking)
}

fn shows_data(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit())
        || PLAIN_WORDS.contains(&text)
        || text.starts_with('\'')
        || text.starts_with("PhantomData<")
}

/// The texts that come from the program and not from the value. A string that a value holds is
/// printed from the value's memory, and the twin has memory of its own. So what both print from one
/// address is a literal.
fn constants(value: &dyn Debug, twin: &dyn Debug) -> HashSet<String> {
    let (mut addresses, mut constants) = (HashSet::default(), HashSet::default());
    text::print(twin, |piece| {
        addresses.insert(piece.as_ptr());
        true
    });
    text::print(value, |piece| {
        if addresses.remove(&piece.as_ptr()) {
            let runs = text::runs(piece).map(|(run, _)| run.trim_matches('"'));
            constants.extend(runs.chain([piece]).map(str::to_owned));
        }
        true
    });
    constants
}
