//! Generates the new body: a thin call into the runtime crate.
//!
//! Generated locals are hygienic. They also begin with `__`, because an attribute that expands
//! after this one sees their names but not their hygiene.

/// `quote!` whose locals the user's code can neither see nor shadow.
macro_rules! code {
    ($($tokens:tt)*) => {
        quote::quote_spanned!(proc_macro2::Span::mixed_site()=> $($tokens)*)
    };
}

/// The same, with errors reported at `$span`.
macro_rules! code_at {
    ($span:expr => $($tokens:tt)*) => {
        quote::quote_spanned!(proc_macro2::Span::mixed_site().located_at($span)=> $($tokens)*)
    };
}

mod batch;
mod body;
mod cached;
mod declarations;
mod detach;
mod form;
mod handles;
mod key_macro;
mod keys;
mod result_tags;
mod settings;
mod write;

use proc_macro2::TokenStream;
use syn::Result;

pub use self::key_macro::key;
use crate::model::Model;
use crate::options::Attribute;

pub fn expand(model: &Model) -> Result<TokenStream> {
    let call = match (model.attribute, &model.options.each) {
        (Attribute::Cached, None) => cached::expand(model)?,
        (Attribute::Cached, Some(each)) => batch::expand(model, each)?,
        (Attribute::Evict | Attribute::Put, _) => write::expand(model),
    };
    let declarations = declarations::expand(model);
    let is_read = model.attribute == Attribute::Cached;
    let assertions = is_read.then(|| handles::assertions(model));
    let form = form::expand(model);
    Ok(model.function.with_body(code! {
        #declarations
        #assertions
        let __form = #form;
        #call
    }))
}
