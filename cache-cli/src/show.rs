//! `cachectl show`.

use std::fmt;

use anyhow::Result;
use cache_runtime::inspect::{Content, Inspector, Kind, Link, LinkState, Standing, Value};
use serde::Serialize;

use crate::json::Json;
use crate::output::{Millis, count, size, under};

#[derive(Default, Serialize)]
pub struct Shown {
    key: String,
    kind: &'static str,
    /// Whether a call of the function that stored it would get it as fresh.
    hit: bool,
    reason: String,
    bytes: Option<u64>,
    age_ms: Option<Millis>,
    fresh_ms: Option<Millis>,
    life_ms: Option<Millis>,
    tags: Vec<ShownLink>,
    dependencies: Vec<ShownLink>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Json>,
}

#[derive(Serialize)]
struct ShownLink {
    name: String,
    state: &'static str,
}

pub async fn show(inspector: &Inspector, key: String) -> Result<Shown> {
    let Some((summary, content)) = inspector.show(&key).await? else {
        let reason = why_absent(&key, inspector.prefix());
        return Ok(Shown { key, kind: "nothing", reason, ..Shown::default() });
    };
    let shown = Shown {
        key,
        kind: summary.kind.name(),
        bytes: summary.bytes,
        life_ms: summary.life.map(Millis),
        ..Shown::default()
    };
    let reason = match (content, summary.kind) {
        (Content::Value(value), _) => return Ok(shown.with(&value)),
        (Content::Mark { writers: 0 }, _) => {
            "a write has ended, but may still commit; nothing is stored until the mark lapses"
                .into()
        }
        (Content::Mark { writers }, _) => {
            format!(
                "it is being changed by {}; nothing is stored meanwhile",
                count(writers, "write")
            )
        }
        (_, Kind::Lock) => "a caller is loading it, and others wait for that".into(),
        (_, Kind::Foreign) => "this is another program's data, so calls run uncached".into(),
        (_, Kind::Value | Kind::Mark) => {
            "it is damaged, or in the format of a later release".into()
        }
        (_, Kind::Version | Kind::Filter | Kind::Record) => {
            "this is one of the cache's own keys".into()
        }
    };
    Ok(Shown { reason, ..shown })
}

pub fn why_absent(key: &str, prefix: &str) -> String {
    let hint = if !prefix.is_empty() && key.starts_with(prefix) {
        "; give the key without the prefix"
    } else if key.contains(['*', '<']) {
        "; `list` and `clear` take templates, but this takes one key"
    } else {
        ""
    };
    format!("nothing is stored there {}{hint}", under(prefix))
}

impl Shown {
    fn with(self, value: &Value) -> Self {
        let mut reason = match value.standing {
            Standing::Fresh => "it is fresh, for a build with the same type and `version`",
            Standing::Expired => "it is past its `ttl`; only `logical` and `stale_if` still use it",
            Standing::SwitchedOff => "the cache, or its template, is switched off",
            Standing::Cleared => "the cache, or its template, was cleared after it was loaded",
            Standing::Outdated => "a tag or a dependency was evicted, or is being written",
        }
        .to_owned();
        if value.is_reloading {
            reason += "; a caller is reloading it";
        }
        if value.has_unnamed_tags {
            reason += "; release 0.1.0 stored it, so its tags cannot be checked";
        }
        if !value.has_payload() {
            reason += "; the value itself is kept in each process";
        }
        let links = |links: &[Link]| links.iter().map(ShownLink::new).collect();
        Self {
            hit: value.standing == Standing::Fresh,
            reason,
            age_ms: value.age.map(Millis),
            fresh_ms: Some(Millis(value.fresh_for)),
            tags: links(&value.tags),
            dependencies: links(&value.dependencies),
            value: value.decode(),
            ..self
        }
    }
}

impl ShownLink {
    fn new(link: &Link) -> Self {
        let state = match link.state {
            LinkState::Current => "current",
            LinkState::Evicted => "evicted",
            LinkState::BeingWritten => "being written",
        };
        Self { name: link.name.clone(), state }
    }
}

impl fmt::Display for Shown {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |name: &str, text: &dyn fmt::Display| writeln!(out, "{name:<11} {text}");
        row("key", &self.key)?;
        row("holds", &self.kind)?;
        row(if self.hit { "hit" } else { "miss" }, &self.reason)?;
        if let Some(bytes) = self.bytes {
            row("size", &size(bytes))?;
        }
        let times =
            [("age", self.age_ms), ("fresh for", self.fresh_ms), ("kept for", self.life_ms)];
        for (name, time) in times {
            if let Some(time) = time {
                row(name, &time)?;
            }
        }
        for (name, links) in [("tag", &self.tags), ("depends on", &self.dependencies)] {
            for link in links {
                row(name, &format_args!("{} ({})", link.name, link.state))?;
            }
        }
        if let Some(value) = &self.value {
            writeln!(out, "\n{}", serde_json::to_string_pretty(value).map_err(|_| fmt::Error)?)?;
        }
        Ok(())
    }
}
