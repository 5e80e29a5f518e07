//! Lines as Markdown tables.

use std::collections::BTreeSet;
use std::iter;

use peers::Name;

use super::Line;

/// One table for the comparisons, and one for the figures that only we have.
pub fn render(lines: &[&Line]) -> String {
    let (compared, alone): (Vec<&Line>, Vec<&Line>) =
        lines.iter().partition(|line| line.is_comparison());
    let tables = [compared, alone];
    let tables = tables.iter().filter(|lines| !lines.is_empty());
    tables.map(|lines| table(lines)).collect::<Vec<_>>().join("\n\n")
}

fn table(lines: &[&Line]) -> String {
    let figures = lines.iter().flat_map(|line| &line.figures);
    let others: BTreeSet<Name> =
        figures.map(|(name, _)| *name).filter(|name| *name != Name::Ours).collect();
    let has_lead = !others.is_empty();

    let mut header = vec!["work", Name::Ours.label()];
    header.extend(has_lead.then_some("lead over the best peer"));
    header.push("goal");
    header.extend(others.iter().map(|name| name.label()));
    let alignment = iter::once("---").chain(iter::repeat_n("--:", header.len() - 1));

    let mut rows = vec![header.join(" | "), alignment.collect::<Vec<_>>().join(" | ")];
    for line in lines {
        let mut cells = vec![line.work.clone(), cell(line, Name::Ours)];
        cells.extend(has_lead.then(|| line.show_lead()));
        cells.push(line.show_goals());
        cells.extend(others.iter().map(|&name| cell(line, name)));
        rows.push(cells.join(" | "));
    }
    format!("| {} |", rows.join(" |\n| "))
}

fn cell(line: &Line, name: Name) -> String {
    let Some(figure) = line.figure(name) else {
        return String::new();
    };
    // A space that does not break keeps the unit beside its number in a narrow column.
    let figure = line.unit.show(figure).replace(' ', "\u{a0}");
    if line.counts(name) { figure } else { format!("*{figure}*") }
}
