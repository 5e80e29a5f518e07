//! Work done by another copy of this program, which speaks JSON lines on its standard streams.

use std::io::{self, BufRead, BufReader, Lines, Write};
use std::process::{self, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use peers::{Id, Name, Setup};
use rustix::process::Signal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::bench::{Bench, Options};
use crate::fleet;
use crate::scenarios::{SCENARIOS, memory, stampede};

const WORKERS: usize = 2;

#[derive(Serialize, Deserialize)]
pub enum Job {
    Scenario { name: String, options: Options },
    Stampede { name: Name, url: String },
    Footprint { name: Name, setup: Setup, entries: Id },
    Member { name: Name, setup: Setup },
}

impl Job {
    pub fn run(self) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(WORKERS)
            .enable_all()
            .build()?;
        runtime.block_on(async {
            match self {
                Self::Scenario { name, options } => {
                    let scenario = SCENARIOS.iter().find(|scenario| scenario.name == name);
                    let run = scenario.context("no such scenario")?.run;
                    reply(&run(&Bench::start(options)).await?)
                }
                Self::Stampede { name, url } => stampede::take_part(name, url).await,
                Self::Footprint { name, setup, entries } => {
                    reply(&memory::footprint(name, &setup, entries).await?)
                }
                Self::Member { name, setup } => fleet::serve(name, &setup).await,
            }
        })
    }
}

/// Answers the parent process.
pub fn reply(message: &impl Serialize) -> Result<()> {
    write_line(io::stdout(), message)
}

/// Blocks until the parent's next message; `None` once it has hung up.
pub fn request<T: DeserializeOwned>() -> Result<Option<T>> {
    read_line(&mut io::stdin().lines())
}

/// Dropping it hangs up and waits for the process to end.
pub struct Child {
    process: process::Child,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Child {
    pub fn spawn(job: &Job) -> Result<Self> {
        let mut process = Command::new(std::env::current_exe()?)
            .args(["--job", &serde_json::to_string(job)?])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = process.stdout.take().context("no output")?;
        let replies = BufReader::new(output).lines();
        Ok(Self { process, replies })
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        write_line(self.process.stdin.as_mut().context("no input")?, message)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        read_line(&mut self.replies)?.context("its process ended without a result")
    }

    pub fn signal(&self, signal: Signal) {
        crate::process::signal(self.process.id(), signal);
    }

    /// Returns the only reply of a process that must then end well.
    pub fn finish<T: DeserializeOwned>(mut self) -> Result<T> {
        let result = self.receive()?;
        let status = self.process.wait()?;
        ensure!(status.success(), "its process ended with {status}");
        Ok(result)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.process.wait().ok();
    }
}

fn write_line(mut to: impl Write, message: &impl Serialize) -> Result<()> {
    Ok(writeln!(to, "{}", serde_json::to_string(message)?)?)
}

fn read_line<T: DeserializeOwned>(lines: &mut Lines<impl BufRead>) -> Result<Option<T>> {
    lines.next().map(|line| Ok(serde_json::from_str(&line?)?)).transpose()
}
