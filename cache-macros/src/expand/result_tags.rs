//! The tags of a `#[cached]` function that name its result.

use proc_macro2::TokenStream;

use super::keys;
use crate::model::{Model, Phase, Source};
use crate::template::{Placeholder, Template};

/// The placeholders that come from the arguments, which are rendered before the body takes those.
fn early_parts(model: &Model) -> Vec<&Placeholder> {
    let placeholders = model.tags(true).flat_map(Template::placeholders);
    placeholders.filter(|placeholder| !model.placeholder_phase(placeholder).late).collect()
}

/// An array of the early parts, if there are any.
pub fn parts(model: &Model) -> Option<TokenStream> {
    let parts = early_parts(model);
    let rendered = parts.iter().map(|placeholder| {
        let binding = match model.source(&placeholder.place.root) {
            Some(Source::With(binding)) => Some(keys::define(binding)),
            _ => None,
        };
        let push = keys::push(placeholder, &keys::value(model, placeholder));
        key(&code!(#binding __name.#push;))
    });
    (!parts.is_empty()).then(|| code!([#(#rendered),*]))
}

/// The closure that renders the tags from a value and the [`parts`], if there are such tags.
pub fn renderer(model: &Model) -> Option<TokenStream> {
    model.tags(true).next()?;
    let parts = early_parts(model);
    let tags = model.tags(true).map(|tag| {
        key(&keys::render(&code!(__name), tag, |placeholder| {
            match parts.iter().position(|part| std::ptr::eq(*part, placeholder)) {
                Some(at) => code!(push_key(&__parts[#at])),
                None => keys::push(placeholder, &keys::value(model, placeholder)),
            }
        }))
    });
    let bindings = keys::bindings(model, Phase { per_item: false, late: true });
    let result = keys::result(model);
    let row = model.stores_rows().then(|| code!(let __value = __value.as_ref()?;));
    Some(code! {
        |__value, __parts| {
            #row
            let #result = ::cache_runtime::__private::Returned::new(__value).row()?;
            #bindings
            ::core::option::Option::Some(::std::vec![#(#tags),*])
        }
    })
}

fn key(statements: &TokenStream) -> TokenStream {
    code! {{
        let mut __name = <::cache_runtime::Key as ::core::default::Default>::default();
        #statements
        __name
    }}
}
