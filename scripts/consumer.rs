//! What `check-package` runs outside the checkout.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cache_postgres::{Feed, Table};
use cache_runtime::{Cache, cached, evict};

static STOCK: AtomicU32 = AtomicU32::new(10);

#[cached(key = "stock:<item>", ttl = 30)]
async fn stock(item: &str) -> String {
    format!("{} {item}", STOCK.load(Relaxed))
}

#[evict(key = "stock:<item>")]
async fn restock(item: &str, count: u32) {
    STOCK.store(count, Relaxed);
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), cache_runtime::Error> {
    Cache::memory().install()?;

    assert_eq!(stock("pears").await, "10 pears");
    STOCK.store(9, Relaxed);
    assert_eq!(stock("pears").await, "10 pears", "a hit skips the body");
    restock("pears", 20).await;
    assert_eq!(stock("pears").await, "20 pears", "a write evicts");

    let tables = [Table::new("items").key("stock:<name>")];
    cache_postgres::check_keys(&tables).expect("the table names the cached key");
    assert!(Feed::migration(&tables).is_ok_and(|sql| sql.contains("stock:<name>")));

    println!("ok");
    Ok(())
}
