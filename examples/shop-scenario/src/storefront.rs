//! The page that joins shops, owners and a viewer's flags, from two cached apps and an uncached one.

use std::sync::mpsc::{TryRecvError, channel};

use cache_tests::Server;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::app::App;

const PARTS: [&str; 5] = [
    "city:<city>:cards:<page>",
    "city:<city>:page:<page>",
    "shop:<id>",
    "shop:<id>:owner",
    "viewer:<viewer>:follows",
];
const CITIES: [&str; 2] = ["Oslo", "Lima"];
const WRITES: usize = 60;

/// Runs three copies of `binary` on one database. Two share a Redis, and one caches nothing.
pub fn storefront(binary: &str) {
    let (redis, directory) = (Server::start(), tempfile::tempdir().unwrap());
    let database = directory.path().join("shops.db");
    let apps = [(); 2].map(|()| App::start(binary, &database, Some(redis.url())));
    let uncached = App::uncached(binary, &database);
    a_write_reloads_only_what_shows_it(&apps, &uncached);
    every_page_is_that_of_the_uncached_app(&apps, &uncached);
}

fn pages(viewer: u8) -> Vec<String> {
    let path = |city, page| format!("/cities/{city}/storefront?viewer={viewer}&page={page}");
    CITIES.iter().flat_map(|city| [path(city, 0), path(city, 1)]).collect()
}

#[track_caller]
fn assert_same_pages(app: &App, uncached: &App, viewer: u8) {
    for path in pages(viewer) {
        assert_eq!(app.get(&path), uncached.get(&path), "{path}");
    }
}

fn a_write_reloads_only_what_shows_it([writer, reader]: &[App; 2], uncached: &App) {
    let loads = || {
        let before = PARTS.map(|template| reader.counter("loads", template));
        assert_same_pages(reader, uncached, 1);
        std::array::from_fn(|at| reader.counter("loads", PARTS[at]) - before[at])
    };
    let put = |path, body| writer.send("PUT", path, Some(body)).0;
    assert_eq!(loads(), [4, 4, 30, 30, 1]);
    assert_eq!(loads(), [0; 5]);

    // Owner 1 has the shops 1 to 3, which are on the first page of each city.
    assert_eq!(put("/owners/1/name", json!("Ada")), 204);
    assert_eq!(loads(), [2, 0, 0, 3, 0]);
    assert_eq!(reader.get(&pages(1)[0])[0]["owner"], json!({"id": 1, "name": "Ada"}));

    assert_eq!(put("/shops/29/owner", json!(1)), 204);
    assert_eq!(loads(), [1, 0, 0, 1, 0]);
    assert_eq!(put("/shops/2", json!({"name": "Sale", "stock": 1})), 200);
    assert_eq!(loads(), [1, 0, 0, 0, 0]);
    assert_eq!(put("/viewers/1/follows/1", json!(true)), 204);
    assert_eq!(loads(), [0, 0, 0, 0, 1]);
    assert_eq!(reader.get(&pages(1)[0])[0]["is_followed"], true);
    assert_eq!(reader.get(&pages(2)[0])[0]["is_followed"], false);
    assert_eq!(put("/owners/99/name", json!("Nobody")), 404);
}

/// Other clients read all the while, so that loads overlap the writes.
fn every_page_is_that_of_the_uncached_app(apps: &[App; 2], uncached: &App) {
    std::thread::scope(|scope| {
        let _running = apps.each_ref().map(|app| {
            let (running, stopped) = channel::<()>();
            scope.spawn(move || {
                let paths = pages(0).into_iter().cycle();
                for path in paths.take_while(|_| stopped.try_recv() == Err(TryRecvError::Empty)) {
                    app.get(&path);
                }
            });
            running
        });
        let mut random = StdRng::seed_from_u64(1);
        for number in 0..WRITES {
            let viewer = random.random_range(0..3);
            write_something(&apps[random.random_range(0..2)], &mut random, number, viewer);
            for app in apps {
                assert_same_pages(app, uncached, viewer);
            }
        }
    });
}

fn write_something(app: &App, random: &mut StdRng, number: usize, viewer: u8) {
    let (shop, owner) = (random.random_range(1..=33), random.random_range(1..=10));
    let (name, city) = (format!("Name {number}"), CITIES[number % 2]);
    let (method, path, body) = match random.random_range(0..9) {
        0..=2 => ("PUT", format!("/owners/{owner}/name"), json!(name)),
        3 => ("PUT", format!("/shops/{shop}/owner"), json!(owner)),
        4 => ("PUT", format!("/shops/{shop}"), json!({"name": name, "stock": number})),
        5 => ("PUT", format!("/viewers/{viewer}/follows/{shop}"), json!(random.random_bool(0.8))),
        6 => ("POST", "/transfers".into(), json!({"from": shop, "to": owner, "count": 1})),
        7 => ("POST", "/shops".into(), json!({"name": name, "city": city, "stock": 5})),
        _ => ("DELETE", format!("/shops/{shop}"), json!(null)),
    };
    let (status, reply) = app.send(method, &path, Some(body));
    assert!(status < 300 || status == 404 || status == 409, "{method} {path}: {status} {reply}");
}
