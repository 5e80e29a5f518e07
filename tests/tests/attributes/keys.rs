//! The attributes and `key!` render a template alike.

use cache_runtime::{Key, cached, key};

use crate::fixtures::{Db, cache, tests};

struct Query {
    tenant: &'static str,
    r#type: (u8, (u8, u8)),
}

impl Query {
    #[cached(key = "{<self.tenant>}:v<self.type.1.0>:<token:hash>.json", ttl = 30)]
    async fn run(&self, db: &Db, token: &str) -> u32 {
        assert_eq!(format!("{}", self.r#type.1.0), "2");
        db.query().await
    }

    fn key(&self, token: &str) -> Key {
        key!("{<self.tenant>}:v<self.type.1.0>:<token:hash>.json")
    }
}

const QUERY: Query = Query { tenant: "a:b", r#type: (1, (2, 3)) };

#[test]
fn placeholders_are_escaped_or_hashed_and_text_is_kept() {
    let key = QUERY.key("secret").to_string();
    let hash = key.strip_prefix("{a%3Ab}:v2:").unwrap();
    assert!(hash.strip_suffix(".json").is_some() && !hash.contains("secret"));
    assert_ne!(QUERY.key("secret"), QUERY.key("other"));
}

#[test]
fn a_key_can_name_its_own_values() {
    let (id, page) = (7, 1);
    assert_eq!(key!("shop:<id>:<page>", page = page + 1,), "shop:7:2");
    assert_eq!(key!("shops"), "shops");
}

tests! {
    async fn the_macro_names_the_entry_that_the_attribute_stored(db) {
        assert_eq!(QUERY.run(db, "secret").await, 1);
        assert_eq!(cache().peek(QUERY.key("secret")).await.unwrap(), Some(1_u32));
        cache().evict(QUERY.key("secret")).await.unwrap();
        assert_eq!(QUERY.run(db, "secret").await, 2);
    }
}
