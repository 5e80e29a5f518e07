//! The grammar of key templates, such as `shop:<id>` and `<tenant>:session:<token:hash>`.
//!
//! The attributes of `cache-runtime` read templates at compile time, and its runtime reads others
//! while the program runs. This is a crate because a macro crate can export nothing but macros.

#![warn(missing_docs)]

use std::fmt;

/// A part of a template.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Piece<'a> {
    /// Literal text, which is never empty.
    Text(&'a str),
    /// `<name>` or `<name:hash>`.
    Placeholder {
        /// As written. The caller decides what it may name.
        name: &'a str,
        /// Whether it ends in `:hash`.
        is_hashed: bool,
    },
}

/// Why a text is no template, and how to mend it.
#[derive(Clone, PartialEq, Eq, Debug)]
pub struct SyntaxError(String);

/// Splits a template into its pieces.
///
/// ```
/// use cache_template::{Piece, parse};
///
/// let id = Piece::Placeholder { name: "id", is_hashed: false };
/// assert_eq!(parse("shop:<id>"), Ok(vec![Piece::Text("shop:"), id]));
/// ```
///
/// # Errors
/// If it is empty, its brackets do not pair, it holds a `%` or an unknown modifier, or two of its
/// placeholders have no `:` between them.
pub fn parse(template: &str) -> Result<Vec<Piece<'_>>, SyntaxError> {
    pieces(template).map_err(SyntaxError)
}

fn pieces(mut rest: &str) -> Result<Vec<Piece<'_>>, String> {
    if rest.is_empty() {
        return Err("the template is empty; write one such as \"shop:<id>\"".to_owned());
    }
    let mut pieces = Vec::new();
    let mut previous = None;
    while let Some((before, opened)) = rest.split_once('<') {
        let (inside, after) = opened
            .split_once('>')
            .filter(|(inside, _)| !inside.contains('<'))
            .ok_or("a `<` is never closed; write a placeholder as `<id>`")?;
        // Only `:` is escaped in values, so nothing else can keep two of them apart.
        if let Some(previous) = previous.replace(inside)
            && !before.contains(':')
        {
            return Err(format!(
                "put a `:` between `<{previous}>` and `<{inside}>`, \
                 or different values could give the same key"
            ));
        }
        pieces.extend(text(before)?);
        pieces.push(placeholder(inside)?);
        rest = after;
    }
    pieces.extend(text(rest)?);
    Ok(pieces)
}

fn text(text: &str) -> Result<Option<Piece<'_>>, String> {
    if text.contains('>') {
        return Err("a `>` closes nothing; write a placeholder as `<id>`".to_owned());
    }
    if text.contains('%') {
        return Err("remove the `%`: it is reserved for escapes and helper keys".to_owned());
    }
    Ok((!text.is_empty()).then_some(Piece::Text(text)))
}

fn placeholder(inside: &str) -> Result<Piece<'_>, String> {
    match inside.split_once(':') {
        None => Ok(Piece::Placeholder { name: inside, is_hashed: false }),
        Some((name, "hash")) => Ok(Piece::Placeholder { name, is_hashed: true }),
        Some((name, other)) => {
            Err(format!("unknown modifier `:{other}`; the only one is `<{name}:hash>`"))
        }
    }
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for SyntaxError {}
