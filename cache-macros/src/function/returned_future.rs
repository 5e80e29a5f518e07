//! Functions that return their body as a future, as `#[async_recursion]` leaves them:
//!
//! ```text
//! fn depth(id: u8) -> Pin<Box<dyn Future<Output = T>>> {
//!     Box::pin(async move { /* the body */ })
//! }
//! ```

use syn::visit::{self, Visit};
use syn::{AssocType, Block, Expr, ItemFn, ReturnType, Stmt, Type};

use super::types;

/// What the future yields.
pub fn output(item: &ItemFn) -> Option<Type> {
    struct Output<'a>(Option<&'a Type>);

    impl<'a> Visit<'a> for Output<'a> {
        fn visit_assoc_type(&mut self, binding: &'a AssocType) {
            if binding.ident == "Output" {
                self.0.get_or_insert(&binding.ty);
            } else {
                visit::visit_assoc_type(self, binding);
            }
        }
    }

    let ReturnType::Type(_, ty) = &item.sig.output else { return None };
    if types::name(ty).is_some_and(|name| name.ends_with("BoxFuture")) {
        return types::element(ty).cloned();
    }
    let mut output = Output(None);
    output.visit_type(ty);
    output.0.cloned()
}

/// The `async move` block, if the function does nothing but return it, boxed or not.
pub fn body(item: &mut ItemFn) -> Option<&mut Block> {
    let [Stmt::Expr(returned, None)] = &mut *item.block.stmts else { return None };
    let future = match returned {
        Expr::Call(call) => {
            let is_boxed = is_box_pin(&call.func);
            call.args.first_mut().filter(|_| is_boxed)?
        }
        Expr::MethodCall(call) => is_boxed(&call.method).then_some(&mut *call.receiver)?,
        other => other,
    };
    match future {
        Expr::Async(future) if future.capture.is_some() => Some(&mut future.block),
        _ => None,
    }
}

pub fn is_box_pin(function: &Expr) -> bool {
    let Expr::Path(function) = function else { return false };
    function.path.segments.iter().rev().map(|segment| &segment.ident).take(2).eq(["pin", "Box"])
}

pub fn is_boxed(method: &syn::Ident) -> bool {
    method == "boxed" || method == "boxed_local"
}
