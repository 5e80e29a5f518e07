//! Other OS processes: copies of the running test, driven over their standard streams.
//!
//! A copy runs the same test function from the top, so that function starts by asking
//! [`Parent::of_this_process`] which side it is on.

use std::process::{self, Stdio};
use std::{env, io, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdin, ChildStdout, Command};

use crate::soon;

const CHILD_VARIABLE: &str = "CACHE_TEST_CHILD";
/// Sets messages apart from what the test harness prints.
const MARKER: &str = "@message ";

/// A copy of the running test in another process. Killed on drop.
pub struct Child {
    process: tokio::process::Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl Child {
    /// Starts the copy. Call this on the test's own thread, not in a spawned task.
    pub fn spawn() -> Self {
        let mut process = Command::from(this_test())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self {
            input: process.stdin.take().unwrap(),
            output: BufReader::new(process.stdout.take().unwrap()).lines(),
            process,
        }
    }

    pub async fn send(&mut self, message: &impl Serialize) {
        let line = serde_json::to_string(message).unwrap() + "\n";
        self.input.write_all(line.as_bytes()).await.unwrap();
    }

    /// Waits for the child's next message, and fails the test if it hangs.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> T {
        soon(self.receive_whenever()).await
    }

    /// Waits for the child's next message without a time limit.
    pub async fn receive_whenever<T: DeserializeOwned>(&mut self) -> T {
        while let Some(line) = self.output.next_line().await.unwrap() {
            if let Some((_, message)) = line.split_once(MARKER) {
                return serde_json::from_str(message).unwrap();
            }
        }
        panic!("the child process ended: {:?}", self.process.wait().await);
    }

    /// Ends the child with `SIGKILL`, so that none of its destructors run.
    pub async fn kill(mut self) {
        self.process.kill().await.unwrap();
    }

    /// Stops the child with `SIGSTOP`.
    pub fn freeze(&self) {
        signal(self.id(), Signal::STOP);
    }

    /// Undoes [`Self::freeze`].
    pub fn thaw(&self) {
        signal(self.id(), Signal::CONT);
    }

    pub fn id(&self) -> u32 {
        self.process.id().expect("the child is running")
    }
}

/// A child's end of the link to the test that spawned it.
#[derive(Clone, Copy)]
pub struct Parent(());

impl Parent {
    /// `None` in the process that the test runner started.
    pub fn of_this_process() -> Option<Self> {
        env::var_os(CHILD_VARIABLE).map(|_| Self(()))
    }

    pub fn send(self, message: &impl Serialize) {
        let message = serde_json::to_string(message).unwrap();
        println!("{MARKER}{message}");
    }

    /// Waits for the parent's next message. Ends the process if the parent is gone.
    pub async fn receive<T: DeserializeOwned>(self) -> T {
        match tokio::task::spawn_blocking(|| io::stdin().lines().next()).await {
            Ok(Some(Ok(line))) => serde_json::from_str(&line).unwrap(),
            _ => process::exit(0),
        }
    }
}

/// Runs `test` in a process where no other test runs, for what is global: the installed cache,
/// warnings given once, counts of threads.
pub fn in_own_process(test: impl FnOnce()) {
    if let Some(parent) = Parent::of_this_process() {
        test();
        return parent.send(&"passed");
    }
    let output = this_test().output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && printed.contains(MARKER),
        "{printed}{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

fn this_test() -> process::Command {
    assert!(
        Parent::of_this_process().is_none(),
        "a child must not spawn children: check `Parent::of_this_process` first"
    );
    let thread = thread::current();
    let name = thread.name().expect("a test's thread bears its name");
    let mut command = process::Command::new(env::current_exe().unwrap());
    command.args([name, "--exact", "--nocapture"]).env(CHILD_VARIABLE, "1");
    command
}

pub(crate) fn signal(process: u32, signal: Signal) {
    let process = Pid::from_raw(process.cast_signed()).expect("a process id is positive");
    kill_process(process, signal).unwrap();
}
