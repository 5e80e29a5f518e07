//! What can be told of a type from the way it is written.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit::{self, Visit};
use syn::visit_mut::{self, VisitMut};
use syn::{
    GenericArgument, Lifetime, ParenthesizedGenericArguments, PathArguments, PathSegment, Type,
    TypeImplTrait, TypeParamBound, TypeReference, parse_quote,
};

/// Without parentheses, or the invisible group around a `$ty`.
pub fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(inner) => bare(&inner.elem),
        Type::Paren(inner) => bare(&inner.elem),
        _ => ty,
    }
}

pub fn reference(ty: &Type) -> Option<&TypeReference> {
    match bare(ty) {
        Type::Reference(reference) => Some(reference),
        _ => None,
    }
}

pub fn is_shared_reference(ty: &Type) -> bool {
    reference(ty).is_some_and(|reference| reference.mutability.is_none())
}

pub fn is_mutable_reference(ty: &Type) -> bool {
    reference(ty).is_some_and(|reference| reference.mutability.is_some())
}

/// `T`, for `&T`, `&mut T` or `T`.
pub fn referent(ty: &Type) -> &Type {
    reference(ty).map_or_else(|| bare(ty), |reference| referent(&reference.elem))
}

fn last_segment(ty: &Type) -> Option<&PathSegment> {
    match bare(ty) {
        Type::Path(path) => path.path.segments.last(),
        _ => None,
    }
}

/// `Pool`, for `&sqlx::Pool<Sqlite>`.
pub fn name(ty: &Type) -> Option<String> {
    last_segment(referent(ty)).map(|segment| segment.ident.to_string())
}

/// `T`, for `[T]`, `Vec<T>` or `Option<T>`.
pub fn element(ty: &Type) -> Option<&Type> {
    if let Type::Slice(slice) = bare(ty) {
        return Some(&slice.elem);
    }
    first_argument(last_segment(ty)?)
}

/// `T`, for `Name<'a, T, U>`.
pub fn first_argument(segment: &PathSegment) -> Option<&Type> {
    let PathArguments::AngleBracketed(arguments) = &segment.arguments else {
        return None;
    };
    arguments.args.iter().find_map(|argument| match argument {
        GenericArgument::Type(element) => Some(element),
        _ => None,
    })
}

/// The traits of `impl A + b::B` or `dyn A + b::B`, without their paths.
pub fn bounds(ty: &Type) -> impl Iterator<Item = &PathSegment> {
    let bounds = match bare(ty) {
        Type::ImplTrait(ty) => Some(&ty.bounds),
        Type::TraitObject(ty) => Some(&ty.bounds),
        _ => None,
    };
    bounds.into_iter().flatten().filter_map(|bound| match bound {
        TypeParamBound::Trait(bound) => bound.path.segments.last(),
        _ => None,
    })
}

/// `T`, for `Option<T>`.
pub fn optional(ty: &Type) -> Option<&Type> {
    element(ty).filter(|_| last_segment(ty).is_some_and(|segment| segment.ident == "Option"))
}

/// `T`, behind any references and wrappers such as `Arc<T>` or axum's `State<T>`.
pub fn unwrapped(ty: &Type) -> &Type {
    const WRAPPERS: [&str; 8] =
        ["Arc", "Box", "Data", "Extension", "Mutex", "Option", "Rc", "State"];
    let ty = referent(ty);
    let is_wrapper = name(ty).is_some_and(|name| WRAPPERS.contains(&&*name));
    element(ty).filter(|_| is_wrapper).map_or(ty, unwrapped)
}

pub fn is_integer(ty: &Type) -> bool {
    name(ty).is_some_and(|name| {
        let width = name.strip_prefix(['i', 'u']);
        matches!(width, Some("8" | "16" | "32" | "64" | "128" | "size"))
    })
}

/// Every identifier in `syntax`.
pub fn words(syntax: &impl ToTokens) -> Vec<Ident> {
    fn collect(tokens: TokenStream) -> Vec<Ident> {
        let words = tokens.into_iter().flat_map(|token| match token {
            TokenTree::Ident(word) => vec![word],
            TokenTree::Group(group) => collect(group.stream()),
            TokenTree::Punct(_) | TokenTree::Literal(_) => Vec::new(),
        });
        words.collect()
    }
    collect(syntax.to_token_stream())
}

/// Whether `ty` visibly holds a reference or a lifetime that is not `'static`.
pub fn borrows(ty: &Type) -> bool {
    struct Borrows(bool);

    impl Visit<'_> for Borrows {
        fn visit_lifetime(&mut self, lifetime: &Lifetime) {
            self.0 |= lifetime.ident != "static";
        }

        fn visit_type_reference(&mut self, reference: &TypeReference) {
            self.0 |= reference.lifetime.is_none();
            visit::visit_type_reference(self, reference);
        }

        // What a function takes, it does not hold.
        fn visit_parenthesized_generic_arguments(&mut self, _: &ParenthesizedGenericArguments) {}

        fn visit_type_fn_ptr(&mut self, _: &syn::TypeFnPtr) {}
    }

    let mut borrows = Borrows(false);
    borrows.visit_type(ty);
    borrows.0
}

/// How many `impl Trait`s are in `ty`; each is an unnamed generic parameter.
pub fn impl_traits(ty: &Type) -> usize {
    struct Count(usize);

    impl Visit<'_> for Count {
        fn visit_type_impl_trait(&mut self, ty: &TypeImplTrait) {
            self.0 += 1;
            visit::visit_type_impl_trait(self, ty);
        }
    }

    let mut count = Count(0);
    count.visit_type(ty);
    count.0
}

/// `ty` as a body can name it: `impl Trait` becomes `_`.
pub fn nameable(ty: &Type) -> Type {
    struct Infer;

    impl VisitMut for Infer {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            if let Type::ImplTrait(_) = ty {
                *ty = parse_quote!(_);
            }
            visit_mut::visit_type_mut(self, ty);
        }
    }

    let mut ty = ty.clone();
    Infer.visit_type_mut(&mut ty);
    ty
}

/// `ty` with its references free to borrow from a local.
pub fn reborrowed(ty: &Type) -> Type {
    struct Elide;

    impl VisitMut for Elide {
        fn visit_type_reference_mut(&mut self, reference: &mut TypeReference) {
            reference.lifetime = None;
        }
    }

    let mut ty = ty.clone();
    Elide.visit_type_mut(&mut ty);
    ty
}
