//! Shows the runtime the inputs that may be handles, since only their types tell.

use proc_macro2::TokenStream;

use super::keys;
use crate::handles::{self, Candidate};
use crate::model::Model;
use crate::place::Place;

/// A closure that adds them to the runtime's `Handles`, or `None` if there are none.
pub fn collector(model: &Model) -> Option<TokenStream> {
    let candidates = handles::candidates(model);
    let additions = candidates.iter().map(|Candidate { place, conditions, may_be_open }| {
        let (value, kind) = (value(model, place), kind(model, place));
        code! {
            #(#conditions)*
            #[allow(clippy::used_underscore_binding)]
            let () = __handles.add(&#value, #kind, #may_be_open);
        }
    });
    (!candidates.is_empty()).then(|| code!(|__handles| { #(#additions)* }))
}

/// The runtime's `Data` or `Handle`.
fn kind(model: &Model, place: &Place) -> TokenStream {
    if model.function.input(&place.root).is_some_and(|i| model.function.has_handle_bound(i)) {
        return code!(::cache_runtime::__private::Handle);
    }
    let value = value(model, place);
    code_at! { place.span =>
        ::cache_runtime::__private::Input::of(&#value).peel().peel().peel().kind()
    }
}

fn value(model: &Model, place: &Place) -> TokenStream {
    let input = model.function.input(&place.root).expect("a handle is part of an input");
    keys::access(input.ident.clone(), place)
}
