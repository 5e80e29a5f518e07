//! Shows the runtime the inputs that may be handles, since only their types tell.

use proc_macro2::TokenStream;

use super::keys;
use crate::handles::{self, Candidate};
use crate::inputs::{self, Unlisted};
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

/// Statements that do not compile if an input that passes as a handle is plain data.
pub fn assertions(model: &Model) -> TokenStream {
    let mut handles = inputs::unlisted(model);
    // A method's type is not known without calling it.
    handles.retain(|handle| !handle.place.is_method());
    let is_first = |&(at, handle): &(usize, &Unlisted)| {
        !handles[..at].iter().any(|seen| seen.place == handle.place && seen.conditions.is_empty())
    };
    let handles = handles.iter().enumerate().filter(is_first);
    handles.map(|(_, handle)| assertion(model, handle)).collect()
}

fn assertion(model: &Model, Unlisted { place, conditions, .. }: &Unlisted) -> TokenStream {
    let (value, kind) = (value(model, place), kind(model, place));
    code_at! { place.span =>
        #(#conditions)*
        #[allow(clippy::used_underscore_binding)]
        let () = ::cache_runtime::__private::assert_handle(&#value, #kind);
    }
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
