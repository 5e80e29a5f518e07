//! Methods that `#[async_trait]` has rewritten before our attribute sees them:
//!
//! ```text
//! fn shop<'async_trait>(&self, __arg1: (u8, u8)) -> Pin<Box<dyn Future<Output = T>>> {
//!     Box::pin(async move {
//!         let __self = self;
//!         let (a, b) = { let __arg1 = __arg1; __arg1 };
//!         let __ret: T = { /* the body, with `__self` for `self` */ };
//!         __ret
//!     })
//! }
//! ```

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, FnArg, Ident, ItemFn, Local, Pat, Result, Stmt, Type};

use super::rename;

pub fn has_rewritten(item: &ItemFn) -> bool {
    item.sig.generics.lifetimes().any(|param| param.lifetime.ident == "async_trait")
}

/// The output and the body as the user wrote them; `arguments` get their patterns back.
pub fn recover(item: &mut ItemFn, arguments: &mut [FnArg]) -> Option<Result<(Type, Block)>> {
    let mut original = None;
    visit_until_body(item, |local| {
        if let Some((output, body)) = body_of(local) {
            let body = rename(body.to_token_stream(), "__self", "self");
            original = Some(syn::parse2(body).map(|body| (output.clone(), body)));
        } else {
            restore_pattern(local, arguments);
        }
    });
    original
}

pub fn replace_body(item: &mut ItemFn, statements: TokenStream) {
    let statements = rename(statements, "self", "__self");
    visit_until_body(item, |local| {
        if let Some((_, body)) = body_of(local) {
            body.stmts = vec![Stmt::Expr(Expr::Verbatim(statements.clone()), None)];
        }
    });
}

/// Visits each `let` up to the one that holds the body, however deep `#[instrument]` has put it.
fn visit_until_body(item: &mut ItemFn, visit: impl FnMut(&mut Local)) {
    struct Search<F> {
        visit: F,
        found: bool,
    }

    impl<F: FnMut(&mut Local)> VisitMut for Search<F> {
        fn visit_local_mut(&mut self, local: &mut Local) {
            if !self.found {
                self.found = body_of(local).is_some();
                (self.visit)(local);
            }
            if !self.found && rebound(local).is_none() {
                visit_mut::visit_local_mut(self, local);
            }
        }
    }

    let found = false;
    Search { visit, found }.visit_block_mut(&mut item.block);
}

fn body_of(local: &mut Local) -> Option<(&Type, &mut Block)> {
    let (Pat::Type(typed), Expr::Block(body)) = (&local.pat, &mut *local.init.as_mut()?.expr)
    else {
        return None;
    };
    let holds_body = match &*typed.pat {
        Pat::Ident(name) => name.ident == "__ret",
        other => matches!(other, Pat::Wild(_)),
    };
    holds_body.then_some((&typed.ty, &mut body.block))
}

/// The argument that `local` binds anew.
fn rebound(local: &Local) -> Option<&Ident> {
    let mut value = &*local.init.as_ref()?.expr;
    if let Expr::Block(block) = value
        && let [Stmt::Local(_), Stmt::Expr(tail, None)] = &*block.block.stmts
    {
        value = tail;
    }
    match value {
        Expr::Path(path) => path.path.get_ident(),
        _ => None,
    }
}

fn restore_pattern(local: &Local, arguments: &mut [FnArg]) {
    let Some(name) = rebound(local) else { return };
    for argument in arguments {
        match argument {
            FnArg::Typed(typed) if matches!(&*typed.pat, Pat::Ident(own) if own.ident == *name) => {
                *typed.pat = local.pat.clone();
            }
            _ => {}
        }
    }
}
