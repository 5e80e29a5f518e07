//! Prints tables and charts.

use std::time::Duration;

use crate::crowd::Outcome;

/// A cell of a chart, filled from 0 to 8 eighths.
const BLOCKS: [&str; 9] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];
const EIGHTHS: usize = BLOCKS.len() - 1;
const CHART_ROWS: usize = 5;
const BAR_WIDTH: usize = 3;
const TICKS_PER_LABEL: usize = 4;

pub fn table(rows: &[(&str, &Outcome)]) {
    println!("   {:30}{:>8}{:>11}{:>11}{:>11}", "", "queries", "p50", "p99", "max");
    for (label, outcome) in rows {
        let [p50, p99, max] = [50, 99, 100].map(|percent| outcome.percentile(percent));
        println!("   {label:30}{:>8}{p50:>11.1?}{p99:>11.1?}{max:>11.1?}", outcome.queries);
    }
}

pub fn counts(heading: &str, rows: &[(&str, usize)]) {
    println!("   {:32}{heading}", "");
    for (label, count) in rows {
        println!("   {label:32}{count:>width$}", width = heading.len());
    }
}

/// Draws each series of queries per tick, all on one scale.
pub fn charts(tick: Duration, series: &[(&str, &[usize])]) {
    let peak = |counts: &[usize]| counts.iter().copied().max().unwrap_or(0);
    let scale = series.iter().map(|(_, counts)| peak(counts)).fold(1, usize::max);
    for (label, counts) in series {
        println!("   {label}: at most {} queries in {tick:?}", peak(counts));
        for row in (0..CHART_ROWS).rev() {
            let cells: String =
                counts.iter().map(|&count| cell(count, scale, row).repeat(BAR_WIDTH)).collect();
            println!("   │{}", cells.trim_end());
        }
        println!("   └{}", "─".repeat(counts.len() * BAR_WIDTH));
        println!("    {}\n", time_axis(tick, counts.len()).trim_end());
    }
}

fn time_axis(tick: Duration, ticks: usize) -> String {
    let width = TICKS_PER_LABEL * BAR_WIDTH;
    let label = |n: u32| format!("{:width$}", format!("{} s", (tick * n).as_secs()));
    (0..).take(ticks).step_by(TICKS_PER_LABEL).map(label).collect()
}

/// What a bar of `count` shows in `row`, counting from the bottom. Only zero shows nothing.
fn cell(count: usize, scale: usize, row: usize) -> &'static str {
    let height = (count * CHART_ROWS * EIGHTHS).div_ceil(scale);
    BLOCKS[height.saturating_sub(row * EIGHTHS).min(EIGHTHS)]
}
