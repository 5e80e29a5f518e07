//! Results, and the page that shows them.

mod chart;
mod line;
mod table;
mod unit;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

pub use line::Line;
pub use unit::Unit;

use crate::support::Server;

/// A part of the page, and the scenarios that fill it.
#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Service,
    Fleet,
    Peers,
    Wide,
    Features,
    Build,
    Long,
}

impl Section {
    pub fn name(self) -> &'static str {
        match self {
            Self::Service => "service",
            Self::Fleet => "fleet",
            Self::Peers => "peers",
            Self::Wide => "wide",
            Self::Features => "features",
            Self::Build => "build",
            Self::Long => "long",
        }
    }

    /// Whether a run without arguments includes it.
    pub fn is_quick(self) -> bool {
        !matches!(self, Self::Build | Self::Long)
    }
}

pub fn repository() -> &'static Path {
    let benches = Path::new(env!("CARGO_MANIFEST_DIR"));
    benches.parent().expect("benches is in the repository")
}

/// Rewrites the sections that have results, and the chart if its section is among them. The page has
/// no place for the long runs, which are too slow to repeat for every change.
pub fn publish(results: &[(Section, Line)]) -> Result<()> {
    let path = repository().join("docs/benchmarks.md");
    let mut page = fs::read_to_string(&path)?;
    let machine = describe_machine()?;
    for results in results.chunk_by(|(a, _), (b, _)| a == b) {
        let section = results[0].0;
        if section == Section::Long {
            continue;
        }
        let lines: Vec<&Line> = results.iter().map(|(_, line)| line).collect();
        let text = format!("{}\n\n{machine}", table::render(&lines));
        page = replace_between_markers(&page, section.name(), &text)?;
        if section == Section::Service {
            fs::write(path.with_extension("svg"), chart::render(&lines, &machine))?;
        }
    }
    fs::write(&path, page)?;
    println!("wrote {}", path.display());
    Ok(())
}

fn replace_between_markers(page: &str, name: &str, text: &str) -> Result<String> {
    let (begin, end) = (format!("<!-- begin {name} -->"), format!("<!-- end {name} -->"));
    let (before, rest) =
        page.split_once(&begin).with_context(|| format!("the page lacks {begin}"))?;
    let (_, after) = rest.split_once(&end).with_context(|| format!("the page lacks {end}"))?;
    Ok(format!("{before}{begin}\n\n{text}\n\n{end}{after}"))
}

fn describe_machine() -> Result<String> {
    let system = System::new_with_specifics(
        RefreshKind::nothing()
            .with_cpu(CpuRefreshKind::nothing())
            .with_memory(MemoryRefreshKind::nothing().with_ram()),
    );
    let info: redis::InfoDict = Server::start().query(&["INFO", "server"]);
    Ok(format!(
        "Measured on {} cores of {} with {} GiB, {}, Redis {}.",
        system.cpus().len(),
        system.cpus().first().context("no processor")?.brand().trim(),
        system.total_memory() >> 30,
        System::long_os_version().context("no operating system")?,
        info.get::<String>("redis_version").context("no Redis version")?,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_text_between_the_markers_is_replaced() {
        let page = "prose <!-- begin a -->old<!-- end a --> more";
        let page = replace_between_markers(page, "a", "new").unwrap();
        assert_eq!(page, "prose <!-- begin a -->\n\nnew\n\n<!-- end a --> more");
        assert!(replace_between_markers(&page, "b", "new").is_err());
    }
}
