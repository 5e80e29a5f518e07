//! What the tutorial's step on Redis has its reader do.

use cache_tests::Server;
use serde_json::json;
use shop_scenario::App;

#[test]
fn one_process_sees_the_writes_of_another_and_outlives_redis() {
    let (mut redis, directory) = (Server::start(), tempfile::tempdir().unwrap());
    let database = directory.path().join("shops.db");
    let start = || App::start(env!("CARGO_BIN_EXE_tutorial"), &database, Some(redis.url()));
    let (reader, writer) = (start(), start());
    let oslo = || reader.get("/cities/Oslo");

    assert_eq!(oslo()[0]["name"], "Corner Books");
    assert_eq!(reader.get("/shops/4"), json!(null));
    writer.send("PUT", "/shops/1", Some(json!("Harbour Books")));
    assert_eq!(oslo()[0]["name"], "Harbour Books");
    writer.send("POST", "/cities/Oslo", Some(json!("Bakery")));
    assert_eq!([&oslo()[2]["name"], &reader.get("/shops/4")["name"]], ["Bakery"; 2]);

    redis.kill();
    assert_eq!(writer.send("PUT", "/shops/1", Some(json!("Old Books"))).0, 200);
    assert_eq!(oslo()[0]["name"], "Old Books");
}
