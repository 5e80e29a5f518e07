//! Requests a second through the example apps.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tempfile::TempDir;
use tokio::net::TcpStream;

use super::builds::cargo;
use crate::bench::Bench;
use crate::report::{Line, Unit, repository};
use crate::support::Server;
use crate::traffic::CROWD;

/// How many shops a new example database has.
const SHOPS: u32 = 30;

pub async fn apps(bench: &Bench) -> Result<Vec<Line>> {
    let mut dead = Server::start();
    dead.kill();
    let stores = [
        ("on Redis", Some(bench.server.url())),
        ("on the memory store", None),
        ("with Redis down, so from SQLite", Some(dead.url())),
    ];
    let arguments = ["build", "--release", "-p", "axum-shop", "-p", "actix-shop"];
    let mut binaries = cargo(repository(), &arguments)?;
    binaries.sort();

    let mut lines = Vec::new();
    for binary in binaries {
        let name = binary.file_name().context("no file name")?.display();
        let mut targets = Vec::new();
        for (store, url) in &stores {
            targets.push((*store, (App::start(&binary, url.as_deref())?, Route::Shop)));
        }
        targets.push(("for a path with no handler", (App::start(&binary, None)?, Route::Unknown)));
        let time = 5 * bench.round_time();
        let rates =
            bench.medians(&targets, async |(app, route)| app.requests_a_second(*route, time).await);
        let line = |(case, rate)| {
            Line::ours(format!("{name}, 64 connections, {case}"), Unit::PerSecond, rate)
        };
        lines.extend(rates.await?.into_iter().map(line));
    }
    Ok(lines)
}

#[derive(Clone, Copy)]
enum Route {
    Shop,
    /// What the framework and the load generator can do by themselves.
    Unknown,
}

/// A running app with a database of its own. Killed on drop.
struct App {
    process: Child,
    address: String,
    _directory: TempDir,
}

impl App {
    fn start(binary: &Path, redis_url: Option<&str>) -> Result<Self> {
        let directory = TempDir::new()?;
        let mut process = Command::new(binary)
            .env("SHOP_ADDRESS", "127.0.0.1:0")
            .env("SHOP_DATABASE", directory.path().join("shops.db"))
            .env_remove("REDIS_URL")
            .envs(redis_url.map(|url| ("REDIS_URL", url)))
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let mut output = BufReader::new(process.stdout.take().context("no output")?).lines();
        let url = output.next().context("the app ended before it printed its URL")??;
        let address = url.trim_start_matches("http://").into();
        Ok(Self { process, address, _directory: directory })
    }

    async fn requests_a_second(&self, route: Route, time: Duration) -> Result<f64> {
        let streams = try_join_all((0..CROWD).map(|_| TcpStream::connect(&self.address))).await?;
        let began = Instant::now();
        let clients = streams
            .into_iter()
            .zip(0..)
            .map(|(stream, first)| tokio::spawn(client(stream, route, first, began + time)));
        let requests: u32 = try_join_all(clients).await?.into_iter().sum::<Result<_>>()?;
        Ok(f64::from(requests) / began.elapsed().as_secs_f64())
    }
}

impl Drop for App {
    fn drop(&mut self) {
        // Either call fails only if the process is already gone.
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

/// Asks for one shop after another until `deadline`, and returns how many it got.
async fn client(stream: TcpStream, route: Route, first: u32, deadline: Instant) -> Result<u32> {
    stream.set_nodelay(true)?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let (directory, expected) = match route {
        Route::Shop => ("shops", StatusCode::OK),
        Route::Unknown => ("unknown", StatusCode::NOT_FOUND),
    };
    let mut requests = 0;
    while Instant::now() < deadline {
        let path = format!("/{directory}/{}", (first + requests) % SHOPS + 1);
        let request = Request::get(path).header("host", "localhost");
        sender.ready().await?;
        let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
        ensure!(response.status() == expected, "the app answered {}", response.status());
        response.collect().await?;
        requests += 1;
    }
    Ok(requests)
}
