//! `#[cached(each(id in ids))]`: one entry per id, and a body that sees only the ids that missed.

use proc_macro2::TokenStream;
use syn::spanned::Spanned;
use syn::{Result, Type};

use super::{body, detach, keys, settings};
use crate::function::{Input, types};
use crate::model::{Model, Phase};
use crate::options::Each;

pub fn expand(model: &Model, each: &Each) -> Result<TokenStream> {
    let at = model.function.output.span();
    let ids = model.batch_ids().expect("the batch was checked");
    let list = each.by.as_ref().map(|by| code_at!(at => list(#by)));
    let layout = list.unwrap_or_else(|| code_at!(at => map()));
    let storing = settings::storing(model, &code_at!(at => __rows.stored()));
    let call = settings::call(model);
    let keep_mut = detach::keep_mut(model);
    let bindings = keys::bindings(model, Phase::default());
    let asked = asked(ids);
    let describe = describe(model, each);
    let load = if model.options.refreshes_in_background() {
        load_detached(model, ids)?
    } else {
        load_inline(model, ids)
    };
    Ok(code_at! { at =>
        let __rows = __form.stored().#layout;
        #storing
        #call
        #keep_mut
        let mut __batch = {
            #bindings
            ::cache_runtime::__private::Cached::batch(&__call, #asked, #describe)
        };
        #load
        let __rows = __rows.assemble(::cache_runtime::__private::Batch::rows(__batch));
        __form.restore(::core::result::Result::Ok(__rows))
    })
}

fn describe(model: &Model, each: &Each) -> TokenStream {
    let item = &each.item;
    let phase = Phase { per_item: true, late: false };
    let bindings = keys::bindings(model, phase);
    let tags = model.tags(false).count();
    let (fill, member) = (keys::fill_entry(model), keys::member(model));
    code! {
        |#item, __key, __tags| {
            __tags.resize_with(#tags, ::core::default::Default::default);
            #bindings
            #fill
            #member
        }
    }
}

/// Ids such as `&str`, which the batch holds as `String`.
fn has_borrowed_ids(ids: &Input) -> bool {
    types::element(types::referent(&ids.ty)).is_some_and(types::is_shared_reference)
}

fn asked(ids: &Input) -> TokenStream {
    let ident = &ids.ident;
    if has_borrowed_ids(ids) {
        code_at!(ident.span() => ::cache_runtime::__private::owned_ids(#ident.iter()))
    } else {
        code_at!(ident.span() => #ident.iter().cloned())
    }
}

/// Shadows the argument with one of the same type that holds `__missing`.
fn narrow(ids: &Input) -> TokenStream {
    let (ident, mutability) = (&ids.ident, ids.mutability());
    let at = ident.span();
    let (collection, argument) = match types::reborrowed(types::referent(&ids.ty)) {
        Type::Slice(slice) => {
            let id = slice.elem;
            (code!(::std::vec::Vec<#id>), code!(__ids.as_slice()))
        }
        other if types::reference(&ids.ty).is_some() => (code!(#other), code!(&__ids)),
        other => (code!(#other), code!(__ids)),
    };
    let missing = if has_borrowed_ids(ids) {
        code_at!(at => __missing.iter().map(::core::borrow::Borrow::borrow))
    } else {
        code_at!(at => __missing)
    };
    code_at! { at =>
        let __ids: #collection = ::core::iter::FromIterator::from_iter(#missing);
        let #mutability #ident = #argument;
    }
}

/// The body runs again when it takes over from a holder that failed. So it borrows the other
/// arguments, and gets clones of the owned ones that are in the key. One that uses up its executor
/// runs once.
fn load_inline(model: &Model, ids: &Input) -> TokenStream {
    let at = model.function.output.span();
    let clones = model
        .inputs_of_body()
        .filter(|input| types::reference(&input.ty).is_none() && input.name != "self")
        .filter(|input| model.is_rendered(input))
        .map(|input| detach::clone(input, &input.ident));
    let narrow = narrow(ids);
    let block = body::block(model, &TokenStream::new(), &body::statements(model));
    let load = or_return(&code_at! { at =>
        ::cache_runtime::__private::Batch::load(&mut __batch, __body)
    });
    let (repeat, missing) = if model.inputs_of_body().any(|input| model.is_used_up(input)) {
        (code!(if), code!(missing_at_once))
    } else {
        (code!(while), code!(missing))
    };
    code_at! { at =>
        #repeat let ::core::option::Option::Some(__missing) =
            ::cache_runtime::__private::Batch::#missing(&mut __batch).await
        {
            #(#clones)*
            #narrow
            let __body = ::core::pin::pin!(__rows.adapt(__form.adapt(async #block)));
            #load
        }
    }
}

fn load_detached(model: &Model, ids: &Input) -> Result<TokenStream> {
    let detach::Detached { copies, future } = detach::body(model, &narrow(ids))?;
    Ok(or_return(&code_at! { model.function.output.span() =>
        ::cache_runtime::__private::Batch::load_detached(&mut __batch, |__missing| {
            #copies
            __rows.adapt(#future)
        })
    }))
}

fn or_return(load: &TokenStream) -> TokenStream {
    code! {
        if let ::core::result::Result::Err(__error) = #load.await {
            return __form.restore(::core::result::Result::Err(__error));
        }
    }
}
