//! Entries that format version 1 wrote to Redis must stay hits.
//!
//! `stored_format_1.txt` holds one key and its bytes, in hex, on each line. Do not regenerate it:
//! a failure here means that a rolling deploy would lose its cache, or stop evicting it.

use std::collections::BTreeMap;

use cache_runtime::{Bloom, Cache, cached};
use cache_tests::{Server, connected, patient};
use redis::Commands;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Loads;

const FORMAT_1: &str = include_str!("stored_format_1.txt");

static SHOPS: Bloom = Bloom::new("shops", 100, 0.01);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Shop {
    id: u32,
    owner: Uuid,
    rating: Option<f32>,
    status: Status,
    stock: BTreeMap<String, i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Status {
    Open,
    Moved { to: u32 },
}

fn row(id: u32) -> Option<Shop> {
    (id == 7).then(|| Shop {
        id,
        owner: Uuid::from_u128(42),
        rating: Some(4.5),
        status: Status::Moved { to: 8 },
        stock: [("tea".into(), -3)].into(),
    })
}

#[cached(key = "shop:<id>", shared, ttl = "500years", empty_ttl = "500years")]
async fn shop(db: &Loads, id: u32) -> Option<Shop> {
    db.of(row(id))
}

#[cached(key = "shops:<city>:<kinds>", tags = ["city:<city>"], ttl = "500years", version = 2)]
async fn shops_in(db: &Loads, city: &str, kinds: &[&str]) -> Vec<u32> {
    db.of(vec![7])
}

/// The filter was built from the ids 0 to 99.
#[cached(key = "listed:<id>", bloom = SHOPS, ttl = 600)]
async fn listed(id: u32) -> Option<u32> {
    (id < 100).then_some(id)
}

/// A server that holds the entries of a fixture.
pub async fn restored(fixture: &str) -> (Server, Cache) {
    let server = Server::start();
    restore(&server, fixture);
    let cache = connected(patient().redis(server.url()).unwrap()).await;
    (server, cache)
}

pub fn restore(server: &Server, fixture: &str) {
    let mut connection = server.connect().unwrap();
    for line in fixture.lines() {
        let (key, hex) = line.split_once(' ').unwrap();
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let bytes: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect();
        let () = connection.set(key, bytes).unwrap();
    }
}

#[tokio::test]
async fn a_value_and_an_empty_entry_are_hits() {
    let ((_server, cache), db) = (restored(FORMAT_1).await, Loads::default());

    assert_eq!(cache.scope(shop(&db, 7)).await, row(7));
    assert_eq!(cache.scope(shop(&db, 8)).await, None);
    assert_eq!(db.count(), 0);
}

#[tokio::test]
async fn a_tagged_entry_is_a_hit_until_its_tag_is_evicted() {
    let ((_server, cache), db) = (restored(FORMAT_1).await, Loads::default());
    let read = || cache.scope(shops_in(&db, "Oslo", &["tea", "books"]));
    assert_eq!((read().await, db.count()), (vec![7], 0));

    cache.evict_tag("city:Oslo").await.unwrap();
    assert_eq!((read().await, db.count()), (vec![7], 1));
}

#[tokio::test]
async fn a_bloom_filter_passes_its_members_and_rejects_others() {
    let (_server, cache) = restored(FORMAT_1).await;
    for id in 0..300 {
        assert_eq!(cache.scope(listed(id)).await.is_some(), id < 100);
    }
    assert!(cache.stats().template("listed:<id>").bloom_rejections > 50);
}
