//! A variable and a path through its fields, such as `self.config.region`.

use std::fmt;

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, Ident, Member, UnOp};

#[derive(Clone)]
pub struct Place {
    pub root: String,
    pub fields: Vec<String>,
    pub span: Span,
}

impl Place {
    pub fn variable(ident: &Ident) -> Self {
        Self { root: ident.unraw().to_string(), fields: Vec::new(), span: ident.span() }
    }

    /// The place that `expr` names, looking through `&`, `*` and parentheses.
    pub fn of(expr: &Expr) -> Option<Self> {
        match expr {
            Expr::Path(path) if path.qself.is_none() => path.path.get_ident().map(Self::variable),
            Expr::Field(access) => Some(Self::of(&access.base)?.member(&access.member)),
            Expr::Group(inner) => Self::of(&inner.expr),
            Expr::Paren(inner) => Self::of(&inner.expr),
            Expr::Reference(inner) => Self::of(&inner.expr),
            Expr::Unary(inner) if matches!(inner.op, UnOp::Deref(_)) => Self::of(&inner.expr),
            _ => None,
        }
    }

    pub fn member(self, member: &Member) -> Self {
        let name = match member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(position) => position.index.to_string(),
        };
        self.field(name, member.span())
    }

    pub fn field(mut self, name: String, span: Span) -> Self {
        self.fields.push(name);
        self.span = span;
        self
    }

    /// The result of `self.name()`. It is written like a field, so that a key which has it
    /// accounts for it.
    pub fn method(self, name: &Ident) -> Self {
        self.field(format!("{}()", name.unraw()), name.span())
    }

    pub fn is_method(&self) -> bool {
        self.fields.last().is_some_and(|name| name.ends_with("()"))
    }

    /// The place that its first `fields` name.
    pub fn prefix(&self, fields: usize) -> Self {
        Self { fields: self.fields[..fields].to_vec(), ..self.clone() }
    }

    /// Whether `other` is this place or a part of it.
    pub fn contains(&self, other: &Self) -> bool {
        self.root == other.root && other.fields.starts_with(&self.fields)
    }

    pub fn is_whole_self(&self) -> bool {
        self.root == "self" && self.fields.is_empty()
    }
}

impl PartialEq for Place {
    fn eq(&self, other: &Self) -> bool {
        (&self.root, &self.fields) == (&other.root, &other.fields)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.root)?;
        self.fields.iter().try_for_each(|field| write!(f, ".{field}"))
    }
}
