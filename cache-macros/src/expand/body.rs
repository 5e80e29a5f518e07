//! The user's body, as a future.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::spanned::Spanned;

use crate::function::types;
use crate::model::Model;

/// The inside of an `async` block that runs `prelude`, then `body`, as the function would have.
pub fn block(model: &Model, prelude: &TokenStream, body: &TokenStream) -> TokenStream {
    let output = types::nameable(&model.function.output);
    let body = code_at!(model.function.body.brace_token.span.join() => { #body });
    code_at! { model.function.output.span() => {
        // An async block takes its type from the first `return`, and `?` needs to know it.
        if let ::core::option::Option::Some(__never) = ::core::option::Option::None::<#output> {
            return __never;
        }
        #prelude
        #body
    }}
}

pub fn statements(model: &Model) -> TokenStream {
    let statements = model.function.body.stmts.iter();
    statements.flat_map(ToTokens::to_token_stream).collect()
}

/// The body pinned in the caller's future, with the `Result` that the runtime expects.
pub fn pinned(model: &Model) -> TokenStream {
    let block = block(model, &TokenStream::new(), &statements(model));
    code!(::core::pin::pin!(__form.adapt(async move #block)))
}
