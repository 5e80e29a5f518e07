//! `#[evict]` and `#[put]`.

use proc_macro2::{Span, TokenStream};
use quote::format_ident;
use syn::spanned::Spanned;

use super::{body, handles, keys, settings};
use crate::model::{Model, Phase};
use crate::options::{Attribute, Each, ungrouped};
use crate::place::Place;
use crate::template::{Placeholder, Template};

pub fn expand(model: &Model) -> TokenStream {
    let options = &model.options;
    let at = model.function.output.span();
    let is_put = model.attribute == Attribute::Put;
    // A key that is known only afterwards was not marked during the write, so there is no proof
    // that this was its only writer. Such a put evicts.
    let stores = is_put && options.templates().all(|t| !model.template_phase(t).late);

    let mut targets = Targets::new(model, stores);
    let late = targets.late();
    let early = targets.in_phase(false);
    let late_filter = options
        .bloom
        .as_ref()
        .filter(|_| options.keys.first().is_some_and(|key| model.template_phase(key).late));
    let late_filter =
        late_filter.map(settings::filter).map(|filter| code!(__targets.late_members(#filter);));
    let Targets { held, holding, .. } = targets;

    let storing = is_put.then(|| settings::storing(model, &code_at!(at => __form.stored())));
    let declare = stores.then(|| keys::declare_entry(model));
    let fill = stores.then(|| keys::fill_entry(model));
    let cache = settings::cache(model);
    let chosen = if cache.is_some() {
        code!(::core::option::Option::Some(__cache))
    } else {
        code!(::core::option::Option::None)
    };
    let first_template = options.templates().next().map(|template| &template.text);
    let autocommit = options.given("autocommit").is_some();
    let through = handles::collector(model).map(
        |add| code!(.through(::cache_runtime::__private::Handles::of_write(#autocommit, #add))),
    );
    let (body, empty) = (body::pinned(model), keys::empty());
    let run = if stores {
        code_at!(at => __write.put(__storing, (&__key, &__tags), __stash, __body, #late).await)
    } else {
        code!(__write.evict(__stash, __body, #late).await)
    };
    code! {
        #storing
        #cache
        #declare
        #(let mut #held = #empty;)*
        let __write = {
            let mut __targets: ::cache_runtime::__private::Targets = ::core::default::Default::default();
            #early
            #late_filter
            #holding
            #fill
            ::cache_runtime::__private::Write::new(#chosen, #first_template, __targets) #through
        };
        let __body = #body;
        let __stash = ::cache_runtime::__private::ErrorsOf::new(&__body).stash();
        let __outcome = #run;
        __form.restore(__outcome)
    }
}

/// Generates the code that tells `__targets` what the write invalidates.
struct Targets<'a> {
    model: &'a Model,
    /// The runtime marks the key of a put that stores.
    stores: bool,
    /// Parts of late templates, rendered before the body takes the arguments.
    held: Vec<syn::Ident>,
    holding: TokenStream,
}

impl<'a> Targets<'a> {
    fn new(model: &'a Model, stores: bool) -> Self {
        Self { model, stores, held: Vec::new(), holding: TokenStream::new() }
    }

    /// The closure that adds what only the result names.
    fn late(&mut self) -> TokenStream {
        let mut templates = self.model.options.templates();
        if !templates.any(|template| self.model.template_phase(template).late) {
            return code!(|_, _| ());
        }
        let (result, targets) = (keys::result(self.model), self.in_phase(true));
        code! {
            |__returned, __targets| {
                let __returned = ::cache_runtime::__private::Returned::new(__returned);
                if let ::core::option::Option::Some(#result) = __returned.row() {
                    #targets
                }
            }
        }
    }

    fn in_phase(&mut self, late: bool) -> TokenStream {
        let model = self.model;
        let mut add = |per_item| self.add_all(Phase { per_item, late });
        let once = add(false);
        let each = model.options.each.as_ref();
        let repeated = each.filter(|each| model.is_late(each) == late).map(|each| {
            let (item, items, targets) = (&each.item, items(each), add(true));
            code!(for #item in #items { #targets })
        });
        code!(#once #repeated)
    }

    fn add_all(&mut self, phase: Phase) -> TokenStream {
        let model = self.model;
        let options = &model.options;
        let is_due = |template: &&Template| model.template_phase(template) == phase;
        let mut code = keys::bindings(model, phase);
        if !self.stores {
            for key in options.keys.iter().filter(is_due) {
                code.extend(self.add(&code!(key), key));
            }
        }
        // A put attaches its tags.
        if model.attribute == Attribute::Evict {
            for tag in options.tags.iter().filter(is_due) {
                code.extend(self.add(&code!(tag), tag));
            }
        }
        if let (Some(filter), Some(key)) = (&options.bloom, options.keys.first().filter(is_due)) {
            let (filter, members) = (settings::filter(filter), self.members(key));
            code.extend(code! {
                let __members = #members;
                for __member in __members.unwrap_or_default() {
                    __targets.member(#filter, ::core::option::Option::Some(__member));
                }
            });
        }
        code
    }

    fn add(&mut self, method: &TokenStream, template: &Template) -> TokenStream {
        let (empty, text) = (keys::empty(), &template.text);
        let rendering = keys::render(&code!(__name), template, |placeholder| {
            let push = keys::push(placeholder, &keys::value(self.model, placeholder));
            self.hold_if_early(template, placeholder, push)
        });
        code! {{
            let mut __name = #empty;
            #rendering
            __targets.#method(&__name, #text);
        }}
    }

    fn members(&mut self, key: &Template) -> TokenStream {
        if !key.placeholders().any(|part| self.is_early(key, part)) {
            let values = keys::values(self.model, key);
            return code_at!(key.span => ::cache_runtime::__private::Member::spellings(#values));
        }
        let empty = keys::empty();
        let parts = key.placeholders().map(|placeholder| {
            let value = keys::value(self.model, placeholder);
            let push = self.hold_if_early(key, placeholder, code!(push_part(&#value)));
            code!(__name.#push;)
        });
        let parts = parts.reduce(|left, right| code!(#left __name.push_text(":"); #right));
        code! {{
            let mut __name = #empty;
            #parts
            ::cache_runtime::__private::members_of_parts(&__name)
        }}
    }

    fn is_early(&self, template: &Template, placeholder: &Placeholder) -> bool {
        self.model.template_phase(template).late && !self.model.placeholder_phase(placeholder).late
    }

    fn hold_if_early(
        &mut self,
        template: &Template,
        placeholder: &Placeholder,
        push: TokenStream,
    ) -> TokenStream {
        if !self.is_early(template, placeholder) {
            return push;
        }
        let held = format_ident!("__held_{}", self.held.len(), span = Span::mixed_site());
        self.holding.extend(code!(#held.#push;));
        let push = code!(push_key(&#held));
        self.held.push(held);
        push
    }
}

/// A variable or a field is borrowed, as the body still needs it.
fn items(each: &Each) -> TokenStream {
    let source = ungrouped(&each.source);
    let borrow = Place::of(source).map(|_| code_at!(source.span() => .iter()));
    code!((#source) #borrow)
}
