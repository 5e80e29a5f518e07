use cache_runtime::cached;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug)]
struct NoSerde;

#[derive(Clone, Serialize, Deserialize)]
struct NoComparison;

struct NoClone(u8);

#[cached(key = "a", ttl = 30, jitter = 5)]
async fn no_serde() -> Result<NoSerde, ()> {
    Ok(NoSerde)
}

#[cached(key = "a", ttl = 30)]
async fn no_comparison() -> NoComparison {
    NoComparison
}

#[cached(key = "a:<pair.2>", ttl = 30)]
async fn no_such_field(pair: (u8, u8)) {}

#[cached(key = "a", ttl = 30, not_found = ())]
async fn no_error() -> u8 {
    1
}

#[cached(key = "a", ttl = String::new())]
async fn no_duration() {}

#[cached(key = "a", ttl = 30, strategy = "logical")]
async fn no_clone(db: &NoClone) -> u8 {
    db.0
}

#[cached(key = "a:<id>", each(id in ids), ttl = 30)]
async fn list_without_by(ids: &[u8]) -> Vec<u8> {
    ids.to_vec()
}

#[cached(key = "a:<id>", ttl = 30)]
async fn mistake_in_the_body(id: u8) -> Result<u8, ()> {
    if id == 0 {
        return "zero";
    }
    Ok(id)
}

#[cached(key = "a:<id>", ttl = 30)]
async fn mistake_in_the_tail(id: u8) -> String {
    id
}

/// In the manner of axum.
#[derive(Clone, Debug)]
struct Json<T>(T);

#[cached(key = "a:<id>", ttl = 30)]
async fn response(id: u8) -> Result<Json<u8>, ()> {
    Ok(Json(id))
}

#[cached(key = "a:<id>", ttl = 30)]
async fn unprintable(id: NoSerde) {}

fn main() {
    let _ = cache_runtime::key!("shop:<shop_id>");
}
