//! Starts two instances, and shows a row that `psql` changes appearing in both.

use std::io::{BufRead, BufReader, IsTerminal, stdin};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use cache_tests::postgres::{Postgres, program};
use cache_tests::{PATIENCE, Server};
use ureq::Agent;

const UPDATE: &str = "UPDATE example_shop.shops SET stock = stock - 1 WHERE id = 1";
const BAKERY: &str = r#"{"name":"Bakery","city":"Bergen","stock":5}"#;

pub fn run() -> Result<()> {
    let (mut postgres, mut redis) = (None, None);
    let database_url = env::var("DATABASE_URL")
        .unwrap_or_else(|_| postgres.insert(Postgres::start()).url("postgres", "postgres"));
    let redis_url = env::var("REDIS_URL").unwrap_or_else(|_| redis.insert(Server::start()).url());
    let start = || Instance::start(&database_url, &redis_url);
    let instances = [start()?, start()?];

    println!("Two instances cache shop 1 for an hour:");
    let mut before = String::new();
    for instance in &instances {
        before = instance.get("/shops/1")?;
        println!("  {}  {before}", instance.url);
    }

    println!("\npsql -c '{UPDATE}'");
    let psql = Command::new(program("psql")).args(["-Xqc", UPDATE, &database_url]).status();
    ensure!(psql.context("cannot run psql")?.success(), "psql failed");
    let committed = Instant::now();
    for instance in &instances {
        while instance.get("/shops/1")? == before {
            ensure!(committed.elapsed() < PATIENCE, "{} still has the old row", instance.url);
            thread::sleep(Duration::from_millis(1));
        }
        let (shop, elapsed) = (instance.get("/shops/1")?, committed.elapsed());
        println!("  {}  {shop}  after {elapsed:.0?}", instance.url);
    }

    println!("\nA write through one instance is in the other's very next read:");
    let [first, second] = &instances;
    let bergen = "/cities/Bergen/shops";
    first.agent.delete(format!("{}{bergen}", first.url)).call()?;
    println!("  GET  {}{bergen}  {}", second.url, second.get(bergen)?);
    first
        .agent
        .post(format!("{}/shops", first.url))
        .content_type("application/json")
        .send(BAKERY)?;
    println!("  POST {}/shops  {BAKERY}", first.url);
    println!("  GET  {}{bergen}  {}", second.url, second.get(bergen)?);

    if stdin().is_terminal() {
        // A URL from the environment may hold a password.
        let url = if postgres.is_some() { &database_url } else { "$DATABASE_URL" };
        println!("\nTry your own changes with: psql \"{url}\"\nPress Enter to stop.");
        stdin().read_line(&mut String::new())?;
    }
    Ok(())
}

/// This program in another process, killed on drop.
struct Instance {
    process: Child,
    url: String,
    agent: Agent,
}

impl Instance {
    fn start(database_url: &str, redis_url: &str) -> Result<Self> {
        let mut process = Command::new(env::current_exe()?)
            .arg("serve")
            .envs([("DATABASE_URL", database_url), ("REDIS_URL", redis_url)])
            .env("SHOP_ADDRESS", "127.0.0.1:0")
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(process.stdout.take().context("no output")?);
        let url = output.lines().next().context("an instance did not start")??;
        Ok(Self { process, url, agent: Agent::config_builder().proxy(None).build().into() })
    }

    fn get(&self, path: &str) -> Result<String> {
        Ok(self.agent.get(format!("{}{path}", self.url)).call()?.body_mut().read_to_string()?)
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
