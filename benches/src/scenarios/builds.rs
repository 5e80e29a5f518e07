//! Scenarios that compare two builds.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::bench::Bench;
use crate::report::{Line, Unit, repository};

const FUNCTIONS: usize = 200;
const ROW_TYPES: usize = 20;

/// Runs Cargo in `directory`, and returns the executables that it built.
pub fn cargo(directory: &Path, arguments: &[&str]) -> Result<Vec<PathBuf>> {
    let output = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
        .args(arguments)
        .args(["--quiet", "--message-format", "json-render-diagnostics"])
        .env("CARGO_INCREMENTAL", "0")
        .current_dir(directory)
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "`cargo {}` failed", arguments.join(" "));
    let mut executables = Vec::new();
    for message in
        serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>()
    {
        executables.extend(message?["executable"].as_str().map(PathBuf::from));
    }
    Ok(executables)
}

pub async fn metrics(bench: &Bench) -> Result<Vec<Line>> {
    /// Where the allocator and the code land moves a hit by a few percent, so each round is many runs.
    const RUNS: u32 = 5;
    let copies = TempDir::new()?;
    let build = |name: &str, features: &str| {
        let arguments = ["build", "--release", "--bin", "hit-probe", "--features", features];
        let built = cargo(&repository().join("benches"), &arguments)?;
        let copy = copies.path().join(name);
        fs::copy(built.first().context("no probe was built")?, &copy)?;
        anyhow::Ok(copy)
    };
    let (with, without) = (build("with", "metrics")?, build("without", "")?);
    let probes = [
        ("without the `metrics` feature", (&without, None)),
        ("with the feature and no recorder", (&with, None)),
        ("with a Prometheus recorder", (&with, Some("--record"))),
    ];
    let times = bench.medians(&probes, async |(probe, flag)| {
        let mut total = 0.0;
        for _ in 0..RUNS {
            let output = Command::new(probe)
                .arg(bench.server.url())
                .args(flag)
                .stderr(Stdio::inherit())
                .output()?;
            total += str::from_utf8(&output.stdout)?.trim().parse::<f64>()?;
        }
        Ok(total / f64::from(RUNS))
    });
    let times = times.await?;
    let line =
        |&(build, time)| Line::ours(format!("hit on one hot key {build}"), Unit::Seconds, time);
    let ratio = Line::ours(
        "the feature with no recorder ÷ without it",
        Unit::Ratio,
        times[1].1 / times[0].1,
    );
    Ok(times.iter().map(line).chain([ratio]).collect())
}

pub async fn compile_time(_: &Bench) -> Result<Vec<Line>> {
    // Kept between runs, so that the dependencies are built once.
    let package = repository().join("benches/target/compile-time");
    fs::create_dir_all(package.join("src"))?;
    fs::write(package.join("Cargo.toml"), MANIFEST)?;
    fs::copy(repository().join("benches/Cargo.lock"), package.join("Cargo.lock"))?;

    let mut lines = Vec::new();
    for command in [&["check"][..], &["build"], &["build", "--release"]] {
        let compile = |annotated| {
            fs::write(package.join("src/main.rs"), program(annotated)?)?;
            let began = Instant::now();
            cargo(&package, command)?;
            anyhow::Ok(began.elapsed().as_secs_f64())
        };
        compile(false)?;
        let (plain, annotated) = (compile(false)?, compile(true)?);
        let line = |work, time| {
            Line::ours(format!("`cargo {}`: {work}", command.join(" ")), Unit::Seconds, time)
        };
        lines.push(line("200 plain functions", plain));
        lines.push(line("added by `#[cached]` on all of them", annotated - plain));
    }
    Ok(lines)
}

const MANIFEST: &str = r#"[workspace]

[package]
name = "compile-time"
edition = "2024"

[dependencies]
cache-runtime = { path = "../../../cache-runtime" }
serde = { version = "1", features = ["derive"] }
tokio = { version = "1", features = ["rt"] }
"#;

/// A program that calls each of its functions, so that none is dropped before code is generated.
fn program(annotated: bool) -> Result<String> {
    let mut source = String::new();
    for row in 0..ROW_TYPES {
        writeln!(
            source,
            "#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
             struct Row{row} {{ id: u64, name: String, tags: Vec<String>, rating: Option<f64> }}"
        )?;
    }
    let mut calls = String::new();
    for function in 0..FUNCTIONS {
        if annotated {
            writeln!(
                source,
                r#"#[cache_runtime::cached(key = "f{function}:<id>", ttl = 30, skip(db))]"#
            )?;
        }
        let row = function % ROW_TYPES;
        writeln!(
            source,
            r#"async fn f{function}(db: &std::path::Path, id: u64) -> std::io::Result<Option<Row{row}>> {{
                   tokio::task::yield_now().await;
                   let name = std::fs::read_to_string(db.join("{function}"))?;
                   Ok(Some(Row{row} {{ id, name, tags: Vec::new(), rating: None }}))
               }}"#
        )?;
        writeln!(calls, r#"println!("{{:?}}", runtime.block_on(f{function}(".".as_ref(), 1)));"#)?;
    }
    writeln!(
        source,
        "fn main() {{
             let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
             {calls}
         }}"
    )?;
    Ok(source)
}
