//! Other programs' data at the cache's keys.

use cache_runtime::{Cache, Error, cached};
use cache_tests::filtered::{KNOWN, SHOPS, scan};
use cache_tests::shops::{held, listed_shop, put_shop, save_shop, shop, shops, stored};
use cache_tests::{Db, Found, Logs, Site, eventually, on_redis};

on_redis!(
    a_read_leaves_them_alone_and_says_so,
    a_batch_caches_the_keys_beside_them,
    one_at_a_tag_is_left_alone,
    a_write_deletes_only_a_string,
    one_that_arrives_during_a_load_is_left_alone,
    a_rebuild_leaves_another_type_alone,
);

/// Commands that make a key. The first three make strings.
const FOREIGN: [(&str, &[&str]); 7] = [
    ("SET", &["a session"]),
    ("SET", &[""]),
    ("SET", &["7"]),
    ("HSET", &["field", "value"]),
    ("RPUSH", &["job"]),
    ("SADD", &["member"]),
    ("ZADD", &["1", "member"]),
];

/// Puts each kind of foreign data at one of the keys, and returns their contents.
fn plant(site: &Site, key: impl Fn(u64) -> String) -> Vec<Vec<u8>> {
    for (id, (command, arguments)) in (0..).zip(FOREIGN) {
        site.query::<()>(command, &key(id), arguments);
    }
    contents(site, key)
}

fn contents(site: &Site, key: impl Fn(u64) -> String) -> Vec<Vec<u8>> {
    let dump = |id| site.query::<Option<Vec<u8>>>("DUMP", &key(id), &[]).unwrap_or_default();
    ids().map(dump).collect()
}

fn ids() -> impl Iterator<Item = u64> {
    0..FOREIGN.len() as u64
}

fn shop_key(id: u64) -> String {
    format!("shop:{id}")
}

async fn a_read_leaves_them_alone_and_says_so(site: &Site) {
    // A template of its own, by which to tell its warnings from those of other tests.
    #[cached(key = "taken:<id>", ttl = 600)]
    async fn taken(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    let (db, logs, key) = (Db::leaked(), Logs::capture(), |id| format!("taken:{id}"));
    let (cache, planted) = (site.cache_from(Cache::builder()).await, plant(site, key));
    for id in ids().chain(ids()) {
        db.commit(id);
        assert_eq!(cache.scope(taken(db, id)).await, Ok(db.row(id)));
    }
    assert_eq!(contents(site, key), planted);
    let counts = cache.stats().template("taken:<id>");
    assert_eq!((counts.foreign_keys, counts.errors), (14, 0));
    assert!(matches!(&logs.warnings("taken:<id>")[..], [only] if only.contains("another program")));
}

async fn a_batch_caches_the_keys_beside_them(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    let (planted, all) = (plant(site, shop_key), (0..20).collect::<Vec<_>>());
    for _ in 0..2 {
        assert_eq!(cache.scope(shops(db, &all)).await, Ok(db.rows(&all)));
    }
    assert_eq!(db.queries(), [all, ids().collect()]);
    assert_eq!(contents(site, shop_key), planted);
}

async fn one_at_a_tag_is_left_alone(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    let tag = |city| format!("%tag:city:{city}");
    let planted = plant(site, tag);
    for id in ids().chain(ids()).map(|city| city * 100) {
        db.commit(id);
        assert_eq!(cache.scope(listed_shop(db, id)).await, Ok(db.row(id)));
    }
    assert_eq!(contents(site, tag), planted);
    assert_eq!(cache.stats().template("listed:<id>").foreign_keys, 14);
}

async fn a_write_deletes_only_a_string(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    let planted = plant(site, shop_key);
    for id in ids() {
        cache.scope(put_shop(db, id)).await.unwrap();
        cache.scope(save_shop(db, id)).await.unwrap();
        cache.evict(shop_key(id)).await.unwrap();
    }
    let left = contents(site, shop_key);
    assert!(left[..3].iter().all(Vec::is_empty));
    assert_eq!(left[3..], planted[3..]);

    let (_statement, writer) = held(&db.before_commit, &cache, save_shop(db, 3)).await;
    writer.cancel().await;
    cache.shutdown().await.unwrap();
    assert_eq!(contents(site, shop_key)[3..], planted[3..]);
    assert_eq!(cache.stats().unconfirmed_evictions, 0);
}

async fn one_that_arrives_during_a_load_is_left_alone(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    let mut loads = Vec::new();
    for id in ids() {
        loads.push(held(&db.loads, &cache, shop(db, id)).await);
        site.query::<()>("DEL", &shop_key(id), &[]);
    }
    let planted = plant(site, shop_key);
    for (id, (query, call)) in ids().zip(loads) {
        query.release();
        assert_eq!(call.await, Ok(db.row(id)));
        assert_eq!(stored(&cache, id).await, None);
    }
    assert_eq!(contents(site, shop_key), planted);
}

async fn a_rebuild_leaves_another_type_alone(site: &Site) {
    let cache = site.cache().await;
    for key in ["%bloom:{shops}", "%bloom:{shops}:next", "%bloom:{shops}:upload"] {
        eventually(async || !site.query::<bool>("EXISTS", key, &[])).await;
        site.query::<()>("RPUSH", key, &["job"]);
        let rebuilt = cache.scope(SHOPS.rebuild(|| scan(KNOWN))).await;
        assert!(matches!(rebuilt, Err(Error::ForeignKey)), "{key}: {rebuilt:?}");
        assert_eq!(site.query::<String>("LPOP", key, &[]), "job");
    }
}
