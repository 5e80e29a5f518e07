//! What the demo claims, with smaller crowds, on both stores.

use cache_runtime::Cache;
use cache_tests::{PATIENCE, Server};

use crate::database::Database;
use crate::{avalanche, flood, race, stampede};

async fn on_both_stores(scene: impl AsyncFn(&Database)) {
    let server = Server::start();
    // A timeout on a busy machine would send calls to the database.
    let redis = Cache::builder().timeout(PATIENCE).redis(server.url());
    let play = async |cache: Cache| {
        let db = Database::create().await.unwrap();
        cache.scope(scene(&db)).await;
    };
    tokio::join!(play(Cache::memory()), play(redis.unwrap()));
}

#[tokio::test(flavor = "multi_thread")]
async fn either_strategy_turns_a_stampede_into_one_query() {
    on_both_stores(async |db| {
        let scene = stampede::play(db, 20).await.unwrap();
        assert_eq!(scene.uncached.queries, 20);
        assert_eq!(scene.mutex.queries, 1);
        assert_eq!(scene.logical.queries, 1);
        let stats = Cache::current().unwrap().stats();
        assert!(stats.template("logical:<id>").stale_hits > 0);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn empty_values_stop_repeated_ids_and_the_filter_stops_new_ones() {
    on_both_stores(async |db| {
        let scene = flood::play(db, 1_000).await.unwrap();
        assert_eq!(scene.repeated_uncached.queries, 1_000);
        assert_eq!(scene.repeated_cached.queries, flood::REPEATED_IDS);
        assert_eq!(scene.new_cached.queries, 1_000);
        assert!(scene.new_filtered.queries < 100);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn jitter_spreads_the_reloads() {
    on_both_stores(async |db| {
        let shops = 100;
        let scene = avalanche::play(db, shops).await.unwrap();
        // Nine ticks reach the end of `ttl`.
        let reloaded_by_ttl = |queries: &[usize]| queries[..9].iter().sum::<usize>();
        assert!(reloaded_by_ttl(&scene.in_step) >= shops);
        assert!(reloaded_by_ttl(&scene.jittered) < shops);
        assert!(scene.jittered.iter().sum::<usize>() >= shops);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sale_during_a_load_leaves_only_the_plain_cache_stale() {
    on_both_stores(async |db| {
        let scene = race::play(db, 5).await.unwrap();
        assert_eq!(scene.stale_by_hand, 5 * race::VISITS);
        assert_eq!(scene.stale_with_attributes, 0);
    })
    .await;
}
