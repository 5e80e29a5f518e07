//! Writes that return errors, or return before their commit, at default settings.

use std::error::Error;
use std::time::Duration;

use cache_runtime::{Cache, evict, transaction};
use cache_tests::connection::{Connection, update_shop};
use cache_tests::filtered::{self, KNOWN};
use cache_tests::shops::{SHOP, held, ids, listed_shop, save_shop, shop, stored, until_local};
use cache_tests::{ABSENT, Db, Failure, Linked, Site, eventually, on_every_store, start};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

on_every_store!(
    caching_resumes_at_once_after_an_error,
    caching_resumes_after_a_thousand_overlapping_errors,
    caching_resumes_at_once_after_a_failed_transaction,
    no_read_waits_for_a_write_that_has_returned,
    a_write_that_commits_and_then_fails_is_seen_at_once,
    a_huge_write_that_fails_evicts_only_its_own_keys,
);

#[evict(key = "shop:<id>", tags = ["city:0"])]
async fn sell(db: &Db, id: u64) -> Result<(), Failure> {
    db.save(id).await.map(drop)
}

#[evict(key = "shop:<id>", tags = ["city:0"])]
async fn sell_with_unsendable_error(db: &Db, id: u64) -> Result<(), Box<dyn Error>> {
    db.save(id).await?;
    Ok(())
}

/// Reads a key and a tagged entry, and returns whether both were stored.
async fn caches_both(cache: &Cache, db: &Db, id: u64) -> bool {
    assert_eq!(cache.scope(shop(db, id)).await, Ok(db.row(id)));
    assert_eq!(cache.scope(listed_shop(db, id)).await, Ok(db.row(id)));
    let listed = cache.peek(format!("listed:{id}")).await.unwrap();
    [stored(cache, id).await, listed] == [db.row(id); 2]
}

async fn caching_resumes_at_once_after_an_error(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    db.before_commit.set_failing(true);
    here.scope(sell(db, 1)).await.unwrap_err();
    assert!(caches_both(&there, db, 1).await);
    assert_eq!(there.stats().template(SHOP).waits, 0);

    here.scope(sell_with_unsendable_error(db, 2)).await.unwrap_err();
    assert!(caches_both(&here, db, 2).await);
}

/// A mark that stayed would outlast the test. A repeat may come between a read and its check.
async fn caching_resumes_after_a_thousand_overlapping_errors(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.pair().await);
    let statements = db.before_commit.hold_many(1000);
    let caches = [&here, &there].into_iter().cycle().take(statements.len());
    let writers: Vec<_> = caches.map(|cache| start(cache, sell(db, 1))).collect();
    join_all(statements.iter().map(cache_tests::Hold::reached)).await;
    statements.into_iter().for_each(cache_tests::Hold::fail);
    assert!(join_all(writers).await.iter().all(Result::is_err));
    eventually(async || caches_both(&there, db, 1).await).await;
}

async fn caching_resumes_at_once_after_a_failed_transaction(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    db.before_commit.set_failing(true);
    let failed = transaction(async { update_shop(&mut Connection::to(db), 1).await });
    here.scope(failed).await.unwrap_err();
    assert!(caches_both(&there, db, 1).await);
}

async fn no_read_waits_for_a_write_that_has_returned(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    here.scope(update_shop(&mut Connection::to(db), 1)).await.unwrap();
    for id in 0..20 {
        assert_eq!(there.scope(listed_shop(db, id)).await, Ok(db.row(id)));
        assert_eq!(there.scope(shop(db, id)).await, Ok(db.row(id)));
    }
    assert!(there.stats().templates.values().all(|counts| counts.waits == 0));
}

async fn a_write_that_commits_and_then_fails_is_seen_at_once(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    db.after_commit.set_failing(true);
    for round in 0..20 {
        there.scope(shop(db, 1)).await.unwrap();
        if round % 2 == 0 {
            here.scope(sell(db, 1)).await.unwrap_err();
        } else {
            here.scope(sell_with_unsendable_error(db, 1)).await.unwrap_err();
        }
        assert_eq!(there.scope(shop(db, 1)).await, Ok(db.row(1)));
    }
}

async fn a_huge_write_that_fails_evicts_only_its_own_keys(site: &Site) {
    let (db, (here, there)) = (Db::leaked(), site.default_pair().await);
    filtered::rebuild(&here, KNOWN).await;
    here.scope(shop(db, 1)).await.unwrap();
    db.before_commit.set_failing(true);
    here.scope(filtered::insert_shops(db, ids(ABSENT..ABSENT + 60_000))).await.unwrap_err();
    assert_eq!(here.stats().queued_evictions, 0);
    here.shutdown().await.unwrap();
    assert_eq!(stored(&there, 1).await, db.row(1));
    eventually(async || filtered::rejects(&there).await).await;
}

/// How long `call` takes on the paused clock.
async fn time_of(cache: &Cache, call: impl Future) -> Duration {
    let began = Instant::now();
    cache.scope(call).await;
    began.elapsed()
}

#[tokio::test]
async fn a_write_that_commits_and_then_fails_waits_for_the_answers_like_any_other() {
    let Linked { db, direct, proxied, proxy, .. } = &Linked::start().await;
    db.after_commit.set_failing(true);
    for is_sendable in [true, false] {
        until_local(proxied, || shop(db, 1)).await;
        proxy.hold_replies();
        if is_sendable {
            direct.scope(sell(db, 1)).await.unwrap_err();
        } else {
            direct.scope(sell_with_unsendable_error(db, 1)).await.unwrap_err();
        }
        assert_eq!(proxied.scope(shop(db, 1)).now_or_never(), None);
        proxy.restore();
        eventually(async || direct.scope(shop(db, 1)).await == Ok(db.row(1))).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_waits_only_in_the_first_50_ms_of_a_write() {
    let (db, cache) = (Db::leaked(), Cache::memory());
    let (_statement, _writer) = held(&db.before_commit, &cache, save_shop(db, 1)).await;
    sleep(Duration::from_millis(30)).await;
    assert_eq!(time_of(&cache, shop(db, 1)).await, Duration::from_millis(20));
    assert_eq!(time_of(&cache, shop(db, 1)).await, Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_reader_waits_for_one_write_of_an_unbroken_series() {
    const BODY: Duration = Duration::from_millis(10);

    #[evict(key = "shop:1")]
    async fn slow_write() {
        sleep(BODY).await;
    }

    let (db, cache) = (Db::leaked(), Cache::memory());
    for writers in 1..=2 {
        start(&cache, async {
            loop {
                slow_write().await;
            }
        });
        sleep(BODY / 2).await;
        let limit = if writers == 1 { BODY } else { Duration::ZERO };
        assert!(time_of(&cache, shop(db, 1)).await <= limit);
    }
}
