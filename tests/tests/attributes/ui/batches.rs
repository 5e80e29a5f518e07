use cache_runtime::{cached, evict};

#[cached(key = "shop:<id>", each(ids), ttl = 30)]
async fn malformed(ids: &[i64]) {}

#[cached(key = "shop:<id>", each(id in ids), by = |shop| shop.id, ttl = 30)]
async fn by_outside(ids: &[i64]) {}

#[cached(key = "shop:<id>", each(id in page.0), ttl = 30)]
async fn not_an_argument(page: (Vec<i64>,)) {}

#[cached(key = "shop:<id>", each(id in ids), ttl = 30)]
async fn array(ids: [i64; 2]) {}

#[cached(key = "shop:<ids>", each(id in ids), ttl = 30)]
async fn all_ids_in_the_key(ids: &[i64]) {}

#[cached(key = "shops", each(id in ids), ttl = 30)]
async fn no_id_in_the_key(ids: &[i64]) {}

#[cached(key = "shop:<id>", each(id in ids), ttl = 30)]
async fn item_is_an_argument(id: i64, ids: &[i64]) {}

#[cached(key = "shop:<id>", each(id in ids), ttl = 30, stale_if = |_| true)]
async fn stale_if(ids: &[i64]) {}

#[cached(key = "shop:<id>", each(id in ids), ttl = 30, not_found = ())]
async fn not_found(ids: &[i64]) {}

#[evict(key = "shop:<id>", each(id in ids, by = |shop| shop.id))]
async fn by_on_a_write(ids: &[i64]) {}

#[evict(key = "shop:<id>:<result>", each(id in ids))]
async fn item_and_result(ids: &[i64]) {}

fn main() {}
