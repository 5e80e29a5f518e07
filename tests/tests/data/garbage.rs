//! A damaged entry is a quick miss, and the key heals.

use cache_runtime::{Cache, cached};
use cache_tests::{Server, connected, patient, soon};
use redis::Commands;
use serde_json::{Value, json};

use crate::Loads;

const KEY: &str = "document:1";

/// How the payload of [`document`] 1 ends its entry.
const PAYLOAD: &[u8] = b"\x81\xA2id\x01";

/// JSON accepts any shape and any depth, so it leaves the most for the cache to reject.
#[cached(key = "document:<id>", ttl = 600)]
async fn document(db: &Loads, id: u8) -> Value {
    db.of(json!({ "id": id }))
}

/// A new process, which has to ask Redis. Its locks last too long to be waited out.
async fn process(server: &Server) -> Cache {
    connected(patient().redis(server.url()).unwrap()).await
}

/// A server that holds two documents, and the entry of the first.
async fn filled() -> (Server, Vec<u8>) {
    let (server, db) = (Server::start(), Loads::default());
    let cache = process(&server).await;
    cache.scope(document(&db, 1)).await;
    cache.scope(document(&db, 2)).await;
    let entry = server.query(&["GET", KEY]);
    (server, entry)
}

async fn assert_misses_once(server: &Server, garbage: &str) {
    let db = Loads::default();
    for _ in 0..2 {
        let cache = process(server).await;
        for id in [1, 2] {
            let found = soon(cache.scope(document(&db, id))).await;
            assert_eq!(found, json!({ "id": id }), "{garbage}");
            assert_eq!(db.count(), 1, "{garbage}");
        }
    }
}

async fn assert_bytes_miss_once(server: &Server, bytes: &[u8]) {
    let () = server.connect().unwrap().set(KEY, bytes).unwrap();
    let start = &bytes[..bytes.len().min(80)];
    assert_misses_once(server, &start.escape_ascii().to_string()).await;
}

#[tokio::test]
async fn an_entry_cut_at_any_byte_after_its_kind() {
    let (server, entry) = filled().await;
    for end in 2..entry.len() {
        assert_bytes_miss_once(&server, &entry[..end]).await;
    }
}

#[tokio::test]
async fn a_sound_header_before_a_bad_payload() {
    let (server, entry) = filled().await;
    let header = entry.strip_suffix(PAYLOAD).unwrap();
    let four_billion_items = b"\xDD\xFF\xFF\xFF\xFF\x01".to_vec();
    let four_billion_bytes = b"\xDB\xFF\xFF\xFF\xFFx".to_vec();
    let a_million_levels = [vec![0x91; 1_000_000], vec![1]].concat();
    let trailing_byte = [PAYLOAD, &[0]].concat();

    for payload in [four_billion_items, four_billion_bytes, a_million_levels, trailing_byte] {
        assert_bytes_miss_once(&server, &[header, &payload].concat()).await;
    }
}
