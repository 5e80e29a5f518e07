//! Two servers behind twemproxy, which has no `HELLO`, `CLIENT`, `SCAN` or pub/sub.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command, Stdio};

use redis::{FromRedisValue, IntoConnectionInfo};
use tempfile::TempDir;

use super::settle;
use crate::Server;
use crate::port::Port;

/// Killed on drop.
pub struct Twemproxy {
    pub servers: [Server; 2],
    process: Child,
    port: Port,
    _stats_port: Port,
    _directory: TempDir,
}

impl Twemproxy {
    pub fn start() -> Self {
        let servers = [Server::start(), Server::start()];
        let (port, stats_port) = (Port::reserve(), Port::reserve());
        let directory = TempDir::new().unwrap();
        let file = directory.path().join("nutcracker.yml");
        let (listen, [first, second]) = (port.number, servers.each_ref().map(Server::port));
        let settings = format!(
            "cache:\n  listen: 127.0.0.1:{listen}\n  redis: true\n  hash_tag: \"{{}}\"\n  \
             servers:\n    - 127.0.0.1:{first}:1\n    - 127.0.0.1:{second}:1\n"
        );
        fs::write(&file, settings).unwrap();
        let process = Command::new("nutcracker")
            .args(["--stats-addr", "127.0.0.1", "--stats-port", &stats_port.number.to_string()])
            .arg("--conf-file")
            .arg(file)
            .stdin(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("cannot run twemproxy; install `nutcracker`");
        let proxy = Self { servers, process, port, _stats_port: stats_port, _directory: directory };
        settle(|| TcpStream::connect((Ipv4Addr::LOCALHOST, listen)).is_ok());
        proxy
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port.number)
    }

    /// Sends a command to whichever server has its key.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        let proxy = self.url().into_connection_info().unwrap();
        let settings = proxy.redis_settings().clone().set_skip_set_lib_name();
        let client = redis::Client::open(proxy.set_redis_settings(settings)).unwrap();
        redis::Cmd::new().arg(command).query(&mut client.get_connection().unwrap()).unwrap()
    }
}

impl Drop for Twemproxy {
    fn drop(&mut self) {
        // Either call fails only if the process is already gone.
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
