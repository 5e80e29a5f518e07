//! Lines as Markdown tables.

use std::collections::BTreeSet;
use std::iter;

use peers::Name;

use super::Line;

/// One table for the comparisons, one for the figures that only we have, and one for those of them
/// that come several to a row.
pub fn render(lines: &[&Line]) -> String {
    let (compared, alone): (Vec<&Line>, Vec<&Line>) =
        lines.iter().partition(|line| line.is_comparison());
    let (in_columns, alone): (Vec<&Line>, Vec<&Line>) =
        alone.iter().partition(|line| line.column.is_some());
    let tables = [compared, alone];
    let tables = tables.iter().filter(|lines| !lines.is_empty()).map(|lines| table(lines));
    tables.chain(grid(&in_columns)).collect::<Vec<_>>().join("\n\n")
}

fn grid(lines: &[&Line]) -> Option<String> {
    let rows: Vec<&[&Line]> = lines.chunk_by(|a, b| a.work == b.work).collect();
    let columns = rows.first()?.iter().filter_map(|line| line.column.as_deref());
    let cells = |row: &&[&Line]| {
        let figures = row.iter().map(|line| cell(line, Name::Ours));
        iter::once(row[0].work.clone()).chain(figures).collect()
    };
    Some(markdown(&iter::once("work").chain(columns).collect::<Vec<_>>(), rows.iter().map(cells)))
}

fn table(lines: &[&Line]) -> String {
    let figures = lines.iter().flat_map(|line| &line.figures);
    let others: BTreeSet<Name> =
        figures.map(|(name, _)| *name).filter(|name| *name != Name::Ours).collect();
    let has_lead = !others.is_empty();

    let mut header = vec!["work", Name::Ours.label()];
    header.extend(has_lead.then_some("lead over the best peer"));
    header.extend(others.iter().map(|name| name.label()));
    let cells = |line: &&Line| {
        let mut cells = vec![line.work.clone(), cell(line, Name::Ours)];
        cells.extend(has_lead.then(|| line.show_lead()));
        cells.extend(others.iter().map(|&name| cell(line, name)));
        cells
    };
    markdown(&header, lines.iter().map(cells))
}

fn markdown(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let alignment = iter::once("---").chain(iter::repeat_n("--:", header.len() - 1));
    let head = [header.join(" | "), alignment.collect::<Vec<_>>().join(" | ")];
    let rows: Vec<_> = head.into_iter().chain(rows.map(|cells| cells.join(" | "))).collect();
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Unit;

    #[test]
    fn lines_of_one_work_share_a_row() {
        let line = |work, column, figure| Line::ours(work, Unit::Count, figure).column(column);
        let lines =
            [line("a", "x", 1.0), line("a", "y", 2.0), line("b", "x", 3.0), line("b", "y", 4.0)];
        assert_eq!(
            render(&lines.each_ref()),
            "| work | x | y |\n| --- | --: | --: |\n| a | 1 | 2 |\n| b | 3 | 4 |"
        );
    }
}
