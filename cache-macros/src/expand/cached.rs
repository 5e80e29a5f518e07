//! `#[cached]` for one key.

use proc_macro2::TokenStream;
use syn::Result;
use syn::spanned::Spanned;

use super::{body, detach, keys, settings};
use crate::model::{Model, Phase};

pub fn expand(model: &Model) -> Result<TokenStream> {
    let at = model.function.output.span();
    let storing = settings::storing(model, &code_at!(at => __form.stored()));
    let call = settings::call(model);
    let declare = keys::declare_entry(model);
    let bindings = keys::bindings(model, Phase::default());
    let fill = keys::fill_entry(model);
    let member = keys::member(model);

    let (run, arguments) = if model.options.refreshes_in_background() {
        (code_at!(at => run_detached), detached(model)?)
    } else if let Some(test) = &model.options.stale_if {
        let body = body::pinned(model);
        (code_at!(at => run_or_stale), code!(#body, #test))
    } else {
        (code_at!(at => run), body::pinned(model))
    };
    // A hit builds no future for the body, and the key is held across no await.
    Ok(code_at! { at =>
        #storing
        #call
        let __outcome = '__outcome: {
            let __read = {
                #declare
                let __member = { #bindings #fill #member };
                let mut __hit = ::core::option::Option::None;
                let __target = ::cache_runtime::__private::Target {
                    key: &__key,
                    tags: &__tags,
                    member: __member,
                };
                let __read =
                    ::cache_runtime::__private::Cached::start(&__call, &__target, &mut __hit);
                if let ::core::option::Option::Some(__value) = __hit {
                    break '__outcome ::core::result::Result::Ok(__value);
                }
                __read
            };
            ::cache_runtime::__private::Cached::#run(&__call, __read, #arguments).await
        };
        __form.restore(__outcome)
    })
}

/// A closure, so that a value from Redis copies no argument.
fn detached(model: &Model) -> Result<TokenStream> {
    let detach::Detached { copies, future } = detach::body(model, &TokenStream::new())?;
    let keep_mut = detach::keep_mut(model);
    Ok(code! {{
        #keep_mut
        || { #copies #future }
    }})
}
