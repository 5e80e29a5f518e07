//! A running app and a client for it.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use cache_tests::PATIENCE;
use serde_json::Value;
use ureq::Agent;
use ureq::http::Request;

/// Killed on drop.
pub struct App {
    process: Child,
    url: String,
    agent: Agent,
}

impl App {
    pub fn start(binary: &str, database: &Path, redis_url: Option<String>) -> Self {
        Self::with(binary, database, redis_url.map(|url| ("REDIS_URL", url)))
    }

    pub fn uncached(binary: &str, database: &Path) -> Self {
        Self::with(binary, database, Some(("SHOP_CACHE", "off".into())))
    }

    fn with(binary: &str, database: &Path, variable: Option<(&str, String)>) -> Self {
        let mut process = Command::new(binary)
            .env("SHOP_ADDRESS", "127.0.0.1:0")
            .env("SHOP_DATABASE", database)
            .env_remove("REDIS_URL")
            .env_remove("SHOP_CACHE")
            .envs(variable)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // The test harness shows these only if the test fails.
        let logs = BufReader::new(process.stderr.take().unwrap()).lines();
        std::thread::spawn(|| logs.for_each(|line| eprintln!("{}", line.unwrap())));
        let mut output = BufReader::new(process.stdout.take().unwrap()).lines();
        let url = output.next().expect("the app prints its URL").unwrap();
        let agent = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .timeout_global(Some(PATIENCE))
            // A new connection for each request reaches every worker in turn.
            .max_idle_connections(0)
            .build()
            .into();
        Self { process, url, agent }
    }

    /// Returns the status and the body.
    pub fn send(&self, method: &str, path: &str, body: Option<Value>) -> (u16, String) {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header("content-type", "application/json");
        let response = match body {
            Some(body) => self.agent.run(request.body(body.to_string()).unwrap()),
            None => self.agent.run(request.body(()).unwrap()),
        };
        let (head, mut body) = response.unwrap().into_parts();
        (head.status.as_u16(), body.read_to_string().unwrap())
    }

    pub fn status(&self, path: &str) -> u16 {
        self.send("GET", path, None).0
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, body) = self.send("GET", path, None);
        assert_eq!(status, 200, "{path}: {body}");
        serde_json::from_str(&body).unwrap()
    }

    /// The ids in a list of shops.
    #[track_caller]
    pub fn ids(&self, path: &str) -> Vec<i64> {
        let shops = self.get(path);
        let shops = shops.as_array().unwrap().iter();
        shops.map(|shop| shop["id"].as_i64().unwrap()).collect()
    }

    /// How many keys of `template` the app loads during `requests`.
    pub fn loads(&self, template: &str, requests: impl FnOnce()) -> u64 {
        let before = self.counter("loads", template);
        requests();
        self.counter("loads", template) - before
    }

    /// A counter of `/metrics`, which is absent until its template is used.
    pub fn counter(&self, name: &str, template: &str) -> u64 {
        let series = format!("cache_{name}_total{{template=\"{template}\"}} ");
        let (_, metrics) = self.send("GET", "/metrics", None);
        let count = metrics.lines().find_map(|line| line.strip_prefix(&series));
        count.map_or(0, |count| count.parse().unwrap())
    }
}

impl Drop for App {
    fn drop(&mut self) {
        // Either call fails only if the process is already gone.
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
