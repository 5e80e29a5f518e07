//! `#[put]`: a write that stores what it returns, when that is provably the latest.

use cache_runtime::{put, transaction};
use cache_tests::shops::{LONG, Saved, held, listed_shop, put_shop, save_shop, shop, stored};
use cache_tests::{Db, Failure, Site, on_every_store, on_redis, soon};

on_every_store!(
    a_put_replaces_the_value_without_a_load,
    a_put_during_a_load_wins,
    puts_that_end_in_the_opposite_order_to_their_commits_leave_no_old_value,
    a_put_does_not_store_after_a_write_came_and_went,
    a_put_does_not_store_after_an_eviction_came_and_went,
    a_failed_put_stores_nothing,
    a_put_in_a_transaction_only_evicts,
    evicting_a_tag_evicts_what_a_put_attached_it_to,
    a_tag_evicted_during_a_put_wins,
);
on_redis!(a_put_whose_mark_was_lost_only_evicts);

#[put(key = "listed:<id>", shared, tags = ["city:<city>"], with(city = id / 100), ttl = LONG)]
async fn put_listed_shop(db: &Db, id: u64) -> Saved {
    db.save(id).await
}

async fn a_put_replaces_the_value_without_a_load(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    for cache in [&here, &there] {
        cache.scope(shop(db, 1)).await.unwrap();
    }
    let saved = here.scope(put_shop(db, 1)).await.unwrap();
    for cache in [&there, &here] {
        assert_eq!(cache.scope(shop(db, 1)).await, Ok(Some(saved)));
    }
    assert_eq!(db.loads.count(), 1);
}

async fn a_put_during_a_load_wins(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (load, holder) = held(&db.loads, &here, shop(db, 1)).await;
    let saved = soon(there.scope(put_shop(db, 1))).await.unwrap();
    load.release();
    holder.await.unwrap();
    assert_eq!(here.scope(shop(db, 1)).await, Ok(Some(saved)));
    assert_eq!(db.loads.count(), 1);
}

async fn puts_that_end_in_the_opposite_order_to_their_commits_leave_no_old_value(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    for (id, second) in [(1, &there), (2, &here)] {
        let (committed, first) = held(&db.after_commit, &here, put_shop(db, id)).await;
        let newer = soon(second.scope(put_shop(db, id))).await.unwrap();
        committed.release();
        assert!(first.await.unwrap().version < newer.version);
        assert_eq!(there.scope(shop(db, id)).await, Ok(Some(newer)));
    }
}

async fn a_put_does_not_store_after_a_write_came_and_went(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (committed, put) = held(&db.after_commit, &here, put_shop(db, 1)).await;
    there.scope(save_shop(db, 1)).await.unwrap();
    committed.release();
    put.await.unwrap();
    assert_eq!(here.scope(shop(db, 1)).await, Ok(db.row(1)));
}

async fn a_put_does_not_store_after_an_eviction_came_and_went(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (committed, put) = held(&db.after_commit, &here, put_shop(db, 1)).await;
    db.commit(1);
    there.evict("shop:1").await.unwrap();
    committed.release();
    put.await.unwrap();
    assert_eq!(here.scope(shop(db, 1)).await, Ok(db.row(1)));
}

async fn a_failed_put_stores_nothing(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    cache.scope(shop(db, 1)).await.unwrap();
    db.after_commit.set_failing(true);
    assert_eq!(cache.scope(put_shop(db, 1)).await, Err(Failure));
    assert_eq!(stored(&cache, 1).await, None);
    assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
}

async fn a_put_in_a_transaction_only_evicts(site: &Site) {
    let (db, cache) = (Db::leaked(), site.cache().await);
    cache.scope(shop(db, 1)).await.unwrap();
    cache.scope(transaction(put_shop(db, 1))).await.unwrap();
    assert_eq!(stored(&cache, 1).await, None);
    assert_eq!(cache.scope(shop(db, 1)).await, Ok(db.row(1)));
    assert_eq!(stored(&cache, 1).await, db.row(1));
}

async fn evicting_a_tag_evicts_what_a_put_attached_it_to(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    there.scope(listed_shop(db, 2)).await.unwrap();
    here.scope(put_listed_shop(db, 1)).await.unwrap();
    for id in [1, 2] {
        assert_eq!(there.scope(listed_shop(db, id)).await, Ok(db.row(id)));
    }
    assert_eq!(db.queries(), [[2]]);

    db.commit(1);
    here.evict_tag("city:0").await.unwrap();
    for cache in [&here, &there] {
        assert_eq!(cache.scope(listed_shop(db, 1)).await, Ok(db.row(1)));
    }
}

async fn a_tag_evicted_during_a_put_wins(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (committed, put) = held(&db.after_commit, &here, put_listed_shop(db, 1)).await;
    db.commit(1);
    there.evict_tag("city:0").await.unwrap();
    committed.release();
    put.await.unwrap();
    assert_eq!(here.scope(listed_shop(db, 1)).await, Ok(db.row(1)));
}

async fn a_put_whose_mark_was_lost_only_evicts(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (committed, put) = held(&db.after_commit, &here, put_shop(db, 1)).await;
    assert!(site.query::<bool>("DEL", "shop:1", &[]));
    there.scope(put_shop(db, 1)).await.unwrap();
    committed.release();
    put.await.unwrap();
    assert_eq!(there.scope(shop(db, 1)).await, Ok(db.row(1)));
}
