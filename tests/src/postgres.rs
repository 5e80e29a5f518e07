//! A real PostgreSQL, a streaming replica of it and PgBouncer, on loopback.

use std::fs::{self, File};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use crate::PATIENCE;
use crate::port::Port;
use crate::process::signal;

/// Both servers refuse to run as root, so root runs them as `nobody`.
const NOBODY: u32 = 65534;

/// A server that trusts every role. Its superuser is `postgres`. Stopped on drop.
pub struct Postgres {
    daemon: Daemon,
}

/// A pooler in transaction mode, which spreads its clients over two connections. Stopped on drop.
pub struct PgBouncer {
    daemon: Daemon,
}

struct Daemon {
    process: Option<Child>,
    port: Port,
    directory: TempDir,
}

/// One of PostgreSQL's programs: in `POSTGRES_BIN`, in Debian's newest version, or on the `PATH`.
pub fn program(name: &str) -> PathBuf {
    let debian = || {
        let versions = fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
        let folders = versions.map(|version| version.path().join("bin"));
        folders.filter(|folder| folder.join("postgres").exists()).max()
    };
    env::var_os("POSTGRES_BIN").map(PathBuf::from).or_else(debian).unwrap_or_default().join(name)
}

impl Postgres {
    /// Commits do not wait for the disk, which loses nothing unless the machine crashes.
    pub fn start() -> Self {
        Self::with_settings("fsync = off")
    }

    /// Starts a server with these lines in its configuration.
    pub fn with_settings(settings: &str) -> Self {
        let daemon = Daemon::new();
        let mut initdb = daemon.command(&program("initdb"));
        finish(initdb.args([
            "--no-sync",
            "--no-locale",
            "-EUTF8",
            "-Atrust",
            "-Upostgres",
            "data",
        ]));
        Self::configure(daemon, settings)
    }

    /// A streaming replica that applies each commit `delay` after it was made.
    #[must_use]
    pub fn replica(&self, delay: Duration) -> Self {
        let daemon = Daemon::new();
        let mut backup = daemon.command(&program("pg_basebackup"));
        backup.args(["--no-sync", "--write-recovery-conf", "--checkpoint=fast", "-Ddata", "-d"]);
        finish(backup.arg(self.url("postgres", "postgres")));
        Self::configure(daemon, &format!("recovery_min_apply_delay = {}", delay.as_millis()))
    }

    fn configure(daemon: Daemon, settings: &str) -> Self {
        let path = daemon.directory.path().join("data/postgresql.conf");
        let (defaults, port) = (fs::read_to_string(&path).unwrap(), daemon.port.number);
        let own =
            format!("listen_addresses = '127.0.0.1'\nport = {port}\nunix_socket_directories = ''");
        fs::write(path, [defaults.as_str(), &own, settings, ""].join("\n")).unwrap();
        let mut server = Self { daemon };
        server.restart();
        server
    }

    pub fn port(&self) -> u16 {
        self.daemon.port.number
    }

    pub fn url(&self, role: &str, database: &str) -> String {
        self.daemon.url(role, database)
    }

    /// Ends the server without a checkpoint, so that its next start recovers as from a crash.
    pub fn crash(&mut self) {
        self.daemon.stop();
    }

    /// Starts the server on the same port and data, crashing it if it still runs.
    pub fn restart(&mut self) {
        self.daemon.launch(&program("postgres"), "-Ddata", "is ready to accept");
    }
}

impl PgBouncer {
    pub fn to(server: &Postgres) -> Self {
        let mut daemon = Daemon::new();
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
             auth_type = any\npool_mode = transaction\n\
             default_pool_size = 2\nserver_round_robin = 1\n",
            server.port(),
            daemon.port.number,
        );
        let path = daemon.directory.path().join("pgbouncer.ini");
        fs::write(&path, settings).unwrap();
        give_away(&path);
        // Debian's is not on an ordinary user's `PATH`.
        let debian = Some(Path::new("/usr/sbin/pgbouncer")).filter(|path| path.exists());
        daemon.launch(debian.unwrap_or(Path::new("pgbouncer")), "pgbouncer.ini", "process up");
        Self { daemon }
    }

    pub fn url(&self, database: &str) -> String {
        self.daemon.url("postgres", database)
    }
}

impl Daemon {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        give_away(directory.path());
        Self { process: None, port: Port::reserve(), directory }
    }

    fn url(&self, role: &str, database: &str) -> String {
        format!("postgres://{role}@127.0.0.1:{}/{database}?sslmode=disable", self.port.number)
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.directory.path()).env("LC_ALL", "C").stdin(Stdio::null());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY).env("HOME", self.directory.path());
        }
        command
    }

    /// Returns once the log holds `ready`.
    fn launch(&mut self, program: &Path, argument: &str, ready: &str) {
        self.stop();
        let path = self.directory.path().join("server.log");
        let (log, mut command) = (File::create(&path).unwrap(), self.command(program));
        let process = command.arg(argument).stdout(log.try_clone().unwrap()).stderr(log).spawn();
        let process = self.process.insert(process.unwrap_or_else(|it| missing(&command, &it)));
        let deadline = Instant::now() + PATIENCE;
        loop {
            let log = fs::read_to_string(&path).unwrap();
            if log.contains(ready) {
                return;
            }
            let is_starting = process.try_wait().unwrap().is_none() && Instant::now() < deadline;
            assert!(is_starting, "{} did not start:\n{log}", program.display());
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// With `SIGQUIT`, since `SIGKILL` would leave PostgreSQL's children and shared memory behind.
    fn stop(&mut self) {
        if let Some(mut process) = self.process.take()
            && process.try_wait().unwrap().is_none()
        {
            signal(process.id(), Signal::QUIT);
            process.wait().unwrap();
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.stop();
    }
}

fn give_away(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

fn finish(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| missing(command, &error));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

fn missing(command: &Command, error: &std::io::Error) -> ! {
    panic!(
        "cannot run {}: {error}. Install PostgreSQL and PgBouncer (`apt install postgresql \
         pgbouncer`), or set POSTGRES_BIN to the folder of PostgreSQL's programs.",
        command.get_program().display()
    )
}
