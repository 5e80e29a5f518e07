//! Prints `Debug` text, and splits it at its punctuation. A type may print anything, so nothing
//! here relies on brackets or quotes being balanced.

use std::fmt::{self, Debug, Write};

/// Hands each piece of the text to `take` as it is printed, until that returns `false`. Returns
/// whether it got to the end.
pub(super) fn print(value: &dyn Debug, take: impl FnMut(&str) -> bool) -> bool {
    struct Sink<F>(F);

    impl<F: FnMut(&str) -> bool> Write for Sink<F> {
        #[inline]
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            self.0(piece).then_some(()).ok_or(fmt::Error)
        }
    }

    write!(Sink(take), "{value:?}").is_ok()
}

/// What ends a run of text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Delimiter {
    Open(Bracket),
    Close,
    Colon,
    /// Also the end of the text.
    Comma,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Bracket {
    Round,
    Square,
    Curly,
}

/// The trimmed runs of `text`, each with the delimiter after it. A literal is never split.
pub(super) fn runs(mut text: &str) -> impl Iterator<Item = (&str, Delimiter)> {
    let mut is_done = false;
    std::iter::from_fn(move || {
        if is_done {
            return None;
        }
        let Some((at, delimiter)) = next_delimiter(text.as_bytes()) else {
            is_done = true;
            return Some((text.trim_ascii(), Delimiter::Comma));
        };
        let run = text[..at].trim_ascii();
        text = &text[at + 1..];
        Some((run, delimiter))
    })
}

#[inline]
fn next_delimiter(text: &[u8]) -> Option<(usize, Delimiter)> {
    let mut at = 0;
    loop {
        let delimiter = match *text.get(at..)? {
            [b'(', ..] => Delimiter::Open(Bracket::Round),
            [b'[', ..] => Delimiter::Open(Bracket::Square),
            [b'{', ..] => Delimiter::Open(Bracket::Curly),
            [b')' | b']' | b'}', ..] => Delimiter::Close,
            [b':', b' ', ..] => Delimiter::Colon,
            [b',', ..] => Delimiter::Comma,
            ref rest => {
                at += match rest {
                    [b'"', string @ ..] => string_length(string) + 2,
                    [b'\'', _, b'\'', ..] => 3,
                    _ => 1,
                };
                continue;
            }
        };
        return Some((at, delimiter));
    }
}

/// The length up to the closing quote.
fn string_length(text: &[u8]) -> usize {
    let mut at = 0;
    while let Some(&byte) = text.get(at) {
        match byte {
            b'"' => break,
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    at
}
