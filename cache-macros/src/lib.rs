//! The attributes of `cache-runtime`. Depend on that crate, which re-exports them.
//!
//! An attribute is a pipeline: `options` and `function` parse its two inputs into a `model`,
//! `check` looks for mistakes in it, and `expand` writes the new body.

#![warn(missing_docs)]

mod check;
mod expand;
mod function;
mod handles;
mod inputs;
mod mock;
mod model;
mod options;
mod place;
mod reads;
mod suggest;
mod template;

use proc_macro::TokenStream;

use crate::model::Model;
use crate::options::Attribute;

#[doc = include_str!("../doc/cached.md")]
#[proc_macro_attribute]
pub fn cached(options: TokenStream, function: TokenStream) -> TokenStream {
    apply(Attribute::Cached, options, function)
}

#[doc = include_str!("../doc/evict.md")]
#[proc_macro_attribute]
pub fn evict(options: TokenStream, function: TokenStream) -> TokenStream {
    apply(Attribute::Evict, options, function)
}

#[doc = include_str!("../doc/put.md")]
#[proc_macro_attribute]
pub fn put(options: TokenStream, function: TokenStream) -> TokenStream {
    apply(Attribute::Put, options, function)
}

#[doc = include_str!("../doc/key.md")]
#[proc_macro]
pub fn key(input: TokenStream) -> TokenStream {
    expand::key(input.into()).into()
}

fn apply(attribute: Attribute, options: TokenStream, function: TokenStream) -> TokenStream {
    let function = proc_macro2::TokenStream::from(function);
    if let Some(mock) = mock::pass(attribute, &function) {
        return mock.into();
    }
    let expansion = Model::parse(attribute, options.into(), function.clone())
        .and_then(|model| check::check(&model).and_then(|()| expand::expand(&model)));
    // The function stays, so that its callers add no errors and an editor still knows it. Only the
    // attribute may have used some of its arguments.
    let fallback = |error: syn::Error| {
        let error = error.into_compile_error();
        quote::quote!(#error #[allow(unused_variables)] #function)
    };
    expansion.unwrap_or_else(fallback).into()
}
