//! Batches that overlap, fail or meet a write.

use cache_tests::shops::{held, ids, save_shop, shop, shops, stored};
use cache_tests::{Db, Failure, Site, on_every_store, soon, start, stays_pending};
use futures_util::future::join_all;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

on_every_store!(
    overlapping_batches_in_any_order_load_each_id_once,
    a_batch_stores_its_own_ids_before_it_waits_for_others,
    a_batch_takes_over_the_ids_of_one_that_failed,
    a_cancelled_batch_frees_all_its_locks,
    an_eviction_during_a_batch_wins_for_that_id_alone,
    a_marked_id_is_loaded_but_not_stored,
);

async fn overlapping_batches_in_any_order_load_each_id_once(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let mut random = SmallRng::seed_from_u64(1);
    let mut all: Vec<_> = (0..600).collect();
    let batches = [&here, &there].into_iter().cycle().take(12).map(|cache| {
        all.shuffle(&mut random);
        let asked = ids(all[..300].iter().copied());
        start(cache, async move { shops(db, asked).await == Ok(db.rows(asked)) })
    });
    assert_eq!(soon(join_all(batches)).await, [true; 12]);

    let mut loaded = db.queries().concat();
    loaded.sort_unstable();
    assert!(loaded.is_sorted_by(|a, b| a < b), "an id was loaded twice");
}

async fn a_batch_stores_its_own_ids_before_it_waits_for_others(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (load, first) = held(&db.loads, &here, shops(db, &[1, 2])).await;
    let (own_load, mut second) = held(&db.loads, &there, shops(db, &[2, 3])).await;
    own_load.release();
    assert_eq!(soon(here.scope(shop(db, 3))).await, Ok(db.row(3)));
    assert!(stays_pending(&mut second).await);

    load.release();
    assert_eq!(first.await, Ok(db.rows(&[1, 2])));
    assert_eq!(soon(second).await, Ok(db.rows(&[2, 3])));
    assert_eq!(db.queries(), [vec![1, 2], vec![3]]);
}

async fn a_batch_takes_over_the_ids_of_one_that_failed(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (load, first) = held(&db.loads, &here, shops(db, &[1, 2, 3])).await;
    let (own_load, second) = held(&db.loads, &there, shops(db, &[2, 3, 4])).await;
    own_load.release();
    load.fail();
    assert_eq!(first.await, Err(Failure));
    assert_eq!(soon(second).await, Ok(db.rows(&[2, 3, 4])));
    assert_eq!(soon(there.scope(shop(db, 1))).await, Ok(db.row(1)));
    assert_eq!(db.queries()[1..].concat().len(), 4);
}

async fn a_cancelled_batch_frees_all_its_locks(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let all = ids(0..1000);
    let (_load, batch) = held(&db.loads, &here, shops(db, all)).await;
    batch.cancel().await;
    assert_eq!(soon(there.scope(shops(db, all))).await, Ok(db.rows(all)));
}

async fn an_eviction_during_a_batch_wins_for_that_id_alone(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let all = &[1, 2, 3];
    let (load, batch) = held(&db.loads, &here, shops(db, all)).await;
    there.scope(save_shop(db, 2)).await.unwrap();
    load.release();
    batch.await.unwrap();
    assert_eq!(here.scope(shops(db, all)).await, Ok(db.rows(all)));
    assert_eq!(db.queries()[1..], [[2]]);
}

async fn a_marked_id_is_loaded_but_not_stored(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let (_statement, _writer) = held(&db.before_commit, &there, save_shop(db, 2)).await;
    let found = soon(here.scope(shops(db, &[1, 2]))).await;
    assert_eq!(found, Ok(db.rows(&[1, 2])));
    assert_eq!(stored(&here, 1).await, db.row(1));
    assert_eq!(stored(&here, 2).await, None);
}
