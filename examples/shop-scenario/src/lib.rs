//! The HTTP test that both web apps pass. One process writes and another reads.

#![allow(clippy::missing_panics_doc, reason = "a test fails by panicking")]
#![allow(clippy::must_use_candidate, reason = "a request is also sent for its effect")]

mod app;
mod storefront;

use cache_tests::Server;
use serde_json::json;

pub use crate::app::App;
pub use crate::storefront::storefront;

const SHOP: &str = "shop:<id>";
const CITY_PAGE: &str = "city:<city>:page:<page>";

/// Runs two copies of `binary` on one database and one Redis, and then kills that Redis.
pub fn on_redis(binary: &str) {
    let mut redis = Server::start();
    let directory = tempfile::tempdir().unwrap();
    let start = || App::start(binary, &directory.path().join("shops.db"), Some(redis.url()));
    let (writer, reader) = (start(), start());

    play(&writer, &reader);

    redis.kill();
    assert_eq!(reader.status("/health"), 503);
    let update = json!({"name": "Open in an outage", "stock": 1});
    assert_eq!(writer.send("PUT", "/shops/1", Some(update)).0, 200);
    assert_eq!(reader.get("/shops/1")["name"], "Open in an outage");
}

/// Runs one copy of `binary` without a Redis.
pub fn in_memory(binary: &str) {
    let directory = tempfile::tempdir().unwrap();
    let app = App::start(binary, &directory.path().join("shops.db"), None);
    play(&app, &app);
}

fn play(writer: &App, reader: &App) {
    assert_eq!(reader.status("/health"), 200);
    a_shop_is_loaded_once(writer, reader);
    an_update_is_read_without_a_load(writer, reader);
    a_batch_loads_only_what_missed(reader);
    a_transfer_changes_both_shops_or_neither(writer, reader);
    an_insert_evicts_the_pages_of_its_city(writer, reader);
    an_insert_clears_no_such_shop(writer, reader);
    the_filter_rejects_absent_ids(reader);
}

fn a_shop_is_loaded_once(first: &App, second: &App) {
    let shop = json!({"id": 1, "name": "Shop 1", "city": "Oslo", "stock": 100});
    let read = |app: &App| (0..8).for_each(|_| assert_eq!(app.get("/shops/1"), shop));
    assert_eq!(first.loads(SHOP, || read(first)), 1);
    assert_eq!(second.loads(SHOP, || read(second)), 0);
}

fn an_update_is_read_without_a_load(writer: &App, reader: &App) {
    let update =
        |path, stock| writer.send("PUT", path, Some(json!({"name": "Sale", "stock": stock}))).0;
    let updates_and_reads = || {
        for stock in 0..8 {
            assert_eq!(update("/shops/1", stock), 200);
            assert_eq!(reader.get("/shops/1")["stock"], stock);
        }
    };
    assert_eq!(reader.loads(SHOP, updates_and_reads), 0);
    assert_eq!(update("/shops/999", 0), 404);
}

fn a_batch_loads_only_what_missed(app: &App) {
    let batch = || assert_eq!(app.ids("/shops?ids=3,1,2"), [3, 1, 2]);
    assert_eq!(app.loads(SHOP, batch), 2);
    assert_eq!(app.loads(SHOP, || assert_eq!(app.get("/shops/3")["id"], 3)), 0);
    assert_eq!(app.ids("/shops?ids=2,999"), [2]);
    assert_eq!(app.get("/shops?ids="), json!([]));
    assert_eq!(app.status("/shops?ids=one"), 400);
}

fn a_transfer_changes_both_shops_or_neither(writer: &App, reader: &App) {
    let transfer = |from, count| {
        let transfer = json!({"from": from, "to": 5, "count": count});
        writer.send("POST", "/transfers", Some(transfer)).0
    };
    let stocks = || ["/shops/4", "/shops/5"].map(|path| reader.get(path)["stock"].clone());
    assert_eq!(stocks(), [100, 100]);
    assert_eq!(transfer(4, 30), 204);
    assert_eq!(stocks(), [70, 130]);
    assert_eq!(transfer(4, 71), 409);
    assert_eq!(transfer(999, 1), 404);
    assert_eq!(stocks(), [70, 130]);
}

fn insert_in_oslo(app: &App) {
    let shop = json!({"name": "New", "city": "Oslo", "stock": 5});
    assert_eq!(app.send("POST", "/shops", Some(shop)).0, 201);
}

fn an_insert_evicts_the_pages_of_its_city(writer: &App, reader: &App) {
    let pages = |oslo_ends_with: &[i64]| {
        assert_eq!(reader.ids("/cities/Lima/shops").len(), 10);
        assert_eq!(reader.ids("/cities/Oslo/shops").len(), 10);
        assert_eq!(reader.ids("/cities/Oslo/shops?page=1")[4..], *oslo_ends_with);
    };
    assert_eq!(reader.loads(CITY_PAGE, || pages(&[29])), 3);
    assert_eq!(reader.loads(CITY_PAGE, || pages(&[29])), 0);
    insert_in_oslo(writer);
    assert_eq!(reader.loads(CITY_PAGE, || pages(&[29, 31])), 2);
}

/// A deleted id still passes the filter, and `SQLite` gives the highest one out again.
fn an_insert_clears_no_such_shop(writer: &App, reader: &App) {
    assert_eq!(writer.send("DELETE", "/shops/31", None).0, 204);
    let absent = || (0..8).for_each(|_| assert_eq!(reader.status("/shops/31"), 404));
    assert_eq!(reader.loads(SHOP, absent), 1);
    insert_in_oslo(writer);
    assert_eq!(reader.get("/shops/31")["name"], "New");
}

fn the_filter_rejects_absent_ids(app: &App) {
    let ids: Vec<_> = (1_000..1_500).map(|id| id.to_string()).collect();
    let flood = || assert_eq!(app.get(&format!("/shops?ids={}", ids.join(","))), json!([]));
    // A few rejected ids are loaded anyway, to check the filter.
    assert!(app.loads(SHOP, flood) < 50);
    assert!(app.counter("bloom_rejections", SHOP) > 450);
}
