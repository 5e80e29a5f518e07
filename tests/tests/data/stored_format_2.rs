//! Entries that format 2 wrote to Redis must stay hits.
//!
//! `stored_format_2.txt` is laid out like the fixture of format 1, and must not be regenerated either.
//! A generation is random, so the word `generation` stands for that of the server.

use cache_runtime::{Cache, cached, put};
use cache_tests::{Server, connected, patient};
use serde::{Deserialize, Serialize};

use crate::Loads;
use crate::stored_format::restore;

const FORMAT_2: &str = include_str!("stored_format_2.txt");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Item {
    id: u32,
    maker: String,
}

fn row(id: u32) -> Item {
    Item { id, maker: "Ada".into() }
}

#[cached(key = "item:<id>", ttl = "500years")]
async fn item(db: &Loads, id: u32) -> Item {
    db.of(row(id))
}

#[put(key = "item:<id>", ttl = "500years")]
async fn put_item(id: u32) -> Item {
    row(id)
}

#[cached(key = "label:<id>", tags = ["labels", "maker:<result.maker>"], strategy = "logical",
         refresh = "inline", ttl = "400years", stale = "100years")]
async fn label(db: &Loads, id: u32) -> Item {
    db.of(item(db, id).await)
}

/// Long enough to be compressed, and to have its field names written once.
#[cached(key = "items", ttl = "500years")]
async fn items(db: &Loads) -> Vec<Item> {
    db.of((0..300).map(row).collect())
}

async fn generation(server: &Server, cache: &Cache) -> String {
    cache.scope(put_item(0)).await;
    let entry: Vec<u8> = server.query(&["GET", "item:0"]);
    format!("{:016x}", u64::from_be_bytes(entry[32..40].try_into().unwrap()))
}

async fn restored() -> (Server, Cache) {
    let server = Server::start();
    let cache = connected(patient().redis(server.url()).unwrap()).await;
    restore(&server, &FORMAT_2.replace("generation", &generation(&server, &cache).await));
    (server, cache)
}

#[tokio::test]
async fn loaded_put_and_compressed_values_are_hits() {
    let ((_server, cache), db) = (restored().await, Loads::default());
    assert_eq!(cache.scope(item(&db, 1)).await, row(1));
    assert_eq!(cache.scope(item(&db, 2)).await, row(2));
    assert_eq!(cache.scope(items(&db)).await, (0..300).map(row).collect::<Vec<_>>());
    assert_eq!(db.count(), 0);
}

#[tokio::test]
async fn an_entry_is_a_hit_until_a_tag_or_a_dependency_is_evicted() {
    for name in ["labels", "maker:Ada", "item:1"] {
        let ((_server, cache), db) = (restored().await, Loads::default());
        assert_eq!((cache.scope(label(&db, 1)).await, db.count()), (row(1), 0));
        let is_key = name == "item:1";
        if is_key { cache.evict(name).await } else { cache.evict_tag(name).await }.unwrap();
        assert_eq!((cache.scope(label(&db, 1)).await, db.count()), (row(1), 1 + u32::from(is_key)));
    }
}
