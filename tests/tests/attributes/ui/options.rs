use cache_runtime::{cached, evict, put};

#[cached(ttl = 30)]
async fn no_key() {}

#[cached(key = "a")]
async fn no_ttl() {}

#[evict]
async fn nothing_to_evict() {}

#[cached(key = "a", ttl = 30, jiter = 5)]
async fn misspelt() {}

#[evict(key = "a", everything = true)]
async fn unknown() {}

#[evict(key = "a", ttl = 30)]
async fn of_another_attribute() {}

#[put(key = "a", key = "b", ttl = 30)]
async fn twice() {}

#[cached(key = "a", ttl = 30, strategy = "logicl")]
async fn misspelt_strategy() {}

#[cached(key = "a", ttl = 30, strategy = mutex)]
async fn unquoted_strategy() {}

#[cached(key = "a", ttl = 30, tags = "b")]
async fn tags_without_a_list() {}

#[cached(key = "a", ttl = 30, skip = "b")]
async fn skip_without_parentheses() {}

#[cached(key = "a", ttl = 0)]
async fn zero() {}

#[cached(key = "a", ttl = 0.5)]
async fn fraction() {}

#[cached(key = "a", ttl = -1)]
async fn negative() {}

#[cached(key = "a", ttl = "30")]
async fn no_unit() {}

#[cached(key = "a", ttl = "forever")]
async fn forever() {}

#[cached(key = "a", ttl = 30, jitter = |_| 5)]
async fn jitter_from_value() {}

#[cached(key = "a", ttl = 30, refresh = "inline")]
async fn refresh_under_mutex() {}

#[cached(key = "a", ttl = 30, stale = "1h")]
async fn stale_under_mutex() {}

#[cached(key = "a", ttl = 30, strategy = "logical", stale_if = |_| true)]
async fn stale_if_under_logical() {}

#[cached(key = "a", ttl = 30, bloom = SHOPS)]
async fn bloom_without_a_member() {}

#[cached(key = "a:<limit>", ttl = 30, store_if = |value| *value < limit)]
async fn capture(limit: u8) {}

#[cached(key = "a", ttl = 30, store_if = true)]
async fn not_a_closure() {}

struct Transaction;

#[cache_runtime::evict(key = "a", autocommit)]
async fn autocommit_in_a_transaction(work: &mut Transaction) {}

#[cache_runtime::evict(key = "a", autocommit = true)]
async fn flag_with_a_value() {}

#[cached(key = "a", ttl = 30, remote = false, local = false)]
async fn kept_nowhere() {}

#[cached(key = "a:<id>", ttl = 30, remote = false, bloom = FILTER)]
async fn filtered_in_process(id: u8) {}

fn main() {}
