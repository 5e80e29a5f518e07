use cache_runtime::cached;

#[derive(serde::Serialize)]
struct Slug(String);

#[derive(Hash)]
struct Shard(u8);

#[derive(PartialEq)]
struct LiquidityPool(u8);

#[derive(Clone, Copy)]
struct Number(u8);

#[cached(key = "a", ttl = 30)]
async fn serializable(repo: &Slug) {}

#[cached(key = "b", ttl = 30)]
async fn hashable((db, _): (Shard, u8)) {}

#[cached(key = "c", ttl = 30)]
async fn comparable(market: Option<&LiquidityPool>) {}

#[cached(key = "d", ttl = 30)]
async fn copied(tx: Number) {}

#[cached(key = "e", ttl = 30)]
async fn foreign(pool: uuid::Uuid) {}

#[cached(key = "f", ttl = 30)]
async fn generic<R: serde::Serialize>(repo: R) {}

struct Client {
    repo: String,
}

impl Client {
    #[cached(key = "g", ttl = 30)]
    async fn field(&self) -> usize {
        self.repo.len() + self.repo.capacity()
    }
}

fn main() {}
