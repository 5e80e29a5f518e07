//! Tags that are known only once the body has run.

use cache_runtime::{Cache, bypass, cached, depends_on, evict, key, put};
use cache_tests::shops::{LONG, Many, Saved, held, ids, warm};
use cache_tests::{ABSENT, Db, Failure, Found, Shop, Site, on_every_store};

on_every_store!(
    a_tag_from_the_value_evicts_the_values_that_name_it,
    each_row_of_a_batch_has_its_own,
    a_tag_may_mix_arguments_and_the_value,
    depends_on_attaches_any_number,
    the_enclosing_load_gets_them_too,
    an_eviction_that_overlaps_the_load_wins,
    a_value_from_a_function_without_the_tag_is_a_miss,
    an_absent_row_has_no_tag_and_is_cached,
);

/// Shops 0 to 9 have owner 0, and so on.
#[cached(key = "owned:<id>", tags = ["owner:<owner>"], with(owner = result.id / 10), ttl = LONG)]
async fn owned(db: &Db, id: u64) -> Found {
    db.load(id).await
}

#[cached(key = "owned:<id>", each(id in ids), tags = ["owner:<owner>"], with(owner = result.id / 10), ttl = LONG)]
async fn all_owned(db: &Db, ids: &[u64]) -> Many {
    db.load_many(ids).await
}

#[evict(tags = ["owner:<owner>"], with(owner = id / 10))]
async fn save_owned(db: &Db, id: u64) -> Saved {
    db.save(id).await
}

async fn a_tag_from_the_value_evicts_the_values_that_name_it(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    for id in [1, 2, 11] {
        warm(site, &there, || owned(db, id)).await;
    }
    here.scope(save_owned(db, 1)).await.unwrap();
    for cache in [&there, &here] {
        for id in [1, 2, 11] {
            assert_eq!(cache.scope(owned(db, id)).await, Ok(db.row(id)));
        }
    }
    assert_eq!(db.queries(), [[1], [2], [11], [1], [2]]);
}

async fn each_row_of_a_batch_has_its_own(site: &Site) {
    let (db, (here, there), all) = (Db::leaked(), site.pair().await, ids(0..2000));
    there.scope(all_owned(db, all)).await.unwrap();
    there.peek::<u8>("unused").await.unwrap();
    here.scope(save_owned(db, 15)).await.unwrap();
    assert_eq!(here.scope(owned(db, 5)).await, Ok(db.row(5)));
    assert_eq!(there.scope(all_owned(db, all)).await, Ok(db.rows(all)));
    assert_eq!(db.queries()[1..], [ids(10..20)]);
}

async fn a_tag_may_mix_arguments_and_the_value(site: &Site) {
    #[cached(key = "<tenant>:shop:<id>", tags = ["<tenant>:shops", "<tenant>:version:<result.version>"],
             not_found = Failure, ttl = LONG)]
    async fn of_tenant(db: &Db, tenant: String, id: u64) -> Result<Shop, Failure> {
        drop(tenant);
        db.load(id).await?.ok_or(Failure)
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    let read = || cache.scope(of_tenant(db, "a:b".into(), 1));
    read().await.unwrap();
    for (tenant, loads) in [("other", 1), ("a:b", 2)] {
        cache.evict_tag(key!("<tenant>:version:1")).await.unwrap();
        read().await.unwrap();
        assert_eq!(db.loads.count(), loads);
    }
}

async fn depends_on_attaches_any_number(site: &Site) {
    #[cached(key = "all", ttl = LONG)]
    async fn all(db: &Db) -> Many {
        let shops = db.load_many(ids(0..500)).await?;
        for id in shops.keys() {
            depends_on(key!("owner:<owner>", owner = id / 10));
        }
        Ok(shops)
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    depends_on("outside a load it does nothing");
    there.scope(all(db)).await.unwrap();
    for (id, loads) in [(500, 1), (499, 2), (0, 3)] {
        here.scope(save_owned(db, id)).await.unwrap();
        assert_eq!(there.scope(all(db)).await, Ok(db.rows(ids(0..500))));
        assert_eq!(db.loads.count(), loads);
    }
}

async fn the_enclosing_load_gets_them_too(site: &Site) {
    #[cached(key = "outer:<id>", ttl = LONG)]
    async fn outer(db: &Db, id: u64) -> Found {
        match id / 10 {
            0 | 1 => owned(db, id).await,
            2 => bypass(owned(db, id)).await,
            3 => Ok(all_owned(db, &[id]).await?.remove(&id)),
            _ => Ok(bypass(all_owned(db, &[id])).await?.remove(&id)),
        }
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    here.scope(owned(db, 10)).await.unwrap();
    for id in [0, 10, 20, 30, 40] {
        there.scope(outer(db, id)).await.unwrap();
        here.scope(save_owned(db, id)).await.unwrap();
        assert_eq!(there.scope(outer(db, id)).await, Ok(db.row(id)));
    }
}

async fn an_eviction_that_overlaps_the_load_wins(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (loading, read) = held(&db.loads, &there, owned(db, 1)).await;
    here.scope(save_owned(db, 1)).await.unwrap();
    loading.release();
    read.await.unwrap();
    assert_eq!(there.scope(owned(db, 1)).await, Ok(db.row(1)));

    // This write has posted its notice before the load begins.
    let (before_commit, write) = held(&db.before_commit, &here, save_owned(db, 11)).await;
    let (loading, read) = held(&db.loads, &there, owned(db, 11)).await;
    before_commit.release();
    write.await.unwrap();
    loading.release();
    read.await.unwrap();
    assert_eq!(there.scope(owned(db, 11)).await, Ok(db.row(11)));
}

async fn a_value_from_a_function_without_the_tag_is_a_miss(site: &Site) {
    #[put(key = "owned:<id>", ttl = LONG)]
    async fn replace(db: &Db, id: u64) -> Saved {
        db.save(id).await
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    cache.scope(replace(db, 1)).await.unwrap();
    cache.scope(save_owned(db, 1)).await.unwrap();
    assert_eq!(cache.scope(owned(db, 1)).await, Ok(db.row(1)));
}

async fn an_absent_row_has_no_tag_and_is_cached(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    for _ in 0..2 {
        assert_eq!((cache.scope(owned(db, ABSENT)).await, db.loads.count()), (Ok(None), 1));
    }
}

/// No time passes, so only their order can tell the write from the load.
#[tokio::test(start_paused = true)]
async fn on_a_paused_clock_a_write_before_the_load_costs_no_second_and_one_during_it_wins() {
    let (db, cache) = (Db::leaked(), Cache::memory());
    cache.scope(save_owned(db, 1)).await.unwrap();
    for _ in 0..2 {
        cache.scope(owned(db, 1)).await.unwrap();
    }
    assert_eq!(db.loads.count(), 1);

    let (loading, read) = held(&db.loads, &cache, owned(db, 11)).await;
    cache.scope(save_owned(db, 11)).await.unwrap();
    loading.release();
    read.await.unwrap();
    assert_eq!(cache.scope(owned(db, 11)).await, Ok(db.row(11)));
}
