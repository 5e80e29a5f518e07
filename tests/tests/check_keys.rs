//! `check_keys` sees the whole program, so these functions have a binary to themselves.

#![expect(dead_code, reason = "the functions are only declared")]

use std::collections::BTreeMap;

use cache_runtime::testing::check_keys;
use cache_runtime::{Cache, cached, evict, put};

mod sound {
    use super::{BTreeMap, cached, evict, put};

    #[cached(key = "shop:<id>", tags = ["city:<id>"], ttl = 30)]
    async fn shop(id: i64) -> i64 {
        id
    }

    #[cached(key = "shop:<id>", each(id in ids), ttl = 30)]
    async fn shops(ids: &[i64]) -> BTreeMap<i64, i64> {
        ids.iter().map(|&id| (id, id)).collect()
    }

    #[cached(key = "shop:featured", ttl = 30)]
    async fn featured() -> i64 {
        7
    }

    #[evict(key = "shop:<shop.0>", key = "shop:7", tags = ["city:<shop.1>"])]
    async fn save(shop: (i64, i64)) {}

    #[cached(key = "stock:<id>", shared, ttl = 30)]
    async fn stock(id: i64) -> i64 {
        id
    }

    #[cached(key = "stock:<item>", shared, ttl = 60)]
    async fn stock_for_longer(item: u8) -> i64 {
        item.into()
    }

    #[put(key = "shop:<number>", ttl = 30)]
    async fn replace(number: i64) -> i64 {
        number
    }
}

#[cached(key = "user:<id>", ttl = 30)]
async fn user(id: i64) -> i64 {
    id
}

#[cached(key = "user:<name>", ttl = 30)]
async fn user_by_name(name: &str) -> usize {
    name.len()
}

struct Account;

impl Account {
    #[cached(key = "account:<id>", shared, ttl = 30)]
    async fn name(id: i64) -> String {
        id.to_string()
    }
}

#[cached(key = "account:<id>", ttl = 30)]
async fn password_hash(id: i64) -> String {
    id.to_string()
}

#[cached(key = "session:<token:hash>", ttl = 30)]
async fn session(token: &str) -> usize {
    token.len()
}

#[evict(key = "session:<token>")]
async fn log_out(token: &str) {}

#[evict(key = "shops:<id>", tags = ["town:<id>"])]
async fn close(id: i64) {}

#[put(key = "shops:<id>", ttl = 30)]
async fn open(id: i64) -> i64 {
    id
}

#[test]
fn every_mismatch_is_listed_with_its_functions_and_nothing_else() {
    let problems = check_keys().unwrap_err().to_string();
    assert_eq!(
        problems.lines().collect::<Vec<_>>(),
        [
            "check_keys::Account::name and check_keys::password_hash both have the key \
             `account:<id>`; change one, or add `shared` to both",
            "`user:<id>` (check_keys::user) and `user:<name>` (check_keys::user_by_name) \
             can give the same key",
            "the key `session:<token>` (check_keys::log_out) matches no #[cached] key",
            "the key `shops:<id>` (check_keys::close, check_keys::open) matches no #[cached] key",
            "the tag `town:<id>` (check_keys::close) is attached to nothing",
        ]
    );
}

#[tokio::test]
async fn a_warning_names_both_functions_that_have_one_template() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    let _default = tracing::subscriber::set_default(subscriber);
    Cache::memory().scope(async { (password_hash(7).await, password_hash(8).await) }).await;

    let log = std::fs::read_to_string(log).unwrap();
    let names = "`check_keys::password_hash` and `check_keys::Account::name`";
    assert_eq!(log.matches(names).count(), 1, "{log}");
}
