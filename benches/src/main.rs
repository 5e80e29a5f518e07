//! Runs `cache-runtime` beside its peers. `docs/benchmarks.md` gives the method and the results.

mod bench;
mod child;
mod deployment;
mod fleet;
mod link;
mod ours;
mod report;
mod resident;
mod scenarios;
mod support;
mod traffic;

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::bench::Options;
use crate::child::{Child, Job};
use crate::report::Line;
use crate::scenarios::{SCENARIOS, Scenario};
// Where the files shared with the tests look for them.
use crate::support::{Server, port, process, wait::PATIENCE, wait::soon};

/// Without arguments, runs the quick sections and rewrites their tables in
/// docs/benchmarks.md. A run of whole sections rewrites theirs. Any other run only prints.
#[derive(Parser)]
struct Arguments {
    /// Scenarios, or whole sections, to run.
    scenarios: Vec<String>,
    /// Name the sections and their scenarios.
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    options: Options,
    #[arg(long, hide = true)]
    job: Option<String>,
}

impl Arguments {
    fn selects(&self, scenario: &Scenario) -> bool {
        if self.scenarios.is_empty() {
            return scenario.section.is_quick();
        }
        self.scenarios.iter().any(|name| scenario.answers_to(name))
    }

    fn publishes(&self) -> bool {
        let is_section = |name| SCENARIOS.iter().any(|scenario| scenario.section.name() == name);
        self.options == Options::default()
            && self.scenarios.iter().all(|name| is_section(name.as_str()))
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(job) = &arguments.job {
        return serde_json::from_str::<Job>(job)?.run();
    }
    if arguments.list {
        for section in SCENARIOS.chunk_by(|a, b| a.section == b.section) {
            let names: Vec<_> = section.iter().map(|scenario| scenario.name).collect();
            println!("{}: {}", section[0].section.name(), names.join(" "));
        }
        return Ok(());
    }
    ensure!(!cfg!(debug_assertions), "timings need `cargo run --release`");
    for name in &arguments.scenarios {
        let known = SCENARIOS.iter().any(|scenario| scenario.answers_to(name));
        ensure!(known, "no scenario is called `{name}`; `--list` names them");
    }

    let mut results = Vec::new();
    let mut failed: Vec<&Scenario> = Vec::new();
    for scenario in SCENARIOS.iter().filter(|scenario| arguments.selects(scenario)) {
        match run(scenario, &arguments.options) {
            Ok(lines) => results.extend(lines.into_iter().map(|line| (scenario.section, line))),
            Err(error) => {
                eprintln!("{} failed: {error}", scenario.name);
                failed.push(scenario);
            }
        }
    }
    if arguments.publishes() {
        results.retain(|(section, _)| failed.iter().all(|scenario| scenario.section != *section));
        report::publish(&results)?;
    }
    let failed: Vec<_> = failed.iter().map(|scenario| scenario.name).collect();
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

/// Runs a scenario in a process of its own, so that it inherits no heap, task or installed cache.
fn run(scenario: &Scenario, options: &Options) -> Result<Vec<Line>> {
    let began = Instant::now();
    let job = Job::Scenario { name: scenario.name.into(), options: options.clone() };
    let lines: Vec<Line> = Child::spawn(&job)?.finish()?;
    println!("{} ({:.0} s)", scenario.name, began.elapsed().as_secs_f64());
    for line in &lines {
        println!("{line}");
    }
    Ok(lines)
}
