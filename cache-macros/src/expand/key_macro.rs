//! `key!("shop:<id>")` and `key!("shop:<id>", id = shop.id)`.

use proc_macro2::TokenStream;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Result, Token};

use super::keys;
use crate::options::Binding;
use crate::template::Template;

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
    let (empty, arguments) = (keys::empty(), syn::parse2(tokens));
    let statements = arguments.map_or_else(Error::into_compile_error, |found| statements(&found));
    code! {{
        let mut __key = #empty;
        #statements
        __key
    }}
}

fn statements(Arguments { template, bindings }: &Arguments) -> TokenStream {
    let definitions = bindings.iter().map(keys::define);
    let rendering = keys::render(&code!(__key), template, |placeholder| {
        let place = &placeholder.place;
        let binding = bindings.iter().find(|b| b.name.unraw() == place.root);
        // Only the literal's own span can see the caller's variables.
        let root = binding.map_or_else(|| keys::ident(&place.root, place.span), keys::local);
        keys::push(placeholder, &keys::access(root, place))
    });
    code!(#(#definitions)* #rendering)
}
