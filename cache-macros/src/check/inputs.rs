//! An input that is left out of the key would serve one caller's result to another.

use syn::{Error, Result};

use crate::model::Model;
use crate::place::Place;
use crate::{inputs, suggest};

pub fn check(model: &Model) -> Result<()> {
    skips(model)?;
    match inputs::unlisted(model).into_iter().find(|input| !input.is_handle) {
        Some(input) => Err(Error::new(input.place.span, explain(model, &input.place))),
        None => Ok(()),
    }
}

/// What is wrong with leaving out `place`, and the line that fixes it.
fn explain(model: &Model, place: &Place) -> String {
    if place.is_whole_self() || place.is_method() {
        return explain_self(model, place);
    }
    let problem = match inputs::listed(model).iter().find(|part| place.contains(part)) {
        Some(part) => format!("the body uses all of `{place}`, not only `{part}`"),
        None => format!("`{place}` is not in the key"),
    };
    format!(
        "{problem}, so calls that differ in it would share one value\n\
         add `<{place}>` to the key, or `skip({place})` if the result does not depend on it"
    )
}

fn explain_self(model: &Model, place: &Place) -> String {
    let skipped = model.options.skip.iter().filter(|place| place.root != "self");
    let skip: Vec<_> = skipped.map(Place::to_string).chain(["self".to_owned()]).collect();
    let otherwise =
        format!("put the fields that matter in the key and add `skip({})`", skip.join(", "));
    let key = &model.options.keys[0].text;
    match place.fields.last().map(|method| method.trim_end_matches("()")) {
        Some(name) => format!(
            "`{place}` can read any field of `self`, so calls that differ in one would share \
             one value\nwrite `key = \"{key}:<{name}>\", with({name} = {place})`, or {otherwise}"
        ),
        None => format!(
            "this can read any field of `self`, so calls that differ in one would share one value\n\
             write `key = \"{key}:<self>\"`, or {otherwise}"
        ),
    }
}

fn skips(model: &Model) -> Result<()> {
    let options = &model.options;
    for (at, place) in options.skip.iter().enumerate() {
        let mut keyed = options.keys.iter().flat_map(|key| model.places_in(key));
        let message = if model.function.input(&place.root).is_none() {
            let inputs = model.function.inputs.iter();
            let known: Vec<&str> = inputs.map(|input| &*input.name).collect();
            let alternatives = suggest::alternatives(&place.root, &known);
            format!("unknown argument `{}`; {alternatives}", place.root)
        } else if options.skip[..at].iter().any(|other| other.contains(place)) {
            format!("`{place}` is skipped already; remove it")
        } else if keyed.any(|keyed| keyed.contains(place)) {
            format!("`{place}` is in the key; remove it from `skip`")
        } else {
            continue;
        };
        return Err(Error::new(place.span, message));
    }
    Ok(())
}
