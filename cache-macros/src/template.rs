//! Key templates: `shop:<id>`, `<self.tenant>:session:<token:hash>`.

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream, Parser};
use syn::{Error, Ident, LitStr, Result};

use crate::place::Place;

pub struct Template {
    pub text: String,
    pub span: Span,
    pub pieces: Vec<Piece>,
}

pub enum Piece {
    Text(String),
    Placeholder(Placeholder),
}

pub struct Placeholder {
    pub place: Place,
    pub hashed: bool,
}

impl Template {
    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Placeholder(placeholder) => Some(placeholder),
            Piece::Text(_) => None,
        })
    }
}

impl Parse for Template {
    fn parse(input: ParseStream) -> Result<Self> {
        let literal: LitStr = input.parse().map_err(|error| {
            let message = "expected a template in quotes, such as \"shop:<id>\"";
            Error::new(error.span(), message)
        })?;
        let (text, span) = (literal.value(), literal.span());
        let pieces = pieces(&text, span).map_err(|message| Error::new(span, message))?;
        Ok(Self { text, span, pieces })
    }
}

type Parsed<T> = std::result::Result<T, String>;

fn pieces(mut rest: &str, span: Span) -> Parsed<Vec<Piece>> {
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
        pieces.push(Piece::Placeholder(placeholder(inside, span)?));
        rest = after;
    }
    pieces.extend(text(rest)?);
    Ok(pieces)
}

fn text(text: &str) -> Parsed<Option<Piece>> {
    if text.contains('>') {
        return Err("a `>` closes nothing; write a placeholder as `<id>`".to_owned());
    }
    if text.contains('%') {
        return Err("remove the `%`: it is reserved for escapes and helper keys".to_owned());
    }
    Ok((!text.is_empty()).then(|| Piece::Text(text.to_owned())))
}

fn placeholder(inside: &str, span: Span) -> Parsed<Placeholder> {
    let (path, modifier) =
        inside.split_once(':').map_or((inside, None), |(path, modifier)| (path, Some(modifier)));
    let mut names = path.split('.').map(|name| name.trim_start_matches("r#").to_owned());
    let root = names.next().unwrap_or_default();
    let fields: Vec<_> = names.collect();
    if !is_name(&root) || !fields.iter().all(|name| is_name(name) || is_index(name)) {
        return Err(format!(
            "`<{inside}>` is not a name or a field such as `<shop.id>`; \
             give an expression a name with `with(name = ..)`"
        ));
    }
    match modifier {
        None | Some("hash") => {
            Ok(Placeholder { place: Place { root, fields, span }, hashed: modifier.is_some() })
        }
        Some(other) => Err(format!("unknown modifier `:{other}`; the only one is `<{path}:hash>`")),
    }
}

fn is_name(text: &str) -> bool {
    // Lexing a stray quote or bracket would be a second error, from the compiler.
    text.chars().all(|c| c == '_' || c.is_alphanumeric())
        && text.starts_with(|c: char| !c.is_numeric())
        && !["_", "crate", "super", "Self"].contains(&text)
        && Ident::parse_any.parse_str(text).is_ok()
}

fn is_index(text: &str) -> bool {
    text.parse::<u16>().is_ok()
}
