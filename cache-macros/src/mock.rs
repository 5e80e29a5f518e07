//! `#[automock]` on an `impl` copies each method's attributes onto all that it generates for it.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{Block, Error, Expr, Item, Stmt};

use crate::function::types;
use crate::options::Attribute;
use crate::place::Place;

/// `item` unchanged, if it is part of a mock. Each method has one module, which gets the error.
pub fn pass(attribute: Attribute, item: &TokenStream) -> Option<TokenStream> {
    let mentions = |name: &str| types::words(item).iter().any(|word| word == name);
    if syn::parse2::<Block>(item.clone()).is_ok() {
        return mentions("checkpoint").then(|| item.clone());
    }
    match syn::parse2(item.clone()).ok()? {
        Item::Mod(_) if mentions("mockall") => {
            let message = format!(
                "`#[automock]` copies `{}` onto the mock; put `#[automock]` on a trait that this \
                 type implements, and not on the `impl`",
                attribute.name()
            );
            let error = Error::new(Span::call_site(), message).into_compile_error();
            Some(quote!(#error #item))
        }
        Item::Fn(function) => {
            let name = function.sig.ident.to_string();
            let [Stmt::Expr(Expr::MethodCall(call), None)] = &*function.block.stmts else {
                return None;
            };
            let is_expectation = function.sig.asyncness.is_none()
                && name.starts_with("expect_")
                && call.method == "expect";
            // The mock's own method is `self.name.call(..)`, which a real one could be too. The
            // span tells: mockall wrote that `call`, and no source file holds it.
            let is_forwarded = call.method == "call"
                && call.method.span().source_text().as_deref() != Some("call")
                && Place::of(&call.receiver).is_some_and(|own| own.fields.last() == Some(&name));
            (is_expectation || is_forwarded).then(|| item.clone())
        }
        _ => None,
    }
}
