//! `key!("shop:<id>")` and `key!("shop:<id>", id = shop.id)`.

use proc_macro2::TokenStream;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Result, Token};

use super::{declarations, keys};
use crate::options::Binding;
use crate::template::{Placeholder, Template};

struct Arguments {
    template: Template,
    bindings: Vec<Binding>,
}

impl Parse for Arguments {
    fn parse(input: ParseStream) -> Result<Self> {
        let template: Template = input.parse()?;
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
        let bindings = input.parse_terminated(Binding::parse, Token![,])?;
        let bindings: Vec<_> = bindings.into_iter().collect();
        Binding::check_all(&bindings, [&template])?;
        Ok(Self { template, bindings })
    }
}

pub fn key(tokens: TokenStream) -> TokenStream {
    syn::parse2(tokens).map_or_else(
        |error: Error| {
            let (error, empty) = (error.into_compile_error(), keys::empty());
            code!({ #error #empty })
        },
        |arguments| expand(&arguments),
    )
}

fn expand(Arguments { template, bindings }: &Arguments) -> TokenStream {
    let value = |placeholder: &Placeholder| {
        let place = &placeholder.place;
        let binding = bindings.iter().find(|b| b.name.unraw() == place.root);
        // Only the literal's own span can see the caller's variables.
        let root = binding.map_or_else(|| keys::ident(&place.root, place.span), keys::local);
        keys::access(root, place)
    };
    let declaration = declarations::of_key(template);
    let definitions = bindings.iter().map(keys::define);
    let rendering = keys::render(&code!(__key), template, |part| keys::push(part, &value(part)));
    let unserialized =
        template.placeholders().map(|part| keys::push_unserialized(part, &value(part)));
    code! {{
        let mut __key = {
            #declaration
            static __SITE: ::cache_runtime::__private::KeySite =
                ::cache_runtime::__private::KeySite::new(&__DECLARATION);
            ::cache_runtime::Key::at(|| &__SITE)
        };
        #(#definitions)*
        #rendering
        #(#unserialized)*
        __key
    }}
}
