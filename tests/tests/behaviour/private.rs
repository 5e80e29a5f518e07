//! Values that each process keeps to itself: those that Redis cannot hold, and those of one build
//! while another has the key.

use std::sync::Arc;

use cache_runtime::{Cache, cached, refresh};
use cache_tests::shops::{
    LONG, Many, SHORT, first_is_short, held, ids, outlive_short, save_shop, shop, shops, warm,
};
use cache_tests::{
    ABSENT, Db, Failure, Found, Shop, Site, eventually, on_every_store, on_redis, patient, start,
};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

on_every_store!(
    a_value_without_serde_is_kept_as_loaded_and_evicted,
    its_tags_and_dependencies_evict_it,
    a_write_during_its_load_wins,
    it_expires_and_can_be_refreshed,
    a_batch_keeps_its_rows_and_absences,
    a_value_that_serde_would_change_is_kept_whole,
    a_value_with_too_many_dependencies_is_kept_and_evicted,
    their_memory_counts_and_is_bounded,
);
on_redis!(
    each_process_loads_once,
    a_plain_delete_reaches_it,
    an_idle_process_does_not_load_again,
    an_expired_one_is_served_while_each_process_refreshes_its_own,
    without_local_copies_each_call_loads,
    two_builds_load_about_once_for_each_key_and_process,
    a_build_that_has_taken_over_shares_its_loads,
    a_write_reaches_both_builds,
);

/// Has none of the traits that the cache could use.
#[derive(Clone)]
struct Opaque(Arc<Option<Shop>>);

#[cached(key = "opaque:<id>", tags = ["opaques"], remote = false, ttl = LONG, wait = LONG)]
async fn opaque(db: &Db, id: u64) -> Result<Opaque, Failure> {
    Ok(Opaque(db.load(id).await?.into()))
}

async fn read(cache: &Cache, db: &Db) -> Option<Shop> {
    *cache.scope(opaque(db, 1)).await.unwrap().0
}

async fn a_value_without_serde_is_kept_as_loaded_and_evicted(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    let first = there.scope(opaque(db, 1)).await.unwrap();
    assert!(Arc::ptr_eq(&first.0, &there.scope(opaque(db, 1)).await.unwrap().0));
    warm(site, &there, || opaque(db, 1)).await;
    assert_eq!(there.stats().template("opaque:<id>").refused, 0);

    db.commit(1);
    here.evict("opaque:1").await.unwrap();
    assert_eq!(read(&there, db).await, db.row(1));
    db.commit(1);
    here.clear().await.unwrap();
    assert_eq!((read(&there, db).await, db.loads.count()), (db.row(1), 3));
}

async fn its_tags_and_dependencies_evict_it(site: &Site) {
    #[cached(key = "wrapped:<id>", remote = false, ttl = LONG)]
    async fn wrapped(db: &Db, id: u64) -> Result<Opaque, Failure> {
        Ok(Opaque(shop(db, id).await?.into()))
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    warm(site, &there, || opaque(db, 1)).await;
    warm(site, &there, || wrapped(db, 1)).await;
    here.scope(save_shop(db, 1)).await.unwrap();
    assert_eq!(*there.scope(wrapped(db, 1)).await.unwrap().0, db.row(1));
    here.evict_tag("opaques").await.unwrap();
    for _ in 0..2 {
        assert_eq!((read(&there, db).await, db.loads.count()), (db.row(1), 4));
    }
}

async fn a_write_during_its_load_wins(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    // Under a lock, and then under the other process's placeholder.
    for has_placeholder in [false, true] {
        here.evict("opaque:1").await.unwrap();
        if has_placeholder {
            read(&here, db).await;
            here.evict_tag("opaques").await.unwrap();
        }
        let (hold, load) = held(&db.loads, &there, opaque(db, 1)).await;
        db.commit(1);
        here.evict("opaque:1").await.unwrap();
        hold.release();
        load.await.unwrap();
        read(&here, db).await;
        assert_eq!(read(&there, db).await, db.row(1));
    }
}

async fn it_expires_and_can_be_refreshed(site: &Site) {
    #[cached(key = "brief", remote = false, ttl = SHORT)]
    async fn brief(db: &Db) -> Result<Opaque, Failure> {
        Ok(Opaque(db.load(1).await?.into()))
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    there.scope(brief(db)).await.unwrap();
    read(&there, db).await;
    db.commit(1);
    outlive_short().await;
    assert_eq!(*there.scope(brief(db)).await.unwrap().0, db.row(1));
    here.scope(refresh(opaque(db, 1))).await.unwrap();
    assert_eq!(read(&there, db).await, db.row(1));
}

async fn a_batch_keeps_its_rows_and_absences(site: &Site) {
    #[cached(key = "row:<id>", each(id in ids), remote = false, ttl = LONG, empty_ttl = SHORT)]
    async fn rows(db: &Db, ids: &[u64]) -> Result<Vec<(u64, Opaque)>, Failure> {
        let rows = db.load_many(ids).await?.into_iter();
        Ok(rows.map(|(id, shop)| (id, Opaque(Some(shop).into()))).collect())
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    cache.scope(rows(db, &[1, 2, ABSENT])).await.unwrap();
    outlive_short().await;
    assert_eq!(cache.scope(rows(db, &[1, 2, 3, ABSENT])).await.unwrap().len(), 3);
    assert_eq!(db.queries()[1], [3, ABSENT]);
}

async fn a_value_that_serde_would_change_is_kept_whole(site: &Site) {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Lossy(#[serde(skip)] Option<Shop>, u8);
    #[cached(key = "lossy", ttl = LONG)]
    async fn lossy(db: &Db) -> Result<Lossy, Failure> {
        Ok(Lossy(db.load(1).await?, 0))
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    for loads in 1..=2 {
        for _ in 0..3 {
            assert_eq!(there.scope(lossy(db)).await.unwrap().0, db.row(1));
        }
        let counts = there.stats().template("lossy");
        assert_eq!((counts.loads, counts.refused), (loads, loads));
        db.commit(1);
        here.evict("lossy").await.unwrap();
    }
}

async fn a_value_with_too_many_dependencies_is_kept_and_evicted(site: &Site) {
    #[cached(key = "everything", ttl = LONG)]
    async fn everything(db: &Db) -> Many {
        shops(db, ids(0..=1000)).await
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    for loads in 1..=2 {
        for _ in 0..3 {
            assert_eq!(there.scope(everything(db)).await, Ok(db.rows(ids(0..=1000))));
        }
        let counts = there.stats().template("everything");
        assert_eq!((counts.loads, counts.refused), (loads, loads));
        assert!(here.peek::<serde_json::Value>("everything").await.unwrap().is_none());
        here.scope(save_shop(db, 1000)).await.unwrap();
    }
}

async fn their_memory_counts_and_is_bounded(site: &Site) {
    const SIZE: usize = 20_000;
    #[derive(Clone, Debug)]
    struct Printable(#[expect(dead_code, reason = "it is only printed")] String);
    #[cached(key = "printable:<id>", remote = false, ttl = LONG)]
    async fn printable(id: u64) -> Printable {
        Printable("x".repeat(SIZE))
    }
    #[cached(key = "measured:<id>", remote = false, ttl = LONG, size = |_| 3 * SIZE)]
    async fn measured(id: u64) -> Opaque {
        Opaque(None.into())
    }

    let limit = 4 << 20;
    let cache = site.cache_from(patient().local_bytes(limit)).await;
    let kept = || usize::try_from(cache.stats().local_bytes).unwrap();
    cache.scope(measured(0)).await;
    assert!((3 * SIZE..4 * SIZE).contains(&kept()));
    cache.scope(printable(0)).await;
    assert!((4 * SIZE..6 * SIZE).contains(&kept()));
    for id in 0..300 {
        cache.scope(printable(id)).await;
    }
    assert!((limit / 4..=limit).contains(&kept()));
}

async fn each_process_loads_once(site: &Site) {
    let (db, caches) = (Db::leaked(), join_all([(); 3].map(|()| site.cache())).await);
    for _ in 0..3 {
        join_all(caches.iter().cycle().take(90).map(|cache| start(cache, opaque(db, 1)))).await;
    }
    assert_eq!(db.loads.count(), 3);
    assert!(site.query::<Vec<u8>>("GET", "opaque:1", &[]).len() <= 40);
}

async fn a_plain_delete_reaches_it(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    warm(site, &cache, || opaque(db, 1)).await;
    db.commit(1);
    assert_eq!(site.query::<u8>("DEL", "opaque:1", &[]), 1);
    eventually(async || read(&cache, db).await == db.row(1)).await;
}

async fn an_idle_process_does_not_load_again(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    warm(site, &there, || opaque(db, 1)).await;
    // This gives the lease up, as an idle time does. The notices that follow are missed.
    there.shutdown().await.unwrap();
    here.clear_template("other:<id>").await.unwrap();
    warm(site, &there, || opaque(db, 1)).await;
    assert_eq!(db.loads.count(), 1);

    there.shutdown().await.unwrap();
    db.commit(1);
    here.evict("opaque:1").await.unwrap();
    read(&here, db).await;
    assert_eq!(read(&there, db).await, db.row(1));
}

async fn an_expired_one_is_served_while_each_process_refreshes_its_own(site: &Site) {
    #[cached(key = "logical", remote = false, strategy = "logical", ttl = |it| first_is_short((*it.0).as_ref()),
             stale = LONG)]
    async fn logical(db: &Db) -> Result<Opaque, Failure> {
        Ok(Opaque(db.load(1).await?.into()))
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let read = async |cache: &Cache| *cache.scope(logical(db)).await.unwrap().0;
    let old = read(&here).await;
    read(&there).await;
    db.commit(1);
    outlive_short().await;
    for cache in [&here, &there] {
        assert_eq!(read(cache).await, old);
        eventually(async || read(cache).await == db.row(1)).await;
    }
    assert_eq!((read(&here).await, db.loads.count()), (db.row(1), 4));
}

async fn without_local_copies_each_call_loads(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache_from(patient().local_bytes(0)).await);
    for loads in 1..=2 {
        assert_eq!((read(&cache, db).await, db.loads.count()), (db.row(1), loads));
    }
}

#[cached(key = "shop:<id>", shared, ttl = LONG, wait = LONG, version = 2)]
async fn canary(db: &Db, id: u64) -> Found {
    Ok(db.load(id).await?.map(|shop| Shop { id: shop.id + ABSENT, ..shop }))
}

async fn assert_each_build_gets_its_own(db: &Db, (old, new): (&Cache, &Cache), id: u64) {
    assert_eq!(old.scope(shop(db, id)).await, Ok(db.row(id)));
    let expected = db.row(id).map(|shop| Shop { id: id + ABSENT, ..shop });
    assert_eq!(new.scope(canary(db, id)).await, Ok(expected));
}

async fn two_builds_load_about_once_for_each_key_and_process(site: &Site) {
    let (db, (old, new)) = (Db::leaked(), site.default_pair().await);
    for _ in 0..20 {
        for id in 0..100 {
            assert_each_build_gets_its_own(db, (&old, &new), id).await;
        }
    }
    // The old build's entry, the new one's in its place, and the old one's own.
    assert!(db.loads.count() <= 300, "{} loads", db.loads.count());
}

async fn a_build_that_has_taken_over_shares_its_loads(site: &Site) {
    let db = Db::leaked();
    site.cache().await.scope(shop(db, 1)).await.unwrap();
    for _ in 0..3 {
        site.cache().await.scope(canary(db, 1)).await.unwrap();
    }
    assert_eq!(db.loads.count(), 2);
}

async fn a_write_reaches_both_builds(site: &Site) {
    let (db, (old, new)) = (Db::leaked(), site.pair().await);
    for writer in [&old, &new, &old] {
        for _ in 0..4 {
            assert_each_build_gets_its_own(db, (&old, &new), 1).await;
        }
        writer.scope(save_shop(db, 1)).await.unwrap();
    }
}
