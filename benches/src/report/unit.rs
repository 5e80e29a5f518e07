//! What a figure measures, and how it is written.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Unit {
    Seconds,
    PerSecond,
    Bytes,
    Count,
    /// A part of the whole, from 0 to 1.
    Share,
    Ratio,
}

impl Unit {
    pub fn more_is_better(self) -> bool {
        self == Self::PerSecond
    }

    /// Writes `figure` with two significant digits, which is all that repeats from run to run.
    pub fn show(self, figure: f64) -> String {
        let scales: &[(f64, &str)] = match self {
            Self::Seconds => &[(1.0, " s"), (1e-3, " ms"), (1e-6, " µs"), (1e-9, " ns")],
            Self::PerSecond => &[(1e6, " M/s"), (1e3, " k/s"), (1.0, "/s")],
            Self::Bytes => &[(1e6, " MB"), (1e3, " kB"), (1.0, " B")],
            Self::Count => &[(1.0, "")],
            Self::Share => &[(0.01, "%")],
            Self::Ratio => &[(1.0, "x")],
        };
        let fitting = scales.iter().find(|(scale, _)| figure.abs() >= *scale);
        let (scale, suffix) = fitting.unwrap_or(&scales[scales.len() - 1]);
        let rounded: f64 = format!("{:.1e}", figure / scale).parse().expect("a number");
        format!("{rounded}{suffix}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_two_digits() {
        assert_eq!(Unit::Seconds.show(0.000_038_27), "38 µs");
        assert_eq!(Unit::PerSecond.show(2_000_400.0), "2 M/s");
        assert_eq!(Unit::Ratio.show(0.008_4), "0.0084x");
        assert_eq!(Unit::Count.show(6999.0), "7000");
        assert_eq!(Unit::Share.show(0.0), "0%");
    }
}
