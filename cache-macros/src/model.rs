//! An attribute together with its function, and what the names in its templates refer to.

use proc_macro2::TokenStream;
use syn::ext::IdentExt;
use syn::{Expr, Result};

use crate::function::{Function, Input};
use crate::options::{Attribute, Binding, Each, Options};
use crate::place::Place;
use crate::reads::{self, Read};
use crate::template::{Placeholder, Template};

pub struct Model {
    pub attribute: Attribute,
    pub options: Options,
    pub function: Function,
    pub body_reads: Vec<Read>,
}

/// Where a placeholder gets its value.
pub enum Source<'a> {
    Input(&'a Input),
    With(&'a Binding),
    Item(&'a Each),
    Result,
}

/// When a value can be computed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Phase {
    /// Once for every item of `each`.
    pub per_item: bool,
    /// Only after the body, as it depends on the result.
    pub late: bool,
}

impl FromIterator<Phase> for Phase {
    /// The phase in which all of `phases` are known.
    fn from_iter<I: IntoIterator<Item = Phase>>(phases: I) -> Self {
        let either =
            |a: Self, b: Self| Self { per_item: a.per_item || b.per_item, late: a.late || b.late };
        phases.into_iter().fold(Self::default(), either)
    }
}

impl Model {
    pub fn parse(attribute: Attribute, options: TokenStream, item: TokenStream) -> Result<Self> {
        let function = Function::parse(attribute, item)?;
        Ok(Self {
            attribute,
            options: Options::parse(attribute, options)?,
            body_reads: reads::in_block(&function.body),
            function,
        })
    }

    /// What `<name>` refers to. A `with` hides the variables, which its expression still sees.
    pub fn source(&self, name: &str) -> Option<Source<'_>> {
        let mut bindings = self.options.with.iter();
        let binding = bindings.find(|binding| binding.name.unraw() == name);
        binding.map(Source::With).or_else(|| self.variable(name))
    }

    fn variable(&self, name: &str) -> Option<Source<'_>> {
        let each = self.options.each.as_ref();
        let item = each.filter(|each| each.item.unraw() == name);
        item.map(Source::Item)
            .or_else(|| self.function.input(name).map(Source::Input))
            .or((name == "result").then_some(Source::Result))
    }

    pub fn placeholder_phase(&self, placeholder: &Placeholder) -> Phase {
        let source = self.source(&placeholder.place.root);
        source.map_or_else(Phase::default, |source| self.source_phase(&source))
    }

    pub fn template_phase(&self, template: &Template) -> Phase {
        let placeholders = template.placeholders();
        placeholders.map(|p| self.placeholder_phase(p)).collect()
    }

    pub fn expr_phase(&self, expr: &Expr) -> Phase {
        let reads = reads::in_expr(expr);
        let sources = reads.iter().filter_map(|r| self.variable(&r.place.root));
        sources.map(|source| self.source_phase(&source)).collect()
    }

    /// The tags that a read knows before its body, or with `late` those that its value names.
    pub fn tags(&self, late: bool) -> impl Iterator<Item = &Template> {
        self.options.tags.iter().filter(move |tag| self.template_phase(tag).late == late)
    }

    /// Whether `each` goes over the result.
    pub fn is_late(&self, each: &Each) -> bool {
        reads::mention(&reads::in_expr(&each.source), "result")
            && matches!(self.variable("result"), Some(Source::Result))
    }

    fn source_phase(&self, source: &Source) -> Phase {
        let (per_item, late) = match source {
            Source::With(binding) => return self.expr_phase(&binding.value),
            Source::Input(_) => (false, false),
            Source::Item(each) => (true, self.is_late(each)),
            Source::Result => (false, true),
        };
        Phase { per_item, late }
    }

    /// The places that `template` is rendered from, directly or through `with`.
    pub fn places_in(&self, template: &Template) -> Vec<Place> {
        let places = |placeholder: &Placeholder| match self.source(&placeholder.place.root) {
            Some(Source::With(binding)) => reads::in_expr(&binding.value)
                .into_iter()
                // `self.label(7)` or `label(self)` may well show only a part of `self`.
                .filter(|read| !read.place.is_whole_self() || Place::of(&binding.value).is_some())
                .map(|read| read.place)
                .collect(),
            _ => vec![placeholder.place.clone()],
        };
        template.placeholders().flat_map(places).collect()
    }

    /// Whether a key or a tag is rendered from `input`.
    pub fn is_rendered(&self, input: &Input) -> bool {
        let templates = self.options.templates();
        let mut places = templates.flat_map(|template| self.places_in(template));
        places.any(|place| place.root == input.name)
    }

    pub fn inputs_of(&self, expr: &Expr) -> Vec<&Input> {
        let reads = reads::in_expr(expr);
        let inputs = self.function.inputs.iter();
        inputs.filter(|i| reads::mention(&reads, &i.name)).collect()
    }

    /// The inputs that the body reads, apart from the ids of a batch.
    pub fn inputs_of_body(&self) -> impl Iterator<Item = &Input> {
        let ids = self.batch_ids().map(|ids| &ids.name);
        self.function.inputs.iter().filter(move |input| {
            reads::mention(&self.body_reads, &input.name) && Some(&input.name) != ids
        })
    }

    /// The argument that `each` goes over, if it is a whole argument.
    pub fn batch_ids(&self) -> Option<&Input> {
        let source = Place::of(&self.options.each.as_ref()?.source)?;
        let input = self.function.input(&source.root)?;
        source.fields.is_empty().then_some(input)
    }

    /// Whether the body gives an executor away, and so can run only once. A background refresh
    /// gives it a copy.
    pub fn is_used_up(&self, input: &Input) -> bool {
        !self.options.refreshes_in_background()
            && self.function.is_single_use(input)
            && reads::moves(&self.function.body, &input.ident)
    }

    /// Whether the cache holds `Option<Row>` where the user's closures expect the row.
    pub fn stores_rows(&self) -> bool {
        self.options.each.is_some() || self.options.not_found.is_some()
    }
}
