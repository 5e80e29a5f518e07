//! `cachectl list`. It prints each key as it is found, so in JSON it is one object a line.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::pin::pin;

use anyhow::Result;
use cache_runtime::inspect::{Inspector, Summary};
use futures_util::TryStreamExt;
use indicatif::ProgressBar;
use serde::Serialize;

use crate::output::{Millis, Output, count, size};

/// A server with fewer keys is listed before anyone could read a progress bar.
const MANY_KEYS: u64 = 50_000;

#[derive(Serialize)]
struct Row {
    key: String,
    kind: &'static str,
    bytes: Option<u64>,
    life_ms: Option<Millis>,
}

#[derive(Default, Serialize)]
struct Totals {
    total: Total,
    kinds: BTreeMap<&'static str, Total>,
}

#[derive(Default, Serialize)]
struct Total {
    keys: usize,
    bytes: u64,
}

pub async fn list(inspector: &Inspector, pattern: &str, output: Output) -> Result<()> {
    let mut progress = None;
    let (mut totals, mut seen) = (Totals::default(), HashSet::new());
    let mut pages = pin!(inspector.list(pattern)?);
    while let Some(mut page) = pages.try_next().await? {
        // Only now, so that a proxy which lacks both commands is reported for `SCAN`.
        let progress = match &progress {
            Some(progress) => progress,
            None => progress.insert(progress_bar(inspector).await),
        };
        progress.inc(page.scanned);
        // `SCAN` may return a key twice.
        page.keys.retain(|summary| seen.insert(summary.key.clone()));
        if !page.keys.is_empty() {
            let mut rows = page.keys.into_iter().map(Row::new).inspect(|row| totals.add(row));
            progress.suspend(|| rows.try_for_each(|row| output.print(&row)))?;
        }
    }
    drop(progress);
    Ok(output.print(&totals)?)
}

/// It is drawn only on a terminal, and cleared when it is dropped.
async fn progress_bar(inspector: &Inspector) -> ProgressBar {
    match inspector.key_count().await {
        Ok(keys) if keys >= MANY_KEYS => ProgressBar::new(keys),
        _ => ProgressBar::hidden(),
    }
}

impl Row {
    fn new(Summary { key, kind, bytes, life }: Summary) -> Self {
        let key = String::from_utf8_lossy(&key).into_owned();
        Self { key, kind: kind.name(), bytes, life_ms: life.map(Millis) }
    }
}

impl Totals {
    fn add(&mut self, row: &Row) {
        for total in [&mut self.total, self.kinds.entry(row.kind).or_default()] {
            total.keys += 1;
            total.bytes += row.bytes.unwrap_or(0);
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = self.bytes.map_or_else(|| "-".into(), size);
        let life = self.life_ms.map_or_else(|| "-".into(), |life| life.to_string());
        write!(out, "{:<8} {size:>10} {life:>11}  {}", self.kind, self.key.replace('\n', "\\n"))
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, total) in self.kinds.iter().chain([(&"total", &self.total)]) {
            write!(out, "\n{name:<8} {:>10}  {}", size(total.bytes), count(total.keys, "key"))?;
        }
        Ok(())
    }
}
