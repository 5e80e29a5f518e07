//! Registers a function's templates, so that the runtime can compare them with all others.

use proc_macro2::TokenStream;

use crate::function::types;
use crate::model::{Model, Source};
use crate::options::Attribute;
use crate::template::{Piece, Placeholder, Template};

/// Defines `__DECLARATION`, whose first template is the key.
pub fn expand(model: &Model) -> TokenStream {
    let (key_role, tag_role) = match model.attribute {
        Attribute::Cached if model.options.each.is_some() => (code!(BatchKey), code!(AttachedTag)),
        Attribute::Cached => (code!(SingleKey), code!(AttachedTag)),
        Attribute::Put => (code!(PutKey), code!(AttachedTag)),
        Attribute::Evict => (code!(EvictedKey), code!(EvictedTag)),
    };
    let late_role =
        if model.attribute == Attribute::Cached { code!(ResultTag) } else { tag_role.clone() };
    let keys = model.options.keys.iter().map(|key| (key, &key_role));
    let tags = model.tags(false).map(|tag| (tag, &tag_role));
    let templates = keys.chain(tags).chain(model.tags(true).map(|tag| (tag, &late_role)));
    let is_shared = model.options.given("shared").is_some();
    declare(templates, is_shared, |placeholder| is_integer(model, placeholder))
}

/// Defines the `__DECLARATION` of a `key!`.
pub fn of_key(template: &Template) -> TokenStream {
    declare([(template, &code!(Rendered))].into_iter(), false, |_| false)
}

fn declare<'a>(
    templates: impl Iterator<Item = (&'a Template, &'a TokenStream)>,
    is_shared: bool,
    is_integer: impl Fn(&Placeholder) -> bool,
) -> TokenStream {
    let templates = templates.map(|(template, role)| {
        let (text, pattern) = (&template.text, pattern(template, &is_integer));
        code! {
            ::cache_runtime::__private::Template {
                role: ::cache_runtime::__private::Role::#role,
                text: #text,
                pattern: #pattern,
            }
        }
    });
    code! {
        static __DECLARATION: ::cache_runtime::__private::Declaration =
            ::cache_runtime::__private::Declaration {
                probe: __probe,
                line: ::core::line!(),
                is_shared: #is_shared,
                templates: &[#(#templates),*],
            };
        fn __probe() -> &'static str {
            ::core::any::type_name_of_val(&__probe)
        }
        ::cache_runtime::__private::submit!(&__DECLARATION);
    }
}

/// The template with `%d` for an integer, `%h` for a hash and `%s` for any other placeholder.
fn pattern(template: &Template, is_integer: impl Fn(&Placeholder) -> bool) -> String {
    let pieces = template.pieces.iter().map(|piece| match piece {
        Piece::Text(text) => text.as_str(),
        Piece::Placeholder(placeholder) if placeholder.hashed => "%h",
        Piece::Placeholder(placeholder) if is_integer(placeholder) => "%d",
        Piece::Placeholder(_) => "%s",
    });
    pieces.collect()
}

fn is_integer(model: &Model, placeholder: &Placeholder) -> bool {
    let ty = match model.source(&placeholder.place.root) {
        Some(Source::Input(input)) => Some(&input.ty),
        Some(Source::Item(_)) => {
            let ids = model.batch_ids();
            ids.and_then(|ids| types::element(types::referent(&ids.ty)))
        }
        _ => None,
    };
    ty.is_some_and(types::is_integer)
}
