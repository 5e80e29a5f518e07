//! Handles: the inputs through which a function reaches its data, as opposed to choosing it.

use syn::{
    FnArg, GenericParam, Ident, Pat, PatType, Type, TypeParamBound, WherePredicate, parse_quote,
};

use super::{Function, Input, types};

pub fn is_handle_name(name: &str) -> bool {
    ["db", "pool", "conn", "tx", "executor", "repo", "cache"].contains(&name)
}

/// Whether a field or a method of `self` is named like a handle. `read_pool` is, but not
/// `tenant_pool`, which may well pick the data.
pub fn is_handle_member(name: &str) -> bool {
    const ROLES: [&str; 5] = ["get_", "read_", "write_", "primary_", "replica_"];
    let name = name.trim_end_matches("()");
    let name = ROLES.iter().find_map(|role| name.strip_prefix(role)).unwrap_or(name);
    is_handle_name(name) || name == "connection"
}

fn is_handle_type(name: &str) -> bool {
    const ENDINGS: [&str; 8] = [
        "Pool",
        "Conn",
        "Connection",
        "ConnectionTrait",
        "Executor",
        "Acquire",
        "GenericClient",
        "Transaction",
    ];
    ENDINGS.iter().any(|ending| name.ends_with(ending))
}

impl Input {
    pub fn is_spelled_as_transaction(&self) -> bool {
        types::name(types::unwrapped(&self.ty))
            .is_some_and(|name| name.ends_with("Transaction") || name == "Tx")
    }
}

impl Function {
    /// The input's type as `impl Bounds`, if it is generic or a reference to something generic.
    pub fn generic_type(&self, input: &Input) -> Option<Type> {
        let ty = types::referent(&input.ty);
        if let Type::ImplTrait(_) = ty {
            return Some(ty.clone());
        }
        let generics = &self.item.sig.generics;
        let param = generics.type_params().find(|param| is_named(ty, &param.ident))?;
        let mut bounds: Vec<&TypeParamBound> = param.bounds.iter().collect();
        for predicate in generics.where_clause.iter().flat_map(|w| &w.predicates) {
            if let WherePredicate::Type(predicate) = predicate
                && is_named(&predicate.bounded_ty, &param.ident)
            {
                bounds.extend(&predicate.bounds);
            }
        }
        Some(parse_quote!(impl Sized #(+ #bounds)*))
    }

    /// Whether `input` is written like a handle, by its name or by its type. The compiler still
    /// has to confirm that the type is not plain data.
    pub fn is_handle(&self, input: &Input) -> bool {
        let mut names = self.type_names(input).into_iter();
        self.has_handle_name(input) || (input.name != "self" && names.any(|n| is_handle_type(&n)))
    }

    pub fn has_handle_name(&self, input: &Input) -> bool {
        is_handle_name(&input.name) && !self.is_spelled_as_data(input)
    }

    /// Text, a number or an id: `repo: &str` says which repository is meant.
    pub fn is_spelled_as_data(&self, input: &Input) -> bool {
        const TEXT: [&str; 6] = ["str", "String", "Path", "PathBuf", "Display", "ToString"];
        let is_data = |name: &str| TEXT.contains(&name) || name.ends_with("Id");
        match self.generic_type(input) {
            // `Into<String>` and `AsRef<str>` have no trait that the compiler could be asked for.
            Some(ty) => types::bounds(&ty).any(|bound| {
                let is_conversion = ["Into", "AsRef", "Borrow"].iter().any(|c| bound.ident == c);
                let target = types::first_argument(bound).filter(|_| is_conversion);
                is_data(&bound.ident.to_string())
                    || target.is_some_and(|ty| {
                        types::is_integer(ty) || types::name(ty).is_some_and(|name| is_data(&name))
                    })
            }),
            None if input.destructured => false,
            None => {
                let ty = types::optional(&input.ty).unwrap_or(&input.ty);
                types::is_integer(ty) || types::name(ty).is_some_and(|name| is_data(&name))
            }
        }
    }

    /// The name of the input's type, or those of its bounds.
    fn type_names(&self, input: &Input) -> Vec<String> {
        let generic = self.generic_type(input);
        let ty = generic.as_ref().unwrap_or_else(|| types::unwrapped(&input.ty));
        let bounds = types::bounds(ty).map(|bound| bound.ident.to_string());
        bounds.chain(types::name(ty)).collect()
    }

    /// Whether `input` is generic, with a bound such as `Executor`.
    pub fn has_handle_bound(&self, input: &Input) -> bool {
        self.generic_type(input).is_some()
            && self.type_names(input).iter().any(|n| is_handle_type(n))
    }

    /// Whether `input` is like sqlx's executors, which a query takes by value.
    pub fn is_single_use(&self, input: &Input) -> bool {
        let names = self.type_names(input);
        types::reference(&input.ty).is_none()
            && self.generic_type(input).is_some()
            && names.iter().any(|name| name.ends_with("Executor") || name.ends_with("Acquire"))
            && !names.iter().any(|name| name == "Copy")
    }

    /// Which type parameters this admits is part of the stored fingerprint.
    fn reaches_data(&self, input: &Input) -> bool {
        let generic = self.generic_type(input);
        self.has_handle_name(input) || mentions_connection(generic.as_ref().unwrap_or(&input.ty))
    }

    /// Whether a statement sent through `input` may be part of a transaction that is still open
    /// when the function returns.
    pub fn may_be_open(&self, input: &Input) -> bool {
        let could_be_one =
            self.generic_type(input).is_some() || types::is_mutable_reference(&input.ty);
        could_be_one && (self.is_handle(input) || self.reaches_data(input)) && input.name != "cache"
    }

    /// For each type and const parameter, in the compiler's order, whether it is only the type of
    /// a handle, and so has no bearing on the value.
    pub fn handle_parameters(&self) -> Vec<bool> {
        let signature = &self.item.sig;
        let declared = signature.generics.params.iter();
        let declared = declared.filter_map(|param| match param {
            GenericParam::Type(param) => Some(self.is_handle_parameter(&param.ident)),
            GenericParam::Const(_) => Some(false),
            GenericParam::Lifetime(_) => None,
        });
        let unnamed = signature.inputs.iter().flat_map(|argument| match argument {
            FnArg::Typed(argument) => self.unnamed_parameters(argument),
            FnArg::Receiver(_) => Vec::new(),
        });
        declared.chain(unnamed).collect()
    }

    /// For each `impl Trait` in the argument's type, whether it is the type of a handle.
    fn unnamed_parameters(&self, argument: &PatType) -> Vec<bool> {
        let count = types::impl_traits(&argument.ty);
        let is_whole_type =
            count == 1 && matches!(types::referent(&argument.ty), Type::ImplTrait(_));
        let input = match &*argument.pat {
            Pat::Ident(name) => self.inputs.iter().find(|input| input.ident == name.ident),
            _ => None,
        };
        vec![is_whole_type && input.is_some_and(|input| self.reaches_data(input)); count]
    }

    /// `T` in `repo: &Repo<T>` does not count: it may well choose the table.
    fn is_handle_parameter(&self, param: &Ident) -> bool {
        let mentions = |ty: &Type| types::words(ty).contains(param);
        let mut users = self.inputs.iter().filter(|input| mentions(&input.ty));
        let is_its_handle =
            |input: &Input| self.reaches_data(input) && is_named(types::referent(&input.ty), param);
        users.next().is_some_and(is_its_handle)
            && users.all(is_its_handle)
            && !mentions(&self.output)
    }
}

fn is_named(ty: &Type, name: &Ident) -> bool {
    matches!(types::bare(ty), Type::Path(path) if path.qself.is_none() && path.path.is_ident(name))
}

fn mentions_connection(ty: &Type) -> bool {
    const ENDINGS: [&str; 4] = ["Connection", "ConnectionTrait", "Executor", "Acquire"];
    let mut words = types::words(ty).into_iter().map(|word| word.to_string());
    words.any(|word| ENDINGS.iter().any(|ending| word.ends_with(ending)))
}
