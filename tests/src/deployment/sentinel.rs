//! Sentinels, and replicas for them to promote.

use std::collections::HashMap;
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use redis::{FromRedisValue, RedisResult};
use rustix::process::Signal;
use tempfile::TempDir;

use super::{reports, settle};
use crate::port::Port;
use crate::process::signal;
use crate::{PATIENCE, Server};

/// The name under which the primary is monitored.
pub const SERVICE: &str = "shops";

/// Starts a replica, and waits until it has caught up.
pub fn replica_of(primary: &Server) -> Server {
    primary.run(&["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
    let replica = Server::with_arguments(&["--replica-announce-ip", "127.0.0.1"]);
    replica.run(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
    settle(|| reports(&replica, &["INFO", "replication"], "master_link_status:up"));
    replica
}

/// One Sentinel. It starts no failover until a test asks it to. Killed on drop.
pub struct Sentinel {
    process: Child,
    port: Port,
    directory: TempDir,
}

impl Sentinel {
    pub fn watching(primary: &Server) -> Self {
        Self::with_arguments(primary, &[])
    }

    /// Starts a Sentinel with more arguments, in which `{port}` stands for its port.
    pub fn with_arguments(primary: &Server, arguments: &[&str]) -> Self {
        let (port, directory) = (Port::reserve(), TempDir::new().unwrap());
        let settings = format!(
            "bind 127.0.0.1
            port {}
            unixsocket sentinel.sock
            sentinel announce-ip 127.0.0.1
            sentinel monitor {SERVICE} 127.0.0.1 {} 1
            sentinel down-after-milliseconds {SERVICE} 600000",
            port.number,
            primary.port()
        );
        let file = directory.path().join("sentinel.conf");
        fs::write(&file, settings).unwrap();
        let number = port.number.to_string();
        let process = Command::new(env::var_os("REDIS_SERVER").unwrap_or("redis-server".into()))
            .arg(file)
            .args(arguments.iter().map(|text| text.replace("{port}", &number)))
            .arg("--sentinel")
            .current_dir(&directory)
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let sentinel = Self { process, port, directory };
        settle(|| sentinel.connect().is_ok());
        // A stall must not make it distrust its clock, which would suspend it for half a minute.
        sentinel.tune("TILT-TRIGGER", 600_000);
        sentinel
    }

    /// Starts three that know each other and the one replica of `primary`.
    pub fn trio(primary: &Server) -> [Self; 3] {
        let trio = [(); 3].map(|()| Self::watching(primary));
        for sentinel in &trio {
            sentinel.tune("PUBLISH-PERIOD", 200);
            // So that it soon knows of a replica that has come back.
            sentinel.tune("INFO-PERIOD", 500);
        }
        for sentinel in &trio {
            sentinel.await_members("SENTINELS", 2);
            sentinel.await_members("REPLICAS", 1);
        }
        trio
    }

    /// Redis 6.2 has no such settings, and its tests make do with the defaults.
    fn tune(&self, setting: &str, millis: u32) {
        let command = redis::cmd("SENTINEL").arg("DEBUG").arg(setting).arg(millis).take();
        if let Err(error) = command.exec(&mut self.connect().unwrap()) {
            assert!(error.to_string().contains("Unknown subcommand"), "{error}");
        }
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    /// The port of the server that this Sentinel takes for the primary.
    pub fn primary_port(&self) -> u16 {
        let question = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE];
        self.query::<(String, u16)>(&question).1
    }

    /// Promotes the replica although the primary is well, and returns once this Sentinel names it.
    pub fn force_failover(&self) {
        let old = self.primary_port();
        let mut order = redis::cmd("SENTINEL");
        order.arg("FAILOVER").arg(SERVICE);
        // It refuses until it has had a recent report from the replica.
        settle(|| order.exec(&mut self.connect().unwrap()).is_ok());
        settle(|| self.primary_port() != old);
    }

    /// Makes this Sentinel replace a primary that has been silent for a second.
    pub fn lose_patience(&self) {
        let setting = "down-after-milliseconds";
        self.query::<()>(&["SENTINEL", "SET", SERVICE, setting, "1000"]);
    }

    /// Stops the Sentinel with `SIGSTOP`.
    pub fn freeze(&self) {
        signal(self.process.id(), Signal::STOP);
    }

    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        let mut connection = self.connect().unwrap();
        let reply = redis::Cmd::new().arg(command).query(&mut connection);
        reply.unwrap()
    }

    fn await_members(&self, kind: &str, count: usize) {
        settle(|| {
            let members: Vec<HashMap<String, String>> = self.query(&["SENTINEL", kind, SERVICE]);
            let is_linked = |member: &&HashMap<_, String>| !member["flags"].contains(',');
            members.iter().filter(is_linked).count() == count
        });
    }

    fn connect(&self) -> RedisResult<redis::Connection> {
        let socket = self.directory.path().join("sentinel.sock");
        let client = redis::Client::open(format!("redis+unix://{}", socket.display()))?;
        let connection = client.get_connection()?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }
}

impl Drop for Sentinel {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
