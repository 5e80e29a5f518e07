//! Renders templates, in place, into `Key`s on the stack.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident};
use syn::ext::IdentExt;
use syn::{Ident, Index};

use crate::function::types;
use crate::model::{Model, Phase, Source};
use crate::options::{Attribute, Binding};
use crate::place::Place;
use crate::template::{Piece, Placeholder, Template};

/// An empty key that may be evicted.
pub fn empty() -> TokenStream {
    code!(::cache_runtime::Key::for_writing())
}

/// Appends `template` to the key `target`; `part` gives the method call for each placeholder.
pub fn render(
    target: &TokenStream,
    template: &Template,
    mut part: impl FnMut(&Placeholder) -> TokenStream,
) -> TokenStream {
    let calls = template.pieces.iter().map(|piece| match piece {
        Piece::Text(text) => code!(push_text(#text)),
        Piece::Placeholder(placeholder) => part(placeholder),
    });
    code!(#(#target.#calls;)*)
}

pub fn push(placeholder: &Placeholder, value: &TokenStream) -> TokenStream {
    if placeholder.hashed {
        code_at!(placeholder.place.span => push_hashed(&#value))
    } else {
        code_at!(placeholder.place.span => push_part(&#value))
    }
}

/// `root` followed by the fields of `place`, all located at the template.
pub fn access(mut root: Ident, place: &Place) -> TokenStream {
    let span = place.span;
    root.set_span(root.span().located_at(span));
    let fields = place.fields.iter().map(|name| match name.parse() {
        Ok(index) => Index { index, span }.into_token_stream(),
        Err(_) => ident(name, span).into_token_stream(),
    });
    quote::quote_spanned!(span=> #root #(.#fields)*)
}

/// `name` as an identifier, raw if it is a keyword.
pub fn ident(name: &str, span: Span) -> Ident {
    if name == "self" || (name != "gen" && syn::parse_str::<Ident>(name).is_ok()) {
        Ident::new(name, span)
    } else {
        Ident::new_raw(name, span)
    }
}

/// The local that holds the value of a `with`. The body must not see it under the user's name.
pub fn local(binding: &Binding) -> Ident {
    format_ident!("__with_{}", binding.name.unraw(), span = Span::mixed_site())
}

pub fn define(binding: &Binding) -> TokenStream {
    let (name, value) = (local(binding), &binding.value);
    code!(let #name = &(#value);)
}

/// `result`, with the hygiene of the user's expressions that name it.
pub fn result(model: &Model) -> Ident {
    let values = model.options.with.iter().map(|binding| &binding.value);
    let sources = model.options.each.iter().map(|each| &each.source);
    let mut words = values.chain(sources).flat_map(types::words);
    let written = words.find(|word| word == "result");
    written.unwrap_or_else(|| Ident::new("result", Span::call_site()))
}

pub fn value(model: &Model, placeholder: &Placeholder) -> TokenStream {
    let source = model.source(&placeholder.place.root);
    let root = match source.expect("placeholders were checked") {
        Source::Input(input) => input.ident.clone(),
        Source::With(binding) => local(binding),
        Source::Item(each) => each.item.clone(),
        Source::Result => result(model),
    };
    access(root, &placeholder.place)
}

/// Evaluates the `with` expressions that belong to `phase`.
pub fn bindings(model: &Model, phase: Phase) -> TokenStream {
    let bindings = model.options.with.iter();
    let due = bindings.filter(|binding| model.expr_phase(&binding.value) == phase);
    due.map(define).collect()
}

/// Declares an empty `__key`, and `__tags`.
pub fn declare_entry(model: &Model) -> TokenStream {
    let for_reading = code!(<::cache_runtime::Key as ::core::default::Default>::default());
    let key = if model.attribute == Attribute::Cached { for_reading.clone() } else { empty() };
    let count = model.tags(false).count();
    let tags = std::iter::repeat_n(&for_reading, count);
    code! {
        let mut __key = #key;
        let mut __tags: [::cache_runtime::Key; #count] = [#(#tags),*];
    }
}

/// Renders `__key` and `__tags`.
pub fn fill_entry(model: &Model) -> TokenStream {
    let part = |placeholder: &Placeholder| push(placeholder, &value(model, placeholder));
    let keys = model.options.keys.iter();
    let keys = keys.map(|key| render(&code!(__key), key, part));
    let tags = model.tags(false).enumerate();
    let tags = tags.map(|(at, tag)| render(&code!(__tags[#at]), tag, part));
    let placeholders = model.options.keys.iter().flat_map(Template::placeholders);
    keys.chain(placeholders.map(|p| push_unserialized(p, &value(model, p)))).chain(tags).collect()
}

pub fn push_unserialized(placeholder: &Placeholder, value: &TokenStream) -> TokenStream {
    code_at! { placeholder.place.span =>
        __key.push_unserialized(
            ::cache_runtime::__private::Argument::of(&#value).unserialized(&#value),
        );
    }
}

/// The `Option<Member>` that the Bloom filter is asked about: the first key's values.
pub fn member(model: &Model) -> TokenStream {
    let (Some(_), Some(key)) = (&model.options.bloom, model.options.keys.first()) else {
        return code!(::core::option::Option::None);
    };
    let values = values(model, key);
    code_at!(key.span => ::cache_runtime::__private::Member::of(#values))
}

/// A reference to the tuple of the key's values. Parentheses around a single one are no tuple.
pub fn values(model: &Model, key: &Template) -> TokenStream {
    let values = key.placeholders().map(|p| value(model, p));
    code_at!(key.span => &(#(&#values),*))
}
