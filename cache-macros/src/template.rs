//! Key templates whose placeholders name variables and fields: `<self.tenant>:shop:<id>`.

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
        let pieces = cache_template::parse(&text).map_err(|error| Error::new(span, error))?;
        let pieces = pieces.into_iter().map(|piece| match piece {
            cache_template::Piece::Text(text) => Ok(Piece::Text(text.to_owned())),
            cache_template::Piece::Placeholder { name, is_hashed } => {
                Ok(Piece::Placeholder(Placeholder { place: place(name, span)?, hashed: is_hashed }))
            }
        });
        let pieces = pieces.collect::<Result<_>>()?;
        Ok(Self { text, span, pieces })
    }
}

fn place(path: &str, span: Span) -> Result<Place> {
    let mut names = path.split('.').map(|name| name.trim_start_matches("r#").to_owned());
    let root = names.next().unwrap_or_default();
    let fields: Vec<_> = names.collect();
    if !is_name(&root) || !fields.iter().all(|name| is_name(name) || is_index(name)) {
        let message = format!(
            "`<{path}>` is not a name or a field such as `<shop.id>`; \
             give an expression a name with `with(name = ..)`"
        );
        return Err(Error::new(span, message));
    }
    Ok(Place { root, fields, span })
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
