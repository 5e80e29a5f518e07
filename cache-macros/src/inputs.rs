//! Finds the inputs that are not in the key, and would serve one caller's result to another.

use syn::Attribute;

use crate::function::{Input, is_handle_member};
use crate::model::Model;
use crate::place::Place;

/// An input, or a part of one, that neither the key nor `skip` accounts for.
pub struct Unlisted {
    pub place: Place,
    /// It is written like a handle, so it passes unless its type is plain data.
    pub is_handle: bool,
    /// The `#[cfg]`s without which it may not exist.
    pub conditions: Vec<Attribute>,
}

pub fn unlisted(model: &Model) -> Vec<Unlisted> {
    let listed = listed(model);
    let inputs = model.function.inputs.iter();
    inputs.flat_map(|input| unlisted_parts(model, input, &listed)).collect()
}

/// What the key and `skip` account for.
pub fn listed(model: &Model) -> Vec<Place> {
    let keys = model.options.keys.iter();
    let mut listed: Vec<Place> = keys.flat_map(|key| model.places_in(key)).collect();
    listed.extend(model.options.skip.iter().cloned());
    listed.extend(model.batch_ids().map(|ids| Place::variable(&ids.ident)));
    listed
}

fn unlisted_parts(model: &Model, input: &Input, listed: &[Place]) -> Vec<Unlisted> {
    let is_self = input.name == "self";
    let is_named = listed.iter().any(|place| place.root == input.name);
    // With `<payment.id>` in the key, a `BankTransaction` is no handle.
    let is_handle =
        model.function.has_handle_name(input) || (model.function.is_handle(input) && !is_named);
    let reads = model.body_reads.iter().filter(|r| r.place.root == input.name && !r.trusted);
    let is_unused = input.name.starts_with('_') && reads.clone().next().is_none();
    if !(is_named || is_self || is_unused) && (is_handle || !input.name.starts_with('_')) {
        let (place, conditions) = (Place::variable(&input.ident), input.conditions.clone());
        return vec![Unlisted { place, is_handle, conditions }];
    }
    let reads = reads.filter(|read| !listed.iter().any(|listed| listed.contains(&read.place)));
    let parts = reads.map(|read| {
        let fields = &read.place.fields;
        let handle = fields.iter().position(|name| is_self && is_handle_member(name));
        Unlisted {
            place: read.place.prefix(handle.map_or(fields.len(), |at| at + 1)),
            is_handle: handle.is_some() || (is_handle && fields.is_empty()),
            conditions: read.conditions.clone(),
        }
    });
    parts.collect()
}
