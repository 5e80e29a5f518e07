//! A real `redis-server` that lives as long as one test.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, iter, thread};

use redis::{FromRedisValue, IntoConnectionInfo, RedisResult};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::PATIENCE;
use crate::port::Port;
use crate::process::signal;

const SOCKET: &str = "redis.sock";
const START_ATTEMPTS: usize = 5;

/// A server on a free loopback port, with nothing saved to disk. Killed on drop.
pub struct Server {
    process: Child,
    port: Port,
    directory: TempDir,
    arguments: Vec<String>,
}

impl Server {
    /// Starts the binary named by `REDIS_SERVER`, or else `redis-server`.
    pub fn start() -> Self {
        Self::with_arguments(&[])
    }

    /// Starts a server with more arguments, in which `{port}` stands for its port.
    pub fn with_arguments(arguments: &[&str]) -> Self {
        let arguments: Vec<String> = arguments.iter().map(ToString::to_string).collect();
        let directory = TempDir::new().unwrap();
        let mut log = String::new();
        // A program that is not a test may take the port before the server binds it.
        for _ in 0..START_ATTEMPTS {
            let port = Port::reserve();
            match launch(port.number, directory.path(), &arguments) {
                Ok(process) => {
                    return Self { process, port, directory, arguments };
                }
                Err(output) => log = output,
            }
        }
        panic!("redis-server did not start:\n{log}");
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    /// The Unix socket on which the server also listens.
    pub fn socket(&self) -> PathBuf {
        self.directory.path().join(SOCKET)
    }

    /// Ends the server with `SIGKILL`. Its port stays reserved.
    pub fn kill(&mut self) {
        stop(&mut self.process);
    }

    /// Starts an empty server on the same port, killing this one if it still runs.
    pub fn restart(&mut self) {
        self.kill();
        self.process = launch(self.port(), self.directory.path(), &self.arguments)
            .unwrap_or_else(|log| panic!("redis-server did not restart:\n{log}"));
    }

    /// Stops the server with `SIGSTOP`: connections stay open and nothing is answered.
    pub fn freeze(&self) {
        signal(self.process.id(), Signal::STOP);
    }

    /// Undoes [`Self::freeze`].
    pub fn thaw(&self) {
        signal(self.process.id(), Signal::CONT);
    }

    /// Opens a blocking connection as the default user, over the Unix socket.
    pub fn connect(&self) -> RedisResult<redis::Connection> {
        let url = format!("redis+unix://{}", self.socket().display());
        let server = url.into_connection_info()?;
        let settings = server.redis_settings().clone().set_skip_set_lib_name();
        let connection =
            redis::Client::open(server.set_redis_settings(settings))?.get_connection()?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    /// Sends one command, such as `["PTTL", "shop:7"]`, and returns its reply.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        let mut connection = self.connect().unwrap();
        match redis::Cmd::new().arg(command).query(&mut connection) {
            Ok(reply) => reply,
            Err(error) => panic!("{command:?} failed: {error}"),
        }
    }

    /// Sends one command for its effect.
    #[track_caller]
    pub fn run(&self, command: &[&str]) {
        self.query::<redis::Value>(command);
    }

    /// Starts to record the commands that clients send.
    pub fn monitor(&self) -> Monitor<'_> {
        let mut connection = self.connect().unwrap();
        redis::cmd("MONITOR").exec(&mut connection).unwrap();
        Monitor { server: self, connection }
    }

    /// Sets the counts of [`Self::commands`] to zero.
    pub fn reset_commands(&self) {
        self.run(&["CONFIG", "RESETSTAT"]);
    }

    /// How often each command ran, by lower-case name. Those that scripts run count too; those
    /// that set up a connection or fetch these counts do not.
    pub fn commands(&self) -> BTreeMap<String, u64> {
        let report: String = self.query(&["INFO", "commandstats"]);
        let counts = report.lines().filter_map(|line| {
            let (name, rest) = line.strip_prefix("cmdstat_")?.split_once(":calls=")?;
            let (calls, _) = rest.split_once(',')?;
            Some((name.to_owned(), calls.parse().ok()?))
        });
        let overhead = ["config", "config|resetstat", "hello", "info"];
        counts.filter(|(name, _)| !overhead.contains(&name.as_str())).collect()
    }
}

pub struct Monitor<'a> {
    server: &'a Server,
    connection: redis::Connection,
}

impl Monitor<'_> {
    /// The commands so far that mention `text`, without those that scripts ran.
    pub fn sent_with(mut self, text: &str) -> Vec<String> {
        const END: &str = "the end of the recording";
        self.server.run(&["ECHO", END]);
        let next = || redis::from_redis_value(self.connection.recv_response().unwrap()).unwrap();
        let lines = iter::repeat_with(next).take_while(|line: &String| !line.contains(END));
        lines.filter(|line| line.contains(text) && !line.contains(" lua] ")).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Returns the server once it listens, or its log if it gave up.
///
/// The log is the signal because an answer on the port could come from some other server.
fn launch(port: u16, directory: &Path, arguments: &[String]) -> Result<Child, String> {
    let binary = env::var_os("REDIS_SERVER").unwrap_or_else(|| OsString::from("redis-server"));
    let port = port.to_string();
    let log_path = directory.join("redis.log");
    let log = File::create(&log_path).unwrap();
    let mut process = Command::new(&binary)
        .args(["--bind", "127.0.0.1", "--port", &port, "--save", ""])
        .arg("--dir")
        .arg(directory)
        .arg("--unixsocket")
        .arg(directory.join(SOCKET))
        .args(arguments.iter().map(|text| text.replace("{port}", &port)))
        .stdin(Stdio::null())
        .stderr(log.try_clone().unwrap())
        .stdout(log)
        .spawn()
        .unwrap_or_else(|error| {
            panic!(
                "cannot run {}: {error}. Install Redis (`apt install redis-server` or \
                 `brew install redis`), or set REDIS_SERVER to the path of a server binary.",
                binary.display()
            )
        });

    let deadline = Instant::now() + PATIENCE;
    loop {
        let exited = process.try_wait().unwrap().is_some();
        let log = fs::read_to_string(&log_path).unwrap();
        if exited || Instant::now() > deadline {
            stop(&mut process);
            return Err(log);
        }
        if log.to_lowercase().contains("ready to accept connections") {
            return Ok(process);
        }
        thread::sleep(Duration::from_millis(2));
    }
}

fn stop(process: &mut Child) {
    // Either call fails only if the process is already gone.
    process.kill().ok();
    process.wait().ok();
}
