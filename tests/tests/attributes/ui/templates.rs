use cache_runtime::{cached, evict, key};

#[cached(key = "", ttl = 30)]
async fn empty() {}

#[cached(key = KEY, ttl = 30)]
async fn not_a_literal() {}

#[cached(key = "shop:<id", ttl = 30)]
async fn unclosed(id: i64) {}

#[cached(key = "shop:id>", ttl = 30)]
async fn unopened(id: i64) {}

#[cached(key = "shop:<a>-<b>", ttl = 30)]
async fn adjacent(a: i64, b: i64) {}

#[cached(key = "100%:<id>", ttl = 30)]
async fn percent(id: i64) {}

#[cached(key = "shop:<name.len()>", ttl = 30)]
async fn expression(name: &str) {}

#[cached(key = "session:<token:sha>", ttl = 30)]
async fn modifier(token: &str) {}

#[cached(key = "shop:<shop_di>", ttl = 30)]
async fn misspelt(shop_id: i64) {}

#[cached(key = "shop:<id>", ttl = 30)]
async fn unknown(db: &(), city: &str, page: u32) {}

#[cached(key = "shop:<result.id>", ttl = 30)]
async fn result_of_a_read() {}

#[evict(key = "shop:{id}")]
async fn braces(id: i64) {}

#[evict(key = "shop:<id>", key = "shop:<id>")]
async fn twice(id: i64) {}

#[evict(key = "shops", with(id = 7))]
async fn unused_with() {}

#[evict(key = "shop:<id>", with(id = 7, id = 8))]
async fn repeated_with() {}

#[cached(key = "shop:<id>", each(id in ids), tags = ["<id>:<result.city>"], ttl = 30)]
async fn item_in_a_tag_from_the_row(ids: &[i64]) {}

#[cached(key = "shop:<id>", tags = ["sum:<sum>"], with(sum = id + result), ttl = 30)]
async fn argument_beside_the_result(id: i64) {}

fn main() {
    let _ = key!("shop:<id");
}
