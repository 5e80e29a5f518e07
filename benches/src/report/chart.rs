//! The headline figures as an SVG: a small bar chart for each.

use peers::Name;

use super::Line;

const COLUMNS: usize = 2;
const MARGIN: usize = 20;
const PANEL_WIDTH: usize = 430;
const PANEL_HEIGHT: usize = 196;
const FOOTER_HEIGHT: usize = 30;
const LABEL_WIDTH: usize = 110;
const LONGEST_BAR: f64 = 230.0;
const BAR_PITCH: usize = 19;

const STYLE: &str = "text{font:12px sans-serif;fill:#1f2328}\
    .title{font-size:13px;font-weight:bold}.note{font-size:11px;fill:#59636e}\
    .ours text{font-weight:bold}.ours rect{fill:#0969da}\
    .peer rect{fill:#818b98}";

pub fn render(lines: &[&Line], machine: &str) -> String {
    let charted = lines.iter().filter(|line| line.charted);
    let panels: Vec<String> = charted.enumerate().map(|(place, line)| panel(place, line)).collect();
    let width = MARGIN + COLUMNS * PANEL_WIDTH;
    let footer = MARGIN + panels.len().div_ceil(COLUMNS) * PANEL_HEIGHT;
    let height = footer + FOOTER_HEIGHT;
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img">
<title>cache-runtime beside its peers</title>
<style>{STYLE}</style>
<rect width="{width}" height="{height}" rx="6" fill="#fff"/>
{}
<text class="note" x="{MARGIN}" y="{footer}">Four processes, Redis 1 ms away, a 2 ms query, 1% writes. Rates are for each process.</text>
<text class="note" x="{MARGIN}" y="{footer}" dy="15">{}</text>
</svg>
"##,
        panels.join("\n"),
        escape(machine),
    )
}

fn panel(place: usize, line: &Line) -> String {
    let x = MARGIN + place % COLUMNS * PANEL_WIDTH;
    let y = MARGIN + place / COLUMNS * PANEL_HEIGHT;
    let figures = line.figures.iter().filter(|(name, _)| name.uses_redis());
    let largest = figures.clone().map(|(_, figure)| *figure).fold(f64::MIN_POSITIVE, f64::max);
    let bars: Vec<String> = figures
        .enumerate()
        .map(|(row, &(name, figure))| bar(row, line, name, figure, largest))
        .collect();
    let better = if line.unit.more_is_better() { "higher" } else { "lower" };
    format!(
        r#"<g transform="translate({x} {y})">
<text class="title" y="12">{}</text>
<text class="note" y="27">{better} is better</text>
{}
</g>"#,
        escape(&line.work),
        bars.join("\n"),
    )
}

fn bar(row: usize, line: &Line, name: Name, figure: f64, largest: f64) -> String {
    let class = if name == Name::Ours { "ours" } else { "peer" };
    let y = 48 + row * BAR_PITCH;
    let length = (figure / largest * LONGEST_BAR).max(1.0);
    format!(
        r#"<g class="{class}" transform="translate({LABEL_WIDTH} {y})"><text x="-8" text-anchor="end">{}</text><rect y="-11" width="{length:.1}" height="14"/><text x="{:.1}">{}</text></g>"#,
        name.label(),
        length + 6.0,
        line.unit.show(figure),
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}
