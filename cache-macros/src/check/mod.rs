//! Finds the mistakes that the compiler would miss or word badly. The first one found is reported.

mod inputs;
mod names;
mod options;

use syn::Result;

use crate::model::Model;
use crate::options::Attribute;

pub fn check(model: &Model) -> Result<()> {
    options::check(model)?;
    names::check(model)?;
    if model.attribute == Attribute::Cached {
        inputs::check(model)?;
    }
    Ok(())
}
