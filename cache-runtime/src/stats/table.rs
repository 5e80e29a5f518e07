//! [`Stats`] as text.

use std::fmt;
use std::iter::once;

use super::{LoadCauses, Stats, TemplateStats};

impl fmt::Display for Stats {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { mode, local_bytes, queued_evictions, .. } = self;
        writeln!(
            out,
            "mode {mode:?}, {local_bytes} local bytes, {queued_evictions} queued evictions"
        )?;
        let text = |count: u64| count.to_string();
        self.table(out, "template", TemplateStats::NAMES, |stats| stats.counts().map(text))?;
        writeln!(out)?;
        self.table(out, "loads of", LoadCauses::NAMES, |stats| stats.causes.counts().map(text))?;
        writeln!(out)?;
        self.table(out, "time of", ["loads", "waits", "writes", "saved"], |stats| {
            let times = [stats.load_time, stats.wait_time, stats.write_time, stats.time_saved()];
            times.map(|time| format!("{time:.1?}"))
        })
    }
}

impl Stats {
    fn table<const COLUMNS: usize>(
        &self,
        out: &mut fmt::Formatter<'_>,
        title: &str,
        names: [&str; COLUMNS],
        cells: impl Fn(&TemplateStats) -> [String; COLUMNS],
    ) -> fmt::Result {
        let body = self.templates.iter().map(|(template, stats)| (*template, cells(stats)));
        let rows: Vec<_> = once((title, names.map(String::from))).chain(body).collect();
        let first_width = rows.iter().map(|(first, _)| first.chars().count()).max().unwrap_or(0);
        let widths: [_; COLUMNS] = std::array::from_fn(|column| {
            rows.iter().map(|(_, cells)| cells[column].chars().count()).max().unwrap_or(0)
        });
        for (first, cells) in &rows {
            write!(out, "{first:first_width$}")?;
            for (cell, width) in cells.iter().zip(widths) {
                write!(out, "  {cell:>width$}")?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
