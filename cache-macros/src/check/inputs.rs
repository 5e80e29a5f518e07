//! An input that is left out of the key would serve one caller's result to another.

use syn::{Error, Result};

use crate::function::{Input, is_handle_name};
use crate::model::Model;
use crate::place::Place;
use crate::suggest;

pub fn check(model: &Model) -> Result<()> {
    skips(model)?;
    let keys = model.options.keys.iter();
    let mut listed: Vec<Place> = keys.flat_map(|key| model.places_in(key)).collect();
    listed.extend(model.options.skip.iter().cloned());
    listed.extend(model.batch_ids().map(|ids| Place::variable(&ids.ident)));

    let mut inputs = model.function.inputs.iter();
    match inputs.find_map(|input| unlisted(model, input, &listed)) {
        Some(place) => Err(left_out(&place, &listed)),
        None => Ok(()),
    }
}

/// The input, or a part of it that the body reads, if nothing in `listed` accounts for it.
fn unlisted(model: &Model, input: &Input, listed: &[Place]) -> Option<Place> {
    let is_self = input.name == "self";
    let is_named = listed.iter().any(|place| place.root == input.name);
    if model.function.is_handle(input) && !is_named {
        return None;
    }
    if !(is_named || is_self || input.name.starts_with('_')) {
        return Some(Place::variable(&input.ident));
    }
    let is_handle = |place: &Place| match &*place.fields {
        [] => model.function.is_handle(input),
        fields => is_self && fields.iter().any(|name| is_handle_name(name)),
    };
    let reads = model.body_reads.iter().filter(|read| !read.trusted);
    reads
        .map(|read| &read.place)
        .filter(|place| place.root == input.name && !is_handle(place))
        .find(|place| !listed.iter().any(|listed| listed.contains(place)))
        .cloned()
}

fn left_out(place: &Place, listed: &[Place]) -> Error {
    let problem = match listed.iter().find(|part| place.contains(part)) {
        Some(part) => format!("the body uses all of `{place}`, not only `{part}`"),
        None => format!("`{place}` is not in the key"),
    };
    let message = format!(
        "{problem}, so calls that differ in it would share one value\n\
         add `<{place}>` to the key, or `skip({place})` if the result does not depend on it"
    );
    Error::new(place.span, message)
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
