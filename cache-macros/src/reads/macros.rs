//! Reads inside a macro call. Its grammar is unknown, so whatever looks like a read counts.

use proc_macro2::{Delimiter, Literal, Spacing, TokenStream, TokenTree};
use syn::Lit;
use syn::ext::IdentExt;

use super::Read;
use crate::place::Place;

pub fn reads(tokens: TokenStream) -> Vec<Read> {
    let tokens = flatten(tokens);
    let mut found = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        let (before, after) = (&tokens[..at], &tokens[at + 1..]);
        match token {
            TokenTree::Group(group) => found.extend(reads(group.stream())),
            TokenTree::Literal(literal) => found.extend(format_captures(literal)),
            TokenTree::Ident(name) if is_variable(before, after) => {
                found.push(read(Place::variable(name), after));
            }
            TokenTree::Ident(_) | TokenTree::Punct(_) => {}
        }
    }
    found
}

/// Opens the invisible groups that `macro_rules!` leaves.
fn flatten(tokens: TokenStream) -> Vec<TokenTree> {
    let flat = tokens.into_iter().flat_map(|token| match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::None => flatten(group.stream()),
        other => vec![other],
    });
    flat.collect()
}

/// Rules out a field (`.name`), a path (`a::name`, `name::a`) and a label (`name = ..`).
fn is_variable(before: &[TokenTree], after: &[TokenTree]) -> bool {
    let behind = |distance| before.len().checked_sub(distance).map(|at| &before[at]);
    let is_field = is(behind(1), '.') && !is(behind(2), '.');
    let is_in_path = (is(behind(1), ':') && is(behind(2), ':')) || starts_with_colons(after);
    let is_label = matches!(after, [TokenTree::Punct(sign), ..]
        if sign.as_char() == '=' && sign.spacing() == Spacing::Alone);
    !(is_field || is_in_path || is_label)
}

fn read(variable: Place, after: &[TokenTree]) -> Read {
    match after {
        [dot, TokenTree::Ident(method), TokenTree::Group(arguments), ..]
            if variable.is_whole_self()
                && is(Some(dot), '.')
                && arguments.delimiter() == Delimiter::Parenthesis =>
        {
            Read::of_method(variable, method, arguments.stream().is_empty())
        }
        _ => Read::new(with_fields(variable, after), false),
    }
}

fn with_fields(mut place: Place, mut rest: &[TokenTree]) -> Place {
    while let [dot, field, after @ ..] = rest
        && is(Some(dot), '.')
    {
        let is_method = starts_with_colons(after)
            || matches!(after, [TokenTree::Group(arguments), ..]
                if arguments.delimiter() == Delimiter::Parenthesis);
        let names = match field {
            TokenTree::Ident(name) if !is_method && name != "await" => name.unraw().to_string(),
            // In `pair.0.1`, the `0.1` is one token.
            TokenTree::Literal(positions) => positions.to_string(),
            _ => break,
        };
        for name in names.split('.') {
            place = place.field(name.to_owned(), field.span());
        }
        rest = after;
    }
    place
}

/// The `name` and `width` of `"{name:>width$}"`.
fn format_captures(literal: &Literal) -> Vec<Read> {
    let Lit::Str(text) = Lit::new(literal.clone()) else {
        return Vec::new();
    };
    let is_separator = |c: char| c != '_' && !c.is_alphanumeric();
    let text = text.value().replace("{{", "");
    let holes = text.split('{').skip(1);
    let names = holes.filter_map(|opened| opened.split_once('}')).flat_map(|(hole, _)| {
        let (name, format) = hole.split_once(':').unwrap_or((hole, ""));
        let counts = format.split_inclusive('$').filter_map(move |part| {
            let name = part.strip_suffix('$')?.rsplit(is_separator).next()?;
            Some(name.trim_start_matches('0'))
        });
        counts.chain([name.trim()])
    });
    let place =
        |name: &str| Place { root: name.to_owned(), fields: Vec::new(), span: literal.span() };
    names.map(|name| Read::new(place(name), false)).collect()
}

fn starts_with_colons(tokens: &[TokenTree]) -> bool {
    is(tokens.first(), ':') && is(tokens.get(1), ':')
}

fn is(token: Option<&TokenTree>, sign: char) -> bool {
    matches!(token, Some(TokenTree::Punct(punct)) if punct.as_char() == sign)
}
