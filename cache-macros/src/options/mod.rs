//! What is written between an attribute's parentheses.

mod duration;
mod values;

use proc_macro2::TokenStream;
use syn::meta::ParseNestedMeta;
use syn::parse::{Parse, Parser};
use syn::{Error, Expr, Ident, LitBool, Result};

pub use self::duration::{Duration, Ttl};
pub use self::values::{Binding, Each, ungrouped};
use crate::place::Place;
use crate::suggest;
use crate::template::Template;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attribute {
    Cached,
    Evict,
    Put,
}

impl Attribute {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cached => "#[cached]",
            Self::Evict => "#[evict]",
            Self::Put => "#[put]",
        }
    }

    fn options(self) -> Vec<&'static str> {
        const NAMING: &[&str] = &["key", "tags", "with", "bloom", "cache"];
        const STORING: &[&str] =
            &["ttl", "jitter", "strategy", "empty_ttl", "stale", "store_if", "version", "shared"];
        const LOADING: &[&str] =
            &["skip", "not_found", "stale_if", "refresh", "wait", "local", "remote", "size"];
        match self {
            Self::Cached => [NAMING, STORING, LOADING, &["each"]].concat(),
            Self::Evict => [NAMING, &["each", "autocommit"]].concat(),
            Self::Put => [NAMING, STORING, &["autocommit"]].concat(),
        }
    }
}

#[derive(Default)]
pub struct Options {
    pub keys: Vec<Template>,
    pub tags: Vec<Template>,
    pub with: Vec<Binding>,
    pub skip: Vec<Place>,
    pub each: Option<Each>,
    pub ttl: Option<Ttl>,
    pub jitter: Option<Duration>,
    pub empty_ttl: Option<Duration>,
    pub stale: Option<Duration>,
    pub wait: Option<Duration>,
    pub logical: bool,
    pub inline: bool,
    local: Option<bool>,
    remote: Option<bool>,
    pub size: Option<Expr>,
    pub not_found: Option<Expr>,
    pub stale_if: Option<Expr>,
    pub store_if: Option<Expr>,
    pub bloom: Option<Expr>,
    pub version: Option<Expr>,
    pub cache: Option<Expr>,
    names: Vec<Ident>,
}

impl Options {
    pub fn parse(attribute: Attribute, tokens: TokenStream) -> Result<Self> {
        let mut options = Self::default();
        syn::meta::parser(|meta| {
            let name = meta.path.require_ident()?;
            options.admit(attribute, name)?;
            options.set(name, &meta)
        })
        .parse2(tokens)?;
        Ok(options)
    }

    /// The option's name where the user wrote it, if they did.
    pub fn given(&self, name: &str) -> Option<&Ident> {
        self.names.iter().find(|given| *given == name)
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.keys.iter().chain(&self.tags)
    }

    pub fn is_remote_only(&self) -> bool {
        self.local == Some(false)
    }

    pub fn is_local_only(&self) -> bool {
        self.remote == Some(false)
    }

    pub fn refreshes_in_background(&self) -> bool {
        self.logical && !self.inline
    }

    fn admit(&mut self, attribute: Attribute, ident: &Ident) -> Result<()> {
        let name = ident.to_string();
        let known = attribute.options();
        let repeatable = attribute == Attribute::Evict && name == "key";
        let message = if known.contains(&&*name) {
            if repeatable || self.given(&name).is_none() {
                self.names.push(ident.clone());
                return Ok(());
            }
            format!("`{name}` is given twice; keep one")
        } else if [Attribute::Cached, Attribute::Put].iter().any(|a| a.options().contains(&&*name))
        {
            format!("`{}` does not take `{name}`; remove it", attribute.name())
        } else if name == "by" {
            "`by` goes inside `each`: `each(id in ids, by = |row| row.id)`".to_owned()
        } else {
            let alternatives = suggest::alternatives(&name, &known);
            format!("unknown option `{name}`; {alternatives}")
        };
        Err(Error::new(ident.span(), message))
    }

    fn set(&mut self, name: &Ident, meta: &ParseNestedMeta) -> Result<()> {
        match &*name.to_string() {
            "key" => self.keys.push(value(meta)?),
            "tags" => self.tags = values::tags(meta.value()?)?,
            "with" => self.with = values::list(meta, "with(name = expression)", Binding::parse)?,
            "skip" => self.skip = values::list(meta, "skip(argument)", values::skipped)?,
            "each" => self.each = Some(Each::parse(meta)?),
            "ttl" => self.ttl = Some(value(meta)?),
            "jitter" => self.jitter = Some(value(meta)?),
            "empty_ttl" => self.empty_ttl = Some(value(meta)?),
            "stale" => self.stale = Some(Duration::parse_or_forever(meta.value()?)?),
            "wait" => self.wait = Some(value(meta)?),
            "strategy" => self.logical = values::choice(name, meta, ["mutex", "logical"])? == 1,
            "refresh" => self.inline = values::choice(name, meta, ["background", "inline"])? == 1,
            "local" => self.local = Some(value::<LitBool>(meta)?.value),
            "remote" => self.remote = Some(value::<LitBool>(meta)?.value),
            "size" => self.size = Some(value(meta)?),
            "autocommit" | "shared" => values::flag(name, meta)?,
            "not_found" => self.not_found = Some(value(meta)?),
            "stale_if" => self.stale_if = Some(value(meta)?),
            "store_if" => self.store_if = Some(value(meta)?),
            "bloom" => self.bloom = Some(value(meta)?),
            "version" => self.version = Some(value(meta)?),
            "cache" => self.cache = Some(value(meta)?),
            other => unreachable!("`{other}` was admitted but has no parser"),
        }
        Ok(())
    }
}

fn value<T: Parse>(meta: &ParseNestedMeta) -> Result<T> {
    meta.value()?.parse()
}
