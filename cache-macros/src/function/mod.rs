//! The annotated function: its inputs, its result and its body.

mod async_trait;
mod handles;
mod recursion;
mod rename;
mod returned_future;
pub mod types;

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::visit::{self, Visit};
use syn::{
    Block, Error, Expr, FnArg, Ident, ItemFn, Pat, PatIdent, Receiver, ReceiverKind, Result,
    ReturnType, Signature, Stmt, Token, TraitItemFn, Type, parse_quote, parse_quote_spanned,
};

pub use self::handles::{is_handle_member, is_handle_name};
pub use self::rename::rename;
use crate::options::Attribute;

pub struct Function {
    item: ItemFn,
    pub inputs: Vec<Input>,
    /// What the future yields.
    pub output: Type,
    pub body: Block,
}

/// A variable that the signature binds, `self` included.
pub struct Input {
    pub ident: Ident,
    pub name: String,
    pub mutable: bool,
    /// The type of the whole argument, of which a destructured input is only a part.
    pub ty: Type,
    pub destructured: bool,
    /// The argument's `#[cfg]`s.
    pub conditions: Vec<syn::Attribute>,
}

impl Input {
    /// The `mut`, for binding this input anew.
    pub fn mutability(&self) -> Option<Token![mut]> {
        self.mutable.then(<Token![mut]>::default)
    }
}

impl Function {
    pub fn parse(attribute: Attribute, tokens: TokenStream) -> Result<Self> {
        let mut item: ItemFn = syn::parse2(tokens.clone())
            .map_err(|error| not_a_function(attribute, tokens, error))?;
        let mut arguments: Vec<_> = item.sig.inputs.iter().cloned().collect();
        let (output, body) = if item.sig.asyncness.is_some() {
            let output = match &item.sig.output {
                ReturnType::Type(_, ty) => (**ty).clone(),
                ReturnType::Default => parse_quote_spanned!(item.sig.ident.span()=> ()),
            };
            (output, (*item.block).clone())
        } else if async_trait::has_rewritten(&item) {
            let original = async_trait::recover(&mut item, &mut arguments);
            original.unwrap_or_else(|| Err(not_async(attribute, &item.sig)))?
        } else if let Some(output) = returned_future::output(&item)
            && let Some(body) = returned_future::body(&mut item)
        {
            (output, body.clone())
        } else {
            return Err(not_async(attribute, &item.sig));
        };
        Ok(Self { item, inputs: arguments.iter().flat_map(inputs).collect(), output, body })
    }

    /// The output, or what its `Result` holds, as far as the way it is written tells.
    pub fn value_type(&self) -> &Type {
        let is_result = types::name(&self.output).is_some_and(|name| name.ends_with("Result"));
        types::element(&self.output).filter(|_| is_result).unwrap_or(&self.output)
    }

    pub fn input(&self, name: &str) -> Option<&Input> {
        self.inputs.iter().find(|input| input.name == name)
    }

    /// The function as it was given, but for its body.
    pub fn with_body(&self, statements: TokenStream) -> TokenStream {
        let mut item = self.item.clone();
        let replacement = vec![Stmt::Expr(Expr::Verbatim(statements.clone()), None)];
        if item.sig.asyncness.is_some() {
            item.block.stmts = replacement;
        } else if async_trait::has_rewritten(&item) {
            async_trait::replace_body(&mut item, statements);
        } else if let Some(body) = returned_future::body(&mut item) {
            body.stmts = replacement;
        }
        item.into_token_stream()
    }
}

fn not_async(attribute: Attribute, signature: &Signature) -> Error {
    let mut words = types::words(&signature.output).into_iter();
    let fix = if words.any(|word| word.to_string().ends_with("Future")) {
        "add `async` and return the future's output, or make the whole body one `async move` block"
    } else {
        "add `async`"
    };
    let message = format!("`{}` needs an `async fn`; {fix}", attribute.name());
    Error::new(signature.fn_token.span, message)
}

fn not_a_function(attribute: Attribute, tokens: TokenStream, error: Error) -> Error {
    let name = attribute.name();
    if let Ok(declaration) = syn::parse2::<TraitItemFn>(tokens.clone()) {
        let message = format!("`{name}` needs a body; move it to the method's implementation");
        Error::new(declaration.sig.ident.span(), message)
    } else if syn::parse2::<syn::Item>(tokens).is_ok() {
        Error::new(error.span(), format!("`{name}` goes on an `async fn`"))
    } else {
        error
    }
}

fn inputs(argument: &FnArg) -> Vec<Input> {
    let input = |ident: &Ident, mutable, ty, destructured| Input {
        ident: ident.clone(),
        name: ident.unraw().to_string(),
        mutable,
        ty,
        destructured,
        conditions: conditions(argument),
    };
    match argument {
        FnArg::Receiver(receiver) => {
            let ident = Ident::new("self", receiver.self_token.span);
            let mutable = receiver.mutability.is_some();
            vec![input(&ident, mutable, receiver_type(receiver), false)]
        }
        FnArg::Typed(argument) => {
            let destructured = !matches!(*argument.pat, Pat::Ident(_));
            let bound = |name: &PatIdent| {
                let ty = (*argument.ty).clone();
                input(&name.ident, name.mutability.is_some(), ty, destructured)
            };
            bindings(&argument.pat).into_iter().map(bound).collect()
        }
    }
}

/// The `#[cfg]`s that `syntax` begins with.
pub fn conditions(syntax: &impl ToTokens) -> Vec<syn::Attribute> {
    let leading = |input: ParseStream| {
        let attributes = syn::Attribute::parse_outer(input)?;
        input.parse::<TokenStream>().map(|_| attributes)
    };
    let mut attributes = leading.parse2(syntax.to_token_stream()).unwrap_or_default();
    attributes.retain(|attribute| attribute.path().is_ident("cfg"));
    attributes
}

fn receiver_type(receiver: &Receiver) -> Type {
    match &receiver.kind {
        ReceiverKind::Reference(and, lifetime, mutability) => {
            parse_quote!(#and #lifetime #mutability Self)
        }
        ReceiverKind::Typed(_, ty) => (**ty).clone(),
        _ => parse_quote!(Self),
    }
}

/// The variables that `pattern` binds.
pub fn bindings(pattern: &Pat) -> Vec<&PatIdent> {
    struct Bindings<'a>(Vec<&'a PatIdent>);

    impl<'a> Visit<'a> for Bindings<'a> {
        fn visit_pat_ident(&mut self, name: &'a PatIdent) {
            self.0.push(name);
            visit::visit_pat_ident(self, name);
        }

        // A guard's expression binds nothing for the pattern.
        fn visit_expr(&mut self, _: &'a Expr) {}
    }

    let mut found = Bindings(Vec::new());
    found.visit_pat(pattern);
    found.0
}
