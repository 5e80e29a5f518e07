//! Finds the outer variables, and the fields of them, that a piece of code reads.

mod macros;

use quote::ToTokens;
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::{
    Arm, Attribute, Block, Expr, ExprMethodCall, FieldValue, Ident, Item, Local, Macro, Pat, Stmt,
};

use crate::function::{bindings, conditions, is_handle_member};
use crate::place::Place;

pub struct Read {
    pub place: Place,
    /// It need not be in the key: it is only dropped, or is a field of a tracing span.
    pub trusted: bool,
    /// The `#[cfg]`s of the code around it.
    pub conditions: Vec<Attribute>,
}

impl Read {
    fn new(place: Place, trusted: bool) -> Self {
        Self { place, trusted, conditions: Vec::new() }
    }

    /// A method can read all of `self`. Without arguments it has one result, which a key may hold.
    fn of_method(own: Place, name: &Ident, takes_nothing: bool) -> Self {
        let is_handle = is_handle_member(&name.to_string());
        let has_one_result = takes_nothing && name != "clone";
        Self::new(if has_one_result || is_handle { own.method(name) } else { own }, false)
    }
}

pub fn in_block(block: &Block) -> Vec<Read> {
    let mut reader = Reader::default();
    reader.visit_block(block);
    reader.reads
}

pub fn in_expr(expr: &Expr) -> Vec<Read> {
    let mut reader = Reader::default();
    reader.visit_expr(expr);
    reader.reads
}

pub fn mention(reads: &[Read], name: &str) -> bool {
    reads.iter().any(|read| read.place.root == name)
}

/// Whether `block` passes `variable` by value to a function, or to sqlx's `acquire` or `begin`.
pub fn moves(block: &Block, variable: &Ident) -> bool {
    struct Moves<'a>(&'a Ident, bool);

    impl Visit<'_> for Moves<'_> {
        fn visit_expr(&mut self, expr: &Expr) {
            let is_it =
                |expr: &Expr| matches!(expr, Expr::Path(path) if path.path.is_ident(self.0));
            self.1 |= match expr {
                Expr::Call(call) => call.args.iter().any(is_it),
                Expr::MethodCall(call) => {
                    let takes_self = call.method == "acquire" || call.method == "begin";
                    call.args.iter().any(is_it) || (takes_self && is_it(&call.receiver))
                }
                _ => false,
            };
            visit::visit_expr(self, expr);
        }
    }

    let mut moves = Moves(variable, false);
    moves.visit_block(block);
    moves.1
}

#[derive(Default)]
struct Reader {
    reads: Vec<Read>,
    /// The code's own variables in scope, which hide outer ones.
    locals: Vec<String>,
}

impl Reader {
    fn record(&mut self, place: Place, trusted: bool) {
        if !self.locals.contains(&place.root) {
            self.reads.push(Read::new(place, trusted));
        }
    }

    fn scoped(&mut self, visit: impl FnOnce(&mut Self)) {
        let outer = self.locals.len();
        visit(self);
        self.locals.truncate(outer);
    }

    fn conditional(&mut self, syntax: &impl ToTokens, visit: impl FnOnce(&mut Self)) {
        let (first, conditions) = (self.reads.len(), conditions(syntax));
        visit(self);
        for read in &mut self.reads[first..] {
            read.conditions.extend_from_slice(&conditions);
        }
    }

    fn bind(&mut self, pattern: &Pat) {
        let names = bindings(pattern).into_iter();
        self.locals.extend(names.map(|name| name.ident.unraw().to_string()));
    }

    /// `let Filter { city, .. } = filter` reads `filter.city` and no more.
    fn destructure(&mut self, pattern: &Pat, value: &Expr) {
        match (pattern, Place::of(value)) {
            (Pat::Struct(pattern), Some(place)) => {
                for field in &pattern.fields {
                    if !matches!(*field.pat, Pat::Wild(_)) {
                        self.record(place.clone().member(&field.member), false);
                    }
                }
            }
            (Pat::Wild(_), Some(place)) => self.record(place, true),
            _ => self.visit_expr(value),
        }
    }

    fn call_method(&mut self, call: &ExprMethodCall) {
        match Place::of(&call.receiver).filter(Place::is_whole_self) {
            Some(own) => self.reads.push(Read::of_method(own, &call.method, call.args.is_empty())),
            None => self.visit_expr(&call.receiver),
        }
        call.args.iter().for_each(|argument| self.visit_expr(argument));
    }
}

impl Visit<'_> for Reader {
    fn visit_expr(&mut self, expr: &Expr) {
        if let Some(place) = Place::of(expr) {
            return self.record(place, false);
        }
        match expr {
            Expr::MethodCall(call) => self.call_method(call),
            Expr::Closure(closure) => self.scoped(|reader| {
                for pattern in &closure.inputs {
                    reader.bind(pattern);
                }
                reader.visit_expr(&closure.body);
            }),
            Expr::ForLoop(each) => self.scoped(|reader| {
                reader.visit_expr(&each.expr);
                reader.bind(&each.pat);
                reader.visit_block(&each.body);
            }),
            Expr::If(branch) => {
                self.scoped(|reader| {
                    reader.visit_expr(&branch.cond);
                    reader.visit_block(&branch.then_branch);
                });
                if let Some((_, otherwise)) = &branch.else_branch {
                    self.visit_expr(otherwise);
                }
            }
            Expr::While(_) => self.scoped(|reader| visit::visit_expr(reader, expr)),
            Expr::Let(test) => {
                self.visit_expr(&test.expr);
                self.bind(&test.pat);
            }
            _ => visit::visit_expr(self, expr),
        }
    }

    fn visit_block(&mut self, block: &Block) {
        self.scoped(|reader| visit::visit_block(reader, block));
    }

    fn visit_stmt(&mut self, statement: &Stmt) {
        self.conditional(statement, |reader| visit::visit_stmt(reader, statement));
    }

    fn visit_field_value(&mut self, field: &FieldValue) {
        self.conditional(field, |reader| visit::visit_field_value(reader, field));
    }

    fn visit_local(&mut self, local: &Local) {
        if let Some(init) = &local.init {
            match &init.diverge {
                // Whether the pattern matches depends on more than the fields it binds.
                Some((_, otherwise)) => {
                    self.visit_expr(&init.expr);
                    self.visit_expr(otherwise);
                }
                None => self.destructure(&local.pat, &init.expr),
            }
        }
        self.bind(&local.pat);
    }

    fn visit_arm(&mut self, arm: &Arm) {
        self.scoped(|reader| {
            reader.bind(&arm.pat);
            reader.conditional(arm, |reader| visit::visit_arm(reader, arm));
        });
    }

    fn visit_macro(&mut self, call: &Macro) {
        // `#[instrument]` records every argument in a span, which has no say in the result.
        let path = &call.path.segments;
        let is_span = path.iter().map(|part| &part.ident).eq(["tracing", "span"]);
        for read in macros::reads(call.tokens.clone()) {
            self.record(read.place, read.trusted || is_span);
        }
    }

    // Of nested items, only a `macro_rules!` can see the function's variables.
    fn visit_item(&mut self, item: &Item) {
        if let Item::Macro(definition) = item {
            self.visit_macro(&definition.mac);
        }
    }
}
