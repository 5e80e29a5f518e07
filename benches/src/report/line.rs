//! One measurement, and how it stands against the peers.

use std::fmt::{self, Display};

use peers::Name;
use serde::{Deserialize, Serialize};

use super::Unit;

#[derive(Serialize, Deserialize)]
pub struct Line {
    pub(super) work: String,
    pub(super) unit: Unit,
    pub(super) figures: Vec<(Name, f64)>,
    /// The peers that ours is compared with: those that do the same work.
    rivals: Vec<Name>,
    pub(super) column: Option<String>,
    pub(super) charted: bool,
}

impl Line {
    /// A comparison with every peer that has a figure.
    pub fn new(work: impl Into<String>, unit: Unit, figures: Vec<(Name, f64)>) -> Self {
        let names = figures.iter().map(|(name, _)| *name);
        Self {
            work: work.into(),
            unit,
            rivals: names.filter(|name| name.is_peer()).collect(),
            figures,
            column: None,
            charted: false,
        }
    }

    /// A figure that only `cache-runtime` has.
    pub fn ours(work: impl Into<String>, unit: Unit, figure: f64) -> Self {
        Self::new(work, unit, vec![(Name::Ours, figure)])
    }

    pub fn against(mut self, is_rival: impl Fn(Name) -> bool) -> Self {
        self.rivals.retain(|&name| is_rival(name));
        self
    }

    /// Makes this one of several figures in a row. Lines of the same work share the row.
    pub fn column(mut self, column: &str) -> Self {
        self.column = Some(column.into());
        self
    }

    pub fn charted(mut self) -> Self {
        self.charted = true;
        self
    }

    pub fn figure(&self, name: Name) -> Option<f64> {
        let found = self.figures.iter().find(|(other, _)| *other == name);
        found.map(|(_, figure)| *figure)
    }

    pub(super) fn is_comparison(&self) -> bool {
        self.figures.iter().any(|(name, _)| *name != Name::Ours)
    }

    /// Whether the figure of `name` counts toward the ratio.
    pub(super) fn counts(&self, name: Name) -> bool {
        name == Name::Ours || self.rivals.contains(&name)
    }

    /// How many times better ours is than the best rival, and who that is.
    fn lead(&self) -> Option<(f64, Name)> {
        let ours = self.figure(Name::Ours)?;
        let leads = self.rivals.iter().filter_map(|&rival| {
            let ratio = ours / self.figure(rival)?;
            Some((if self.unit.more_is_better() { ratio } else { ratio.recip() }, rival))
        });
        let has_ratio = ours > 0.0 && self.unit != Unit::Share;
        leads.min_by(|a, b| a.0.total_cmp(&b.0)).filter(|(lead, _)| has_ratio && *lead > 0.0)
    }

    pub(super) fn show_lead(&self) -> String {
        let show =
            |(lead, rival): (f64, Name)| format!("{} {}", Unit::Ratio.show(lead), rival.label());
        self.lead().map(show).unwrap_or_default()
    }
}

/// The form for a terminal.
impl Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ours = self.figure(Name::Ours).map(|ours| self.unit.show(ours));
        let summary =
            [self.column.clone().unwrap_or_default(), ours.unwrap_or_default(), self.show_lead()];
        write!(f, "  {}", self.work)?;
        for part in summary.iter().filter(|part| !part.is_empty()) {
            write!(f, " | {part}")?;
        }
        let others = self.figures.iter().filter(|(name, _)| *name != Name::Ours);
        for (place, (name, figure)) in others.enumerate() {
            let separator = if place == 0 { "\n      " } else { ", " };
            write!(f, "{separator}{} {}", name.label(), self.unit.show(*figure))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(unit: Unit) -> Line {
        let names = [Name::Ours, Name::Cached, Name::Amalgam, Name::Clone];
        let figures = names.into_iter().zip([2.0, 4.0, 8.0, 1.0]);
        Line::new("work", unit, figures.collect())
    }

    #[test]
    fn the_lead_is_over_the_best_peer_and_never_a_reference() {
        assert_eq!(line(Unit::Seconds).show_lead(), "2x cached");
        assert_eq!(line(Unit::PerSecond).show_lead(), "0.25x amalgam");
    }

    #[test]
    fn the_lead_is_over_the_rivals_alone() {
        assert_eq!(line(Unit::Seconds).against(Name::locks).show_lead(), "4x amalgam");
    }
}
