use cache_runtime::cached;

#[cached(key = "months", ttl = "30M")]
async fn months() {}

#[cached(key = "mixed", ttl = 30, stale = "1h 30M")]
async fn mixed() {}

#[cached(key = "numbers", ttl = "1 30s")]
async fn numbers() {}

#[cached(key = "clear", ttl = "1month 30m 5 s")]
async fn clear() {}

fn main() {}
