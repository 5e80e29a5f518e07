//! Finds where an `async fn` calls itself.

use proc_macro2::Span;
use syn::visit::{self, Visit};
use syn::{Expr, ExprCall, ExprMethodCall};

use super::Function;
use super::returned_future::{is_box_pin, is_boxed};
use crate::place::Place;

impl Function {
    /// Such a call has to be boxed, which tells it from one to another function of the same name.
    pub fn recursive_call(&self) -> Option<Span> {
        self.item.sig.asyncness?;
        let mut search = Search { function: self, is_in_box: false, found: None };
        search.visit_block(&self.body);
        search.found
    }
}

struct Search<'a> {
    function: &'a Function,
    is_in_box: bool,
    found: Option<Span>,
}

impl Search<'_> {
    fn inside(&mut self, is_box: bool, visit: impl FnOnce(&mut Self)) {
        let outer = self.is_in_box;
        self.is_in_box |= is_box;
        visit(self);
        self.is_in_box = outer;
    }

    fn note(&mut self, callee: &syn::Ident) {
        if self.is_in_box && *callee == self.function.item.sig.ident {
            self.found.get_or_insert(callee.span());
        }
    }
}

impl Visit<'_> for Search<'_> {
    fn visit_expr_call(&mut self, call: &ExprCall) {
        if let Expr::Path(callee) = &*call.func {
            match Vec::from_iter(&callee.path.segments)[..] {
                [name] if self.function.input("self").is_none() => self.note(&name.ident),
                [owner, name] if owner.ident == "Self" => self.note(&name.ident),
                _ => {}
            }
        }
        self.inside(is_box_pin(&call.func), |search| visit::visit_expr_call(search, call));
    }

    fn visit_expr_method_call(&mut self, call: &ExprMethodCall) {
        if Place::of(&call.receiver).is_some_and(|place| place.is_whole_self()) {
            self.note(&call.method);
        }
        self.inside(is_boxed(&call.method), |search| visit::visit_expr_method_call(search, call));
    }
}
