//! `cachectl`: shows, evicts and switches off what `cache-runtime` keeps in Redis.

mod change;
mod connect;
mod doctor;
mod json;
mod list;
mod output;
mod show;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgGroup, Parser, Subcommand};

use self::change::Action;
use self::output::Output;

/// Shows, evicts and switches off what cache-runtime keeps in Redis.
///
/// Settings come from the variables that the service reads (CACHE_URL or REDIS_URL, CACHE_PREFIX and
/// so on), and the options replace them. Give keys without the prefix.
#[derive(Parser)]
#[command(name = "cachectl", version)]
#[expect(clippy::doc_markdown, reason = "this is the text of --help")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    connection: connect::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Say what is at a key, and whether a call would get it
    Show { key: String },
    /// List keys with their kind, size and life
    List {
        /// A template such as `shop:<id>`, or a pattern such as `shop:*`
        #[arg(default_value = "*")]
        pattern: String,
    },
    /// Evict keys or tags, in every process
    #[command(group(ArgGroup::new("targets").required(true).multiple(true)))]
    Evict {
        #[arg(group = "targets", value_name = "KEY")]
        keys: Vec<String>,
        /// Evict every entry that carries this tag
        #[arg(long = "tag", group = "targets", value_name = "TAG")]
        tags: Vec<String>,
    },
    /// Evict everything, or the entries of a template such as `shop:<id>`
    Clear { template: Option<String> },
    /// Make reads skip the cache in every process; writes still evict
    Off { template: Option<String> },
    /// Switch the cache or a template on again; it starts empty
    On { template: Option<String> },
    /// Check the server and the user, and say what to change
    Doctor,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let output = Output { is_json: arguments.json };
    let is_broken_pipe = |error: &anyhow::Error| {
        error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
    };
    match run(arguments, output).await {
        Ok(code) => code,
        // As in `cachectl list | head`.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output.error(&error);
            ExitCode::FAILURE
        }
    }
}

async fn run(Arguments { command, connection, .. }: Arguments, output: Output) -> Result<ExitCode> {
    let inspector = &connection.connect().await?;
    let switch = |action, template| change::switch(inspector, action, template);
    match command {
        Command::Show { key } => output.print(&show::show(inspector, key).await?)?,
        Command::List { pattern } => list::list(inspector, &pattern, output).await?,
        Command::Evict { keys, tags } => {
            output.print(&change::evict(inspector, keys, tags).await?)?;
        }
        Command::Clear { template } => output.print(&switch(Action::Clear, template).await?)?,
        Command::Off { template } => output.print(&switch(Action::Off, template).await?)?,
        Command::On { template } => output.print(&switch(Action::On, template).await?)?,
        Command::Doctor => {
            let report = doctor::examine(inspector).await;
            output.print(&report)?;
            if report.has_failure() {
                return Ok(ExitCode::FAILURE);
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}
