//! What a write evicts, and its races with loads.

use cache_runtime::{cached, evict};
use cache_tests::shops::{LONG, PUSH_TIME, Saved, held, ids, save_shop, shop, shops, stored};
use cache_tests::{ABSENT, Db, Found, Site, on_every_store, soon, start};
use tokio::time::sleep;

on_every_store!(
    a_write_evicts_its_key_and_no_other,
    evict_all_evicts_each_key,
    a_write_with_each_evicts_each_id,
    an_insert_evicts_the_empty_entry_that_its_result_names,
    an_eviction_during_a_load_wins,
    a_caller_after_an_eviction_does_not_take_the_running_load,
    a_value_built_on_another_is_not_refilled_from_its_old_copy,
    a_write_reads_its_own_key_uncached,
);

async fn a_write_evicts_its_key_and_no_other(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    for cache in [&here, &there] {
        cache.scope(shops(db, &[1, 2])).await.unwrap();
    }
    let saved = here.scope(save_shop(db, 1)).await.unwrap();
    assert_eq!(stored(&there, 1).await, None);
    assert_eq!(stored(&there, 2).await, db.row(2));
    for cache in [&there, &here] {
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(Some(saved)));
    }
    assert_eq!(db.loads.count(), 2);
}

async fn evict_all_evicts_each_key(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let all = ids(0..1001);
    there.scope(shops(db, all)).await.unwrap();
    let keys = all[1..].iter().map(|id| format!("shop:{id}"));
    here.evict_all(keys).await.unwrap();
    there.scope(shops(db, all)).await.unwrap();
    assert_eq!(db.queries()[1..].concat(), all[1..]);
}

async fn a_write_with_each_evicts_each_id(site: &Site) {
    #[evict(key = "shop:<id>", each(id in ids))]
    async fn save_shops(db: &Db, ids: &[u64]) {
        for &id in ids {
            db.commit(id);
        }
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let all = &[1, 2, 3];
    there.scope(shops(db, all)).await.unwrap();
    soon(here.scope(save_shops(db, &[1, 3, 1]))).await;
    assert_eq!(there.scope(shops(db, all)).await, Ok(db.rows(all)));
    assert_eq!(db.queries()[1..], [[1, 3]]);
    assert_eq!(stored(&here, 1).await, db.row(1));
}

async fn an_insert_evicts_the_empty_entry_that_its_result_names(site: &Site) {
    #[evict(key = "shop:<result.id>")]
    async fn insert_shop(db: &Db) -> Saved {
        db.save(ABSENT).await
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    assert_eq!(there.scope(shop(db, ABSENT)).await, Ok(None));
    let inserted = here.scope(insert_shop(db)).await.unwrap();
    assert_eq!(there.scope(shop(db, ABSENT)).await, Ok(Some(inserted)));
}

async fn an_eviction_during_a_load_wins(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (load, holder) = held(&db.loads, &here, shop(db, 1)).await;
    soon(there.scope(save_shop(db, 1))).await.unwrap();
    load.release();
    holder.await.unwrap();
    for cache in [&here, &there] {
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
    }
}

async fn a_caller_after_an_eviction_does_not_take_the_running_load(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (load, _holder) = held(&db.loads, &here, shop(db, 1)).await;
    there.scope(save_shop(db, 1)).await.unwrap();
    let late = start(&here, shop(db, 1));
    sleep(PUSH_TIME).await;
    load.release();
    assert_eq!(soon(late).await, Ok(db.row(1)));
}

async fn a_value_built_on_another_is_not_refilled_from_its_old_copy(site: &Site) {
    #[cached(key = "page:<id>", ttl = LONG, wait = LONG)]
    async fn page(db: &Db, id: u64) -> Found {
        shop(db, id).await
    }

    #[evict(key = "page:<id>", key = "shop:<id>")]
    async fn save_both(db: &Db, id: u64) -> Saved {
        db.save(id).await
    }

    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    for _ in 0..20 {
        // The reader keeps its copy of the shop in use for as long as the write lasts.
        let writer = here.scope(save_both(db, 1));
        let reader = there.scope(async {
            loop {
                shop(db, 1).await.unwrap();
                page(db, 1).await.unwrap();
                tokio::task::yield_now().await;
            }
        });
        tokio::select! {
            saved = writer => assert_eq!(saved.ok(), db.row(1)),
            () = reader => {}
        }
        assert_eq!(there.scope(page(db, 1)).await, Ok(db.row(1)));
    }
}

async fn a_write_reads_its_own_key_uncached(site: &Site) {
    #[evict(key = "shop:<id>")]
    async fn save_and_read(db: &Db, id: u64) -> [Found; 2] {
        let before = shop(db, id).await;
        db.commit(id);
        [before, shop(db, id).await]
    }

    let (db, cache) = (Db::leaked(), site.cache().await);
    let old = cache.scope(shop(db, 1)).await;
    let reads = soon(cache.scope(save_and_read(db, 1))).await;
    assert_eq!(reads, [old, Ok(db.row(1))]);
    assert_eq!(cache.stats().template("shop:<id>").waits, 0);
}
