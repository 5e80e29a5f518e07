//! Finds the inputs through which a function may reach its database.

use syn::Attribute;

use crate::function::{Input, is_handle_name, types};
use crate::model::Model;
use crate::place::Place;

/// An argument or a field of `self` whose type may be a pool, a connection or a transaction.
pub struct Candidate {
    pub place: Place,
    /// The `#[cfg]`s without which it may not exist.
    pub conditions: Vec<Attribute>,
    /// Unless its type says otherwise, it is a connection that may be in an open transaction.
    pub may_be_open: bool,
}

pub fn candidates(model: &Model) -> Vec<Candidate> {
    let mut found: Vec<_> = arguments(model)
        .map(|input| Candidate {
            place: Place::variable(&input.ident),
            conditions: input.conditions.clone(),
            may_be_open: model.function.may_be_open(input),
        })
        .collect();
    for field in fields(model) {
        let covers = |known: &Candidate| known.place == field.place && known.conditions.is_empty();
        if !found.iter().any(covers) {
            found.push(field);
        }
    }
    found
}

/// One that a key is rendered from is data, even if its type is called `BankTransaction`.
pub fn arguments(model: &Model) -> impl Iterator<Item = &Input> {
    let ids = model.batch_ids().map(|ids| &ids.name);
    model.function.inputs.iter().filter(move |input| {
        !model.function.is_spelled_as_data(input)
            && Some(&input.name) != ids
            && (model.function.has_handle_name(input) || !model.is_rendered(input))
    })
}

fn fields(model: &Model) -> Vec<Candidate> {
    let receiver = model.function.input("self");
    let is_exclusive = receiver.is_some_and(|own| types::is_mutable_reference(&own.ty));
    let mut found = Vec::new();
    for read in model.body_reads.iter().filter(|read| read.place.root == "self") {
        if read.place.is_method() {
            continue;
        }
        for (at, name) in read.place.fields.iter().enumerate() {
            let last_word = name.rsplit('_').next().unwrap_or(name);
            let is_transaction = matches!(last_word, "tx" | "txn" | "transaction");
            let is_connection = matches!(last_word, "conn" | "connection");
            if is_transaction || is_connection || is_handle_name(last_word) {
                found.push(Candidate {
                    place: read.place.prefix(at + 1),
                    conditions: read.conditions.clone(),
                    may_be_open: is_transaction || (is_connection && is_exclusive),
                });
            }
        }
    }
    found
}
