//! Closures behind `Cache::entry` and `Cache::entries`.

use std::collections::HashMap;
use std::sync::Arc;

use cache_runtime::{Bloom, Cache, Entry, cached, key};
use cache_tests::shops::{
    LONG, SHOP, SHORT, first_is_short, held, outlive_short, put_shop, save_shop, shop, shops, warm,
};
use cache_tests::{ABSENT, Db, Failure, Found, Shop, Site, eventually, on_every_store, start};
use futures_util::future::join_all;
use futures_util::stream;

on_every_store!(
    callers_share_one_load_and_a_write_evicts_it,
    it_shares_entries_with_attributes_and_other_call_sites,
    another_type_version_or_template_is_a_miss,
    an_error_is_not_cached,
    get_never_loads_or_waits,
    tags_and_clears_reach_it,
    closures_and_attributes_depend_on_each_other,
    options_look_at_the_value,
    an_expired_value_can_be_served,
    a_batch_loads_only_what_missed,
    a_batch_takes_tags_and_a_filter,
    a_value_without_serde_stays_in_the_process,
);

fn entry(cache: &Cache, id: u64) -> Entry<'_> {
    cache.entry(key!("shop:<id>"), LONG)
}

async fn load(cache: &Cache, db: &Db, id: u64) -> Found {
    entry(cache, id).or_load(|| db.load(id)).await
}

async fn callers_share_one_load_and_a_write_evicts_it(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    let calls = [&here, &there].into_iter().cycle().take(100).map(|cache| {
        let own = cache.clone();
        start(cache, async move { load(&own, db, 1).await })
    });
    assert!(join_all(calls).await.iter().all(|found| *found == Ok(db.row(1))));
    warm(site, &there, || load(&there, db, 1)).await;
    assert_eq!(db.loads.count(), 1);
    assert_eq!(there.stats().template(SHOP).local_hits > 0, site.has_local_tier());

    here.scope(save_shop(db, 1)).await.unwrap();
    assert_eq!(load(&there, db, 1).await, Ok(db.row(1)));
}

async fn it_shares_entries_with_attributes_and_other_call_sites(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    load(&here, db, 1).await.unwrap();
    there.scope(shop(db, 1)).await.unwrap();
    here.scope(shops(db, &[2])).await.unwrap();
    here.scope(put_shop(db, 3)).await.unwrap();
    for number in 1..=3 {
        let elsewhere = there.entry(key!("shop:<number>"), LONG);
        assert_eq!(elsewhere.or_load(|| db.load(number)).await, Ok(db.row(number)));
        assert_eq!(there.entry(format!("shop:{number}"), LONG).get().await, Some(db.row(number)));
    }
    assert_eq!(db.loads.count(), 2);
}

async fn another_type_version_or_template_is_a_miss(site: &Site) {
    #[cached(key = "user:<name>", ttl = LONG)]
    async fn user(name: &str) -> String {
        name.to_owned()
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    load(&cache, db, 1).await.unwrap();
    assert_eq!(entry(&cache, 1).get::<String>().await, None);
    assert_eq!(entry(&cache, 1).version(2).get::<Option<Shop>>().await, None);
    cache.scope(user("all")).await;
    assert_eq!(cache.entry(key!("user:all"), LONG).get::<String>().await, None);
}

async fn an_error_is_not_cached(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    db.loads.set_failing(true);
    assert_eq!(load(&cache, db, 1).await, Err(Failure));
    db.loads.set_failing(false);
    assert_eq!(load(&cache, db, 1).await, Ok(db.row(1)));
}

async fn get_never_loads_or_waits(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let get = || entry(&there, 1).get::<Option<Shop>>();
    assert_eq!(get().await, None);
    let (hold, loading) = held(&db.loads, &here, shop(db, 1)).await;
    assert_eq!(get().await, None);
    hold.release();
    loading.await.unwrap();
    eventually(async || get().await == Some(db.row(1))).await;
    warm(site, &there, get).await;

    here.scope(save_shop(db, 1)).await.unwrap();
    assert_eq!((get().await, db.loads.count()), (None, 1));
    assert_eq!(entry(&Cache::disabled(), 1).get::<u8>().await, None);
}

async fn tags_and_clears_reach_it(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let read = || entry(&there, 1).tag("shops").or_load(|| db.load(1));
    read().await.unwrap();
    db.commit(1);
    here.evict_tag("shops").await.unwrap();
    assert_eq!(entry(&there, 1).get::<Option<Shop>>().await, None);
    assert_eq!(read().await, Ok(db.row(1)));
    db.commit(1);
    here.clear_template(SHOP).await.unwrap();
    assert_eq!(read().await, Ok(db.row(1)));
}

async fn closures_and_attributes_depend_on_each_other(site: &Site) {
    #[cached(key = "top", ttl = LONG, cache = cache)]
    async fn top(cache: &Cache, db: &Db) -> Found {
        cache.entry("middle", LONG).or_load(|| cache.scope(shop(db, 1))).await
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    top(&there, db).await.unwrap();
    here.scope(save_shop(db, 1)).await.unwrap();
    assert_eq!(top(&there, db).await, Ok(db.row(1)));
}

async fn options_look_at_the_value(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    let read = |id| {
        entry(&cache, id)
            .store_if(|shop: &Option<Shop>| shop.is_some_and(|shop| shop.id != 2))
            .tags_from(|shop| shop.iter().map(|shop| key!("owner:<shop.id>")).collect())
            .ttl_from(|shop| if shop.is_some_and(|it| it.id == 3) { SHORT } else { LONG })
            .compare_with_eq()
            .or_load(move || db.load(id))
    };
    for id in [1, 2, 3, 4, 2] {
        read(id).await.unwrap();
    }
    cache.evict_tag("owner:4").await.unwrap();
    outlive_short().await;
    for id in [1, 3, 4] {
        read(id).await.unwrap();
    }
    assert_eq!(db.queries().concat(), [1, 2, 3, 4, 2, 3, 4]);
}

async fn an_expired_value_can_be_served(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    let brief = |id| {
        entry(&cache, id).stale(LONG).ttl_from(|shop: &Option<Shop>| first_is_short(shop.as_ref()))
    };
    let on_error = || brief(1).or_load_or_stale(|| db.load(1), |_| true);
    let inline = || brief(2).logical().or_load(|| db.load(2));
    let detached = || brief(3).or_load_detached(|| db.load(3));
    let old = (on_error().await, inline().await, detached().await);
    outlive_short().await;
    db.loads.set_failing(true);
    assert_eq!(brief(2).logical().get().await, Some(db.row(2)));
    assert_eq!((on_error().await, inline().await, detached().await), old);
    db.loads.set_failing(false);
    db.commit(3);
    eventually(async || detached().await == Ok(db.row(3))).await;
}

async fn a_batch_loads_only_what_missed(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    let read = |ids: Vec<u64>| {
        let entries = cache.entries(ids, |id| key!("shop:<id>"), LONG);
        entries.or_load(move |ids| async move { db.load_many(&ids).await })
    };
    cache.scope(shop(db, 2)).await.unwrap();
    for _ in 0..2 {
        assert_eq!(read(vec![3, 2, ABSENT, 3]).await, Ok(db.rows(&[2, 3])));
    }
    assert_eq!(read(Vec::new()).await, Ok(HashMap::new()));
    assert_eq!(db.queries(), [vec![2], vec![3, ABSENT]]);
    assert_eq!(cache.stats().template(SHOP).loads, 3);
}

async fn a_batch_takes_tags_and_a_filter(site: &Site) {
    static KNOWN: Bloom = Bloom::new("known", 100, 0.001);
    let (db, cache) = (Db::leaked(), site.cache().await);
    let known = || stream::iter((0..4).map(Ok::<u64, Failure>));
    cache.scope(KNOWN.rebuild(known)).await.unwrap();
    let read = |ids| {
        let entries = cache.entries(ids, |id| key!("shop:<id>"), LONG).bloom(&KNOWN);
        let entries = entries.tag("all").tag_each(|id| key!("parity:<rest>", rest = id % 2));
        entries.or_load_detached(move |ids| async move { db.load_many(&ids).await })
    };
    read(0..4).await.unwrap();
    for tag in ["parity:1", "all"] {
        cache.evict_tag(tag).await.unwrap();
        read(0..4).await.unwrap();
    }
    assert_eq!(db.queries()[1..], [vec![1, 3], vec![0, 1, 2, 3]]);
    read(ABSENT..ABSENT + 100).await.unwrap();
    assert!(cache.stats().template(SHOP).bloom_rejections > 50);
}

async fn a_value_without_serde_stays_in_the_process(site: &Site) {
    #[derive(Debug)]
    struct Compiled(Option<Shop>);

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let compile = async |id| db.load(id).await.map(|shop| Arc::new(Compiled(shop)));
    let read = || entry(&there, 1).or_load_local(|| compile(1));
    assert!(Arc::ptr_eq(&read().await.unwrap(), &read().await.unwrap()));
    let entries = there.entries([1, 2], |id| key!("shop:<id>:compiled"), LONG);
    let rows = entries.or_load_local(|ids| async move {
        Ok::<_, Failure>(vec![(ids[0], compile(ids[0]).await?)])
    });
    assert_eq!(rows.await.unwrap().len(), 1);
    here.scope(save_shop(db, 1)).await.unwrap();
    assert_eq!(read().await.unwrap().0, db.row(1));
}
