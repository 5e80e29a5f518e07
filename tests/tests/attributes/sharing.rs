//! Functions whose templates give the same key.

use std::collections::HashMap;

use cache_runtime::{cached, evict, put};

use crate::fixtures::{Db, tests};

#[cached(key = "person:<id>", ttl = 30)]
async fn name(id: u8) -> String {
    "name".into()
}

#[cached(key = "person:<id>", shared, ttl = 30)]
async fn password_hash(db: &Db, id: u64) -> String {
    db.query().await;
    "hash".into()
}

#[cached(key = "person:<id>", each(id in ids), ttl = 30)]
async fn emails(ids: &[u8]) -> HashMap<u8, String> {
    ids.iter().map(|&id| (id, "email".into())).collect()
}

#[put(key = "person:<id>", ttl = 30)]
async fn set_phone(id: u8) -> String {
    "phone".into()
}

#[put(key = "person:<id>", shared, ttl = 30)]
async fn set_password(id: u8) -> String {
    "new hash".into()
}

#[evict(key = "person:<id>")]
async fn forget(id: u8) {}

#[cached(key = "price:<id>", shared, ttl = 30)]
async fn price(db: &Db, id: u8) -> u32 {
    db.query().await
}

#[cached(key = "price:<item>", shared, ttl = 60)]
async fn price_for_longer(db: &Db, item: u64) -> u32 {
    db.query().await
}

#[put(key = "price:<id>", ttl = 30)]
async fn set_price(id: u8) -> u32 {
    99
}

#[cached(key = "team:<name>", ttl = 30)]
async fn team(name: &str) -> String {
    name.into()
}

#[cached(key = "team:all", ttl = 30)]
async fn all_teams() -> String {
    "every team".into()
}

#[put(key = "team:red", ttl = 30)]
async fn rename_red() -> String {
    "crimson".into()
}

trait Source {
    async fn label() -> u8;
}

impl Source for u8 {
    #[cached(key = "label", ttl = 30)]
    async fn label() -> u8 {
        8
    }
}

impl Source for u16 {
    #[cached(key = "label", ttl = 30)]
    async fn label() -> u8 {
        16
    }
}

tests! {
    async fn functions_with_one_template_keep_their_own_values(db) {
        for _ in 0..2 {
            assert_eq!(db.assert_cached(async || password_hash(db, 7).await).await, "hash");
            assert_eq!(name(7).await, "name");
            assert_eq!(emails(&[7]).await[&7], "email");
            set_phone(7).await;
            assert_eq!(name(7).await, "name");
        }
    }

    async fn writes_reach_them_all_the_same(db) {
        set_password(7).await;
        assert_eq!(password_hash(db, 7).await, "new hash");
        forget(7).await;
        assert_eq!(password_hash(db, 7).await, "hash");
    }

    async fn functions_that_both_say_shared_share(db) {
        assert_eq!((price(db, 7).await, price_for_longer(db, 7).await), (1, 1));
        set_price(7).await;
        assert_eq!((price(db, 7).await, price_for_longer(db, 7).await), (99, 99));
    }

    async fn a_literal_key_is_kept_apart_from_a_template_that_can_render_it(_db) {
        assert_eq!(all_teams().await, "every team");
        assert_eq!(team("all").await, "all");
        assert_eq!(all_teams().await, "every team");
    }

    async fn a_put_with_a_literal_key_shares_with_the_template_that_renders_it(_db) {
        rename_red().await;
        assert_eq!(team("red").await, "crimson");
    }

    async fn two_implementations_of_a_method_are_two_functions(_db) {
        assert_eq!((u8::label().await, u16::label().await), (8, 16));
    }
}
