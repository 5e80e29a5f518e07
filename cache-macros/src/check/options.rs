//! Options that are missing, that contradict each other, or that do not suit the function.

use proc_macro2::Span;
use syn::{Error, Expr, Result, Type};

use crate::function::types;
use crate::model::Model;
use crate::options::{Attribute, Each, Options, Ttl, ungrouped};
use crate::{handles, reads};

pub fn check(model: &Model) -> Result<()> {
    required(model)?;
    bloom(&model.options)?;
    closures(model)?;
    autocommit(model)?;
    opaque_value(model)?;
    match (model.attribute, &model.options.each) {
        (Attribute::Cached, each) => {
            contradictions(&model.options)?;
            recursion(model)?;
            each.iter().try_for_each(|each| batch(model, each))
        }
        (_, Some(Each { by: Some(by), .. })) => Err(Error::new_spanned(
            by,
            "`by` orders the rows of a `#[cached]` batch; remove it here",
        )),
        _ => Ok(()),
    }
}

fn required(model: &Model) -> Result<()> {
    let options = &model.options;
    let missing = match model.attribute {
        Attribute::Evict if options.templates().next().is_none() => {
            "something to evict; add `key = \"shop:<id>\"` or `tags = [\"shops\"]`"
        }
        Attribute::Evict => return Ok(()),
        _ if options.keys.is_empty() => "a key; add one such as `key = \"shop:<id>\"`",
        _ if options.ttl.is_none() => "to know how long a value is fresh; add `ttl = 30` (seconds)",
        _ => return Ok(()),
    };
    let message = format!("`{}` needs {missing}", model.attribute.name());
    Err(Error::new(Span::call_site(), message))
}

fn contradictions(options: &Options) -> Result<()> {
    let is_batch = options.each.is_some();
    let rules = [
        (
            "stale_if",
            options.logical,
            "`strategy = \"logical\"` already keeps the old value when a refresh fails",
        ),
        ("refresh", !options.logical, "only `strategy = \"logical\"` refreshes"),
        (
            "stale",
            !options.logical && options.stale_if.is_none(),
            "only `strategy = \"logical\"` and `stale_if` serve expired values",
        ),
        (
            "local",
            options.is_remote_only() && options.is_local_only(),
            "with `remote = false` the value would be kept nowhere",
        ),
        (
            "bloom",
            options.is_local_only(),
            "with `remote = false` the cache cannot make the empty value for an id that a filter rules out",
        ),
        ("stale_if", is_batch, "a batch (`each`) cannot fall back on expired values"),
        ("not_found", is_batch, "a batch (`each`) marks an id as absent by leaving it out"),
    ];
    for (name, is_contradicted, reason) in rules {
        if let Some(option) = options.given(name).filter(|_| is_contradicted) {
            let message = format!("{reason}; remove `{name}`");
            return Err(Error::new(option.span(), message));
        }
    }
    Ok(())
}

/// The refresh needs the future to be `Send`, which the compiler cannot prove of one that holds
/// itself.
fn recursion(model: &Model) -> Result<()> {
    match model.function.recursive_call().filter(|_| model.options.refreshes_in_background()) {
        Some(call) => Err(Error::new(
            call,
            "a background refresh cannot run an `async fn` that calls itself; \
             add `refresh = \"inline\"`, or put `#[async_recursion]` above `#[cached]`",
        )),
        None => Ok(()),
    }
}

fn bloom(options: &Options) -> Result<()> {
    let member = options.keys.first().and_then(|k| k.placeholders().next());
    match (&options.bloom, member) {
        (Some(filter), None) => Err(Error::new_spanned(
            filter,
            "a filter's members are the values of a key's placeholders; \
             give the (first) key one, as in `key = \"shop:<id>\"`",
        )),
        _ => Ok(()),
    }
}

fn autocommit(model: &Model) -> Result<()> {
    let transaction = handles::arguments(model).find(|input| input.is_spelled_as_transaction());
    let Some((option, input)) = model.options.given("autocommit").zip(transaction) else {
        return Ok(());
    };
    let message = format!(
        "`{}` is a transaction, whose writes are not committed one by one; \
         remove `autocommit`, and wrap the transaction in `transaction(..)`",
        input.name
    );
    Err(Error::new(option.span(), message))
}

fn opaque_value(model: &Model) -> Result<()> {
    let value = model.function.value_type();
    if model.attribute == Attribute::Evict || !matches!(types::bare(value), Type::ImplTrait(_)) {
        return Ok(());
    }
    let message = "an `impl Trait` cannot be cached; \
                   move the attribute to a function that returns the data in a type with a name";
    Err(Error::new_spanned(value, message))
}

/// These outlive the call, in a background refresh, so they are plain function pointers.
fn closures(model: &Model) -> Result<()> {
    let options = &model.options;
    let ttl = match &options.ttl {
        Some(Ttl::FromValue(closure)) => Some(&**closure),
        _ => None,
    };
    let closures = [
        ("ttl", ttl),
        ("store_if", options.store_if.as_ref()),
        ("stale_if", options.stale_if.as_ref()),
        ("size", options.size.as_ref()),
        ("by", options.each.as_ref().and_then(|e| e.by.as_ref())),
    ];
    for (name, closure) in closures {
        let Some(closure) = closure else { continue };
        if let Expr::Lit(_) = ungrouped(closure) {
            let message = format!("`{name}` takes a closure or a function: `{name} = |it| ..`");
            return Err(Error::new_spanned(closure, message));
        }
        let mut places = reads::in_expr(closure).into_iter().map(|read| read.place);
        if let Some(place) = places.find(|place| model.function.input(&place.root).is_some()) {
            let message = format!(
                "the `{name}` closure cannot capture `{place}`; use only its parameter and constants"
            );
            return Err(Error::new(place.span, message));
        }
    }
    Ok(())
}

fn batch(model: &Model, each: &Each) -> Result<()> {
    let ids = model.batch_ids();
    let Some(ids) = ids.filter(|ids| !ids.destructured && ids.name != "self") else {
        let message = "a batch goes over an argument; name the one that holds the ids";
        return Err(Error::new_spanned(&each.source, message));
    };
    if model.function.generic_type(ids).is_some()
        || types::is_mutable_reference(&ids.ty)
        || matches!(types::referent(&ids.ty), Type::Array(_))
    {
        return Err(Error::new_spanned(
            &ids.ty,
            "the body is given only the ids that missed, and this type cannot be built from them; \
             take a slice, a `Vec` or a set",
        ));
    }
    if model.is_rendered(ids) {
        let message = format!(
            "a batch has one entry for each id; name `<{}>` in the key and tags, not `{}`",
            each.item, ids.name
        );
        return Err(Error::new(each.item.span(), message));
    }
    Ok(())
}
