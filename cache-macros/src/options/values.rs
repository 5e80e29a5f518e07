//! The options that have a grammar of their own.

use syn::ext::IdentExt;
use syn::meta::ParseNestedMeta;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Ident, LitStr, Result, Token, bracketed, parenthesized, token};

use crate::place::Place;
use crate::suggest;
use crate::template::Template;

/// `viewer = user.id`, in `with(..)`.
pub struct Binding {
    pub name: Ident,
    pub value: Expr,
}

impl Binding {
    /// Each of `bindings` must have a name of its own, which one of `templates` uses.
    pub fn check_all<'a>(
        bindings: &[Self],
        templates: impl IntoIterator<Item = &'a Template>,
    ) -> Result<()> {
        let placeholders = templates.into_iter().flat_map(Template::placeholders);
        let used: Vec<_> = placeholders.map(|p| &p.place.root).collect();
        for (at, binding) in bindings.iter().enumerate() {
            let name = binding.name.unraw();
            let message = if bindings[..at].iter().any(|b| b.name == binding.name) {
                format!("`{name}` is defined twice; keep one")
            } else if !used.iter().any(|used| name == used) {
                format!("no template uses `{name}`; add `<{name}>` to the key")
            } else {
                continue;
            };
            return Err(Error::new(name.span(), message));
        }
        Ok(())
    }
}

impl Parse for Binding {
    fn parse(input: ParseStream) -> Result<Self> {
        let name = input.parse()?;
        input.parse::<Token![=]>()?;
        let value = input.parse()?;
        Ok(Self { name, value })
    }
}

/// `each(id in ids, by = |row| row.id)`.
pub struct Each {
    pub item: Ident,
    pub source: Expr,
    pub by: Option<Expr>,
}

impl Each {
    pub fn parse(meta: &ParseNestedMeta) -> Result<Self> {
        Self::parse_parenthesized(meta.input).map_err(|error| {
            let message = "write `each(id in ids)` or `each(id in ids, by = |row| row.id)`";
            Error::new(error.span(), message)
        })
    }

    fn parse_parenthesized(input: ParseStream) -> Result<Self> {
        syn::custom_keyword!(by);

        let content;
        parenthesized!(content in input);
        let item = content.parse()?;
        content.parse::<Token![in]>()?;
        let source = content.parse()?;
        let mut id_of_row = None;
        if content.parse::<Option<Token![,]>>()?.is_some() && !content.is_empty() {
            content.parse::<by>()?;
            content.parse::<Token![=]>()?;
            id_of_row = Some(content.parse()?);
            content.parse::<Option<Token![,]>>()?;
        }
        Ok(Self { item, source, by: id_of_row })
    }
}

/// The items of an option that is written like `example`.
pub fn list<T>(
    meta: &ParseNestedMeta,
    example: &str,
    item: fn(ParseStream) -> Result<T>,
) -> Result<Vec<T>> {
    if !meta.input.peek(token::Paren) {
        return Err(meta.error(format!("write this option as `{example}`")));
    }
    let content;
    parenthesized!(content in meta.input);
    let items = content.parse_terminated(item, Token![,])?;
    Ok(items.into_iter().collect())
}

/// An option that is set by naming it.
pub fn flag(option: &Ident, meta: &ParseNestedMeta) -> Result<()> {
    if meta.input.is_empty() || meta.input.peek(Token![,]) {
        Ok(())
    } else {
        Err(Error::new(option.span(), format!("`{option}` takes no value; write it alone")))
    }
}

pub fn tags(input: ParseStream) -> Result<Vec<Template>> {
    if !input.peek(token::Bracket) {
        return Err(input.error("write the tags as a list: `tags = [\"city:<city>\"]`"));
    }
    let content;
    bracketed!(content in input);
    let tags = content.parse_terminated(Template::parse, Token![,])?;
    Ok(tags.into_iter().collect())
}

pub fn skipped(input: ParseStream) -> Result<Place> {
    let expr = input.parse()?;
    Place::of(&expr).ok_or_else(|| {
        Error::new_spanned(expr, "`skip` takes arguments and fields: `skip(a, self.b)`")
    })
}

/// The position among `words` of the one that the option is set to.
pub fn choice(option: &Ident, meta: &ParseNestedMeta, words: [&str; 2]) -> Result<usize> {
    let literal: LitStr = meta.value()?.parse().map_err(|error| {
        let [first, second] = words;
        let message = format!("expected \"{first}\" or \"{second}\", in quotes");
        Error::new(error.span(), message)
    })?;
    let word = literal.value();
    let position = words.iter().position(|known| *known == word);
    position.ok_or_else(|| {
        let alternatives = suggest::alternatives(&word, &words);
        let message = format!("unknown {option} `{word}`; {alternatives}");
        Error::new(literal.span(), message)
    })
}

/// Looks through the invisible group that `macro_rules!` puts around an `$expr`.
pub fn ungrouped(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => ungrouped(&group.expr),
        _ => expr,
    }
}
