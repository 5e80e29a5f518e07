//! Renames the receiver, which `let` cannot bind under its own name.

use proc_macro2::{Delimiter, Group, Ident, Spacing, TokenStream, TokenTree};

/// Replaces the variable `from`, also inside macros, but not in paths or in nested functions.
pub fn rename(tokens: TokenStream, from: &str, to: &str) -> TokenStream {
    let mut renamed = TokenStream::new();
    let mut tokens = tokens.into_iter().peekable();
    let mut in_item = false;
    while let Some(token) = tokens.next() {
        let next = tokens.peek();
        let token = match token {
            _ if in_item => {
                in_item = !ends_item(&token);
                token
            }
            TokenTree::Ident(word) if word == from && !next.is_some_and(starts_path_separator) => {
                Ident::new(to, word.span()).into()
            }
            TokenTree::Ident(ref word) => {
                let is_named = matches!(next, Some(TokenTree::Ident(_)));
                in_item = word == "use" || (word == "fn" && is_named);
                token
            }
            TokenTree::Group(group) => {
                let mut inner = Group::new(group.delimiter(), rename(group.stream(), from, to));
                inner.set_span(group.span());
                inner.into()
            }
            TokenTree::Punct(_) | TokenTree::Literal(_) => token,
        };
        renamed.extend([token]);
    }
    renamed
}

fn starts_path_separator(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Punct(p) if p.as_char() == ':' && p.spacing() == Spacing::Joint)
}

fn ends_item(token: &TokenTree) -> bool {
    match token {
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        TokenTree::Punct(punct) => punct.as_char() == ';',
        TokenTree::Ident(_) | TokenTree::Literal(_) => false,
    }
}
