//! Every name that is used is defined, and every name that is defined is used.

use syn::ext::IdentExt;
use syn::{Error, Result};

use crate::model::{Model, Source};
use crate::options::{Attribute, Binding, Each};
use crate::suggest;
use crate::template::{Piece, Template};

pub fn check(model: &Model) -> Result<()> {
    let options = &model.options;
    for template in options.templates() {
        placeholders(model, template)?;
        braces(model, template)?;
    }
    if model.attribute == Attribute::Cached {
        result_of_read(model)?;
    }
    distinct(&options.keys)?;
    distinct(&options.tags)?;
    Binding::check_all(&options.with, options.templates())?;
    options.each.iter().try_for_each(|each| item(model, each))
}

fn placeholders(model: &Model, template: &Template) -> Result<()> {
    let mut names = template.placeholders().map(|p| &p.place.root);
    let Some(unknown) = names.find(|name| model.source(name).is_none()) else {
        return Ok(());
    };
    let options = &model.options;
    let is_tag = options.tags.iter().any(|tag| std::ptr::eq(tag, template));
    let inputs = model.function.inputs.iter().filter(|i| !model.function.is_handle(i));
    let known: Vec<String> = (inputs.map(|input| input.name.clone()))
        .chain(options.with.iter().map(|with| with.name.to_string()))
        .chain(options.each.iter().map(|each| each.item.to_string()))
        .chain((is_tag || model.attribute != Attribute::Cached).then(|| "result".to_owned()))
        .collect();
    let known: Vec<&str> = known.iter().map(String::as_str).collect();
    let advice = suggest::alternatives(unknown, &known);
    let message = format!("unknown placeholder `<{unknown}>`; {advice}");
    Err(Error::new(template.span, message))
}

/// Only a read's tags can name its result, and they are rendered where the arguments are gone.
fn result_of_read(model: &Model) -> Result<()> {
    let options = &model.options;
    if let Some(key) = options.keys.iter().find(|key| model.template_phase(key).late) {
        let message = "a `#[cached]` key is needed before the body runs, so build it from the \
                       arguments; only `tags` can use `result`";
        return Err(Error::new(key.span, message));
    }
    if let Some(tag) = model.tags(true).find(|tag| model.template_phase(tag).per_item) {
        let message = "a tag that uses `result` is rendered from the row; \
                       take the id from there too, as in `<result.id>`";
        return Err(Error::new(tag.span, message));
    }
    for binding in options.with.iter().filter(|with| model.expr_phase(&with.value).late) {
        if let Some(input) = model.inputs_of(&binding.value).first() {
            let message = format!(
                "`{}` is gone by the time there is a result; give it a placeholder of its own, \
                 or call `depends_on` in the body",
                input.name
            );
            return Err(Error::new_spanned(&binding.value, message));
        }
    }
    Ok(())
}

/// `"shop:{id}"` is a valid key, but never the one that was meant.
fn braces(model: &Model, template: &Template) -> Result<()> {
    for piece in &template.pieces {
        let Piece::Text(text) = piece else { continue };
        let opened = text.split('{').skip(1);
        for (inside, _) in opened.filter_map(|opened| opened.split_once('}')) {
            let root = inside.split_once('.').map_or(inside, |(root, _)| root);
            let is_rendered = template.placeholders().any(|p| p.place.root == root);
            let is_key_of_read = model.attribute == Attribute::Cached
                && model.options.keys.iter().any(|key| std::ptr::eq(key, template));
            let is_known = model
                .source(root)
                .is_some_and(|source| !(is_key_of_read && matches!(source, Source::Result)));
            if is_known && !is_rendered {
                let message = format!("`{{{inside}}}` is literal text; write `<{inside}>`");
                return Err(Error::new(template.span, message));
            }
        }
    }
    Ok(())
}

fn distinct(templates: &[Template]) -> Result<()> {
    for (at, template) in templates.iter().enumerate() {
        if templates[..at].iter().any(|t| t.text == template.text) {
            let message = "this template is given twice; keep one";
            return Err(Error::new(template.span, message));
        }
    }
    Ok(())
}

fn item(model: &Model, each: &Each) -> Result<()> {
    let options = &model.options;
    let name = each.item.unraw();
    if model.function.input(&name.to_string()).is_some() {
        let message = format!("`{name}` is already an argument; give the item another name");
        return Err(Error::new(name.span(), message));
    }
    let is_per_item = |template: &Template| model.template_phase(template).per_item;
    let is_used = match model.attribute {
        Attribute::Cached => options.keys.iter().any(is_per_item),
        Attribute::Evict | Attribute::Put => options.templates().any(is_per_item),
    };
    if !is_used {
        let message = format!("every item would have the same key; add `<{name}>` to it");
        return Err(Error::new(name.span(), message));
    }
    let mut per_item = options.templates().filter(|t| is_per_item(t));
    match per_item.find(|template| model.template_phase(template).late) {
        Some(template) if !model.is_late(each) => Err(Error::new(
            template.span,
            format!(
                "`{name}` is gone by the time there is a result; \
                 return the items and write `each({name} in result)`, or evict a tag"
            ),
        )),
        _ => Ok(()),
    }
}
