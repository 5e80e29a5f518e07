//! Commits that land after their writes have ended, at default settings.

use std::time::Duration;

use cache_runtime::{Cache, cached, evict, transaction};
use cache_tests::connection::{Connection, update_shop};
use cache_tests::shops::{LONG, held, listed_shop, save_shop, shop, stored};
use cache_tests::{Db, Failure, Found, Linked, Site, eventually, on_every_store, on_redis, start};
use tokio::time::{Instant, sleep};

on_every_store!(a_commit_just_after_an_error_is_seen, shutdown_sends_the_repeats);
on_redis!(a_commit_after_its_held_mark_was_dropped_is_seen);

#[derive(Clone, Copy, Debug)]
enum Ending {
    Cancelled,
    Panicked,
    Failed,
    ReturnedUncommitted,
    TransactionFailed,
    TransactionCancelled,
}

const ENDINGS: [Ending; 6] = [
    Ending::Cancelled,
    Ending::Panicked,
    Ending::Failed,
    Ending::ReturnedUncommitted,
    Ending::TransactionFailed,
    Ending::TransactionCancelled,
];

#[evict(key = "shop:<id>", tags = ["city:0"])]
async fn save(db: &Db, id: u64) -> Result<(), Failure> {
    db.save(id).await.map(drop)
}

/// Runs a write of shop 1 that ends so, and has not committed.
async fn write(cache: &Cache, db: &'static Db, ending: Ending) {
    let in_transaction = transaction(async move {
        update_shop(&mut Connection::to(db), 1).await?;
        db.after_commit.pass().await
    });
    let (hold, writer) = match ending {
        Ending::ReturnedUncommitted => {
            return start(cache, async { update_shop(&mut Connection::to(db), 1).await })
                .await
                .unwrap();
        }
        Ending::TransactionFailed | Ending::TransactionCancelled => {
            held(&db.after_commit, cache, in_transaction).await
        }
        _ => held(&db.before_commit, cache, save(db, 1)).await,
    };
    match ending {
        Ending::Failed | Ending::TransactionFailed => {
            hold.fail();
            writer.await.unwrap_err();
        }
        Ending::Panicked => {
            hold.panic();
            assert!(writer.panicked().await);
        }
        _ => writer.cancel().await,
    }
}

async fn is_current(cache: &Cache, db: &Db) -> bool {
    let found = [cache.scope(shop(db, 1)).await, cache.scope(listed_shop(db, 1)).await];
    found.iter().all(|found| *found == Ok(db.row(1)))
}

#[tokio::test(start_paused = true)]
async fn a_commit_is_seen_within_a_second_or_three_times_its_delay() {
    const STEP: Duration = Duration::from_millis(50);
    for ending in ENDINGS {
        for millis in [1, 100, 999, 1100, 3100, 4100, 5000, 16_100, 17_100, 60_000] {
            // An earlier failure of another key puts this write between two of the repeats' seconds.
            for earlier in [None, Some(1), Some(700)] {
                let (db, cache, delay) =
                    (Db::leaked(), Cache::memory(), Duration::from_millis(millis));
                if let Some(millis) = earlier {
                    let (_statement, other) =
                        held(&db.before_commit, &cache, save_shop(db, 2)).await;
                    other.cancel().await;
                    sleep(Duration::from_millis(millis)).await;
                }
                write(&cache, db, ending).await;
                sleep(delay).await;
                assert!(is_current(&cache, db).await);
                db.commit(1);
                let deadline = Instant::now() + (3 * delay).max(Duration::from_secs(1)) + STEP;
                while !is_current(&cache, db).await {
                    assert!(Instant::now() < deadline, "{ending:?}, {delay:?}, {earlier:?}");
                    sleep(STEP).await;
                }
            }
        }
    }
}

/// The loads of shop 1 that reading it ten times a second causes in this time.
async fn loads_in(cache: &Cache, db: &Db, seconds: u32) -> usize {
    let before = db.loads.count();
    for _ in 0..10 * seconds {
        cache.scope(shop(db, 1)).await.unwrap();
        sleep(Duration::from_millis(100)).await;
    }
    db.loads.count() - before
}

#[tokio::test(start_paused = true)]
async fn a_write_that_succeeds_is_not_repeated() {
    let (db, cache) = (Db::leaked(), Cache::memory());
    cache.scope(save(db, 1)).await.unwrap();
    let committed = transaction(async { update_shop(&mut Connection::to(db), 1).await });
    cache.scope(committed).await.unwrap();
    assert_eq!(loads_in(&cache, db, 70).await, 1);
}

#[tokio::test(start_paused = true)]
async fn the_repeats_of_many_failures_merge_and_then_end() {
    let (db, cache) = (Db::leaked(), Cache::memory());
    db.before_commit.set_failing(true);
    for _ in 0..2000 {
        cache.scope(save(db, 1)).await.unwrap_err();
    }
    assert_eq!(cache.stats().queued_evictions, 0);
    assert!(loads_in(&cache, db, 10).await <= 11);
    loads_in(&cache, db, 60).await;
    assert_eq!(loads_in(&cache, db, 70).await, 0);
}

/// The write's own hold has long ended by then.
#[tokio::test(start_paused = true)]
async fn a_write_cancelled_inside_a_transaction_is_evicted_at_its_end() {
    let (db, cache) = (Db::leaked(), Cache::memory());
    let _statement = db.before_commit.hold_next();
    let long = transaction(async {
        tokio::time::timeout(Duration::from_secs(1), save(db, 1)).await.unwrap_err();
        sleep(Duration::from_secs(30)).await;
        start(&cache, shop(db, 1)).await.unwrap();
        db.commit(1);
    });
    cache.scope(long).await;
    assert!(is_current(&cache, db).await);
}

async fn a_commit_just_after_an_error_is_seen(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    write(&here, db, Ending::Failed).await;
    assert!(is_current(&there, db).await);
    db.commit(1);
    eventually(async || is_current(&there, db).await).await;
}

async fn a_commit_after_its_held_mark_was_dropped_is_seen(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    write(&here, db, Ending::ReturnedUncommitted).await;
    for key in ["shop:1", "%tag:city:0"] {
        assert!(site.query::<bool>("DEL", key, &[]));
    }
    assert!(is_current(&there, db).await);
    db.commit(1);
    eventually(async || is_current(&there, db).await).await;
}

async fn shutdown_sends_the_repeats(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    write(&here, db, Ending::Failed).await;
    assert!(is_current(&there, db).await);
    db.commit(1);
    here.shutdown().await.unwrap();
    assert!(is_current(&there, db).await);
}

#[tokio::test]
async fn a_commit_that_lands_during_an_outage_is_seen_after_it() {
    let link = Linked::with(Cache::builder()).await;
    write(&link.proxied, link.db, Ending::Failed).await;
    link.proxy.refuse();
    assert!(is_current(&link.direct, link.db).await);
    link.db.commit(1);
    // The first repeat falls into the outage.
    sleep(Duration::from_millis(1100)).await;
    link.proxy.restore();
    eventually(async || is_current(&link.direct, link.db).await).await;
}

/// Redis drops the shop's mark, and a reader stores the old shop. The release then frees the page
/// before the shop is evicted again, and a reader builds the page on that old shop.
#[tokio::test]
async fn a_lost_mark_leaves_nothing_stale_that_was_built_on_its_key() {
    #[cached(key = "page:<id>", ttl = LONG)]
    async fn page(db: &Db, id: u64) -> Found {
        shop(db, id).await
    }

    #[evict(key = "shop:<id>", key = "page:<id>")]
    async fn save_both(db: &Db, id: u64) -> Result<(), Failure> {
        db.save(id).await.map(drop)
    }

    let link = Linked::start().await;
    let (db, reader) = (link.db, &link.direct);
    let (statement, writer) = held(&db.before_commit, &link.proxied, save_both(db, 1)).await;
    link.server.run(&["DEL", "shop:1"]);
    let old = reader.scope(shop(db, 1)).await.unwrap();
    assert_eq!(stored(reader, 1).await, old);

    link.proxy.hold_replies();
    statement.release();
    eventually(async || link.server.query::<u8>(&["EXISTS", "page:1"]) == 0).await;
    assert_eq!(reader.scope(page(db, 1)).await, Ok(old));
    link.proxy.restore();
    writer.await.unwrap();
    assert_eq!(reader.scope(page(db, 1)).await, Ok(db.row(1)));
}
