//! A background refresh outlives the call, so its body runs on copies of the arguments.

use proc_macro2::{Span, TokenStream};
use syn::spanned::Spanned;
use syn::{Error, Ident, Result, Type};

use super::body;
use crate::function::{Input, rename, types};
use crate::model::Model;

/// What `self` is called where it is a copy.
const RECEIVER: &str = "__this";

pub struct Detached {
    /// Statements that shadow the arguments with copies.
    pub copies: TokenStream,
    /// The body as a `'static` future that owns the copies.
    pub future: TokenStream,
}

enum Ownership {
    Owned,
    Borrowed,
    OptionallyBorrowed,
}

pub fn body(model: &Model, prelude: &TokenStream) -> Result<Detached> {
    check_not_found(model)?;
    let (mut copies, mut prelude) = (TokenStream::new(), prelude.clone());
    let mut statements = body::statements(model);
    for input in model.inputs_of_body() {
        let (ident, mutability) = (&input.ident, input.mutability());
        let at = ident.span();
        let name = match &*input.name {
            "self" => Ident::new(RECEIVER, at),
            _ => ident.clone(),
        };
        let owned = code_at!(at => ::cache_runtime::__private::Owned);
        match ownership(model, input)? {
            // One load moves the argument in. A batch may load again.
            Ownership::Owned if model.options.each.is_none() => continue,
            Ownership::Owned => copies.extend(clone(input, &name)),
            Ownership::Borrowed => {
                copies.extend(code_at!(at => let #name = #owned::new(#ident);));
                prelude.extend(code_at!(at => let #mutability #name = #owned::get(&#name);));
            }
            Ownership::OptionallyBorrowed => {
                copies.extend(code_at!(at => let #name = #ident.map(#owned::new);));
                prelude.extend(
                    code_at!(at => let #mutability #name = #name.as_ref().map(#owned::get);),
                );
            }
        }
        if input.name == "self" {
            statements = rename(statements, "self", RECEIVER);
        }
    }
    let block = body::block(model, &prelude, &statements);
    let future = code!(__form.adapt(async move #block));
    Ok(Detached { copies, future })
}

pub fn clone(input: &Input, name: &Ident) -> TokenStream {
    let (ident, mutability) = (&input.ident, input.mutability());
    code_at!(ident.span() => let #mutability #name = ::core::clone::Clone::clone(&#ident);)
}

/// Uses the `mut` of every argument, which would look needless where the body changes a copy.
pub fn keep_mut(model: &Model) -> TokenStream {
    let mutable = model.function.inputs.iter().filter(|input| input.mutable);
    let idents = mutable.map(|input| &input.ident);
    code!(#(let _ = &mut #idents;)*)
}

fn ownership(model: &Model, input: &Input) -> Result<Ownership> {
    let can_copy = |ty: &Type| {
        types::reference(ty).is_some_and(|reference| {
            let is_object = matches!(types::bare(&reference.elem), Type::TraitObject(_));
            reference.mutability.is_none() && !is_object && !types::borrows(&reference.elem)
        })
    };
    let generic = model.function.generic_type(input);
    let borrows = types::borrows(&input.ty) || generic.is_some_and(|ty| types::borrows(&ty));
    if !borrows && !types::is_mutable_reference(&input.ty) {
        Ok(Ownership::Owned)
    } else if !input.destructured && can_copy(&input.ty) {
        Ok(Ownership::Borrowed)
    } else if !input.destructured && types::optional(&input.ty).is_some_and(can_copy) {
        Ok(Ownership::OptionallyBorrowed)
    } else {
        Err(cannot_own(input, input.ident.span()))
    }
}

/// The refresh also has to recognise the `not_found` error.
fn check_not_found(model: &Model) -> Result<()> {
    let Some(error) = &model.options.not_found else {
        return Ok(());
    };
    let inputs = model.inputs_of(error);
    match inputs.iter().find(|input| types::borrows(&input.ty)) {
        Some(input) => Err(cannot_own(input, error.span())),
        None => Ok(()),
    }
}

fn cannot_own(input: &Input, span: Span) -> Error {
    let message = format!(
        "a background refresh outlives the call, and cannot keep a copy of `{}`; \
         add `refresh = \"inline\"`",
        input.name
    );
    Error::new(span, message)
}
