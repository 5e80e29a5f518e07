//! `cachectl evict`, `clear`, `off` and `on`.

use std::fmt;

use anyhow::{Result, anyhow, bail};
use cache_runtime::Error;
use cache_runtime::inspect::Inspector;
use futures_util::future::try_join_all;
use serde::Serialize;

use crate::output::{count, under};
use crate::show::why_absent;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Clear,
    Off,
    On,
}

#[derive(Serialize)]
pub struct Switched {
    action: Action,
    template: Option<String>,
    prefix: String,
    /// Beforehand. With a wrong prefix or database there are none.
    lease_holders: usize,
    still_off: Vec<String>,
}

#[derive(Serialize)]
pub struct Evicted {
    keys: Vec<String>,
    tags: Vec<String>,
    prefix: String,
    /// The keys that held nothing, which may be misspelled. What depends on them is evicted all the same.
    absent: Vec<String>,
}

pub async fn evict(inspector: &Inspector, keys: Vec<String>, tags: Vec<String>) -> Result<Evicted> {
    // This is only for the report, and a user who may evict may not be allowed it.
    let summaries = inspector.summarize(&keys).await.unwrap_or_default();
    let absent = keys.iter().zip(summaries).filter(|(_, summary)| summary.is_none());
    let absent = absent.map(|(key, _)| key.clone()).collect();
    let cache = inspector.cache();
    cache.evict_all(keys.iter().map(String::as_str)).await.map_err(unconfirmed)?;
    try_join_all(tags.iter().map(|tag| cache.evict_tag(tag.as_str())))
        .await
        .map_err(unconfirmed)?;
    Ok(Evicted { keys, tags, prefix: inspector.prefix().into(), absent })
}

pub async fn switch(
    inspector: &Inspector,
    action: Action,
    template: Option<String>,
) -> Result<Switched> {
    if template.as_ref().is_some_and(|template| template.contains('*')) {
        bail!("a template has placeholders, as in 'shop:<id>', and no `*`");
    }
    let (cache, lease_holders) = (inspector.cache(), inspector.fleet().await?.leases.len());
    let outcome = match (action, &template) {
        (Action::Clear, None) => cache.clear().await,
        (Action::Clear, Some(template)) => cache.clear_template(template).await,
        (Action::Off, None) => cache.off().await,
        (Action::Off, Some(template)) => cache.off_template(template).await,
        (Action::On, None) => cache.on().await,
        (Action::On, Some(template)) => cache.on_template(template).await,
    };
    outcome.map_err(unconfirmed)?;
    let still_off = inspector.fleet().await?.switched_off;
    Ok(Switched { action, template, prefix: inspector.prefix().into(), lease_holders, still_off })
}

/// A service would deliver it later, but this process is about to end.
fn unconfirmed(error: Error) -> anyhow::Error {
    match error {
        Error::Unconfirmed(cause) => {
            anyhow!("Redis has not confirmed it, so run this again: {cause}")
        }
        other => other.into(),
    }
}

impl fmt::Display for Evicted {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (keys, tags) = (count(self.keys.len(), "key"), count(self.tags.len(), "tag"));
        writeln!(out, "Evicted {keys} and {tags} {}.", under(&self.prefix))?;
        self.absent
            .iter()
            .try_for_each(|key| writeln!(out, "{key}: {}", why_absent(key, &self.prefix)))
    }
}

impl fmt::Display for Switched {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.action {
            Action::Clear => "Cleared",
            Action::Off => "Switched off",
            Action::On => "Switched on",
        };
        let subject = self.template.as_deref().unwrap_or("everything");
        writeln!(out, "{verb} {subject} {}.", under(&self.prefix))?;
        if self.lease_holders == 0 {
            writeln!(
                out,
                "No process held a lease. If the service is busy, check --url and --prefix."
            )?;
        }
        if !self.still_off.is_empty() {
            writeln!(out, "Off now: {}", self.still_off.join(", "))?;
        }
        Ok(())
    }
}
