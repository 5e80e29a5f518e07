//! A process with a cache of its own, which starts calls when told to and holds them in their body.

use std::sync::Arc;
use std::time::Duration;

use cache_runtime::{Cache, cached};
use cache_tests::filtered::rebuild_through;
use cache_tests::shops::{LONG, first_is_short, put_shop, save_shop, shop, shops};
use cache_tests::{Child, Db, Found, Gate, Parent, Server, Shop, Task, connected, patient, start};
use futures_util::future::{join, join_all};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Barrier;

#[cached(
    key = "shop:<id>",
    shared,
    strategy = "logical",
    ttl = |shop| first_is_short(shop.as_ref()),
    stale = LONG,
    wait = LONG
)]
pub async fn logical_shop(db: &Db, id: u64) -> Found {
    db.load(id).await
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Call {
    Read(u64),
    ReadLogical(u64),
    ReadMany(Vec<u64>),
    Save(u64),
    Put(u64),
    Rebuild,
}

#[derive(Serialize, Deserialize)]
struct Job {
    url: String,
    lock_ttl: Duration,
    call: Call,
    tasks: usize,
}

#[derive(Serialize, Deserialize)]
enum Order {
    Begin,
    AwaitBody,
    Finish,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    /// The rows that each task got.
    pub results: Vec<Vec<Shop>>,
    /// The ids that this process loaded.
    pub loaded: Vec<u64>,
}

/// The test's end of a worker. The worker's database is a private one with every row at version 1.
pub struct Worker(pub Child);

impl Worker {
    /// In a worker, does its job and never returns. A test that spawns workers calls this first.
    pub async fn serve_if_child() {
        if let Some(parent) = Parent::of_this_process() {
            serve(parent).await;
        }
    }

    /// Returns once the worker is connected and ready to make `call` from `tasks` tasks.
    pub async fn spawn(server: &Server, lock_ttl: Duration, call: Call, tasks: usize) -> Self {
        let mut worker = Self(Child::spawn());
        let url = server.url();
        let job = Job { url, lock_ttl, call, tasks };
        worker.ask::<()>(&job).await;
        worker
    }

    /// Returns once the worker has made `call` and is held in its body.
    pub async fn held_in(server: &Server, lock_ttl: Duration, call: Call) -> Self {
        let mut worker = Self::spawn(server, lock_ttl, call, 1).await;
        worker.begin().await;
        worker.ask::<()>(&Order::AwaitBody).await;
        worker
    }

    /// Returns once every task is running.
    pub async fn begin(&mut self) {
        self.ask::<()>(&Order::Begin).await;
    }

    /// Releases the held body and waits for every task.
    pub async fn finish(&mut self) -> Outcome {
        self.ask(&Order::Finish).await
    }

    async fn ask<T: DeserializeOwned>(&mut self, message: &impl Serialize) -> T {
        self.0.send(message).await;
        self.0.receive().await
    }
}

async fn serve(parent: Parent) -> ! {
    let job: Job = parent.receive().await;
    let cache = connected(patient().lock_ttl(job.lock_ttl).redis(&job.url).unwrap()).await;
    let db = Db::leaked();
    let mut body = Some(job.call.gate(db).hold_next());
    let mut tasks = Vec::new();
    parent.send(&());
    loop {
        match parent.receive().await {
            Order::Begin => {
                tasks = begin(&job, &cache, db).await;
                parent.send(&());
            }
            Order::AwaitBody => {
                body.as_ref().unwrap().reached().await;
                parent.send(&());
            }
            Order::Finish => {
                drop(body.take());
                let results = join_all(tasks.drain(..)).await;
                let loaded = db.queries().concat();
                parent.send(&Outcome { results, loaded });
            }
        }
    }
}

async fn begin(job: &Job, cache: &Cache, db: &'static Db) -> Vec<Task<Vec<Shop>>> {
    let running = Arc::new(Barrier::new(job.tasks + 1));
    let task = |_| {
        let (call, running) = (job.call.clone(), running.clone());
        start(cache, async move { join(call.make(db), running.wait()).await.0 })
    };
    let tasks = (0..job.tasks).map(task).collect();
    running.wait().await;
    tasks
}

impl Call {
    fn gate<'a>(&self, db: &'a Db) -> &'a Gate {
        match self {
            Self::Read(_) | Self::ReadLogical(_) | Self::ReadMany(_) | Self::Rebuild => &db.loads,
            Self::Save(_) | Self::Put(_) => &db.after_commit,
        }
    }

    async fn make(self, db: &Db) -> Vec<Shop> {
        match self {
            Self::Read(id) => Vec::from_iter(shop(db, id).await.unwrap()),
            Self::ReadLogical(id) => Vec::from_iter(logical_shop(db, id).await.unwrap()),
            Self::ReadMany(ids) => shops(db, &ids).await.unwrap().into_values().collect(),
            Self::Save(id) => vec![save_shop(db, id).await.unwrap()],
            Self::Put(id) => vec![put_shop(db, id).await.unwrap()],
            Self::Rebuild => {
                rebuild_through(db.loads.clone()).await.unwrap();
                Vec::new()
            }
        }
    }
}
