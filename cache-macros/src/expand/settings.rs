//! Hands the options to the runtime's builders.
//!
//! The builders are called by path and located at the return type, so that a type that cannot be
//! cached is one error, on that type, and not one for every call.

use proc_macro2::{Span, TokenStream};
use syn::spanned::Spanned;
use syn::{Expr, Ident};

use super::{handles, result_tags};
use crate::function::types;
use crate::model::Model;
use crate::options::{Attribute, Duration, Ttl};

/// Defines `__storing`. `stored` is the runtime's marker for the type in the cache.
pub fn storing(model: &Model, stored: &TokenStream) -> TokenStream {
    let options = &model.options;
    let at = model.function.output.span();
    let template = &options.keys[0].text;
    let handles = model.function.handle_parameters();
    let version = options.version.as_ref();
    let version = version.map_or_else(|| code!(0), |version| code!(const { #version }));
    let ttl = options.ttl.as_ref().map(|value| ttl(model, value));
    let store_if = options.store_if.as_ref().map(|test| store_if(model, test));
    let is_read = model.attribute == Attribute::Cached;
    let settings = [
        ("jitter", options.jitter.as_ref().map(duration)),
        ("empty_ttl", options.empty_ttl.as_ref().map(duration)),
        ("stale", options.stale.as_ref().map(duration)),
        ("logical", options.logical.then(TokenStream::new)),
        ("falling_back", options.stale_if.as_ref().map(|_| TokenStream::new())),
        ("store_if", store_if),
        ("size", options.size.as_ref().map(|measure| size(model, measure))),
        ("result_tags", result_tags::renderer(model).filter(|_| is_read)),
    ];
    let new = code_at!(at => new(#template, __instance.fingerprint, __medium, #ttl));
    let storing = build("Storing", &new, settings, at);
    let medium = medium(model, stored);
    code_at! { at =>
        #medium
        let __instance = {
            static __SITE: ::cache_runtime::__private::Site =
                ::cache_runtime::__private::Site::new(&[#(#handles),*], &__DECLARATION);
            __SITE.instance(
                __medium,
                #version,
                ::core::any::type_name_of_val(&|| ()),
            )
        };
        let __storing = #storing;
    }
}

/// Defines `__medium`.
fn medium(model: &Model, stored: &TokenStream) -> TokenStream {
    let at = model.function.output.span();
    if model.options.is_local_only() {
        return code_at! { at =>
            let __medium = ::cache_runtime::__private::Medium::unencoded(
                #stored.measured().size(),
                #stored.collection().is_empty(),
            );
        };
    }
    let is_like_response = types::name(model.function.value_type())
        .is_some_and(|name| matches!(&*name, "Json" | "Html" | "Response" | "HttpResponse"));
    let assertion = is_like_response
        .then(|| code_at!(at => ::cache_runtime::__private::assert_not_response(__same);));
    code_at! { at =>
        let __same = #stored.same();
        #assertion
        let __medium = ::cache_runtime::__private::Medium::encoded(__same);
    }
}

/// Defines `__call`, from `__storing`.
pub fn call(model: &Model) -> TokenStream {
    let options = &model.options;
    let at = model.function.output.span();
    let parts = result_tags::parts(model).map(|parts| code!(let __parts = #parts;));
    let settings = [
        ("tag_parts", parts.as_ref().map(|_| code!(&__parts))),
        ("wait", options.wait.as_ref().map(duration)),
        ("in_background", options.refreshes_in_background().then(TokenStream::new)),
        ("remote_only", options.is_remote_only().then(TokenStream::new)),
        ("bloom", options.bloom.as_ref().map(filter)),
        ("cache", options.cache.as_ref().map(|_| code!(__cache))),
        ("through", handles::collector(model).map(|add| code!(__instance.access(#add)))),
    ];
    let cache = cache(model);
    let call = build("Cached", &code_at!(at => new(__storing)), settings, at);
    code_at! { at =>
        #cache
        #parts
        let __call = #call;
    }
}

/// Defines `__cache`, if the option is given.
pub fn cache(model: &Model) -> Option<TokenStream> {
    let cache = model.options.cache.as_ref()?;
    let inputs = model.inputs_of(cache);
    // A borrow is free, but would keep the body from taking an argument that it owns.
    let can_borrow = inputs.iter().all(|i| types::is_shared_reference(&i.ty));
    Some(if can_borrow {
        code_at!(cache.span() => let __cache: &::cache_runtime::Cache = &(#cache);)
    } else {
        code_at! { cache.span() =>
            let __cache = &<::cache_runtime::Cache as ::core::clone::Clone>::clone(&(#cache));
        }
    })
}

pub fn filter(filter: &Expr) -> TokenStream {
    code_at!(filter.span() => &(#filter))
}

fn build<const N: usize>(
    builder: &str,
    constructor: &TokenStream,
    settings: [(&str, Option<TokenStream>); N],
    at: Span,
) -> TokenStream {
    let builder = Ident::new(builder, at);
    let builder = code_at!(at => ::cache_runtime::__private::#builder);
    let given =
        settings.into_iter().filter_map(|(name, argument)| Some((Ident::new(name, at), argument?)));
    given.fold(
        code_at!(at => #builder::#constructor),
        |built, (method, argument)| code_at!(at => #builder::#method(#built, #argument)),
    )
}

fn duration(duration: &Duration) -> TokenStream {
    match duration {
        Duration::Literal(duration) => {
            let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
            code!(::core::time::Duration::new(#seconds, #nanos))
        }
        Duration::Computed(expr) => code!(::cache_runtime::__private::duration(#expr)),
    }
}

fn ttl(model: &Model, ttl: &Ttl) -> TokenStream {
    match ttl {
        Ttl::Fixed(fixed) => {
            let fixed = duration(fixed);
            code!(::cache_runtime::__private::Ttl::Fixed(#fixed))
        }
        Ttl::FromValue(closure) => {
            let apply = if model.stores_rows() {
                code_at!(closure.span() => ttl_of_row)
            } else {
                code_at!(closure.span() => ttl_of_value)
            };
            code_at! { closure.span() =>
                ::cache_runtime::__private::Ttl::FromValue(|__value| {
                    ::cache_runtime::__private::#apply(__value, #closure)
                })
            }
        }
    }
}

fn store_if(model: &Model, test: &Expr) -> TokenStream {
    if model.stores_rows() {
        code!(|__value| ::cache_runtime::__private::store_row_if(__value, #test))
    } else {
        code!(#test)
    }
}

fn size(model: &Model, measure: &Expr) -> TokenStream {
    if model.stores_rows() {
        code!(|__value| ::cache_runtime::__private::size_of_row(__value, #measure))
    } else {
        code!(#measure)
    }
}
