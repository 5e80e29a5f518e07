//! Picks the runtime's translation between the function's return type and `Result<Value, Error>`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident};
use syn::spanned::Spanned;
use syn::{Expr, ExprPath, Ident};

use crate::function::types;
use crate::model::Model;
use crate::options::ungrouped;

pub fn expand(model: &Model) -> TokenStream {
    let options = &model.options;
    let output = types::nameable(&model.function.output);
    let form = code!(::cache_runtime::__private::Returns::<#output>::new().form());
    let Some(about_errors) = options.given("not_found").or(options.given("stale_if")) else {
        return form;
    };
    let not_found = options.not_found.iter().map(|e| not_found(model, e));
    code_at!(about_errors.span() => #form.fallible() #(#not_found)*)
}

fn not_found(model: &Model, error: &Expr) -> TokenStream {
    // The body takes the originals.
    let copies = model.inputs_of(error).into_iter();
    let copies = copies
        .filter(|input| types::reference(&input.ty).is_none() && input.name != "self")
        .map(|input| &input.ident);
    let mut leaves = Vec::new();
    let (found, expected) = patterns(error, &mut leaves);
    let tests = leaves.iter().map(|(left, right)| {
        // On the user's expression, which is where a missing `PartialEq` should be reported.
        code_at!(left.span() => && #left == #right)
    });
    code! {
        .not_found(
            {
                #(let #copies = ::core::clone::Clone::clone(&#copies);)*
                move || #error
            },
            |__found, __expected| {
                ::core::matches!((__found, __expected), (#found, #expected) if true #(#tests)*)
            },
        )
    }
}

/// Two patterns for the variants that `error` is built of, so the error type needs no `PartialEq`.
/// What the variants hold is bound to a pair of names in `leaves`, to be compared.
fn patterns(error: &Expr, leaves: &mut Vec<(Ident, Ident)>) -> (TokenStream, TokenStream) {
    let mut nested = |parts: Vec<&Expr>| -> (Vec<_>, Vec<_>) {
        parts.into_iter().map(|e| patterns(e, leaves)).unzip()
    };
    match ungrouped(error) {
        Expr::Path(variant) if is_variant(variant) => {
            (variant.to_token_stream(), variant.to_token_stream())
        }
        Expr::Call(call) if matches!(&*call.func, Expr::Path(path) if is_variant(path)) => {
            let variant = &call.func;
            let (left, right) = nested(call.args.iter().collect());
            (code!(#variant(#(#left),*)), code!(#variant(#(#right),*)))
        }
        Expr::Struct(literal) if literal.rest.is_none() => {
            let variant = &literal.path;
            let names: Vec<_> = literal.fields.iter().map(|field| &field.member).collect();
            let (left, right) = nested(literal.fields.iter().map(|field| &field.expr).collect());
            (code!(#variant { #(#names: #left),* }), code!(#variant { #(#names: #right),* }))
        }
        leaf => {
            let span = Span::mixed_site().located_at(leaf.span());
            let left = format_ident!("__left_{}", leaves.len(), span = span);
            let right = format_ident!("__right_{}", leaves.len(), span = span);
            let patterns = (left.to_token_stream(), right.to_token_stream());
            leaves.push((left, right));
            patterns
        }
    }
}

/// `NotFound`, as opposed to `not_found` and `NOT_FOUND`.
fn is_variant(path: &ExprPath) -> bool {
    path.path.segments.last().is_some_and(|segment| {
        let name = segment.ident.to_string();
        name.starts_with(char::is_uppercase) && name.contains(char::is_lowercase)
    })
}
